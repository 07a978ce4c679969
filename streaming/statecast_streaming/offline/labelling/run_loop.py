"""Labels the episodes that a checkpoint lacks, in this process or on workers, and yields all in the source's order."""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace

from statecast_streaming.errors import StatecastError
from statecast_streaming.offline.labelling.checkpoint import Checkpoint, LabelledEpisode
from statecast_streaming.offline.labelling.episodes import Episode
from statecast_streaming.offline.labelling.fingerprints import compute_episode_fingerprint
from statecast_streaming.offline.labelling.labels import Label, Labeller, create_undecided_labels
from statecast_streaming.settings import Settings

# The phrases of this many episodes fit in the text cache.
CHUNK_EPISODE_COUNT = 128
WORKER_FAILURE_REASON = "every worker that tried to label this episode died"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LabelTask:
    """One episode to label. It can be sent to any worker."""

    fingerprint: str
    episode: Episode
    chunk: list[Episode]
    """The episodes that are prepared together with this one."""


type TaskHandler = Callable[[LabelTask], list[Label]]
type TaskRunner = Callable[[Iterable[LabelTask]], Iterable[tuple[LabelTask, list[Label] | None]]]
"""Yields each task with its labels, in any order. None means that its workers died."""


@contextmanager
def open_task_handler(
    open_labeller: Callable[[Settings], AbstractContextManager[Labeller]], settings: Settings
) -> Iterator[TaskHandler]:
    """Load a labeller, and yield a function that runs one task on it. Each chunk is prepared once."""
    with open_labeller(settings) as labeller:
        prepared_chunk: list[Episode] = []

        def handle_task(task: LabelTask) -> list[Label]:
            nonlocal prepared_chunk
            if task.chunk != prepared_chunk:
                labeller.prepare_episodes(task.chunk)
                prepared_chunk = task.chunk
            return _label_episode(labeller, task.episode)

        yield handle_task


def label_episodes(
    episodes: Iterable[Episode], checkpoint: Checkpoint, run_tasks: TaskRunner
) -> Iterator[LabelledEpisode]:
    """Yield every episode's labels in order, including those of an earlier run. Each is saved before it is yielded."""
    yielded_count = 0
    for task, labels in run_tasks(_create_tasks(episodes, checkpoint)):
        checkpoint.save_labels(task.fingerprint, labels or _create_failure_labels(task.episode, WORKER_FAILURE_REASON))
        for labelled_episode in checkpoint.read_episodes(yielded_count):
            yielded_count += 1
            yield labelled_episode
    yield from checkpoint.read_episodes(yielded_count)


def _label_episode(labeller: Labeller, episode: Episode) -> list[Label]:
    """An unexpected exception fails only `episode`. If it ended the run, no later run could get past that episode."""
    try:
        return labeller.label_episode(episode)
    except StatecastError:  # Such as a missing extra, which the user can fix before resuming.
        raise
    except Exception as error:
        log.debug("Labelling %s raised an exception", episode.name, exc_info=True)
        return _create_failure_labels(episode, f"labelling failed: {type(error).__name__}: {error}")


def _create_tasks(episodes: Iterable[Episode], checkpoint: Checkpoint) -> Iterator[LabelTask]:
    unlabelled_episodes = _select_unlabelled_episodes(episodes, checkpoint)
    for batch in itertools.batched(unlabelled_episodes, CHUNK_EPISODE_COUNT, strict=False):
        chunk = [episode for _, episode in batch]
        yield from (LabelTask(fingerprint, episode, chunk) for fingerprint, episode in batch)


def _select_unlabelled_episodes(episodes: Iterable[Episode], checkpoint: Checkpoint) -> Iterator[tuple[str, Episode]]:
    """Append every episode to `checkpoint`, and yield the fingerprint and the episode of those that have no labels."""
    for episode in episodes:
        fingerprint = compute_episode_fingerprint(episode)
        checkpoint.append_episode(fingerprint, episode)
        if not checkpoint.has_labels(fingerprint):
            yield fingerprint, episode


def _create_failure_labels(episode: Episode, reason: str) -> list[Label]:
    return [replace(label, is_transient=True, is_failure=True) for label in create_undecided_labels(episode, reason)]
