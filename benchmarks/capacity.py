"""Measures how many live streams each server sustains, and its latency. All servers are measured in one run.

Each stream is 720p30 H.264 at 2.5 Mbit/s, sent over WHIP on loopback from this process, which shares the cores.
Statecast runs with admission control overridden, so that it can be measured past its limit.
"""

import asyncio
import contextlib
import json
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import cycle, islice
from pathlib import Path
from typing import Annotated

import aiohttp
import av
import numpy as np
import psutil
import typer
from aiortc import MediaStreamTrack, RTCRtpSender, RTCSessionDescription
from harness import STATECAST_COMMAND, get_cpu_seconds

from statecast.sample import SAMPLE_VIDEO_PATH
from statecast_streaming.ingest.files import decode_frames, open_video
from statecast_streaming.ingest.webrtc.aiortc_private import bind_media_socket
from statecast_streaming.ingest.webrtc.rtp_clock import RTP_CLOCK_RATE
from statecast_streaming.ingest.webrtc.whip_session import create_peer_connection

FRAME_RATE_HZ = 30
WARMUP_SECONDS = 4
STARTUP_TIMEOUT_SECONDS = 600
# A server sustains a load if every stream gets this many observations a second, and the latency is within this bound.
MIN_OBSERVATION_RATE_HZ = 3.6
MAX_P95_LATENCY_MS = 300
# The latency that is reported if no observation arrives.
MISSING_LATENCY_MS = 9999
STOCK_SERVER_DIRECTORY = Path(__file__).parent / "stock"


def build_server_command(server_name: str, port: int, stream_count: int) -> list[str]:
    """Return the command that starts one of the servers of `--servers`, for `stream_count` streams on `port`."""
    if server_name == "statecast":
        flags = [f"--http-port={port}", "--grpc-port=0", "--state-folder=none", "--watch=chop cucumber"]
        return [*STATECAST_COMMAND, "serve", *flags, f"--capacity={stream_count}"]
    if server_name.startswith("fastrtc="):
        return [server_name.removeprefix("fastrtc="), str(STOCK_SERVER_DIRECTORY / "fastrtc_server.py"), str(port)]
    return [sys.executable, str(STOCK_SERVER_DIRECTORY / "aiortc_server.py"), server_name, str(port)]


def encode_video(clip_paths: Sequence[Path], first_clip_index: int, duration_seconds: float) -> list[bytes]:
    """Return the H.264 packets of the looped clips, so that no encoding competes with the measurement."""

    def read_frames() -> Iterator[av.VideoFrame]:
        for path in islice(cycle(clip_paths), first_clip_index, None):
            with open_video(path) as container:
                yield from (frame.reformat(1280, 720, "yuv420p") for _, frame in decode_frames(container, path))

    encoder = av.CodecContext.create("libx264", "w")
    encoder.width = 1280
    encoder.height = 720
    encoder.pix_fmt = "yuv420p"
    encoder.time_base = Fraction(1, FRAME_RATE_HZ)
    encoder.framerate = Fraction(FRAME_RATE_HZ)
    encoder.bit_rate = 2_500_000
    encoder.gop_size = 2 * FRAME_RATE_HZ
    encoder.options = {"preset": "superfast", "tune": "zerolatency", "profile": "baseline"}
    packets: list[bytes] = []
    for index, frame in enumerate(islice(read_frames(), round(duration_seconds * FRAME_RATE_HZ))):
        frame.pts = index
        frame.time_base = Fraction(1, FRAME_RATE_HZ)
        frame.pict_type = av.video.frame.PictureType.NONE
        packets += map(bytes, encoder.encode(frame))
    return packets


class LoadClient(MediaStreamTrack):
    """Publishes one stream in real time, and records the time from sending each frame to its observation."""

    kind = "video"

    def __init__(self, packets: Sequence[bytes]) -> None:
        super().__init__()
        self._packets = cycle(packets)
        self._send_times: list[float] = []
        self.latencies_ms: list[float] = []

    async def recv(self) -> av.Packet[av.stream.Stream]:
        """Return the next packet to aiortc, when it is due."""
        frame_index = len(self._send_times)
        if frame_index:
            await asyncio.sleep(self._send_times[0] + frame_index / FRAME_RATE_HZ - time.monotonic())
        packet = av.Packet(next(self._packets))
        packet.pts = frame_index * RTP_CLOCK_RATE // FRAME_RATE_HZ
        packet.time_base = Fraction(1, RTP_CLOCK_RATE)
        self._send_times.append(time.monotonic())
        return packet

    async def run_stream(self, http: aiohttp.ClientSession, stream_name: str, start_delay_seconds: float) -> None:
        """Publish and subscribe until cancelled."""
        await asyncio.sleep(start_delay_seconds)
        peer = create_peer_connection()
        codecs = [codec for codec in RTCRtpSender.getCapabilities("video").codecs if codec.mimeType != "video/VP8"]
        peer.addTransceiver(self, "sendonly").setCodecPreferences(codecs)
        bind_media_socket(peer, "127.0.0.1")
        try:
            await peer.setLocalDescription()
            events = await http.get(f"/v1/streams/{stream_name}/events?observations=true")
            headers = {"Content-Type": "application/sdp"}
            answer = await http.post(f"/v1/streams/{stream_name}/whip", data=peer.localDescription.sdp, headers=headers)
            await peer.setRemoteDescription(RTCSessionDescription(await answer.text(), "answer"))
            async for line in events.content:
                if b'"observation"' in line:
                    offset = float(json.loads(line.removeprefix(b"data:"))["offset"].removesuffix("s"))
                    send_time = self._send_times[round(offset * FRAME_RATE_HZ)]
                    self.latencies_ms.append(1000 * (time.monotonic() - send_time))
        finally:
            await peer.close()


