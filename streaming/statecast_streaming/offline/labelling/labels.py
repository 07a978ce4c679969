"""The result of labelling, and the interface of whatever computes it."""

from dataclasses import dataclass
from typing import Literal, Protocol

from statecast_streaming.offline.labelling.episodes import Episode

type Outcome = Literal["done", "already_done", "not_done", "cannot_tell"]


@dataclass(frozen=True, kw_only=True)
class Label:
    """The outcome of one watch in one episode. Offsets are seconds from the start of the episode."""

    file: str
    episode_index: int | None = None
    watch: str
    """The watch as the user or the data set gave it."""
    outcome: Outcome
    confidence: float = 0
    """The probability that `outcome` is right. It is 0 for `cannot_tell`."""
    offset: float | None = None
    """When the change was complete. Set only for `done`."""
    reason: str
    """A short sentence for a person."""
    confirmed_by: str = ""
    """The verifier that agreed with a `done`, or `demonstration` for an episode that the user named as one."""
    is_transient: bool = False
    """The cause of a `cannot_tell` may pass, as a missing file or an unreachable verifier does. Resuming retries it."""
    is_failure: bool = False
    """The cause of a `cannot_tell` is a fault of the verifier, a worker or the code. It implies `is_transient`."""
    duration_seconds: float = 0
    """The length of the video that was read."""
    progress: tuple[tuple[float, float], ...] = ()
    """Pairs of offset and progress from 0 to 1, in order, between which frames interpolate. Empty unless requested."""
    before_jpeg: bytes = b""
    after_jpeg: bytes = b""
    """The first and last frames that were judged. Empty unless requested, and if there is no video."""


def create_undecided_label(episode: Episode, watch: str, reason: str) -> Label:
    """Return the `cannot_tell` of one watch."""
    return Label(
        file=episode.file, episode_index=episode.episode_index, watch=watch, outcome="cannot_tell", reason=reason
    )


def create_undecided_labels(episode: Episode, reason: str) -> list[Label]:
    """Return a `cannot_tell` for each of the episode's watches, and at least one."""
    return [create_undecided_label(episode, watch, reason) for watch in episode.watches or [""]]


class Labeller(Protocol):
    """Labels episodes, each independently of all others."""

    def prepare_episodes(self, episodes: list[Episode]) -> None:
        """Embed the words of these episodes in one batch, which is faster than `label_episode` doing it."""

    def label_episode(self, episode: Episode) -> list[Label]:
        """Return a label for each of the episode's watches, in order, and at least one. Bad input never raises."""
