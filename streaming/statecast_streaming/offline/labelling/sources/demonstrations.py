"""Finds the episodes that `--teach` names."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from statecast_streaming.errors import InvalidInput
from statecast_streaming.offline.labelling.episodes import Episode

MAX_DEMONSTRATION_COUNT = 64

type EpisodeName = int | Path
"""An index in a data set. In any other source, a file, relative to the source or to the working directory."""


def select_demonstrations(episodes: Iterable[Episode], names: set[EpisodeName]) -> tuple[Episode, ...]:
    """Return the named episodes, in order.

    Raises `InvalidInput` unless each name matches exactly one episode, which has exactly one watch.
    """
    if len(names) > MAX_DEMONSTRATION_COUNT:
        raise InvalidInput(f"--teach names {len(names)} episodes, and takes at most {MAX_DEMONSTRATION_COUNT}")
    resolved_names = {name: _resolve_directory(name) if isinstance(name, Path) else name for name in names}
    episodes_by_name: dict[EpisodeName, Episode] = {}
    for episode in episodes:
        for name in _select_matching_names(episode, resolved_names):
            if earlier_episode := episodes_by_name.get(name):
                raise InvalidInput(
                    f"--teach {name} matches both {earlier_episode.name} and {episode.name}; give an absolute path"
                )
            _check_demonstration(episode)
            episodes_by_name[name] = episode
    if unmatched_names := names - episodes_by_name.keys():
        raise InvalidInput(f"--teach: the source has no episode {min(map(str, unmatched_names))}")
    return tuple(dict.fromkeys(episodes_by_name.values()))


def _select_matching_names(episode: Episode, resolved_names: Mapping[EpisodeName, EpisodeName]) -> list[EpisodeName]:
    if episode.episode_index is not None:
        return [episode.episode_index] if episode.episode_index in resolved_names else []
    relative_path = Path(episode.file)
    video_paths = {_resolve_directory(video.path) for video in episode.videos}
    return [
        name for name, resolved_name in resolved_names.items() if name == relative_path or resolved_name in video_paths
    ]


def _resolve_directory(path: Path) -> Path:
    """The file itself is not resolved, since several episodes may be symbolic links to one file."""
    return path.parent.resolve() / path.name


def _check_demonstration(episode: Episode) -> None:
    if episode.error:
        raise InvalidInput(f"cannot teach from {episode.name}: {episode.error}")
    if len(episode.watches) != 1:
        raise InvalidInput(
            f"cannot teach from {episode.name}: it has {len(episode.watches)} watches or tasks; "
            "say which change it shows with one --watch"
        )
