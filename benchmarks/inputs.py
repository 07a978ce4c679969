"""Measures how fast bags and image sequences are sampled, at two lengths, with no model."""

import itertools
import time
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np
import psutil
import typer
from harness import SAMPLE_RATE_HZ, encode_jpeg, print_measurement
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from statecast.sample import SAMPLE_VIDEO_PATH
from statecast_engines.pictures import Grid, Layouts
from statecast_streaming.ingest.annex_b import H264Normalizer
from statecast_streaming.ingest.bags import read_bag_samples
from statecast_streaming.ingest.files import read_samples
from statecast_streaming.ingest.image_sequences import attach_fps
from statecast_streaming.ingest.sampling import Sample

FRAME_RATE_HZ = 30
WIDTH = 640
HEIGHT = 480
LAYOUTS = Layouts(16, (Grid(16, 12),))
MESSAGE_TYPE = "sensor_msgs/msg/CompressedImage"


def encode_h264(frames: Iterable[av.VideoFrame]) -> list[bytes]:
    """Return one packet for each frame, with a keyframe each second."""
    encoder = av.CodecContext.create("libx264", "w")
    encoder.width = WIDTH
    encoder.height = HEIGHT
    encoder.pix_fmt = "yuv420p"
    encoder.time_base = Fraction(1, FRAME_RATE_HZ)
    encoder.options = {"preset": "veryfast", "tune": "zerolatency", "g": str(FRAME_RATE_HZ)}
    images = (frame.to_ndarray(width=WIDTH, height=HEIGHT, format="rgb24") for frame in frames)
    return [bytes(packet) for image in images for packet in encoder.encode(av.VideoFrame.from_ndarray(image, "rgb24"))]


def loop_contents(contents: list[bytes], duration_seconds: int) -> Iterator[tuple[int, bytes]]:
    """Yield the frame index and the content of each frame of `duration_seconds`."""
    return enumerate(itertools.islice(itertools.cycle(contents), duration_seconds * FRAME_RATE_HZ))


def write_bag(path: Path, packets: Iterable[tuple[int, bytes]], mode: CompressionMode) -> Path:
    """Write H.264 `packets` as an MCAP bag, and return its storage file."""
    type_store = get_typestore(Stores.LATEST)
    types = type_store.types
    writer = Writer(path, version=9, storage_plugin=StoragePlugin.MCAP)
    writer.set_compression(mode, CompressionFormat.ZSTD)
    with writer:
        connection = writer.add_connection("/camera", MESSAGE_TYPE, typestore=type_store)
        for index, content in packets:
            time_ns = 10**18 + index * 10**9 // FRAME_RATE_HZ
            stamp = types["builtin_interfaces/msg/Time"](*divmod(time_ns, 10**9))
            header = types["std_msgs/msg/Header"](stamp, "camera")
            message = types[MESSAGE_TYPE](header, "h264", np.frombuffer(content, np.uint8))
            writer.write(connection, time_ns, type_store.serialize_cdr(message, MESSAGE_TYPE))
    return next(path.glob("*.mcap*"))


def measure_sampling(label: str, samples: Iterable[Sample], duration_seconds: int) -> None:
    """Consume `samples`, and print their speed in CPU time and how much the process's memory grew meanwhile."""
    process = psutil.Process()
    initial_bytes = process.memory_info().rss
    start_seconds = time.process_time()
    peak_bytes = max(process.memory_info().rss for _ in samples)
    cpu_seconds = time.process_time() - start_seconds
    print_measurement(
        f"{label}, {duration_seconds} s",
        times_real_time=round(duration_seconds / cpu_seconds, 1),
        added_mib=(peak_bytes - initial_bytes) >> 20,
    )


def main(short_seconds: int = 20, long_seconds: int = 200) -> None:
    """Loop the sample clip as 640 x 480 at 30 frames a second."""
    with av.open(SAMPLE_VIDEO_PATH) as container:
        frames = list(container.decode(video=0))
    packets = encode_h264(frames)
    jpegs = [encode_jpeg(frame, WIDTH, HEIGHT) for frame in frames]
    for duration_seconds in (short_seconds, long_seconds):
        with TemporaryDirectory() as directory:
            for mode, label in (
                (CompressionMode.NONE, "H.264 in .mcap"),
                (CompressionMode.FILE, "H.264 in .mcap.zstd"),
            ):
                path = write_bag(Path(directory) / mode.name, loop_contents(packets, duration_seconds), mode)
                measure_sampling(label, read_bag_samples(path, None, LAYOUTS, SAMPLE_RATE_HZ), duration_seconds)
            for index, content in loop_contents(jpegs, duration_seconds):
                (Path(directory) / f"frame_{index:06d}.jpg").write_bytes(content)
            samples = read_samples(attach_fps(Path(directory), FRAME_RATE_HZ), LAYOUTS, SAMPLE_RATE_HZ)
            measure_sampling("JPEG directory", samples, duration_seconds)
    normalizer = H264Normalizer()
    start_seconds = time.process_time()
    for _, packet in loop_contents(packets, long_seconds):
        normalizer.normalize_frame(packet)
    frame_seconds = (time.process_time() - start_seconds) / (long_seconds * FRAME_RATE_HZ)
    print_measurement("checking a recorded H.264 frame", microseconds=round(1e6 * frame_seconds, 1))


if __name__ == "__main__":
    typer.run(main)
