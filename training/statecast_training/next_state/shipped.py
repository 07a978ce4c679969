"""The public entry point for retraining the shipped adapter. The implementation is in `release/next_state.py`."""

from pathlib import Path

from rich.progress import Progress

from statecast_training.next_state.evaluate import MetricsTable
from statecast_training.release.next_state import refit_next_state


def refit(data: Path, progress: Progress) -> dict[str, MetricsTable]:
    """Train an adapter on the public data in the directory `data`, as `refit_next_state` describes."""
    return refit_next_state(data, progress)
