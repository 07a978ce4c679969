"""Measures the latency of each call through each interface, on a typical input and on one ten times the size."""

import asyncio
import itertools
import secrets
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import aiohttp
import av
import typer
from harness import (
    SAMPLE_RATE_HZ,
    AsyncCall,
    RunningServer,
    compute_percentiles_ms,
    encode_jpeg,
    measure_latency,
    print_measurement,
    start_server,
)
from yarl import URL

from statecast.sample import SAMPLE_VIDEO_PATH
from statecast_client import Client
from statecast_streaming.publish.whip_publisher import build_whip_url, publish_video
from statecast_training.states.vocabulary import VOCABULARY

LIVE_STREAM_COUNT = 3
# The pushed frames span a little more media time than this.
TEACHING_END_OFFSET = 55
COMPOUND_INSTRUCTION = (
    "open the drawer, take the spoon from the drawer, close the drawer, put the spoon in the cup, "
    "stir the tea, rinse the spoon, dry the spoon and put the spoon on the table"
)
LOCK_STEP_FRAME_COUNT = 40


async def measure_stream_calls(server: RunningServer, http: aiohttp.ClientSession) -> None:
    """Measure the calls that need no video."""
    client = server.client
    stream = "a"
    changes = itertools.cycle(VOCABULARY)

    async def post_rpc(rpc_name: str, **fields: str) -> None:
        async with http.post(f"/statecast.v1.StatecastService/{rpc_name}", json={"stream": stream, **fields}) as reply:
            await reply.json()

    async def report_known_action() -> None:
        change = next(changes)
        await client.report_action(stream, change.verb, change.noun)

    async def report_novel_action() -> None:
        await client.report_action(stream, "frob", secrets.token_hex(5))

    await client.add_watch(stream, "open drawer")
    with Client(server.grpc_address) as blocking_client:

        async def anticipate_blocking() -> None:
            blocking_client.anticipate(stream)

        for action_count in (20, 2000):
            history = f"{action_count} actions"
            await measure_latency(f"ReportAction, gRPC, up to {history}", report_known_action, action_count)
            await measure_latency(f"Anticipate, gRPC, {history}", partial(client.anticipate, stream), 1000)
            await measure_latency(f"Anticipate, blocking client, {history}", anticipate_blocking, 1000)
            await measure_latency(f"Anticipate, HTTP, {history}", partial(post_rpc, "Anticipate"), 1000)
    await measure_latency("ReportAction, HTTP", partial(post_rpc, "ReportAction", verb="take", noun="fork"))
    await measure_latency("ReportAction, words never seen", report_novel_action)
    for instruction in ("put the cup in the sink", COMPOUND_INSTRUCTION):
        label = f"ReportAction, instruction of {len(instruction)} characters"
        await measure_latency(label, partial(client.report_action, stream, instruction), 100)
    await measure_latency("GetState, gRPC", partial(client.get_state, stream))
    await measure_latency("GetState, HTTP", partial(post_rpc, "GetState"))
    for step_count in (6, 60):
        procedure = str([str(change) for change in VOCABULARY[:step_count]])
        await measure_latency(f"SetProcedure, {step_count} steps", partial(client.set_procedure, stream, procedure), 30)
        await measure_latency(f"ReportAction, procedure of {step_count} steps", report_known_action, 100)


async def measure_frame_calls(server: RunningServer, http: aiohttp.ClientSession, clip_path: Path) -> None:
    """Measure PushFrame in each format and size, and then Teach on the pushed frames."""
    with av.open(clip_path) as container:
        frames = list(itertools.islice(container.decode(video=0), 0, 120, 4))
    client = server.client
    stream = "b"
    capture_times = itertools.count(0, 1 / SAMPLE_RATE_HZ)

    async def push_over_http(jpegs: Iterator[bytes]) -> None:
        query = {"capture_time": next(capture_times)}
        headers = {"Content-Type": "image/jpeg"}
        async with http.post(f"/v1/streams/{stream}/frames", params=query, data=next(jpegs), headers=headers) as reply:
            await reply.json()

    async def push_over_grpc(get_image: Callable[[], object]) -> None:
        await client.push_frame(stream, get_image(), capture_time=next(capture_times))

    await client.add_watch(stream, "open drawer")
    for width, height in ((1280, 720), (3840, 2160)):
        jpegs = itertools.cycle([encode_jpeg(frame, width, height) for frame in frames])
        pixels = frames[0].to_ndarray(width=width, height=height, format="rgb24")
        await measure_latency(f"PushFrame, JPEG {height}p, gRPC", partial(push_over_grpc, jpegs.__next__), 40)
        await measure_latency(f"PushFrame, JPEG {height}p, HTTP", partial(push_over_http, jpegs), 40)
        await measure_latency(f"PushFrame, raw {height}p, gRPC", partial(push_over_grpc, pixels.view), 40)
    for duration_seconds in (4, 40):
        start_offset = TEACHING_END_OFFSET - duration_seconds
        teach_watch = partial(client.teach, stream, "open drawer", start_offset, TEACHING_END_OFFSET)
        await measure_latency(f"Teach, {duration_seconds} s", teach_watch, 10)


