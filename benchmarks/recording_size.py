"""Measures the size and CPU cost of recorded features, and how much their compression changes the watches' outputs.

The argument is a `labels.csv`. Each clip runs once on the encoder's features and once through a features-only
recording, with its labelled watch, that watch taught on the clip, and a watch whose words are outside the vocabulary.
`--engine torch` does not merge patches, like a GPU.
"""

import csv
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import typer
from harness import SAMPLE_RATE_HZ, print_measurement

from statecast_engines.engine import Array
from statecast_engines.loading.engine_selection import EngineName
from statecast_engines.pictures import Features
from statecast_proto.v1 import events_pb2 as pb
from statecast_streaming.core.states.watch_spec import WatchSpec
from statecast_streaming.ingest.files import read_samples
from statecast_streaming.ingest.sampling import Sample
from statecast_streaming.runtime.models import Models
from statecast_streaming.runtime.pipelining import encode_samples
from statecast_streaming.settings import Settings
from statecast_streaming.storage.recording.recorder import Recorder
from statecast_streaming.storage.recording.writer import Recording

WATCH_IDS = ("labelled words", "taught", "unfamiliar words")
UNFAMILIAR_WATCH = "squeeze sponge"

type EncodedFrames = Sequence[tuple[Sample, Features]]


@dataclass(frozen=True)
class WatchOutputs:
    """The outputs of all watches on one clip."""

    probabilities: Array
    """The axes are frame, watch and phase."""
    phases: Array
    """The axes are frame and watch."""
    is_completed: Array
    """For each watch, whether it witnessed a completion."""
    recording_cpu_seconds: float


def create_watches(models: Models, frames: EncodedFrames, label: dict[str, str]) -> list[WatchSpec]:
    """Return a spec for each of `WATCH_IDS`. `label` is the clip's row of labels.csv."""
    labelled, unfamiliar = models.build_specs_from_arguments([label["watch"], UNFAMILIAR_WATCH])
    stream = models.create_stream("teaching")
    stream.add_watch(labelled)
    for sample, features in frames:
        stream.process_encoder_features(sample.offset, features)
    stream.teach_watch(labelled, float(label["starts"]), float(label["ends"]), None)
    specs = (labelled, stream.get_watch_spec(labelled.id), unfamiliar)
    return [replace(spec, id=watch_id) for spec, watch_id in zip(specs, WATCH_IDS, strict=True)]


def run_watches(
    models: Models, specs: list[WatchSpec], frames: EncodedFrames, recording: Recording | None
) -> WatchOutputs:
    """Run a stream on the features as `recording` stores them, or on the original ones if it is None."""
    stream = models.create_stream("benchmark")
    for spec in specs:
        stream.add_watch(spec)
    probabilities = []
    watch_states = []
    cpu_seconds = 0.0
    for sample, features in frames:
        start_time = time.thread_time()
        if recording:
            features = recording.add_frame(sample, features)
        cpu_seconds += time.thread_time() - start_time
        events = stream.process_encoder_features(sample.offset, features)
        if recording:
            recording.add_events(events)
        watches = events[-1].observation.watches
        probabilities.append([(watch.background, watch.initial, watch.transitioning, watch.end) for watch in watches])
        watch_states.append(stream.get_state().watches)
    phases = np.array([[watch.phase for watch in watches] for watches in watch_states])
    is_witnessed = np.array([[watch.witnessed for watch in watches] for watches in watch_states])
    return WatchOutputs(np.array(probabilities), phases, (is_witnessed & (phases == pb.PHASE_END)).any(0), cpu_seconds)


def main(labels: Path, engine: EngineName = "auto", stride: int = 1) -> None:
    """Measure every STRIDE-th whole change in LABELS."""
    with labels.open(encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["kind"] == "change"][::stride]
    original: list[WatchOutputs] = []
    recorded: list[WatchOutputs] = []
    with Models.load(Settings(engine=engine)) as models, tempfile.TemporaryDirectory() as directory:
        recorder = Recorder(Settings(record=Path(directory), record_features_only=True), models.get_metadata())
        for row in rows:
            samples = read_samples(labels.parent / row["file"], models.encoder.layouts, SAMPLE_RATE_HZ)
            frames = list(encode_samples(models.encoder, samples))
            specs = create_watches(models, frames, row)
            original.append(run_watches(models, specs, frames, None))
            recording = recorder.start_recording(row["file"], 0)
            recorded.append(run_watches(models, specs, frames, recording))
            recording.close()
        byte_count = sum(path.stat().st_size for path in Path(directory).iterdir())

    frame_count = sum(len(outputs.phases) for outputs in recorded)
    print_measurement(
        "recording",
        clip_count=len(rows),
        frame_count=frame_count,
        bytes_per_frame=round(byte_count / frame_count),
        gb_per_hour=round(byte_count / frame_count * SAMPLE_RATE_HZ * 3600 / 1e9, 3),
        cpu_ms_per_frame=round(1000 * sum(outputs.recording_cpu_seconds for outputs in recorded) / frame_count, 1),
    )
    pairs = list(zip(original, recorded, strict=True))
    errors = np.concatenate([abs(first.probabilities - second.probabilities).max(-1) for first, second in pairs])
    phase_differs = np.concatenate([first.phases != second.phases for first, second in pairs])
    completion_differs = np.stack([first.is_completed != second.is_completed for first, second in pairs])
    for index, watch_id in enumerate(WATCH_IDS):
        print_measurement(
            watch_id,
            mean_probability_change=round(float(errors[:, index].mean()), 4),
            p99_probability_change=round(float(np.quantile(errors[:, index], 0.99)), 4),
            frames_in_another_phase=int(phase_differs[:, index].sum()),
            original_completion_count=sum(int(outputs.is_completed[index]) for outputs in original),
            clips_with_another_outcome=int(completion_differs[:, index].sum()),
        )


if __name__ == "__main__":
    typer.run(main)
