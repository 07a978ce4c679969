"""An episode to label, whichever kind of source it comes from."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class EpisodeVideo:
    """One camera's video of an episode. Offsets are seconds from the start of the file, which episodes may share."""

    camera: str
    """The camera's key in a LeRobot data set. For a bag, its topic. Otherwise empty."""
    path: Path
    start_offset: float = 0
    end_offset: float | None = None
    """Exclusive. None means the end of the file."""


@dataclass(frozen=True, kw_only=True)
class Episode:
    """One attempt at a task, seen by one or more synchronised cameras."""

    file: str
    """What labels show as the episode's file: its first video's path, relative to the source."""
    episode_index: int | None = None
    """Set only in a LeRobot data set."""
    videos: tuple[EpisodeVideo, ...]
    """A listed file may be missing or damaged."""
    watches: tuple[str, ...]
    """Each is text, or the absolute path of a `.change` file. A data set's task is always text."""
    has_task_watches: bool = False
    """`watches` are a data set's tasks, so none is read as a path."""
    frame_count: int | None = None
    """The number of rows that a data set has for the episode."""
    fps: float | None = None
    """The rate of those rows. Every episode of a data set has it, and no other."""
    error: str = ""
    """Why the source cannot describe the episode. Its labels are then `cannot_tell`, with this reason."""

    @property
    def name(self) -> str:
        """How messages refer to the episode."""
        return format_episode_name(self.file, self.episode_index)


def format_episode_name(file: str, episode_index: int | None) -> str:
    """Return `episode N` for an episode of a data set, and otherwise its file."""
    return file if episode_index is None else f"episode {episode_index}"
