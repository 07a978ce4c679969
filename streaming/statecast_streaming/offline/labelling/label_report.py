"""Renders labels as one HTML page of bounded size, with the least certain first."""

import bisect
from collections.abc import Iterable
from operator import attrgetter

from statecast_streaming.offline.labelling.labels import Label
from statecast_streaming.offline.labelling.summary import OUTCOMES, LabelSummary
from statecast_streaming.offline.pages import render_page

# `cannot_tell` has its own limit, so that a fault common to many episodes does not displace the doubtful outcomes.
MAX_UNDECIDED_CARD_COUNT = 50
MAX_DECIDED_CARD_COUNT = 250
MAX_LISTED_COUNT = 1000


def render_label_report(source_name: str, labels: Iterable[Label]) -> bytes:
    """Return the page. A `cannot_tell` that has no images, or exceeds its limit, is only a row in a collapsed list."""
    summary = LabelSummary()
    undecided_labels: list[Label] = []
    decided_labels: list[Label] = []
    listed_labels: list[Label] = []
    for label in labels:
        summary.add_label(label)
        if label.outcome != "cannot_tell":
            bisect.insort(decided_labels, label, key=attrgetter("confidence"))
            del decided_labels[MAX_DECIDED_CARD_COUNT:]
        elif label.after_jpeg and len(undecided_labels) < MAX_UNDECIDED_CARD_COUNT:
            undecided_labels.append(label)
        elif len(listed_labels) < MAX_LISTED_COUNT:
            listed_labels.append(label)
    return render_page(
        "labels",
        source_name=source_name,
        outcomes=OUTCOMES,
        summary=summary,
        undecided_labels=undecided_labels,
        decided_labels=decided_labels,
        listed_labels=listed_labels,
    )
