"""Reads timed actions from tables, from directories with features, and from Ego4D's annotations."""

import heapq
import logging
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from statecast_engines.caching.artifact_cache import compute_digest
from statecast_engines.engine import l2_normalize
from statecast_engines.formats.anticipator_file import KINDS
from statecast_streaming.core.anticipation.actions import Action, ActionRecord, ActionSource
from statecast_streaming.core.anticipation.history_features import get_start_offsets
from statecast_streaming.core.language import MAX_TEXT_LENGTH
from statecast_streaming.core.language.refusals import NEGATION
from statecast_streaming.errors import InvalidInput
from statecast_training.anticipation.ego4d import read_ego4d
from statecast_training.data.feature_files import load_features
from statecast_training.data.provenance import UNKNOWN_TRAINING_DATA, exclude_training_data
from statecast_training.data.steps_table import TimedStep, VideoSteps, read_steps_table

type ActionSequence = Sequence[ActionRecord]
"""The actions of one video, in order of their start offsets."""

# A model records the smallest digests of each video's rows, so the video still matches after some rows are edited.
DIGESTS_PER_VIDEO = 4

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ActionDataset:
    """The videos that an anticipator is trained or evaluated on."""

    videos: Sequence[ActionSequence]
    encoder_name: str = ""
    """The source of the actions' mean embeddings. It is empty if no action has one."""
    training_digests: Sequence[str] = ()
    """Identify the videos in a model that is trained on them."""


class _NamedVideo(NamedTuple):
    name: str
    records: ActionSequence
    has_explicit_split: bool = True

    def compute_digests(self) -> list[str]:
        name = self.name.casefold()
        return [compute_digest(name, record.start_offset, record.action.verb) for record in self.records]


def read_training_set(paths: Sequence[Path], encoder_name: str | None = None) -> ActionDataset:
    """Return the `train` split. `encoder_name` names the source of the precomputed features.

    Of a table without splits, one video in seven is held out.
    """
    videos = _read_videos(paths, "train")
    digests = [digest for video in videos for digest in heapq.nsmallest(DIGESTS_PER_VIDEO, video.compute_digests())]
    return replace(_build_dataset(videos, encoder_name), training_digests=digests)


def read_test_set(
    paths: Sequence[Path], training_digests: Collection[str] | None, encoder_name: str | None = None
) -> ActionDataset:
    """Return the `test` split, or all of a table without splits, except the videos that the model was trained on.

    `training_digests` is None if those are unknown, in which case a table without splits is refused.
    """
    videos = _read_videos(paths, "test")
    if training_digests is None and not all(video.has_explicit_split for video in videos):
        raise InvalidInput(UNKNOWN_TRAINING_DATA)
    held_out = exclude_training_data(videos, _NamedVideo.compute_digests, training_digests or ())
    return _build_dataset(held_out, encoder_name)


def _read_videos(paths: Sequence[Path], split: str) -> list[_NamedVideo]:
    videos = []
    for path in {path.resolve(): path for path in paths}.values():
        if path.suffix.lower() == ".json":
            selected = [_NamedVideo(name, records) for name, records in read_ego4d(path, split)]
        else:
            selected = _read_action_table(path, split)
        if not selected:
            log.warning("Not used: %s, which has no action in the split %r", path, split)
        videos += selected
    if not videos:
        raise InvalidInput(f"no action of {', '.join(map(str, paths))} is in the split {split!r}")
    return videos


def _read_action_table(path: Path, split: str) -> list[_NamedVideo]:
    videos = read_steps_table(path, ("verb",), ("end", "noun", "text", "change"))
    if videos[0].has_explicit_split:
        selected = [video for video in videos if video.split == split]
    elif split == "train":
        selected = [video for video in videos if video.split != "test"]
        log.info("%s has no splits: %d of %d videos are held out", path, len(videos) - len(selected), len(videos))
    else:
        selected = videos
    return [_NamedVideo(video.name, _read_records(video), video.has_explicit_split) for video in selected]


def _build_dataset(videos: Sequence[_NamedVideo], encoder_name: str | None) -> ActionDataset:
    embeddings = (record.mean_embedding for video in videos for record in video.records)
    widths = sorted({len(embedding) for embedding in embeddings if embedding is not None})
    if len(widths) > 1:
        raise InvalidInput(f"the features must all be of one width, not {' and '.join(map(str, widths))}")
    if encoder_name and not widths:
        raise InvalidInput("--features-from has no effect: no action has both an `end` and rows in features/VIDEO.npy")
    if widths and not encoder_name:
        encoder_name = f"{widths[0]} unnamed features"
    return ActionDataset([video.records for video in videos], encoder_name or "")


def _read_records(video: VideoSteps) -> ActionSequence:
    records = [_parse_record(step) for step in video.steps]
    if not video.features_path:
        return records
    if not any(step.row["end"] for step in video.steps):
        raise video.steps[0].row.make_error(f"end is empty, but is needed to use {video.features_path}")
    return _add_mean_embeddings(records, video.features_path)


def _parse_record(step: TimedStep) -> ActionRecord:
    row = step.row
    kind = row["change"].lower()
    if kind not in (*KINDS, ""):
        raise row.make_error(f"change is {row['change']!r}, not one of {', '.join(KINDS)}")
    action = row.parse_cell("verb", lambda verb: _parse_action(verb, row["noun"], row["text"], kind))
    return ActionRecord(action, step.start_offset, step.end_offset, ActionSource.REPORTED)


@lru_cache(maxsize=1 << 14)
def _parse_action(verb: str, noun: str, text: str, kind: str) -> Action:
    """Parse a row's action. A row with a caption in `text` and no `noun` is refused only if its verb is negated."""
    if noun or not text or re.search(rf"\b(?:{NEGATION})\b", verb.lower()):
        return Action.parse(verb, noun, kind)
    return Action.parse(verb, text.lower().removeprefix(f"{verb.lower()} ")[:MAX_TEXT_LENGTH], kind, lenient=True)


def _add_mean_embeddings(records: ActionSequence, features_path: Path) -> ActionSequence:
    """Average each action's features up to the next action's start at most, so that no target leaks into the input."""
    features = load_features(features_path)
    start_offsets = get_start_offsets(records)
    next_start_offsets = [*start_offsets[1:], np.inf]
    result = []
    for record, start_offset, next_start_offset in zip(records, start_offsets, next_start_offsets, strict=True):
        end_offset = min(record.offset, next_start_offset)
        rows = features[max(0, int(start_offset)) : max(0, int(end_offset))]
        result.append(replace(record, mean_embedding=l2_normalize(rows.mean(0))) if len(rows) else record)
    return result
