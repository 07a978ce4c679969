"""Lists the episodes of the sources in which each file is one episode: a table, a directory and a single file."""

import logging
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.bag_files import METADATA_NAME, is_bag
from statecast_streaming.ingest.files import is_video_file
from statecast_streaming.ingest.image_sequences import is_image_sequence
from statecast_streaming.offline.labelling.episodes import Episode, EpisodeVideo
from statecast_streaming.offline.labelling.sources.lerobot_info import find_enclosing_data_set, is_data_set
from statecast_streaming.offline.watch_table import WatchRow, read_watch_table

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FileList:
    """The `EpisodeSource` of episodes that are already listed."""

    episodes: Sequence[Episode]
    directory: Path | None

    @property
    def episode_count(self) -> int:
        """The number of episodes."""
        return len(self.episodes)

    def read_episodes(self) -> Iterator[Episode]:
        """Yield the episodes in order."""
        return iter(self.episodes)


def is_single_episode(directory: Path) -> bool:
    """Return whether `directory` is a bag or an image sequence. Numbered images that accompany videos are not one."""
    return is_bag(directory) or (is_image_sequence(directory) and not any(map(_is_episode_file, directory.rglob("*"))))


def refuse_episode_directory(path: Path) -> None:
    """Raise `InvalidInput`, which recommends `statecast label`, if `path` is a data set or a directory of videos."""
    if not path.is_dir() or is_single_episode(path):
        return
    if data_set_directory := path if is_data_set(path) else find_enclosing_data_set(path):
        command = shlex.join(["statecast", "label", str(data_set_directory)])
        raise InvalidInput(f"{data_set_directory} is a LeRobot data set; use `{command}`")
    if any(map(is_video_file, path.rglob("*"))):
        command = shlex.join(["statecast", "label", str(path), "--watch", "WATCH"])
        raise InvalidInput(f"{path} is a directory of videos; name its files, or use `{command}`")


def list_table(path: Path, watches: Sequence[str], topics: Sequence[str]) -> list[Episode]:
    """Return an episode for each file, with `watches` and then those of its rows. `file` is the table's own text.

    Each row that names no file follows as an episode with an `error`.
    """
    row_errors: list[str] = []
    rows_by_path: dict[str, list[WatchRow]] = {}
    for watch_row in read_watch_table(path.absolute(), row_errors.append, requires_watch=False):
        rows_by_path.setdefault(os.path.normpath(watch_row.path), []).append(watch_row)
    episodes = [_merge_rows(watch_rows, watches, topics) for watch_rows in rows_by_path.values()]
    return episodes + [Episode(file=path.name, videos=(), watches=(), error=error) for error in row_errors]


def list_directory(directory: Path, watches: Sequence[str], topics: Sequence[str]) -> list[Episode]:
    """Return an episode for each video, bag and image sequence at any depth, in natural order."""
    paths_by_name = {path.relative_to(directory).as_posix(): path for path in _find_episode_paths(directory)}
    if not paths_by_name:
        raise InvalidInput(f"{directory} holds no video, and no meta/info.json as a LeRobot data set does")
    _require_watches(directory, watches)
    names = sorted(paths_by_name, key=_compute_natural_key)
    return [_create_episode(name, paths_by_name[name], watches, topics) for name in names]


def list_file(path: Path, watches: Sequence[str], topics: Sequence[str]) -> list[Episode]:
    """Return the one episode of a video, a bag or an image sequence. Raises `InvalidInput` if `watches` is empty."""
    _require_watches(path, watches)
    return [_create_episode(path.absolute().name, path, watches, topics)]


def _create_episode(name: str, path: Path, watches: Sequence[str], topics: Sequence[str]) -> Episode:
    cameras = dict.fromkeys(topics) if topics and is_bag(path) else [""]
    videos = tuple(EpisodeVideo(camera, path.absolute()) for camera in cameras)
    printable_name = name.encode(errors="backslashreplace").decode()  # A file's name may be in any encoding.
    return Episode(file=printable_name, videos=videos, watches=tuple(dict.fromkeys(watches)))


def _merge_rows(watch_rows: Sequence[WatchRow], common_watches: Sequence[str], topics: Sequence[str]) -> Episode:
    first_row, path, _ = watch_rows[0]
    watches = [*common_watches, *(watch for _, _, watch in watch_rows if watch)]
    episode = _create_episode(first_row["file"], path, watches, topics)
    if not watches:
        return replace(episode, error=str(first_row.make_error("watch is empty")))
    for row, _, watch in watch_rows:
        if not watch and not common_watches:
            log.warning("%s", row.make_error("watch is empty"))
    return episode


def _require_watches(path: Path, watches: Sequence[str]) -> None:
    if not watches:
        raise InvalidInput(f'{path} has no tasks of its own; give the change to label, as in --watch "open drawer"')


def _find_episode_paths(directory: Path) -> Iterator[Path]:
    """Hidden entries are skipped. A directory is listed once, however many symbolic links lead to it."""
    visited_directories = {directory.resolve()}
    for parent, directory_names, file_names in directory.walk(on_error=_refuse_directory, follow_symlinks=True):
        if is_data_set(parent):
            raise InvalidInput(f"{directory} holds the LeRobot data set {parent}; label each data set by itself")
        if is_single_episode(parent):
            directory_names.clear()
            yield parent
            continue
        for name in sorted(directory_names):
            resolved_directory = (parent / name).resolve()
            if name.startswith(".") or resolved_directory in visited_directories:
                directory_names.remove(name)
            else:
                visited_directories.add(resolved_directory)
        yield from filter(_is_episode_file, (parent / name for name in file_names))


def _is_episode_file(path: Path) -> bool:
    return not path.name.startswith(".") and path.name != METADATA_NAME and (is_video_file(path) or is_bag(path))


def _refuse_directory(error: OSError) -> NoReturn:
    raise InvalidInput(f"cannot list {error.filename}: {error.strerror}") from error


def _compute_natural_key(name: str) -> tuple[list[int | str], str]:
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name
