"""Collects the anticipator's predictions by replaying each video through the history class that serving uses."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from rich.progress import Progress

from statecast_engines.engine import Array
from statecast_engines.formats.anticipator_file import KINDS
from statecast_proto.durations import seconds_of
from statecast_streaming.core.anticipation.actions import API_KINDS
from statecast_streaming.core.anticipation.anticipator import Anticipator
from statecast_streaming.core.anticipation.history import ActionHistory, HistoryEntry
from statecast_streaming.core.anticipation.history_features import get_start_offsets
from statecast_training.anticipation.dataset import ActionSequence


class ActionPredictions(NamedTuple):
    """A row for each action, with the prediction made before it and its ground truth."""

    kind_probabilities: Array
    """A column for each of `KINDS`."""
    expected_kinds: Array
    """Indices into `KINDS`."""
    action_ranks: Array
    """The action's rank among the predicted actions, from 0, or infinity if it is not among them."""
    gap_percentiles: Array
    """Seconds, with a column for each of `PERCENTILES`."""
    expected_gaps: Array
    """Seconds since the previous action's start, or NaN if that is unknown."""

    def compute_log_losses(self) -> Array:
        """Return the negative log probability of each row's expected kind."""
        rows = np.arange(len(self.expected_kinds))
        return np.asarray(-np.log(self.kind_probabilities[rows, self.expected_kinds]))

    def select_rows(self, row_mask: Array) -> ActionPredictions:
        """Return the rows at which `row_mask` is true."""
        return ActionPredictions(*(column[row_mask] for column in self))


def predict_videos(
    anticipator: Anticipator,
    videos: Sequence[ActionSequence],
    progress: Progress,
    corrupt_history: Callable[[ActionSequence], ActionSequence] = list,
) -> ActionPredictions:
    """Predict each action from the earlier ones of its video. `corrupt_history` alters the inputs, not the targets."""
    rows: list[tuple[object, ...]] = []
    for video in progress.track(videos, description="Scoring"):
        rows += _predict_video(anticipator, corrupt_history(video), video)
    return ActionPredictions(*map(np.array, zip(*rows, strict=True)))


def _predict_video(
    anticipator: Anticipator, inputs: ActionSequence, targets: ActionSequence
) -> Iterator[tuple[object, ...]]:
    """Yield one row of `ActionPredictions` for each of `targets`."""
    history = ActionHistory(anticipator)
    gaps = np.diff(get_start_offsets(targets), prepend=np.nan)
    for input_record, target, gap in zip(inputs, targets, gaps, strict=True):
        anticipation = history.build_anticipation()
        verb, noun, kind = target.action
        probabilities_by_kind = {entry.kind: entry.probability for entry in anticipation.kinds}
        kind_probabilities = [probabilities_by_kind[api_kind] for api_kind in API_KINDS.values()]
        predicted_words = [(action.verb, action.noun) for action in anticipation.actions]
        rank = predicted_words.index((verb, noun)) if (verb, noun) in predicted_words else np.inf
        interval = anticipation.time_to_next
        gap_percentiles = [seconds_of(duration) for duration in (interval.p10, interval.p50, interval.p90)]
        yield kind_probabilities, KINDS.index(kind), rank, gap_percentiles, gap
        # `add_record` would merge a report with a similar recognised action. Restoring appends unconditionally.
        history.restore_snapshot([HistoryEntry(input_record, awaits_confirmation=False)])
