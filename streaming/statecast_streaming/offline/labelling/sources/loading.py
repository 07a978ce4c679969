"""Opens the `SOURCE` argument of `statecast label`."""

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Protocol

from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.bag_files import is_bag
from statecast_streaming.ingest.files import is_video_file
from statecast_streaming.ingest.image_sequences import is_image_sequence, warn_if_fps_unused
from statecast_streaming.ingest.urls import refuse_mistaken_url
from statecast_streaming.offline.labelling.episodes import Episode
from statecast_streaming.offline.labelling.sources.file_lists import (
    FileList,
    is_single_episode,
    list_directory,
    list_file,
    list_table,
)
from statecast_streaming.offline.labelling.sources.lerobot import LeRobotSource
from statecast_streaming.offline.labelling.sources.lerobot_info import find_enclosing_data_set, is_data_set
from statecast_streaming.offline.watch_table import is_table
from statecast_streaming.settings import is_change_file

HUB_ID_PATTERN = re.compile(r"\w[\w.-]*/\w[\w.-]*")


class EpisodeSource(Protocol):
    """The episodes to label. Opening a source reads no video."""

    @property
    def episode_count(self) -> int:
        """The number of episodes that `read_episodes` yields."""

    @property
    def directory(self) -> Path | None:
        """The resolved directory of the data set that holds the source, if any. Nothing may be written into it."""

    def read_episodes(self) -> Iterator[Episode]:
        """Yield the episodes, in the same order at each call.

        `file` and `episode_index` together identify an episode, except one that has an `error`.
        """


def open_source(
    path: Path,
    *,
    watches: Sequence[str] = (),
    cameras: Sequence[str] = (),
    episode_indices: Collection[int] | None = None,
) -> EpisodeSource:
    """Open a LeRobot data set, a table, a directory of videos, or one episode's file. Raises `InvalidInput`.

    `watches` replace a data set's tasks, and are added to a table's rows. `cameras` are a data set's camera keys, or
    the image topics of bags. `episode_indices` select from a data set, which must have them all.
    """
    _check_existence(path)
    watches = tuple(dict.fromkeys(str(Path(watch).absolute()) if is_change_file(watch) else watch for watch in watches))
    if is_data_set(path):
        warn_if_fps_unused([path])
        return LeRobotSource(path, watches, cameras, episode_indices)
    data_set_directory = find_enclosing_data_set(path)
    if data_set_directory and not (is_table(path) or is_video_file(path) or is_bag(path)):
        raise InvalidInput(f"{path} is a part of a LeRobot data set; give its directory, {data_set_directory}")
    if episode_indices is not None:
        raise InvalidInput(f"only a LeRobot data set has episode indices, and {path} has no meta/info.json")
    if path.is_dir() and not is_single_episode(path):
        episodes = list_directory(path, watches, cameras)
    elif is_table(path):
        episodes = list_table(path, watches, cameras)
    else:
        episodes = list_file(path, watches, cameras)
    if cameras and not any(video.camera for episode in episodes for video in episode.videos):
        raise InvalidInput(f"--camera selects from a LeRobot data set or a ROS bag, and {path} holds neither")
    warn_if_fps_unused(video.path for episode in episodes for video in episode.videos)
    return FileList(episodes, data_set_directory)


def _check_existence(path: Path) -> None:
    refuse_mistaken_url(path)
    if is_image_sequence(path):
        return
    try:
        path.stat()
    except OSError as error:
        message = f"cannot read {path}: {error.strerror}"
        if HUB_ID_PATTERN.fullmatch(str(path)) and not path.parent.exists():
            download_command = f"hf download {path} --repo-type dataset --local-dir {path}"
            message += f". If it is a data set on the Hugging Face Hub, run `{download_command}` first"
        raise InvalidInput(message) from error
