"""Reads a steps.csv of timed steps, and features/ with a row for each second of each video."""

import logging
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from statecast_engines.engine import Array
from statecast_streaming.errors import InvalidInput
from statecast_streaming.storage.tables import normalize_identifier
from statecast_training.data.feature_files import load_features
from statecast_training.data.provenance import UNKNOWN_TRAINING_DATA, compute_file_digest, exclude_training_data
from statecast_training.data.splits import SPLITS
from statecast_training.data.steps_table import VideoSteps, read_steps_table
from statecast_training.states.protocols.metrics import rasterize_spans

BACKGROUND_LABEL = 0
UNKNOWN_STEP_LABEL = -1

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StepRecording:
    """One video's feature file, of shape (`duration_seconds`, `channel_count`), and its steps."""

    path: Path
    duration_seconds: int
    channel_count: int
    steps: tuple[tuple[float, float, str], ...]
    """Each step's start and end in seconds, and its normalized name."""

    def load_features(self, seconds: slice = slice(None)) -> Array:
        """Return a float32 row for each of `seconds`."""
        return np.array(np.load(self.path, mmap_mode="r")[seconds], np.float32)

    def build_labels(self, classes: Sequence[str]) -> Array:
        """Return each second's index in `classes` plus 1, or `BACKGROUND_LABEL`, or `UNKNOWN_STEP_LABEL`."""
        labels_by_name = {normalize_identifier(name): label for label, name in enumerate(classes, 1)}
        spans = [(start, end, labels_by_name.get(name, UNKNOWN_STEP_LABEL)) for start, end, name in self.steps]
        return rasterize_spans(self.duration_seconds, spans)


def collect_classes(recordings: Iterable[StepRecording]) -> list[str]:
    """Return the sorted names of all steps that occur."""
    return sorted({name for recording in recordings for _, _, name in recording.steps})


@dataclass(frozen=True)
class StepDataset:
    """The recordings that have features, by split. Every split has a key."""

    directory: Path
    recordings: dict[str, list[StepRecording]]
    has_explicit_splits: bool

    def get_split(self, split: str) -> list[StepRecording]:
        """Return a split's recordings. Raises `InvalidInput` if it has none."""
        if not self.recordings[split]:
            hint = "" if self.has_explicit_splits else "; a table without splits needs at least three videos"
            raise InvalidInput(f"no video of the {split} split of {self.directory} has a file in features/{hint}")
        return self.recordings[split]

    def get_held_out(self, split: str, training_digests: Collection[str]) -> list[StepRecording]:
        """Return the recordings of a split that the model with these `training_digests` was not trained on."""
        if not (training_digests or self.has_explicit_splits):
            raise InvalidInput(UNKNOWN_TRAINING_DATA)
        recordings = self.get_split(split)
        return exclude_training_data(
            recordings, lambda recording: [compute_file_digest(recording.path)], training_digests
        )


def read_step_dataset(directory: Path) -> StepDataset:
    """Read steps.csv and features/. A feature file that cannot be read is logged and skipped."""
    videos = read_steps_table(directory, ("end", "step"))
    recordings: dict[str, list[StepRecording]] = {split: [] for split in SPLITS}
    for video in sorted(videos, key=lambda video: video.features_path or Path()):
        recording = _read_recording(video)
        if recording:
            recordings[video.split].append(recording)
    paths_by_channel_count = {
        recording.channel_count: recording.path for split in SPLITS for recording in recordings[split]
    }
    if len(paths_by_channel_count) > 1:
        examples = ", ".join(f"{path} has {count}" for count, path in paths_by_channel_count.items())
        raise InvalidInput(f"every feature file must have the same number of columns, but {examples}")
    if not videos[0].has_explicit_split:
        counts = ", ".join(f"{len(recordings[split])} to {split}" for split in SPLITS)
        log.info("The table has no splits, so whole videos are assigned: %s", counts)
    return StepDataset(directory, recordings, videos[0].has_explicit_split)


def _read_recording(video: VideoSteps) -> StepRecording | None:
    steps = sorted(
        (step.start_offset, step.end_offset, normalize_identifier(step.row.get_text("step"))) for step in video.steps
    )
    if not video.features_path:
        return None
    try:
        duration_seconds, channel_count = load_features(video.features_path).shape
    except InvalidInput as error:
        log.warning("Left out: %s", error)
        return None
    for step in video.steps:
        step.check_within_video(duration_seconds)
    return StepRecording(video.features_path, duration_seconds, channel_count, tuple(steps))
