"""Precomputed features: one .npy file for each video, with a row for each second."""

import logging
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

import numpy as np

from statecast_engines.engine import Array
from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.files import VIDEO_SUFFIXES
from statecast_streaming.storage.tables import normalize_identifier

log = logging.getLogger(__name__)


def find_feature_files(directory: Path, videos: Collection[str]) -> dict[str, Path]:
    """Return the file of each video that has one, and log the videos and files that have no counterpart.

    The file of `day1/cam.mp4` is `day1/cam.mp4.npy` or `day1/cam.npy`. Case matters only where two files differ in it.
    """
    paths = {path.relative_to(directory).as_posix().removesuffix(".npy"): path for path in directory.rglob("[!.]*.npy")}
    names_by_key = defaultdict(list)
    for name in paths:
        names_by_key[normalize_identifier(name)].append(name)
    videos_by_path: dict[Path, str] = {}
    for video in videos:
        suffix = Path(video).suffix
        stem = video.removesuffix(suffix) if suffix.lower() in VIDEO_SUFFIXES else video
        exact_matches = [name for name in (video, stem) if name in paths]
        matches = (
            exact_matches[:1] or names_by_key[normalize_identifier(video)] or names_by_key[normalize_identifier(stem)]
        )
        if len(matches) > 1:
            raise InvalidInput(f"{directory}: both {matches[0]}.npy and {matches[1]}.npy match the video {video!r}")
        if not matches:
            continue
        path = paths[matches[0]]
        if videos_by_path.get(path, video) != video:
            raise InvalidInput(f"{path} matches both {videos_by_path[path]!r} and {video!r}; give each its own file")
        videos_by_path[path] = video
    if unused := sorted(set(paths.values()) - set(videos_by_path)):
        log.warning("Not used: %d feature files that match no video of the table, such as %s", len(unused), unused[0])
    paths_by_video = {video: path for path, video in videos_by_path.items()}
    if missing := [video for video in videos if video not in paths_by_video]:
        log.warning("%d of %d videos have no file in %s, such as %s", len(missing), len(videos), directory, missing[0])
    return paths_by_video


def load_features(path: Path) -> Array:
    """Return a float32 array of shape (seconds, channels) that is finite and not all zero."""
    try:
        features = np.asarray(np.load(path), np.float32)
    except (OSError, ValueError, EOFError, TypeError) as error:
        raise InvalidInput(f"cannot read {path} as a NumPy array of numbers") from error
    if features.ndim != 2 or not features.any() or not np.isfinite(features).all():
        raise InvalidInput(f"{path} must hold a row of finite numbers for each second, not all zero")
    return features
