"""Prints the output of `statecast label`."""

import json
import sys
from collections.abc import Iterable
from contextlib import redirect_stdout

from statecast.printing import create_progress_bars, stderr_console
from statecast_streaming.logs import escape_control_characters
from statecast_streaming.offline.labelling.checkpoint import LabelledEpisode
from statecast_streaming.offline.labelling.episodes import format_episode_name
from statecast_streaming.offline.labelling.label_tables import convert_label_to_record
from statecast_streaming.offline.labelling.labels import Label
from statecast_streaming.offline.labelling.summary import OUTCOMES, LabelSummary


def print_labels(episodes: Iterable[LabelledEpisode], episode_count: int, *, as_json: bool) -> LabelSummary:
    """Print a line for each label as it arrives, with a progress bar, and return their counts."""
    summary = LabelSummary()
    label_file = sys.stdout
    shares_terminal = label_file.isatty() and stderr_console.is_terminal
    # Ray prints its messages on standard output, which must hold only labels.
    with redirect_stdout(sys.stderr), create_progress_bars() as progress:
        for episode in progress.track(episodes, episode_count, description="Labelling"):
            for label in episode.labels:
                summary.add_label(label)
                line = json.dumps(convert_label_to_record(label)) if as_json else _describe_label(label)
                if shares_terminal:
                    progress.console.out(line)  # This keeps the bar below the line.
                else:
                    print(line, file=label_file, flush=True)
    return summary


def describe_summary(summary: LabelSummary) -> str:
    """Return one line with the count of each outcome."""
    counts = summary.outcome_counts
    return f"Total {counts.total()}: {', '.join(f'{counts[outcome]} {outcome}' for outcome in OUTCOMES)}"


def _describe_label(label: Label) -> str:
    episode = format_episode_name(label.file, label.episode_index)
    offset = "" if label.offset is None else f" at {label.offset:.1f} s"
    confidence = f" ({label.confidence:.0%})" if label.confidence else ""
    return escape_control_characters(f'{episode}, "{label.watch}": {label.outcome}{offset}{confidence}: {label.reason}')
