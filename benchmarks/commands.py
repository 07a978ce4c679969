"""Measures the time and memory of commands, on clips that are looped to a typical length and to a much longer one."""

import itertools
from fractions import Fraction
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import av
import typer
from harness import SAMPLE_RATE_HZ, measure_command

from statecast_streaming.ingest.files import read_samples
from statecast_streaming.runtime.commands import prepare_add_watch
from statecast_streaming.runtime.models import Models
from statecast_streaming.runtime.pipelining import encode_samples
from statecast_streaming.settings import Settings
from statecast_streaming.storage.recording.recorder import Recorder

FRAME_RATE_HZ = 30
WATCH = "chop cucumber"
DISTINCT_RECORDED_FRAME_COUNT = 100


def write_720p_video(clip_paths: list[Path], output_path: Path) -> None:
    """Concatenate the clips into one 720p30 H.264 video."""
    frames = (frame for path in clip_paths for frame in av.open(path).decode(video=0))
    with av.open(output_path, "w") as output:
        stream = output.add_stream(
            "libx264", FRAME_RATE_HZ, {"preset": "veryfast"}, width=1280, height=720, bit_rate=2_500_000
        )
        for index, frame in enumerate(frames):
            scaled_frame = frame.reformat(1280, 720, "yuv420p")
            scaled_frame.pts = index
            scaled_frame.time_base = Fraction(1, FRAME_RATE_HZ)
            scaled_frame.pict_type = av.video.frame.PictureType.NONE
            output.mux(stream.encode(scaled_frame))
        output.mux(stream.encode())


def write_looped_video(video_path: Path, duration_seconds: int) -> Path:
    """Repeat the video's packets for `duration_seconds`, without encoding, and return the new file's path."""
    output_path = video_path.with_name(f"{duration_seconds}.mkv")
    with av.open(output_path, "w") as output, av.open(video_path) as source:
        source_stream = source.streams.video[0]
        output_stream = output.add_stream_from_template(source_stream)
        source_packets = [packet for packet in source.demux(video=0) if packet.size]
        ticks_per_frame = int(1 / (FRAME_RATE_HZ * (source_stream.time_base or 1)))
        for index in range(duration_seconds * FRAME_RATE_HZ):
            source_index = index % len(source_packets)
            source_packet = source_packets[source_index]
            loop_start = index - source_index
            packet = av.Packet(bytes(source_packet))
            packet.pts = loop_start + (source_packet.pts or 0) // ticks_per_frame
            packet.dts = loop_start + (source_packet.dts or 0) // ticks_per_frame
            packet.stream = output_stream
            packet.time_base = Fraction(1, FRAME_RATE_HZ)
            packet.is_keyframe = source_packet.is_keyframe
            output.mux(packet)
    return output_path


def write_features_recording(video_path: Path, duration_seconds: int) -> Path:
    """Write a features-only recording that repeats the start of the video, and return its path."""
    directory = video_path.with_name(f"recorded-{duration_seconds}")
    settings = Settings(record=directory, record_features_only=True)
    with Models.load(settings) as models:
        (spec,) = models.build_specs_from_arguments([WATCH])
        recording = Recorder(settings, models.get_metadata()).start_recording("bench", 0)
        recording.add_command(prepare_add_watch(models, spec).command)
        stream = models.create_stream("bench")
        stream.add_watch(spec)
        samples = read_samples(video_path, models.encoder.layouts, SAMPLE_RATE_HZ)
        distinct_frames = itertools.islice(encode_samples(models.encoder, samples), DISTINCT_RECORDED_FRAME_COUNT)
        frames = itertools.islice(itertools.cycle(distinct_frames), duration_seconds * SAMPLE_RATE_HZ)
        for index, (sample, features) in enumerate(frames):
            offset = index / SAMPLE_RATE_HZ
            stored_features = recording.add_frame(sample._replace(offset=offset), features)
            recording.add_events(stream.process_encoder_features(offset, stored_features))
        recording.close()
    return next(directory.iterdir())


def main(
    clips: list[Path],
    long_video: Annotated[int, typer.Option(help="The duration of the long video, in seconds.")] = 7200,
    long_recording: Annotated[int, typer.Option(help="The duration of the long recording, in seconds.")] = 1800,
) -> None:
    """Measure --help, replay and teach. Times include starting the process."""
    for _ in range(3):
        measure_command("--help", "--help")
    with TemporaryDirectory() as directory:
        video_path = Path(directory) / "clip.mp4"
        write_720p_video(clips, video_path)
        for duration_seconds in (long_recording // 10, long_recording):
            path = write_features_recording(video_path, duration_seconds)
            label = f"replay, {duration_seconds} s of features ({path.stat().st_size >> 20} MiB)"
            measure_command(label, "replay", path, "--json", media_seconds=duration_seconds)
            path.unlink()
        for duration_seconds in (60, long_video):
            path = write_looped_video(video_path, duration_seconds)
            label = f"replay, {duration_seconds} s of 720p30"
            measure_command(label, "replay", path, "--json", "--watch", WATCH, media_seconds=duration_seconds)
            span = ("--starts", duration_seconds - 20, "--ends", duration_seconds - 10)
            output = ("--output", path.with_suffix(".change"))
            label = f"teach, from the end of {duration_seconds} s"
            measure_command(label, "teach", WATCH, "--clip", path, *span, *output)


if __name__ == "__main__":
    typer.run(main)
