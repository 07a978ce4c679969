"""Counts labels by outcome and by watch."""

from collections import Counter
from dataclasses import dataclass, field
from typing import get_args

from statecast_streaming.offline.labelling.labels import Label, Outcome

OUTCOMES: tuple[Outcome, ...] = get_args(Outcome.__value__)
MAX_WATCH_COUNT = 200


@dataclass
class LabelSummary:
    """The counts of the labels that were added. Its size is bounded."""

    outcome_counts: Counter[Outcome] = field(default_factory=Counter)
    outcome_counts_by_watch: dict[str | None, Counter[Outcome]] = field(default_factory=dict)
    """The key None holds every watch after the first `MAX_WATCH_COUNT` distinct ones."""
    failure_count: int = 0
    """The number of labels with `is_failure`."""

    def add_label(self, label: Label) -> None:
        """Count `label`."""
        has_row = label.watch in self.outcome_counts_by_watch or len(self.outcome_counts_by_watch) < MAX_WATCH_COUNT
        self.outcome_counts_by_watch.setdefault(label.watch if has_row else None, Counter())[label.outcome] += 1
        self.outcome_counts[label.outcome] += 1
        self.failure_count += label.is_failure
