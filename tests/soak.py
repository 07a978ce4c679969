"""Creates and deletes streams and subscribers under packet loss, and checks for lost events and leaks. Not part of CI.

python tests/soak.py [--minutes 30] [--fake-models]
"""

import asyncio
import contextlib
import itertools
import json
import random
import statistics
import subprocess
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp
import psutil
import typer
from prometheus_client.parser import text_string_to_metric_families

from statecast.sample import SAMPLE_VIDEO_PATH
from statecast_client import AsyncClient
from statecast_streaming.publish.whip_publisher import build_whip_url, publish_video
from support.paths import FAKE_STATECAST_SCRIPT
from support.servers import parse_server_addresses
from support.whip_relay import WhipRelay

CAMERA_COUNT = 3
LOSS_PROBABILITY = 0.02
ACTIONS = ["take fork", "open drawer", "put fork", "close drawer", "wipe table"]
# Reporting this verb marks the end of a stream's events.
FINAL_VERB = "finish"
WARM_UP_MINUTES = 5
MAX_MEMORY_DRIFT = 0.05
ERROR_COUNTERS = ("lost", "repeated", "out_of_order", "gaps", "resets")


class Workload:
    """The publishers and subscribers. `counts` accumulates what they sent and received."""

    def __init__(self, server_url, client, http):
        self.counts = Counter()
        self._server_url = server_url
        self._client = client
        self._http = http
        self._random = random.Random(0)

    async def run_camera(self, camera_index, deadline):
        """Run one stream after another until `deadline`, a value of `time.monotonic`."""
        for stream_index in itertools.count():
            if time.monotonic() > deadline:
                return
            await self._run_stream(f"camera {camera_index} stream {stream_index}")

    async def _run_stream(self, name):
        await self._client.set_procedure(name, "repeat: true\nsteps: [open drawer, close drawer]")
        transports = (self._subscribe_over_grpc, self._subscribe_over_sse) * 2
        subscriber_tasks = [asyncio.create_task(self._run_subscriber(name, subscribe)) for subscribe in transports]
        report_task = asyncio.create_task(self._report_actions(name))
        for _ in range(self._random.randint(1, 3)):
            await self._publish_sample_video(name)
        report_task.cancel()
        await asyncio.gather(report_task, return_exceptions=True)

        await self._client.report_action(name, FINAL_VERB)
        final_sequence = (await self._client.get_state(name)).sequence
        self.counts.update(streams=1, frames=(await self._client.get_stream(name)).analysed_frames)
        all_sequences = await self._read_sequences(name, self._subscribe_over_grpc(name, 0), final_sequence)
        expected = [sequence for sequence in all_sequences if sequence <= final_sequence]
        for received_sequences in await asyncio.gather(*subscriber_tasks):
            actual = [sequence for sequence in received_sequences if sequence <= final_sequence]
            self.counts.update(
                events=len(actual),
                lost=len(set(expected) - set(actual)),
                repeated=len(actual) - len(set(actual)),
                out_of_order=int(actual != sorted(actual)),
                gaps=int(expected != list(range(expected[0], final_sequence + 1))),
            )
        await self._client.delete_stream(name)

    async def _publish_sample_video(self, name):
        seed = self._random.random()
        async with WhipRelay(
            self._server_url, loss_probability=LOSS_PROBABILITY, delay_seconds=0.01, seed=seed
        ) as relay:
            codec = self._random.choice(["h264", "vp8"])
            await publish_video(str(SAMPLE_VIDEO_PATH), build_whip_url(relay.url, name), codec)
        packet_count = relay.forwarded_count + relay.dropped_count
        self.counts.update(publishers=1, packets=packet_count, packets_lost=relay.dropped_count)

    async def _report_actions(self, name):
        while True:
            await asyncio.sleep(self._random.uniform(0.1, 1))
            await self._client.report_action(name, *self._random.choice(ACTIONS).split())

    async def _run_subscriber(self, name, subscribe):
        """Return the sequences received by a subscriber that disconnects and resumes every few events."""
        sequences = []
        while True:
            subscription = subscribe(name, sequences[-1] if sequences else 0)
            sequences += await self._read_sequences(name, subscription, max_count=self._random.randint(1, 30))
            self.counts.update(subscriptions=1)
            final_sequence = await self._get_final_sequence(name)
            if final_sequence is not None and sequences[-1] >= final_sequence:
                return sequences
            await asyncio.sleep(self._random.uniform(0, 1))

    async def _get_final_sequence(self, name):
        """Return the stream's last sequence, or None if FINAL_VERB has not been reported yet."""
        state = await self._client.get_state(name)
        if state.history and state.history[-1].verb == FINAL_VERB:
            return state.sequence
        return None

    async def _read_sequences(self, name, subscription, last_sequence=sys.maxsize, *, max_count=sys.maxsize):
        """Read until `last_sequence`, `max_count` sequences or the stream's final event, and close `subscription`."""
        sequences = []
        async with contextlib.aclosing(subscription):
            async for sequence, is_anticipation in subscription:
                if not sequence:  # An observation.
                    continue
                sequences.append(sequence)
                if sequence >= last_sequence or len(sequences) >= max_count:
                    return sequences
                if is_anticipation and await self._get_final_sequence(name) == sequence:
                    return sequences
        raise AssertionError(f"the subscription to {name!r} ended")

    async def _subscribe_over_grpc(self, name, after_sequence):
        """Yield each event's sequence, and whether it is an anticipation."""
        async with contextlib.aclosing(self._client.events(name, after=after_sequence, observations=True)) as events:
            async for event in events:
                self.counts.update(resets=int(event.HasField("snapshot")))
                yield event.sequence, event.HasField("anticipation")

    async def _subscribe_over_sse(self, name, after_sequence):
        """Yield each event's sequence, and whether it is an anticipation."""
        headers = {"Last-Event-ID": str(after_sequence)}
        async with self._http.get(f"/v1/streams/{name}/events", headers=headers) as response:
            async for line in response.content:
                if line.startswith(b"data:"):
                    event = json.loads(line.removeprefix(b"data:"))
                    self.counts.update(resets=int("snapshot" in event))
                    yield int(event["sequence"]), "anticipation" in event


