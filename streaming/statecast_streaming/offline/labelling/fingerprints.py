"""Digests of everything that a label depends on. A stored label is reused only if they are unchanged."""

from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import statecast_engines
import statecast_streaming
from statecast_engines.caching.artifact_cache import compute_digest
from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.image_sequences import is_image_sequence, list_frame_paths
from statecast_streaming.offline.labelling.episodes import Episode
from statecast_streaming.offline.labelling.labeller import LabelOptions
from statecast_streaming.settings import Settings, is_change_file

RESULT_SETTINGS = ("watch", "encoder", "engine", "exact", "rate", "verifier", "verifier_model")
PACKAGE_DIRECTORIES = (Path(statecast_engines.__file__).parent, Path(statecast_streaming.__file__).parent)
# The code, the table of verbs, and the shipped weights.
PACKAGE_SUFFIXES = (".py", ".csv", ".safetensors")


def compute_run_key(settings: Settings, options: LabelOptions, source_arguments: tuple[object, ...]) -> str:
    """Return a digest of the code, the models, the settings, the demonstrations and `repr(source_arguments)`."""
    # The version number stays the same between the commits of a checkout.
    package_paths = [
        path
        for directory in PACKAGE_DIRECTORIES
        for path in sorted(directory.rglob("*"))
        if path.suffix in PACKAGE_SUFFIXES
    ]
    model_paths = [settings.state_model, settings.verifier_head_path]
    return compute_digest(
        version("statecast"),
        *(path for path in (*package_paths, *model_paths) if path and path.is_file()),
        [getattr(settings, name) for name in RESULT_SETTINGS],
        options,
        [compute_episode_fingerprint(episode) for episode in options.demonstrations],
        source_arguments,
    )


def compute_episode_fingerprint(episode: Episode) -> str:
    """Return a digest of the episode's fields, its videos' sizes and modification times, and its `.change` files."""
    change_paths = [Path(watch) for watch in episode.watches if is_change_file(watch) and not episode.has_task_watches]
    return compute_digest(
        episode,
        [_get_file_versions(video.path) for video in episode.videos],
        [_compute_content_digest(path) for path in change_paths],
    )


def _get_file_versions(path: Path) -> list[tuple[str, int, int]] | None:
    """Return the name, size and modification time of each of the video's files, or None if one is unreadable."""
    with suppress(OSError, ValueError, InvalidInput):
        statuses = {file_path.name: file_path.stat() for file_path in _list_video_files(path)}
        return [(name, status.st_size, status.st_mtime_ns) for name, status in statuses.items()]
    return None


def _list_video_files(path: Path) -> list[Path]:
    if is_image_sequence(path):
        return list_frame_paths(path)
    return sorted(path.iterdir()) if path.is_dir() else [path]


def _compute_content_digest(path: Path) -> str | None:
    with suppress(OSError):
        return compute_digest(path) if path.is_file() else None
    return None
