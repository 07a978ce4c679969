"""A baseline server: FastRTC with the same encoder on OpenVINO. Run `fastrtc_server.py PORT` where it is installed."""

import asyncio
import os
import sys
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"

import av
from common import IMAGE_SIZE, SAMPLE_RATE_HZ, load_encoder, offset_queues, run_http_server
from fastrtc import Stream, get_current_context

FRAME_RATE_HZ = 30

encode_image = load_encoder("openvino")
encoder_executor = ThreadPoolExecutor(1)
# All of these are keyed by the stream's name.
frame_counts: Counter[str] = Counter()
newest_frames: dict[str, tuple[float, Any]] = {}
last_interval_indices: dict[str, int] = {}
jobs: dict[str, Future[None]] = {}


def handle_frame(pixels: Any) -> None:
    """FastRTC calls this on its event loop and passes no timestamp, so offsets are derived by counting frames."""
    stream_name = get_current_context().webrtc_id
    loop = asyncio.get_running_loop()
    frame_index = frame_counts[stream_name]
    frame_counts[stream_name] += 1
    newest_frames[stream_name] = (frame_index / FRAME_RATE_HZ, pixels)

    def analyse_newest_frame() -> None:
        offset, newest_pixels = newest_frames[stream_name]
        frame = av.VideoFrame.from_numpy_buffer(newest_pixels, "bgr24")
        encode_image(frame.to_ndarray(width=IMAGE_SIZE, height=IMAGE_SIZE, format="rgb24"))
        loop.call_soon_threadsafe(offset_queues[stream_name].put_nowait, offset)

    interval_index = frame_index * SAMPLE_RATE_HZ // FRAME_RATE_HZ
    if stream_name not in jobs or (interval_index > last_interval_indices[stream_name] and jobs[stream_name].done()):
        last_interval_indices[stream_name] = interval_index
        jobs[stream_name] = encoder_executor.submit(analyse_newest_frame)


fastrtc_stream = Stream(
    handle_frame, modality="video", mode="send", concurrency_limit=64, server_rtc_configuration={"iceServers": []}
)


async def create_answer(stream_name: str, offer: str) -> str:
    """Accept an SDP offer, and start to analyse its track."""
    # FastRTC waits for a data channel, which WHIP does not open.
    fastrtc_stream.data_channels[stream_name] = object()
    reply = await fastrtc_stream.handle_offer({"sdp": offer, "type": "offer", "webrtc_id": stream_name}, lambda _: None)
    fastrtc_stream.set_input(stream_name, None)
    return str(reply["sdp"])


run_http_server(create_answer, int(sys.argv[1]))
