"""The result type of the evaluation commands."""

from collections.abc import Mapping
from typing import NamedTuple

type MetricsTable = Mapping[str, Mapping[str, object]]
"""Cells by row name, which is usually a method, and then by column name, which is usually a metric."""


class MetricsReport(NamedTuple):
    """The metrics that a command prints. All names in it are keys of the `--json` output."""

    summary: Mapping[str, object]
    """The main metrics, which only the JSON output has."""
    tables: Mapping[str, MetricsTable]
    """Tables by title."""
