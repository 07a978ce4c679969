"""Reads the HowToChange data set (Xue et al., 2024). Videos may be anywhere under the directory of its tables."""

import json
import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from statecast_streaming.errors import InvalidInput
from statecast_streaming.storage.table_columns import Columns
from statecast_streaming.storage.tables import Row, read_table
from statecast_training.data.footage.excerpts import Excerpt, find_videos, parse_change_label
from statecast_training.states.protocols.benchmark import AnnotatedVideo
from statecast_training.states.protocols.metrics import STATE_PHASES, rasterize_spans

EVALUATION_TABLE_NAME = "howtochange_eval.csv"
TRAINING_TABLE_NAME = "howtochange_unlabeled_train.csv"
CLIP_COLUMNS = ("video_name", "video_id", "start_time", "duration", "osc")
STATE_COLUMNS = ("initial_state", "transitioning_state", "end_state")
SPLITS_BY_NOVELTY = {"false": "known", "0": "known", "true": "novel", "1": "novel"}
MAX_CLIP_SECONDS = 86400

type _PathsByStem = Mapping[str, Sequence[Path]]

log = logging.getLogger(__name__)


def read_evaluation_set(directory: Path) -> list[AnnotatedVideo]:
    """Return every annotated clip, grouped by verb, whether or not its video is under `directory`."""
    paths_by_stem = _index_videos(directory)
    videos = []
    for row in read_table(directory / EVALUATION_TABLE_NAME, Columns((*CLIP_COLUMNS, *STATE_COLUMNS, "is_novel_osc"))):
        split = SPLITS_BY_NOVELTY.get(row["is_novel_osc"].lower())
        if not split:
            raise row.make_error(f"is_novel_osc is {row['is_novel_osc']!r}, not True or False")
        duration_seconds = round(row.get_seconds("duration"))
        if not 1 <= duration_seconds <= MAX_CLIP_SECONDS:
            raise row.make_error(f"duration is {row['duration']}, not from 1 to {MAX_CLIP_SECONDS} seconds")
        expected_phases = rasterize_spans(duration_seconds, _parse_state_spans(row))
        if not expected_phases.any():
            raise row.make_error("no second has a state")
        verb = row.parse_cell("osc", parse_change_label).verb
        videos.append(AnnotatedVideo(expected_phases, verb, (split,), _find_excerpt(row, paths_by_stem)))
    return videos


def read_training_set(directory: Path) -> list[Excerpt]:
    """Return the unlabelled training clips whose videos are under `directory`. There must be at least one."""
    paths_by_stem = _index_videos(directory)
    rows = read_table(directory / TRAINING_TABLE_NAME, Columns(CLIP_COLUMNS))
    excerpts = list(filter(None, (_find_excerpt(row, paths_by_stem) for row in rows)))
    if not excerpts:
        raise InvalidInput(
            f"no video of {TRAINING_TABLE_NAME} is under {directory}; name each after its video_name or video_id"
        )
    log.info("%d of the %d training clips were found", len(excerpts), len(rows))
    return excerpts


def _index_videos(directory: Path) -> _PathsByStem:
    paths_by_stem = defaultdict(list)
    for path in find_videos(directory):
        paths_by_stem[path.stem].append(path)
    return paths_by_stem


def _find_video(row: Row, column: str, paths_by_stem: _PathsByStem) -> Path | None:
    paths = paths_by_stem.get(row[column], ())
    if len(paths) > 1:
        raise row.make_error(f"{column} is {row[column]!r}, which matches both {paths[0]} and {paths[1]}; keep one")
    return paths[0] if paths else None


def _find_excerpt(row: Row, paths_by_stem: _PathsByStem) -> Excerpt | None:
    """Return the row's clip, from a file that is trimmed to it or else from the whole video."""
    change = row.parse_cell("osc", parse_change_label)
    start_offset = row.get_seconds("start_time")
    duration_seconds = row.get_seconds("duration")
    if clip_path := _find_video(row, "video_name", paths_by_stem):
        return Excerpt(clip_path, change, 0, duration_seconds)
    if video_path := _find_video(row, "video_id", paths_by_stem):
        return Excerpt(video_path, change, start_offset, start_offset + duration_seconds)
    return None


def _parse_state_spans(row: Row) -> Iterator[tuple[int, int, int]]:
    """Yield the start, end and phase of each annotated span, in whole seconds."""
    for phase, column in zip(STATE_PHASES, STATE_COLUMNS, strict=True):
        try:
            for start_offset, end_offset in json.loads(row[column] or "[]"):
                if not 0 <= round(start_offset) <= round(end_offset):
                    span = f"[{start_offset}, {end_offset}]"
                    raise row.make_error(f"{column} has {span}; a start must be from 0 to its end")
                yield round(start_offset), round(end_offset), phase
        except (ValueError, TypeError, OverflowError) as error:
            raise row.make_error(f"{column} is {row[column]!r}, not a list such as [[0, 2.5], [4, 6]]") from error
