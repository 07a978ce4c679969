"""Measures the latency that a cluster's gateway adds to a call and to an event, and its throughput, with fake models.

It starts Ray: `unshare --net sh -c 'ip link set lo up; python benchmarks/gateway.py'` keeps that off the network.
"""

import asyncio
import time
from functools import partial

import numpy as np
import psutil
import typer
from harness import (
    FAKE_MODELS_COMMAND,
    SAMPLE_RATE_HZ,
    RunningServer,
    compute_percentiles_ms,
    get_cpu_seconds,
    measure_latency,
    print_measurement,
    start_server,
)

IMAGE = np.full((16, 32, 3), 75, np.uint8)
WATCH = "open drawer"
LATENCY_FRAME_COUNT = 300
LOAD_DURATION_SECONDS = 8


async def measure_idle_latency(server: RunningServer, mode: str) -> None:
    """Print the latency of two calls, and from a pushed frame to its observation. `mode` labels the server."""
    client = server.client
    stream = "latency"
    await client.add_watch(stream, WATCH)
    await measure_latency(f"{mode}: Anticipate", partial(client.anticipate, stream))
    await measure_latency(f"{mode}: ResetWatch", partial(client.reset_watch, stream, WATCH))
    events = client.events(stream, observations=True)
    await anext(events)
    latencies_seconds = []
    for index in range(LATENCY_FRAME_COUNT):
        start_time = time.perf_counter()
        push_task = asyncio.create_task(client.push_frame(stream, IMAGE, capture_time=index / SAMPLE_RATE_HZ))
        while not (await anext(events)).HasField("observation"):
            pass
        latencies_seconds.append(time.perf_counter() - start_time)
        await push_task
    await events.aclose()
    print_measurement(f"{mode}: pushed frame to its observation", **compute_percentiles_ms(latencies_seconds))


async def measure_load(server: RunningServer, stream_count: int) -> None:
    """Print the gateway's load with a subscriber on each stream. Pushed frames pass through it, unlike WebRTC media."""
    client = server.client
    gateway = psutil.Process(server.pid)
    streams = [f"{stream_count}-{index}" for index in range(stream_count)]
    latencies_seconds: list[float] = []

    async def record_latencies(stream: str) -> None:
        async for event in client.events(stream, observations=True):
            if event.HasField("observation"):
                latencies_seconds.append(time.time() - event.capture_time.ToNanoseconds() / 1e9)

    async def push_frames(stream: str, first_capture_time: float) -> None:
        for index in range(LOAD_DURATION_SECONDS * SAMPLE_RATE_HZ):
            capture_time = first_capture_time + index / SAMPLE_RATE_HZ
            await asyncio.sleep(capture_time - time.time())
            await client.push_frame(stream, IMAGE, capture_time=capture_time)

    for stream in streams:
        await client.add_watch(stream, WATCH)
    subscriptions = asyncio.gather(*map(record_latencies, streams))
    start_time = time.time() + 1
    initial_cpu_seconds = get_cpu_seconds(gateway)
    async with asyncio.TaskGroup() as task_group:
        for index, stream in enumerate(streams):
            task_group.create_task(push_frames(stream, start_time + index / stream_count / SAMPLE_RATE_HZ))
    elapsed_seconds = time.time() - start_time
    print_measurement(
        f"{stream_count} streams",
        events_per_s=round(len(latencies_seconds) / elapsed_seconds),
        front_cores=round((get_cpu_seconds(gateway) - initial_cpu_seconds) / elapsed_seconds, 2),
        front_mib=gateway.memory_info().rss >> 20,
        **compute_percentiles_ms(latencies_seconds),
    )
    for stream in streams:
        await client.delete_stream(stream)
    await subscriptions


async def measure_servers() -> None:
    """Measure a single process, and then a cluster of two workers."""
    async with start_server(command=FAKE_MODELS_COMMAND) as server:
        await measure_idle_latency(server, "one process")
    async with start_server("--workers=2", "--max-streams=500", command=FAKE_MODELS_COMMAND) as server:
        print_measurement("start", seconds=round(server.startup_seconds, 1))
        await measure_idle_latency(server, "two workers")
        for stream_count in (10, 50, 100, 150):
            await measure_load(server, stream_count)


def main() -> None:
    """Print the latency and throughput of a cluster's gateway. This starts Ray, so run it in a network namespace."""
    asyncio.run(measure_servers())


if __name__ == "__main__":
    typer.run(main)
