"""What the benchmarks share: starting a server, timing calls and commands, and printing results as lines of JSON."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import psutil

from statecast_client import AsyncClient

TESTS_DIRECTORY = Path(__file__).parents[1] / "tests"
STATECAST_COMMAND = (sys.executable, "-m", "statecast")
FAKE_MODELS_COMMAND = (sys.executable, str(TESTS_DIRECTORY / "fake_statecast.py"))
SAMPLE_RATE_HZ = 4

type AsyncCall = Callable[[], Awaitable[object]]


@dataclass(frozen=True)
class RunningServer:
    """A server process, and a client that is connected to it."""

    http_url: str
    grpc_address: str
    pid: int
    client: AsyncClient
    startup_seconds: float


@contextlib.asynccontextmanager
async def start_server(*flags: str, command: Sequence[str] = STATECAST_COMMAND) -> AsyncIterator[RunningServer]:
    """Run `serve` with `flags` on free ports, until the block ends."""
    start_time = time.perf_counter()
    # Only a --state-folder among `flags` may make a benchmark save streams, and no publisher is refused.
    environment = os.environ | {"STATECAST_STATE_FOLDER": "none", "STATECAST_CAPACITY": "1000"}
    process = await asyncio.create_subprocess_exec(
        *command, "serve", "--http-port=0", "--grpc-port=0", *flags, stdout=asyncio.subprocess.PIPE, env=environment
    )
    assert process.stdout
    try:
        banner_words = (await process.stdout.readline()).decode().split()
        startup_seconds = time.perf_counter() - start_time
        http_url = banner_words[3]
        grpc_address = banner_words[-1]
        async with AsyncClient(grpc_address) as client:
            yield RunningServer(http_url, grpc_address, process.pid, client, startup_seconds)
    finally:
        process.terminate()
        await process.wait()


def print_measurement(label: str, **metrics: object) -> None:
    """Print one line of JSON."""
    print(json.dumps({"measure": label, **metrics}), flush=True)


def compute_percentiles_ms(durations_seconds: Sequence[float]) -> dict[str, float]:
    """Return the 50th, 95th and 99th percentiles in milliseconds."""
    return {f"p{level}_ms": round(1000 * float(np.percentile(durations_seconds, level)), 2) for level in (50, 95, 99)}


async def measure_latency(label: str, call: AsyncCall, call_count: int = 300) -> None:
    """Await `call` sequentially `call_count` times, and print the percentiles of its duration."""
    durations_seconds = []
    for _ in range(call_count):
        start_time = time.perf_counter()
        await call()
        durations_seconds.append(time.perf_counter() - start_time)
        await asyncio.sleep(0.001)
    print_measurement(label, **compute_percentiles_ms(durations_seconds))


def measure_command(label: str, *arguments: object, media_seconds: float = 0) -> None:
    """Run `statecast` with `arguments`, and print its duration, its peak memory and its speed over `media_seconds`."""
    start_time = time.perf_counter()
    process = subprocess.Popen([*STATECAST_COMMAND, *map(str, arguments)], stdout=subprocess.DEVNULL)
    peak_bytes = 0
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak_bytes = max(peak_bytes, psutil.Process(process.pid).memory_info().rss)
        time.sleep(0.02)
    assert process.returncode == 0
    elapsed_seconds = time.perf_counter() - start_time
    speed = {"times_real_time": round(media_seconds / elapsed_seconds, 1)} if media_seconds else {}
    print_measurement(label, seconds=round(elapsed_seconds, 2), peak_mib=peak_bytes >> 20, **speed)


def get_cpu_seconds(process: psutil.Process) -> float:
    """Return the user and system CPU time that `process` has used, without that of its children."""
    cpu_times = process.cpu_times()
    return cpu_times.user + cpu_times.system


def encode_jpeg(frame: av.VideoFrame, width: int, height: int) -> bytes:
    """Scale `frame` to this size in pixels, and encode it at a fixed quality."""
    encoder = av.CodecContext.create("mjpeg", "w")
    encoder.width = width
    encoder.height = height
    encoder.pix_fmt = "yuvj420p"
    encoder.time_base = Fraction(1)
    encoder.options = {"qmin": "4", "qmax": "4"}
    return bytes(encoder.encode(frame.reformat(width, height, "yuvj420p"))[0])
