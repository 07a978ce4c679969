"""Excerpts of videos with the change that each one shows, from a table or from the names of directories."""

import logging
import math
import os
import re
from collections.abc import Container, Sequence
from dataclasses import dataclass
from pathlib import Path

from statecast_streaming.core.language import Change
from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.files import is_video_file
from statecast_streaming.ingest.image_sequences import is_image_sequence
from statecast_streaming.storage.outputs import write_output
from statecast_streaming.storage.table_columns import END_ALIASES, START_ALIASES, Columns
from statecast_streaming.storage.tables import Row, format_table, read_table
from statecast_training.data.splits import parse_split
from statecast_training.states.clips import LABEL_COLUMNS, Clip, parse_clip, parse_folds, parse_location_id, parse_span

# `start` and `end` are aliases of two columns each, so they are refused as ambiguous unless the other pair is present.
CHANGE_COLUMNS = Columns(
    ("file", "change"),
    ("kind", *LABEL_COLUMNS.optional),
    {**LABEL_COLUMNS.aliases, "change": ("instruction", "watch"), "from": START_ALIASES, "to": END_ALIASES},
)
MAX_LOGGED_ERROR_COUNT = 3
# The duration of video that an excerpt includes before and after its change.
MARGIN_SECONDS = 20
NO_CHANGE_PATTERN = re.compile(
    r"(?:none|nothing|no[\W_]*(?:state[\W_]*)?(?:changes?|action)|unchanged)(?![a-z])", re.IGNORECASE
)
# The text after one of these words gives a location or a manner, not the object.
CONNECTIVE_PATTERN = re.compile(r"\b(?:of|on|in|into|onto|to|from|with|at|by|and|for|above|below|under|out|using)\b")
# These words only select among objects of one type.
SELECTOR_PATTERN = re.compile(r"\b(?:left|right|top(?:most)?|bottom|upper|lower|middle|most|second|open|closed)\b")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Excerpt:
    """An interval of a video file that shows at most one change. Offsets are in seconds from the file's start."""

    path: Path
    change: Change | None
    """None if the excerpt is known to show no change."""
    start_offset: float = 0
    end_offset: float = math.inf
    labelled_clip: Clip | None = None
    """The temporal label of the change, if the data has one."""
    location_id: str = ""
    folds: frozenset[str] = frozenset()
    split: str = ""


def parse_change_label(label: str) -> Change:
    """Return the verb and object of a label: "close the top drawer of the desk" gives "close drawer".

    A compound label gives its first action. Raises `InvalidInput` for refused words, and if a later action undoes it.
    """
    change, *later_parts = Change.parse(re.sub(r"\(.*?\)", " ", label), drop_qualifiers=True).parts
    change = _remove_modifiers(change)
    is_undone = change.get_inverse() in [_remove_modifiers(part) for part in later_parts]
    if is_undone and change.entry.kind not in ("remove", "deposit"):
        raise InvalidInput(f'{label!r} undoes "{change}"; cut the video into one excerpt for each change')
    return change


def find_videos(directory: Path) -> list[Path]:
    """Return the sorted video files at any depth, except hidden ones, which hold operating system metadata."""
    return sorted(
        path
        for path in directory.rglob("*")
        if is_video_file(path)
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(directory).parts)
    )


def find_frame_directories(directory: Path) -> list[Path]:
    """Return the sorted directories of numbered images at any depth, `directory` included, except hidden ones."""
    return sorted(
        path
        for path in directory.glob("**/")
        if is_image_sequence(path) and not any(part.startswith(".") for part in path.relative_to(directory).parts)
    )


def build_clip_excerpt(clip: Clip) -> Excerpt:
    """Return the clip's span, limited to `MARGIN_SECONDS` on either side of its change if that has times."""
    start_offset, end_offset = clip.span
    if clip.end_offset:
        start_offset = max(start_offset, clip.start_offset - MARGIN_SECONDS)
        end_offset = min(end_offset, clip.end_offset + MARGIN_SECONDS)
    return Excerpt(clip.path, clip.change, start_offset, end_offset, clip, clip.location_id, clip.folds, clip.split)


def read_changes_table(table_path: Path) -> list[Excerpt]:
    """Read a table of `file` and `change`. It may cut the file with `from` and `to`, and time the change.

    A refused label is an error. In a column named `instruction`, which holds free text, its row is skipped and counted.
    """
    excerpts = []
    errors = []
    for row in read_table(table_path, CHANGE_COLUMNS):
        try:
            change = None if NO_CHANGE_PATTERN.match(row["change"]) else row.parse_cell("change", parse_change_label)
        except InvalidInput as error:
            if "change" in row.header_names or "instruction" not in row.header_names:
                raise
            errors.append(error)
        else:
            excerpts.append(_parse_excerpt(row, change))
    if not excerpts:
        raise errors[0]
    if errors:
        examples = "; ".join(map(str, errors[:MAX_LOGGED_ERROR_COUNT]))
        log.warning("Left out: %d rows whose instruction names no change: %s", len(errors), examples)
    return list(dict.fromkeys(excerpts))


def write_changes_table(table_path: Path, excerpts: Sequence[Excerpt], overwrite: bool = False) -> None:
    """Write a table for `read_changes_table`, with paths relative to it. `overwrite` is as for `write_output`."""
    rows = [
        (os.path.relpath(excerpt.path, table_path.parent), excerpt.change, excerpt.start_offset, excerpt.end_offset)
        for excerpt in excerpts
    ]
    write_output(table_path, format_table(("file", "change", "from", "to"), rows), overwrite)


def read_change_directories(data_directory: Path, excluded_paths: Container[Path] = ()) -> list[Excerpt]:
    """Label each video with the name of its top-level subdirectory, such as `open drawer`, `peeling_apple` or `none`.

    `excluded_paths` holds resolved paths. A subdirectory whose name is not a change is logged and skipped.
    """
    excerpts = []
    for directory in sorted(data_directory.iterdir()):
        if not directory.is_dir() or directory.name.startswith("."):
            continue
        videos = [video for video in find_videos(directory) if video.resolve() not in excluded_paths]
        if not videos:
            continue
        try:
            change = None if NO_CHANGE_PATTERN.match(directory.name) else parse_change_label(directory.name)
        except InvalidInput as error:
            log.warning("Left out: %s is not named after a change: %s", directory, error)
        else:
            excerpts += [Excerpt(video, change) for video in videos]
    return excerpts


def _remove_modifiers(change: Change) -> Change:
    head_phrase = CONNECTIVE_PATTERN.split(change.noun)[0]
    noun = " ".join(SELECTOR_PATTERN.sub("", head_phrase).split())
    return Change(change.verb, noun or change.noun)


def _parse_excerpt(row: Row, change: Change | None) -> Excerpt:
    is_timed = any(row[column] for column in ("starts", "ends"))
    if change and (is_timed or row["kind"]):
        return build_clip_excerpt(parse_clip(row, change, row["kind"] or "change"))
    if is_timed:
        raise row.make_error(f"change is {row['change']!r}, so starts and ends must be empty; cut with from and to")
    path = row.get_path("file")
    start_offset, end_offset = parse_span(row)
    return Excerpt(
        path,
        change,
        start_offset,
        end_offset,
        location_id=parse_location_id(row),
        folds=parse_folds(row),
        split=parse_split(row),
    )
