"""Assigns whole videos to the splits `train`, `val` and `test`."""

import logging
from collections.abc import Iterable, Mapping, Sequence

from statecast_engines.caching.artifact_cache import compute_digest
from statecast_streaming.storage.tables import Row

SPLITS = ("train", "val", "test")
SPLIT_COLUMN_ALIASES = ("subset", "set", "partition")
SPLIT_VALUE_ALIASES = {"valid": "val", "validation": "val"}
# The order in which videos are assigned when a table has no splits. Three videos are enough to fill every split.
ASSIGNMENT_ORDER = ("train", "val", "test", "train", "train", "train", "train")

log = logging.getLogger(__name__)


def parse_split(row: Row) -> str:
    """Return the row's split, or the empty string if it has none."""
    split = row["split"].lower()
    split = SPLIT_VALUE_ALIASES.get(split, split)
    if split not in (*SPLITS, ""):
        raise row.make_error(f"split is {row['split']!r}, not train, val or test")
    return split


def read_splits(rows_by_video: Mapping[str, Sequence[Row]]) -> dict[str, str]:
    """Return each video's split, or an empty mapping if no row has one.

    A split on one row applies to its whole video, and a video with none is in `train`. One in two splits is refused.
    """
    splits: dict[str, str] = {}
    for video, rows in rows_by_video.items():
        for row in rows:
            split = parse_split(row)
            if not split:
                continue
            if splits.get(video, split) != split:
                raise row.make_error(f"{video} is in both {splits[video]} and {split}; keep each video in one split")
            splits[video] = split
    if not splits:
        return {}
    if unassigned := [video for video in rows_by_video if video not in splits]:
        log.warning("%d videos have no split and are assigned to train, such as %s", len(unassigned), unassigned[0])
    return dict.fromkeys(unassigned, "train") | splits


def assign_splits(videos: Iterable[str]) -> dict[str, str]:
    """Return a split for each video, in the ratio 5:1:1. The result does not depend on the order of `videos`."""
    ordered = sorted(videos, key=compute_digest)
    return {video: ASSIGNMENT_ORDER[index % len(ASSIGNMENT_ORDER)] for index, video in enumerate(ordered)}
