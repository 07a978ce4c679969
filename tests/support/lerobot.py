"""LeRobot data sets: those that the `lerobot` package wrote, and a writer of larger ones that does not need it."""

import json
import shutil
from fractions import Fraction
from itertools import batched

import av
import pyarrow as pa
import pyarrow.parquet as pq

from support.paths import TESTS_DIRECTORY

FIXTURES_DIRECTORY = TESTS_DIRECTORY / "fixtures/lerobot"
VERSIONS = ("v2.1", "v3.0")
FRONT_CAMERA = "observation.images.front"
WRIST_CAMERA = "observation.images.wrist"
VIDEO_PATH_TEMPLATE = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
EPISODES_PER_METADATA_FILE = 10_000


def copy_data_set(name, directory):
    """Copy the fixture `name`, such as `v3.0`, into `directory`, and return the copy's path."""
    return shutil.copytree(FIXTURES_DIRECTORY / name, directory / name)


def write_data_set(directory, video_paths, tasks, *, episode_count=None, cameras=(FRONT_CAMERA,)):
    """Write the metadata and videos of a v3.0 data set, and return `directory`.

    The videos must have the same encoder settings. Each camera's one file is their concatenation. Episodes cycle
    through the videos and through `tasks`, so the files do not grow with `episode_count`.
    """
    for camera in cameras:
        path = directory / VIDEO_PATH_TEMPLATE.format(video_key=camera, chunk_index=0, file_index=0)
        path.parent.mkdir(parents=True)
        fps, spans = _concatenate_videos(video_paths, path)
    episode_count = episode_count or len(video_paths)
    metadata_directory = directory / "meta/episodes/chunk-000"
    metadata_directory.mkdir(parents=True)
    for file_index, indices in enumerate(batched(range(episode_count), EPISODES_PER_METADATA_FILE, strict=False)):
        rows = [_create_row(i, tasks[i % len(tasks)], spans[i % len(spans)], fps, cameras) for i in indices]
        pq.write_table(pa.Table.from_pylist(rows), metadata_directory / f"file-{file_index:03d}.parquet")
    info = {
        "codebase_version": "v3.0",
        "fps": float(fps),
        "total_episodes": episode_count,
        "video_path": VIDEO_PATH_TEMPLATE,
        "features": {camera: {"dtype": "video"} for camera in cameras},
    }
    (directory / "meta/info.json").write_text(json.dumps(info))
    return directory


def _concatenate_videos(input_paths, output_path):
    """Return the frame rate, and each input's start and end offsets, summed as floats as `lerobot` does."""
    spans = []
    start_offset = 0.0
    start_time = Fraction(0)
    with av.open(output_path, "w", options={"movflags": "faststart"}) as output:
        for input_path in input_paths:
            with av.open(input_path) as container:
                stream = container.streams.video[0]
                if not spans:
                    output.add_stream_from_template(stream, opaque=True)
                for packet in container.demux(stream):
                    if packet.size:
                        packet.pts += round(start_time / stream.time_base)
                        packet.dts += round(start_time / stream.time_base)
                        packet.stream = output.streams.video[0]
                        output.mux(packet)
                fps = stream.average_rate
                duration = stream.frames / fps
            spans.append((start_offset, start_offset + float(duration)))
            start_offset += float(duration)
            start_time += duration
    return fps, spans


def _create_row(episode_index, task, span, fps, cameras):
    start_offset, end_offset = span
    row = {"episode_index": episode_index, "tasks": [task], "length": round((end_offset - start_offset) * fps)}
    for camera in cameras:
        row[f"videos/{camera}/chunk_index"] = 0
        row[f"videos/{camera}/file_index"] = 0
        row[f"videos/{camera}/from_timestamp"] = start_offset
        row[f"videos/{camera}/to_timestamp"] = end_offset
    return row