async def measure_lock_step(server: RunningServer, clip_path: Path) -> None:
    """Measure PushFrame in lock-step, on new streams. The slowest calls are those that wait for a verdict."""
    with av.open(clip_path) as container:
        frames = list(itertools.islice(container.decode(video=0), 0, 4 * LOCK_STEP_FRAME_COUNT, 4))

    async def push_next_frame(stream: str, indexed_frames: Iterator[tuple[int, object]]) -> None:
        index, pixels = next(indexed_frames)
        await server.client.push_frame(stream, pixels, capture_time=index / SAMPLE_RATE_HZ, lock_step=True)

    for width, height in ((320, 240), (1920, 1080)):
        stream = f"lock-step {height}p"
        images = [frame.to_ndarray(width=width, height=height, format="rgb24") for frame in frames]
        await server.client.add_watch(stream, "open drawer")
        push_frame = partial(push_next_frame, stream, enumerate(images))
        await measure_latency(f"PushFrame, lock-step, raw {height}p, gRPC", push_frame, len(images))
        await server.client.delete_stream(stream)


async def measure_calls_during_video(server: RunningServer, clip_path: Path) -> None:
    """Measure the calls that run an encoder, and how much they delay the observations of live streams."""
    client = server.client
    streams = [f"live {index}" for index in range(LIVE_STREAM_COUNT)]
    arrival_times_by_stream: dict[str, list[float]] = {stream: [] for stream in streams}

    async def record_observations(stream: str) -> None:
        async for event in client.events(stream, observations=True):
            if event.HasField("observation"):
                arrival_times_by_stream[stream].append(time.perf_counter())

    async def measure_interference(label: str, call: AsyncCall, call_count: int = 1) -> None:
        for arrival_times in arrival_times_by_stream.values():
            del arrival_times[:-1]
        await measure_latency(label, call, call_count)
        await asyncio.sleep(0.5)
        gaps_seconds = [
            later - earlier
            for arrival_times in arrival_times_by_stream.values()
            for earlier, later in itertools.pairwise(arrival_times)
        ]
        print_measurement(
            "  gaps between observations meanwhile",
            longest_ms=round(1000 * max(gaps_seconds)),
            **compute_percentiles_ms(gaps_seconds),
        )

    tasks = [asyncio.create_task(record_observations(stream)) for stream in streams]
    for stream in streams:
        tasks.append(asyncio.create_task(publish_video(str(clip_path), build_whip_url(URL(server.http_url), stream))))
    await asyncio.sleep(3)
    with av.open(clip_path) as container:
        jpeg = encode_jpeg(next(container.decode(video=0)), 1280, 720)

    stream = streams[0]
    add_watch = partial(client.add_watch, stream)
    await measure_interference("nothing", partial(asyncio.sleep, 3))
    await measure_interference("AddWatch, built-in words", partial(add_watch, "open box"))
    await measure_interference("AddWatch, new words", partial(add_watch, f"polish {secrets.token_hex(4)}"))
    await measure_interference("AddWatch, more new words", partial(add_watch, f"buff {secrets.token_hex(4)}"))
    instruction = f"open the {secrets.token_hex(4)} drawer"
    predict_next_state = partial(client.predict_next_state, stream, instruction)
    await measure_interference("PredictNextState, new words", predict_next_state)
    await measure_latency("PredictNextState, again", predict_next_state, 50)
    prediction = await predict_next_state()
    await measure_latency("ScoreLiveView", partial(client.score_live_view, stream, prediction), 50)
    for candidate_count in (3, 30):
        candidates = dict.fromkeys(map(str, range(candidate_count)), jpeg)
        rank_candidates = partial(client.rank_candidates, stream, instruction, candidates)
        await measure_interference(f"RankCandidates, {candidate_count} images", rank_candidates, 2)
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def measure_server(clip_path: Path, flags: list[str]) -> None:
    """Start a server with `flags`, and run every measurement on it."""
    async with start_server(*flags) as server, aiohttp.ClientSession(server.http_url) as http:
        print_measurement("start", seconds=round(server.startup_seconds, 2))
        await measure_stream_calls(server, http)
        await measure_frame_calls(server, http, clip_path)
        await measure_lock_step(server, clip_path)
        await measure_calls_during_video(server, clip_path)


def main(
    clip: Annotated[Path, typer.Argument(help=f"A minute or more of video. {SAMPLE_VIDEO_PATH.name} is too short.")],
    storing: Annotated[bool, typer.Option(help="With a state directory, and recording.")] = False,
) -> None:
    """Print the latency percentiles of each call."""
    with TemporaryDirectory() as directory:
        flags = [f"--state-folder={directory}", f"--record={directory}"] if storing else []
        asyncio.run(measure_server(clip, flags))


if __name__ == "__main__":
    typer.run(main)