async def count_idle_resources(http, server_process):
    await asyncio.sleep(3)  # Time for the server to release the last stream's resources.
    families = text_string_to_metric_families(await (await http.get("/metrics")).text())
    task_count = next(family.samples[0].value for family in families if family.name == "statecast_tasks")
    return {"tasks": task_count, "descriptors": server_process.num_fds(), "threads": server_process.num_threads()}


def measure_private_mib(process):
    """Return the resident memory without file-backed pages, which the kernel may evict at any time."""
    memory = process.memory_info()
    return (memory.rss - memory.shared) / 2**20


def delete_old_recordings(directory):
    paths = sorted(directory.glob("*.mcap"), key=lambda path: path.stat().st_mtime)
    for path in paths[: -2 * CAMERA_COUNT]:
        path.unlink()


async def run_cameras(workload, server_process, minutes, recording_directory):
    """Run every camera for `minutes`, and return the server's mean private memory in MiB by minute, from 1."""
    start_time = time.monotonic()
    deadline = start_time + 60 * minutes
    cameras = asyncio.gather(*(workload.run_camera(index, deadline) for index in range(CAMERA_COUNT)))
    readings_by_minute = defaultdict(list)
    while not cameras.done() and time.monotonic() < deadline:
        minute = int(time.monotonic() - start_time) // 60 + 1
        readings_by_minute[minute].append(measure_private_mib(server_process))
        delete_old_recordings(recording_directory)
        await asyncio.sleep(1)
    await asyncio.wait_for(cameras, 180)
    return {minute: round(statistics.mean(readings), 1) for minute, readings in readings_by_minute.items()}


def compute_memory_drift(mib_by_minute, baseline_minute):
    """Return the largest relative change in memory since `baseline_minute`."""
    baseline_mib = mib_by_minute[baseline_minute]
    return max(abs(mib / baseline_mib - 1) for minute, mib in mib_by_minute.items() if minute >= baseline_minute)


async def run_soak_test(minutes, use_fake_models, scratch_directory):
    """Print the metrics as JSON, and return whether the test passed."""
    program = [FAKE_STATECAST_SCRIPT] if use_fake_models else ["-m", "statecast"]
    flags = ["--http-port=0", "--grpc-port=0", f"--state-folder={scratch_directory}", f"--record={scratch_directory}"]
    flags.append("--capacity=256")
    process = await asyncio.create_subprocess_exec(sys.executable, *program, "serve", *flags, stdout=subprocess.PIPE)
    try:
        server_url, grpc_address = parse_server_addresses(await process.stdout.readline())
        server_process = psutil.Process(process.pid)
        async with AsyncClient(grpc_address) as client, aiohttp.ClientSession(server_url) as http:
            workload = Workload(server_url, client, http)
            await client.list_streams()
            await workload.run_camera(0, time.monotonic() + 1)  # One stream, to fill the server's pools and caches.
            before = await count_idle_resources(http, server_process)
            mib_by_minute = await run_cameras(workload, server_process, minutes, scratch_directory)
            after = await count_idle_resources(http, server_process)
    finally:
        process.terminate()
        await process.wait()
    drift = compute_memory_drift(mib_by_minute, min(WARM_UP_MINUTES, minutes))
    metrics = {"before": before, "after": after, "drift": round(drift, 4), **workload.counts, "MiB": mib_by_minute}
    print(json.dumps(metrics))
    has_leak = any(after[name] > before[name] for name in ("tasks", "descriptors"))
    has_errors = any(workload.counts[name] for name in ERROR_COUNTERS)
    return drift <= MAX_MEMORY_DRIFT and not has_leak and not has_errors


def main(minutes: int = 30, fake_models: bool = False):
    with TemporaryDirectory() as scratch_directory:
        has_passed = asyncio.run(run_soak_test(minutes, fake_models, Path(scratch_directory)))
    raise typer.Exit(0 if has_passed else 1)


if __name__ == "__main__":
    typer.run(main)
