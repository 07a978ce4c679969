"""Lists the episodes of a LeRobot data set, v2.0, v2.1 or v3.0."""

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress, islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.files import MAX_MISSING_FRAME_COUNT
from statecast_streaming.offline.labelling.episodes import Episode, EpisodeVideo
from statecast_streaming.offline.labelling.sources.lerobot_images import EpisodeImages
from statecast_streaming.offline.labelling.sources.lerobot_info import INFO_PATH, format_path, read_info, select_cameras
from statecast_streaming.offline.labelling.sources.lerobot_rows import MetadataRow, read_json_rows, read_parquet_rows

EPISODE_COLUMNS = ("episode_index", "tasks", "length", "data/chunk_index", "data/file_index")
VIDEO_COLUMNS = ("chunk_index", "file_index", "from_timestamp", "to_timestamp")
MAX_NUMBER = 2**53
# More than a day at 30 frames a second. `--progress` allocates and writes a row for each frame.
MAX_FRAME_COUNT = 3_000_000
MAX_LISTED_INDEX_COUNT = 10
NO_INDEX = -1

type Mask = NDArray[np.bool_]

log = logging.getLogger(__name__)


class LeRobotSource:
    """The `EpisodeSource` of a data set. It keeps one byte for each episode, and reads the metadata at each pass.

    The constructor raises `InvalidInput` for a fault that concerns every episode. See `open_source` for its arguments.
    """

    def __init__(
        self, directory: Path, watches: Sequence[str], cameras: Sequence[str], episode_indices: Collection[int] | None
    ) -> None:
        self.directory = directory.resolve()
        self._info = read_info(directory)
        self._watches = tuple(watches)
        self._cameras = select_cameras(self._info, cameras)
        self._columns = [*EPISODE_COLUMNS, *(f"videos/{key}/{name}" for key in self._cameras for name in VIDEO_COLUMNS)]
        for camera in self._cameras:
            self._locate_file(camera, dict.fromkeys(self._columns, 0))  # Validates the template and the key.
        self._is_row_selected = self._select_rows(episode_indices)
        self.episode_count = int(self._is_row_selected.sum())

    def read_episodes(self) -> Iterator[Episode]:
        """Yield the selected episodes in stored order. Unreadable metadata gives an episode with an `error`."""
        return map(self._create_episode, compress(self._read_rows(), self._is_row_selected))

    def _read_rows(self) -> Iterator[MetadataRow]:
        """Every pass reads the same columns, so that a damaged one cannot shift the rows against their mask."""
        if self._info.has_shared_files:
            return read_parquet_rows(self.directory, self._columns)
        return read_json_rows(self.directory)

    def _select_rows(self, episode_indices: Collection[int] | None) -> Mask:
        row_indices = np.fromiter(map(_get_episode_index, self._read_rows()), np.int64)
        valid_indices = row_indices[row_indices != NO_INDEX]
        if not valid_indices.size:
            first_error = next((row.error for row in self._read_rows()), "")
            raise InvalidInput(first_error or f"{self.directory} lists no episode with an episode_index")
        is_selected = _select_last_rows(row_indices)
        if episode_indices is None:
            if (row_count := is_selected.sum()) < (total_count := self._info.total_episodes or 0):
                log.warning("%s counts %d episodes, but the metadata lists %d", INFO_PATH, total_count, row_count)
            return is_selected
        known_indices = set(valid_indices.tolist())
        if missing_indices := _format_indices(index for index in episode_indices if index not in known_indices):
            index_range = f"{valid_indices.min()} to {valid_indices.max()}"
            raise InvalidInput(f"{self.directory} has no episode {missing_indices}; its indices are from {index_range}")
        return is_selected & np.isin(row_indices, list(episode_indices))

    def _create_episode(self, row: MetadataRow) -> Episode:
        episode = Episode(
            file=row.file,
            videos=(),
            watches=self._watches or _get_tasks(row.fields),
            has_task_watches=not self._watches,
            fps=self._info.fps,
            error=row.error,
        )
        if row.error:
            return episode
        try:
            episode = replace(episode, episode_index=_get_integer(row.fields, "episode_index"))
            frame_count = _get_integer(row.fields, "length")
            if not frame_count:
                raise InvalidInput("length is 0, so the episode has no frame")
            if frame_count > MAX_FRAME_COUNT:
                raise InvalidInput(f"length must be at most {MAX_FRAME_COUNT}; got {frame_count}")
            videos = tuple(self._locate_video(camera, row.fields) for camera in self._cameras)
        except InvalidInput as error:
            return replace(episode, error=f"{row.file}: {error}")
        name = videos[0].path.relative_to(self.directory).as_posix()
        return replace(episode, file=name, videos=videos, frame_count=frame_count)

    def _locate_video(self, camera: str, fields: Mapping[str, Any]) -> EpisodeVideo:
        episode_index = _get_integer(fields, "episode_index")
        frame_count = _get_integer(fields, "length")
        fps = self._info.fps
        path = self._locate_file(camera, fields)
        if not self._is_video(camera):
            return EpisodeImages(camera, path, episode_index=episode_index, frame_count=frame_count, fps=fps)
        duration_seconds = frame_count / fps  # A frame without a row is not in the episode.
        if not self._info.has_shared_files:
            return EpisodeVideo(camera, path, 0, duration_seconds)
        start_offset = _get_number(fields, f"videos/{camera}/from_timestamp")
        end_offset = _get_number(fields, f"videos/{camera}/to_timestamp")
        if end_offset <= start_offset:
            raise InvalidInput(f"videos/{camera}/to_timestamp must be after {start_offset:g}; got {end_offset:g}")
        video_frame_count = round(min(end_offset - start_offset, duration_seconds) * fps)
        if video_frame_count < frame_count - MAX_MISSING_FRAME_COUNT:
            raise InvalidInput(f"the timestamps of {camera} span {video_frame_count} frames; length is {frame_count}")
        return EpisodeVideo(camera, path, start_offset, min(end_offset, start_offset + duration_seconds))

    def _locate_file(self, camera: str, fields: Mapping[str, Any]) -> Path:
        values: dict[str, int | str]
        if self._info.has_shared_files:
            prefix = f"videos/{camera}" if self._is_video(camera) else "data"
            values = {name: _get_integer(fields, f"{prefix}/{name}") for name in ("chunk_index", "file_index")}
        else:
            episode_index = _get_integer(fields, "episode_index")
            values = {"episode_chunk": episode_index // self._info.chunks_size, "episode_index": episode_index}
        template = self._info.video_path if self._is_video(camera) else self._info.data_path
        if not template:
            raise InvalidInput(f"{INFO_PATH} has no path template for {camera}")
        return self.directory / format_path(template, values | {"video_key": camera})

    def _is_video(self, camera: str) -> bool:
        return self._info.features[camera].dtype == "video"


def _select_last_rows(row_indices: NDArray[np.int64]) -> Mask:
    """Return a mask of the last row with each episode index, and of every unreadable row."""
    _, positions_from_end = np.unique(row_indices[::-1], return_index=True)
    is_selected: Mask = row_indices == NO_INDEX
    is_selected[-1 - positions_from_end] = True
    if repeated_indices := _format_indices(row_indices[~is_selected]):
        log.warning("episode %s is listed more than once, and only its last row is used", repeated_indices)
    return is_selected


def _get_tasks(fields: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the distinct tasks that are text. Converters also write a bare string, null, NaN and lone surrogates."""
    value = fields.get("tasks")
    tasks = value if isinstance(value, list) else [value]
    texts = (task.strip() for task in tasks if isinstance(task, str))
    return tuple(dict.fromkeys(text.encode(errors="replace").decode() for text in texts if text))


def _get_episode_index(row: MetadataRow) -> int:
    try:
        return _get_integer(row.fields, "episode_index")
    except InvalidInput:
        return NO_INDEX


def _get_number(fields: Mapping[str, Any], name: str) -> float:
    value = fields.get(name)
    if not isinstance(value, int | float) or not 0 <= value < MAX_NUMBER:
        raise InvalidInput(f"{name} must be a non-negative number; got {value!r:.40}")
    return value


def _get_integer(fields: Mapping[str, Any], name: str) -> int:
    """pandas stores an integer column as floats if it has a missing value."""
    value = _get_number(fields, name)
    if not value.is_integer():
        raise InvalidInput(f"{name} must be an integer; got {value!r}")
    return int(value)


def _format_indices(indices: Iterable[int]) -> str:
    texts = list(map(str, islice(indices, MAX_LISTED_INDEX_COUNT + 1)))
    return ", ".join(texts if len(texts) <= MAX_LISTED_INDEX_COUNT else [*texts[:-1], "..."])
