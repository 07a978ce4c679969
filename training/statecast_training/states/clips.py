"""Reads labelled clips from a directory with a labels.csv."""

import math
from dataclasses import dataclass
from pathlib import Path

from statecast_streaming.core.language import Change
from statecast_streaming.core.states.geometry import is_in_frame
from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.image_sequences import is_image_sequence
from statecast_streaming.storage.table_columns import END_ALIASES, FILE_ALIASES, START_ALIASES, Columns
from statecast_streaming.storage.tables import Row, normalize_identifier, read_table
from statecast_training.data.splits import SPLIT_COLUMN_ALIASES, parse_split

CLIP_KINDS = ("change", "partial", "stalled", "during", "absent")
TIMED_CLIP_KINDS = ("change", "partial")
BOX_COLUMNS = ("left", "top", "right", "bottom")
WHOLE_FILE_SPAN = (0.0, math.inf)
# Synthetic video is less representative of real cameras than filmed video.
SYNTHETIC_SAMPLE_WEIGHT = 0.35
LABEL_COLUMNS = Columns(
    ("file", "watch", "kind"),
    ("starts", "ends", *BOX_COLUMNS, "place", "scene", "fold", "split", "from", "to"),
    {
        "file": FILE_ALIASES,
        "watch": ("change", "instruction"),
        "starts": START_ALIASES,
        "ends": END_ALIASES,
        "left": ("x1", "xmin", "x_min"),
        "top": ("y1", "ymin", "y_min"),
        "right": ("x2", "xmax", "x_max"),
        "bottom": ("y2", "ymax", "y_max"),
        "place": ("location", "room"),
        "split": SPLIT_COLUMN_ALIASES,
    },
)


@dataclass(frozen=True)
class Clip:
    """One row of labels.csv."""

    path: Path
    change: Change
    kind: str
    """One of `CLIP_KINDS`."""
    start_offset: float
    """When the change starts, in seconds from the start of the file. Zero unless `kind` is in `TIMED_CLIP_KINDS`."""
    end_offset: float
    box: tuple[float, ...] | None
    """The object's left, top, right and bottom, as fractions of the frame."""
    location_id: str
    """Where it was filmed. Clips of one location are never split between training and validation."""
    folds: frozenset[str]
    scene: str
    """Clips of one scene show the same change to the same object, so one can teach the others."""
    split: str = ""
    span: tuple[float, float] = WHOLE_FILE_SPAN
    """The part of the file that the label describes, in seconds."""

    @property
    def is_synthetic(self) -> bool:
        """Whether the clip was rendered or composited from photographs."""
        return self.location_id.startswith(("rendered-", "photograph-"))

    @property
    def sample_weight(self) -> float:
        """The clip's relative weight in training."""
        return SYNTHETIC_SAMPLE_WEIGHT if self.is_synthetic else 1


def read_clips(directory: Path) -> list[Clip]:
    """Return the distinct clips of the directory's labels.csv."""
    rows = read_table(directory / "labels.csv", LABEL_COLUMNS)
    clips = (parse_clip(row, row.parse_cell("watch", _parse_single_change), row["kind"]) for row in rows)
    return list(dict.fromkeys(clips))


def parse_clip(row: Row, change: Change, kind: str) -> Clip:
    """Return the clip of a row with `LABEL_COLUMNS`. Its file must exist."""
    if kind.lower() not in CLIP_KINDS:
        raise row.make_error(f"kind is {kind!r}, not one of {', '.join(CLIP_KINDS)}")
    kind = kind.lower()
    path = row.get_path("file")
    if not (path.is_file() or is_image_sequence(path)):
        raise row.make_error(f"there is no file {path}")
    span = parse_span(row)
    start_offset, end_offset = _parse_change_times(row, span) if kind in TIMED_CLIP_KINDS else (0.0, 0.0)
    box = None
    if any(row[column] for column in BOX_COLUMNS):
        box = tuple(row.get_number(column) for column in BOX_COLUMNS)
    if box and not is_in_frame(box):
        raise row.make_error(f"left, top, right and bottom must be increasing fractions of the frame; got {box}")
    location_id = parse_location_id(row) or row["file"]
    scene = normalize_identifier(row["scene"])
    folds = parse_folds(row)
    return Clip(path, change, kind, start_offset, end_offset, box, location_id, folds, scene, parse_split(row), span)


def parse_span(row: Row) -> tuple[float, float]:
    """Return `from` and `to` in seconds. They default to the start and the end of the file."""
    start_offset = row.get_seconds("from") if row["from"] else 0.0
    end_offset = row.get_seconds("to") if row["to"] else math.inf
    if start_offset >= end_offset:
        raise row.make_error(f"from ({row['from'] or 0}) must come before to ({row['to']})")
    return start_offset, end_offset


def parse_location_id(row: Row) -> str:
    """Return the normalized `place`, which defaults to `scene`."""
    return normalize_identifier(row["place"] or row["scene"])


def parse_folds(row: Row) -> frozenset[str]:
    """Return the normalized folds in a cell such as `1+2`."""
    return frozenset(filter(None, map(normalize_identifier, row["fold"].split("+"))))


def _parse_single_change(text: str) -> Change:
    change = Change.parse(text)
    if len(change.parts) > 1:
        raise InvalidInput(f"it names {len(change.parts)} changes; give each its own row, with from and to")
    return change


def _parse_change_times(row: Row, span: tuple[float, float]) -> tuple[float, float]:
    start_offset = row.get_seconds("starts")
    end_offset = row.get_seconds("ends")
    if start_offset >= end_offset:
        raise row.make_error(f"starts ({row['starts']}) must come before ends ({row['ends']})")
    if start_offset < span[0] or end_offset > span[1]:
        raise row.make_error(
            f"starts ({row['starts']}) and ends ({row['ends']}) count from the start of the file, "
            "and must lie between from and to"
        )
    return start_offset, end_offset