async def measure_load(
    server: psutil.Process, port: int, videos: Sequence[list[bytes]], duration_seconds: float
) -> dict[str, object]:
    """Publish a stream for each of `videos` to a server that is starting, and return its metrics."""
    start_time = time.monotonic()
    clients = [LoadClient(packets) for packets in videos]
    async with aiohttp.ClientSession(
        f"http://127.0.0.1:{port}",
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(None),
        raise_for_status=True,
    ) as http:
        await _wait_until_healthy(server, http)
        startup_seconds = time.monotonic() - start_time
        start_delays_seconds = np.random.default_rng(0).random(len(clients))
        async with asyncio.TaskGroup() as task_group:
            tasks = [
                task_group.create_task(client.run_stream(http, str(index), start_delays_seconds[index]))
                for index, client in enumerate(clients)
            ]
            await asyncio.sleep(WARMUP_SECONDS)
            initial_cpu_seconds = get_cpu_seconds(server)
            for client in clients:
                client.latencies_ms.clear()
            await asyncio.sleep(duration_seconds)
            cpu_seconds = get_cpu_seconds(server) - initial_cpu_seconds
            memory_bytes = server.memory_full_info().pss
            rates_hz = [len(client.latencies_ms) / duration_seconds for client in clients]
            latencies_ms = [latency for client in clients for latency in client.latencies_ms]
            for task in tasks:
                task.cancel()
    median_ms, p95_ms = np.percentile(latencies_ms or [MISSING_LATENCY_MS], [50, 95])
    return {
        "held": bool(min(rates_hz) >= MIN_OBSERVATION_RATE_HZ and p95_ms <= MAX_P95_LATENCY_MS),
        "rates": [round(min(rates_hz), 2), round(max(rates_hz), 2)],
        "median_ms": round(median_ms),
        "p95_ms": round(p95_ms),
        "cores": round(cpu_seconds / duration_seconds, 2),
        "memory_mib": memory_bytes >> 20,
        "start_s": round(startup_seconds, 1),
    }


async def _wait_until_healthy(server: psutil.Process, http: aiohttp.ClientSession) -> None:
    async with asyncio.timeout(STARTUP_TIMEOUT_SECONDS):
        while not await _is_healthy(http):
            if server.status() == psutil.STATUS_ZOMBIE:
                sys.exit("the server stopped while starting")
            await asyncio.sleep(0.05)


async def _is_healthy(http: aiohttp.ClientSession) -> bool:
    with contextlib.suppress(aiohttp.ClientError):
        async with http.get("/healthz"):
            return True
    return False


def _find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def main(
    clips: Annotated[list[Path] | None, typer.Argument(help="Videos to send. [default: the rendered sample]")] = None,
    servers: Annotated[
        str, typer.Option(help="Of statecast, openvino, torch and fastrtc=PYTHON.")
    ] = "statecast,openvino",
    streams: Annotated[str, typer.Option(help="The stream counts to measure.")] = "1,4,6,8",
    seconds: Annotated[float, typer.Option(help="The duration of each measurement.")] = 15,
) -> None:
    """Print a line of JSON for each stream count and server."""
    stream_counts = [int(count) for count in streams.split(",")]
    clip_paths = clips or [SAMPLE_VIDEO_PATH]
    # Each stream starts at a different clip, so that no two show the same frame at the same time.
    videos = [encode_video(clip_paths, index, WARMUP_SECONDS + seconds) for index in range(max(stream_counts))]
    for stream_count in stream_counts:
        for server_name in servers.split(","):
            port = _find_free_port()
            command = build_server_command(server_name, port, stream_count)
            with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
                try:
                    metrics = asyncio.run(
                        measure_load(psutil.Process(server.pid), port, videos[:stream_count], seconds)
                    )
                finally:
                    server.kill()
            print(json.dumps({"server": server_name.partition("=")[0], "streams": stream_count, **metrics}), flush=True)


if __name__ == "__main__":
    typer.run(main)
