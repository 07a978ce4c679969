"""External programs that tests start."""

import asyncio
import contextlib
import os
import shutil
import signal
import socket

import pytest

from support.waiting import wait_until


def require_program(name):
    """Return the program's path, or skip the test if it is not installed."""
    path = shutil.which(name)
    if not path:
        pytest.skip(f"{name} is not installed")
    return path


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.asynccontextmanager
async def start_program(*command, port=None, **options):
    """Yield the process, once it listens on the TCP `port` if there is one. Kill its process group on exit."""
    process = await asyncio.create_subprocess_exec(*map(str, command), start_new_session=True, **options)
    try:
        if port is not None:
            await wait_until(lambda: is_listening(port))
        yield process
    finally:
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
