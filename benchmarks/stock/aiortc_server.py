"""A baseline server: stock aiortc, with one encoder thread that analyses only each stream's newest frame."""

import argparse
import asyncio
import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from aiortc import RTCConfiguration, RTCPeerConnection, RTCSessionDescription
from aiortc.mediastreams import MediaStreamError
from common import IMAGE_SIZE, SAMPLE_RATE_HZ, load_encoder, offset_queues, run_http_server

encoder_executor = ThreadPoolExecutor(1)


async def analyse_track(encode_image: Callable[[Any], object], stream_name: str, track: Any) -> None:
    """Analyse at most one frame in each sampling interval, and none while the previous one is in progress."""
    loop = asyncio.get_running_loop()
    newest_frame: Any = None
    last_interval_index = -1
    job: asyncio.Future[None] | None = None

    def analyse_newest_frame() -> None:
        frame = newest_frame
        encode_image(frame.to_ndarray(width=IMAGE_SIZE, height=IMAGE_SIZE, format="rgb24"))
        loop.call_soon_threadsafe(offset_queues[stream_name].put_nowait, frame.time)

    with contextlib.suppress(MediaStreamError):
        while True:
            newest_frame = await track.recv()
            interval_index = int(newest_frame.time * SAMPLE_RATE_HZ)
            if interval_index > last_interval_index and (job is None or job.done()):
                last_interval_index = interval_index
                job = loop.run_in_executor(encoder_executor, analyse_newest_frame)


async def create_answer(encode_image: Callable[[Any], object], stream_name: str, offer: str) -> str:
    """Accept an SDP offer, and start to analyse its track."""
    peer = RTCPeerConnection(RTCConfiguration(iceServers=[]))
    peer.on("track", lambda track: analyse_track(encode_image, stream_name, track))
    await peer.setRemoteDescription(RTCSessionDescription(offer, "offer"))
    await peer.setLocalDescription()
    return peer.localDescription.sdp


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=["torch", "openvino"])
    parser.add_argument("port", type=int)
    arguments = parser.parse_args()
    run_http_server(partial(create_answer, load_encoder(arguments.engine)), arguments.port)
