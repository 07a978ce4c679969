"""Reads tables of successful and failed attempts."""

import math
from dataclasses import dataclass
from pathlib import Path

from statecast_streaming.core.language import Change
from statecast_streaming.ingest.image_sequences import check_frame_rates, is_image_sequence
from statecast_streaming.storage.table_columns import FILE_ALIASES, Columns
from statecast_streaming.storage.tables import Row, read_table

COLUMNS = Columns(
    required=("file", "instruction", "outcome"),
    optional=("wrong", "start", "unfinished_until", "done_at", "end", "place", "camera"),
    aliases={"file": FILE_ALIASES, "instruction": ("watch", "task"), "outcome": ("success", "result")},
)
OUTCOMES = {
    **dict.fromkeys(("success", "succeeded", "done", "true", "yes", "1"), True),
    **dict.fromkeys(("failure", "fail", "failed", "not_done", "not done", "false", "no", "0"), False),
}


@dataclass(frozen=True)
class Episode:
    """One attempt at an instruction, from `start_offset` to `end_offset` seconds of a video."""

    path: Path
    change: Change
    is_success: bool
    wrong_change: Change | None = None
    """An instruction that the episode does not carry out."""
    start_offset: float = 0
    end_offset: float = math.inf
    unfinished_offset: float | None = None
    """The last time at which it is clearly unfinished, if that is known."""
    done_offset: float | None = None
    """The first time at which it is finished, if that is known."""
    place: str = ""
    """The lab or scene. Evaluation keeps all episodes of one place together."""
    camera: str = ""


def read_episodes(table_path: Path, video_directory: Path | None = None) -> list[Episode]:
    """Return a table's episodes. Files are relative to `video_directory`, or else the table. Raises InvalidInput."""
    episodes = [_parse_episode(row, video_directory) for row in read_table(table_path, COLUMNS)]
    check_frame_rates([episode.path for episode in episodes])
    return episodes


def _parse_episode(row: Row, video_directory: Path | None) -> Episode:
    path = video_directory / row.get_text("file") if video_directory else row.get_path("file")
    if not (path.is_file() or is_image_sequence(path)):
        raise row.make_error(f"there is no file {path}")
    outcome = row.get_text("outcome").lower()
    if outcome not in OUTCOMES:
        raise row.make_error(f"outcome is {row['outcome']!r}; give success or failure")
    time_columns = ("start", "unfinished_until", "done_at", "end")
    offsets = {column: row.get_seconds(column) for column in time_columns if row[column]}
    if list(offsets.values()) != sorted(offsets.values()):
        raise row.make_error(f"the times are out of order; expected {' <= '.join(offsets)}")
    if "done_at" in offsets and not OUTCOMES[outcome]:
        raise row.make_error(f"done_at is {row['done_at']}, but outcome is {row['outcome']!r}")
    return Episode(
        path,
        row.parse_cell("instruction", _parse_instruction),
        is_success=OUTCOMES[outcome],
        wrong_change=row.parse_cell("wrong", _parse_instruction) if row["wrong"] else None,
        start_offset=offsets.get("start", 0),
        end_offset=offsets.get("end", math.inf),
        unfinished_offset=offsets.get("unfinished_until"),
        done_offset=offsets.get("done_at"),
        place=row["place"] or path.name,
        camera=row["camera"],
    )


def _parse_instruction(text: str) -> Change:
    return Change.parse(text, drop_qualifiers=True)
