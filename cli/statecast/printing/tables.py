"""Prints tables of metrics, as text or as JSON."""

import json
from collections.abc import Mapping

from rich.table import Column, Table

from statecast.printing import create_text, stdout_console
from statecast_training.reports import MetricsTable


def print_tables(summary: Mapping[str, object], tables: Mapping[str, MetricsTable], *, as_json: bool) -> None:
    """Print `tables` as text, or print one JSON object with the keys of `summary` and then the tables' titles."""
    if as_json:
        print(json.dumps({**summary, **tables}))
        return
    for title, rows in tables.items():
        print_table(title, rows)


def print_table(title: str, rows: MetricsTable) -> None:
    """Print a table with a column for each key that occurs in any row."""
    column_names = list(dict.fromkeys(name for cells in rows.values() for name in cells))
    table = Table(*(Column(create_text(name), overflow="fold") for name in (title, *column_names)), box=None)
    for row_name, cells in rows.items():
        values = [cells.get(name, "") for name in column_names]
        table.add_row(*(create_text(str(value)) for value in (row_name, *values)))
    stdout_console.print(table, "")


def transpose_table(rows: MetricsTable) -> MetricsTable:
    """Return a table with a row for each column of the first row. A missing cell becomes an empty string."""
    column_names = next(iter(rows.values()))
    return {name: {row_name: cells.get(name, "") for row_name, cells in rows.items()} for name in column_names}
