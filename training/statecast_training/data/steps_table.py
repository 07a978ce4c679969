"""Reads steps.csv and action tables: a row for each timed step of a video."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

from statecast_streaming.storage.table_columns import END_ALIASES, FILE_ALIASES, START_ALIASES, Columns
from statecast_streaming.storage.tables import Row, normalize_identifier, read_table
from statecast_training.data.feature_files import find_feature_files
from statecast_training.data.splits import SPLIT_COLUMN_ALIASES, assign_splits, read_splits

COLUMN_ALIASES = {
    "video": ("file", *FILE_ALIASES, "video_id", "video_name"),
    "start": (*START_ALIASES, "from"),
    "end": (*END_ALIASES, "to"),
    "split": SPLIT_COLUMN_ALIASES,
    "verb": ("action",),
    "noun": ("object", "obj", "item", "target"),
    "text": ("instruction", "description", "narration", "caption", "sentence"),
    "change": ("kind", "state_change"),
    "step": ("label",),
}
# A step may end this long after its video's last whole second, as times are rounded.
MAX_OVERRUN_SECONDS = 2


@dataclass(frozen=True)
class TimedStep:
    """One row. Offsets are in seconds, and `end_offset` equals `start_offset` if the row has no `end`."""

    row: Row
    index: int
    """The position among the table's data rows, from 0."""
    start_offset: float
    end_offset: float

    def check_within_video(self, duration_seconds: int) -> None:
        """Raise `InvalidInput` if the step lies beyond the end of its video."""
        if self.start_offset >= duration_seconds or self.end_offset > duration_seconds + MAX_OVERRUN_SECONDS:
            video = self.row["video"]
            raise self.row.make_error(f"the step ends at {self.end_offset:g} s, but {video} lasts {duration_seconds} s")


@dataclass(frozen=True)
class VideoSteps:
    """One video's steps, in order of their start offsets."""

    name: str
    steps: Sequence[TimedStep]
    split: str
    has_explicit_split: bool
    """False if the table has no splits, and `assign_splits` chose this one."""
    features_path: Path | None


def read_steps_table(
    path: Path, required_columns: Sequence[str], optional_columns: Sequence[str] = ()
) -> list[VideoSteps]:
    """Read a table, or a directory with a steps.csv and optionally features/.

    `required_columns` and `optional_columns` are those that the caller uses besides `video`, `start` and `split`.
    """
    table_path = path / "steps.csv" if path.is_dir() else path
    columns = Columns(
        ("video", "start", *required_columns),
        ("split", *optional_columns),
        COLUMN_ALIASES,
        ignored=tuple(COLUMN_ALIASES),
    )
    features_directory = path / "features"
    first_names_by_key: dict[str, str] = {}
    steps_by_video = defaultdict(list)
    for index, row in enumerate(read_table(table_path, columns)):
        name = posixpath.normpath(row.get_text("video").replace("\\", "/"))
        # Names that normalize to the same key are one video, unless each has a file of its own.
        first_name = first_names_by_key.setdefault(normalize_identifier(name), name)
        is_distinct = name != first_name and _are_distinct_files(table_path.parent, name, first_name)
        steps_by_video[name if is_distinct else first_name].append(_parse_step(row, index, "end" in required_columns))
    explicit_splits = read_splits({name: [step.row for step in steps] for name, steps in steps_by_video.items()})
    splits = explicit_splits or assign_splits(steps_by_video)
    features = find_feature_files(features_directory, steps_by_video) if features_directory.is_dir() else {}
    return [
        VideoSteps(
            name, sorted(steps, key=attrgetter("start_offset")), splits[name], bool(explicit_splits), features.get(name)
        )
        for name, steps in steps_by_video.items()
    ]


def _parse_step(row: Row, index: int, requires_end: bool) -> TimedStep:
    start_offset = row.get_seconds("start")
    end_offset = row.get_seconds("end") if requires_end or row["end"] else start_offset
    if end_offset < start_offset:
        raise row.make_error(f"start ({row['start']}) must come before end ({row['end']})")
    return TimedStep(row, index, start_offset, end_offset)


def _are_distinct_files(directory: Path, first_name: str, second_name: str) -> bool:
    pairs = [
        [directory / pattern.format(video) for video in (first_name, second_name)]
        for pattern in ("{}", "features/{}.npy")
    ]
    return any(first.is_file() and second.is_file() and not first.samefile(second) for first, second in pairs)
