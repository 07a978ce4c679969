"""The table of files and watches that `statecast replay` reads, with a row for each watch."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.core.states.watch_spec import WatchSpec
from statecast_streaming.errors import InvalidInput, StatecastError
from statecast_streaming.ingest.urls import refuse_mistaken_url
from statecast_streaming.runtime.models import Models
from statecast_streaming.runtime.watch_arguments import parse_watch_argument
from statecast_streaming.runtime.watch_drafts import parse_watch_draft
from statecast_streaming.settings import is_change_file
from statecast_streaming.storage.table_columns import FILE_ALIASES, Columns
from statecast_streaming.storage.tables import Row, read_table

TABLE_SUFFIXES = (".csv", ".tsv")
WATCH_COLUMNS = Columns(("file", "watch"), aliases={"file": FILE_ALIASES, "watch": ("change", "instruction")})

type ErrorHandler = Callable[[str], None]
"""Receives the message of a row's error, which names the table and the line."""


class WatchRow(NamedTuple):
    """A row whose paths are resolved against the table's directory."""

    row: Row
    path: Path
    watch_argument: str
    """In the form of a `--watch` value. Empty if the row adds no watch."""


def is_table(path: Path) -> bool:
    """Return whether `path` is named as a table."""
    return path.suffix.lower() in TABLE_SUFFIXES


def read_watch_table(path: Path, handle_error: ErrorHandler, *, requires_watch: bool) -> list[WatchRow]:
    """Return the rows that name a file, and report the others. Raises `InvalidInput` if the table is malformed.

    With `requires_watch`, a row whose watch is empty is reported too.
    """
    watch_rows = []
    for row in read_table(path, WATCH_COLUMNS):
        try:
            watch_rows.append(_resolve_row(row, requires_watch=requires_watch))
        except InvalidInput as error:
            handle_error(str(error))
    return watch_rows


def build_row_specs(
    models: Models,
    rows_by_file: Sequence[Sequence[WatchRow]],
    common_arguments: Sequence[str],
    handle_error: ErrorHandler,
) -> list[list[WatchSpec]]:
    """Return the specs of each file: those of `common_arguments`, then those of its rows.

    All text is embedded in one call. A row that is refused, or that conflicts with an earlier watch of its file, is
    reported and omitted. Raises `InvalidInput` only for `common_arguments`.
    """
    watches = {argument: _parse_watch(models, argument) for argument in common_arguments}
    for watch_row in (watch_row for watch_rows in rows_by_file for watch_row in watch_rows):
        if watch_row.watch_argument and watch_row.watch_argument not in watches:
            try:
                watches[watch_row.watch_argument] = _parse_watch(models, watch_row.watch_argument)
            except InvalidInput as error:
                handle_error(str(watch_row.row.make_error(str(error))))
    specs_by_argument = dict(zip(watches, models.build_watch_specs(list(watches.values())), strict=True))
    common_specs = models.build_specs_from_arguments(common_arguments)  # Their embeddings are cached by now.
    specs_by_file = []
    for watch_rows in rows_by_file:
        row_specs = [(row, specs_by_argument[argument]) for row, _, argument in watch_rows if argument in watches]
        specs_by_file.append(_merge_specs(models, common_specs, row_specs, handle_error))
    return specs_by_file


def _resolve_row(row: Row, *, requires_watch: bool) -> WatchRow:
    path = row.get_path("file")
    if not path.exists():
        try:
            refuse_mistaken_url(Path(row["file"]))
        except InvalidInput as error:  # `Row.parse_cell` would quote the URL's password.
            raise row.make_error(str(error)) from error
    watch_text = row.get_text("watch") if requires_watch else row["watch"]
    return WatchRow(row, path, str(row.get_path("watch")) if is_change_file(watch_text) else watch_text)


def _parse_watch(models: Models, argument: str) -> api.Watch:
    """Return the watch, after every check that needs no embedding. Raises `InvalidInput`."""
    watch = parse_watch_argument(argument, accepts_any_text=models.accepts_any_text)
    parse_watch_draft(
        watch,
        models.encoder.name,
        models.state_model.patch_probes,
        lenient=False,
        for_teaching=False,
        accepts_any_text=models.accepts_any_text,
    )
    return watch


def _merge_specs(
    models: Models,
    common_specs: Sequence[WatchSpec],
    row_specs: Sequence[tuple[Row, WatchSpec]],
    handle_error: ErrorHandler,
) -> list[WatchSpec]:
    """Return `common_specs` and each of `row_specs` that one stream accepts with them."""
    validation_stream = models.create_stream("")
    specs = list(common_specs)
    for spec in specs:
        validation_stream.add_watch(spec)
    for row, spec in row_specs:
        try:
            validation_stream.add_watch(spec)
        except StatecastError as error:
            handle_error(str(row.make_error(str(error))))
        else:
            specs.append(spec)
    return specs
