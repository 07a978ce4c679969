"""Measures AddWatch with words that the server has never seen: the first call, later calls, and the added memory."""

import asyncio
import random
import string
import time
from typing import Annotated

import psutil
import typer
from harness import RunningServer, get_cpu_seconds, print_measurement, start_server

# Each noun gets a random word, so that no embedding is cached.
INSTRUCTION_TEMPLATES = {
    "the first after start": "put the {word} cup in the {word} sink",
    "one action": "put the {word} bowl on the {word} plate",
    "an action with an inverse": "open the {word} drawer",
    "two actions": "open the {word} box, then put the {word} pen in the {word} box",
}


def measure_process_tree(pid: int) -> tuple[float, int]:
    """Return the CPU seconds and the resident bytes of a process and its descendants. Shared pages count in each."""
    root = psutil.Process(pid)
    processes = [root, *root.children(recursive=True)]
    return sum(map(get_cpu_seconds, processes)), sum(process.memory_info().rss for process in processes)


async def measure_new_watches(server: RunningServer, repeat_count: int) -> None:
    """Add a watch for each template, `repeat_count` times for all but the first. Memory is relative to the start."""
    _, initial_bytes = measure_process_tree(server.pid)
    for index, (label, template) in enumerate(INSTRUCTION_TEMPLATES.items()):
        for _ in range(repeat_count if index else 1):
            word = "".join(random.choices(string.ascii_lowercase, k=7)) + "ic"  # No suffix that the parser acts on.
            start_cpu_seconds, _ = measure_process_tree(server.pid)
            start_time = time.perf_counter()
            await server.client.add_watch(word, template.format(word=word))
            seconds = time.perf_counter() - start_time
            cpu_seconds, resident_bytes = measure_process_tree(server.pid)
            print_measurement(
                f"AddWatch, new words, {label}",
                seconds=round(seconds, 2),
                cpu_seconds=round(cpu_seconds - start_cpu_seconds, 2),
                added_mib=(resident_bytes - initial_bytes) >> 20,
            )


async def measure_server(verifier: str, repeat_count: int) -> None:
    """Start a server with this `--verifier`, and measure it."""
    async with start_server(f"--verifier={verifier}") as server:
        cpu_seconds, _ = measure_process_tree(server.pid)
        print_measurement("start", seconds=round(server.startup_seconds, 2), cpu_seconds=round(cpu_seconds, 2))
        await measure_new_watches(server, repeat_count)


def main(
    verifier: Annotated[str, typer.Option(help="The local verifier embeds phrases of its own.")] = "local",
    repeat_count: Annotated[int, typer.Option(min=1, help="The calls for each kind of instruction.")] = 3,
) -> None:
    """Print the duration, the CPU time and the added memory of each call. Run `statecast engine build` first."""
    asyncio.run(measure_server(verifier, repeat_count))


if __name__ == "__main__":
    typer.run(main)
