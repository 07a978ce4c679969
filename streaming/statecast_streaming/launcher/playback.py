"""The program that the pytest fixture starts. It reads no setting, and ends when its standard input closes.

Its first line of output is the address of `PlaybackService` and the token, with a space between them.
"""

import asyncio
import gc
import sys

from statecast_streaming.server.playback.control import ControlServer


def run_playback_program() -> None:
    """Serve until standard input closes, as it does when the parent process ends in any way."""
    gc.freeze()
    asyncio.run(_serve_until_input_closes())


async def _serve_until_input_closes() -> None:
    server = ControlServer()
    await server.start()
    print(server.address, server.token, flush=True)
    await asyncio.to_thread(sys.stdin.buffer.read)
    await server.stop()


if __name__ == "__main__":
    run_playback_program()
