"""Reads and writes the CSV tables that users edit. Every error names the file, the line and the value."""

import csv
import io
import itertools
import logging
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TextIO

from statecast_streaming.errors import InvalidInput
from statecast_streaming.storage.table_columns import Columns, normalize_name
from statecast_streaming.storage.table_numbers import has_decimal_comma, parse_number, parse_seconds

DELIMITERS = ",;\t|"
MAX_FILE_BYTES = 128 << 20
MAX_HEADER_LINE = 100
MAX_COLUMN_COUNT = 1000
MAX_QUOTED_LENGTH = 60
# Spreadsheets evaluate a cell that starts with = + - or @, also after white space, and `#` starts a comment here. Such
# text is written with an apostrophe in front. So is text that already looks escaped, which makes the escape reversible.
NEEDS_ESCAPE_PATTERN = re.compile(r"'*[=+\-@#\s]")
UNCLOSED_QUOTE_MESSAGE = 'a quote is not closed; enclose the whole cell in quotes, and double each quote inside it ("")'

log = logging.getLogger(__name__)


class MissingColumns(InvalidInput):
    """No line of the file names the required columns, so it may be a table of another kind."""


@dataclass(frozen=True)
class Row:
    """One data row. `cells` is keyed by column, and an absent optional column reads as the empty string."""

    path: Path
    line_number: int
    cells: Mapping[str, str]
    header_names: frozenset[str]
    """The header's cells in snake_case, before aliases are resolved."""
    uses_decimal_comma: bool

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")

    def get_text(self, column: str) -> str:
        """Return the cell, which must not be empty."""
        if not self[column]:
            raise self.make_error(f"{column} is empty")
        return self[column]

    def get_number(self, column: str) -> float:
        """Return the cell as a finite number."""
        return self._parse_numeric(column, parse_number)

    def get_seconds(self, column: str) -> float:
        """Return the cell as a non-negative time in seconds. It may be written as M:SS or H:MM:SS."""
        return self._parse_numeric(column, parse_seconds)

    def get_path(self, column: str) -> Path:
        """Return the cell as a path relative to the table. A backslash separates directories, unless in a real name."""
        if "\0" in self[column]:
            raise self.make_error(f"{column} has a NUL character, which no path can have")
        path = self.path.parent / self.get_text(column)
        return path if path.is_file() else self.path.parent / self[column].replace("\\", "/")

    def parse_cell[Value](self, column: str, parse: Callable[[str], Value]) -> Value:
        """Return `parse` of the non-empty cell, adding the file and line to any `InvalidInput` that it raises."""
        text = self.get_text(column)
        try:
            return parse(text)
        except InvalidInput as error:
            raise self.make_error(f"{column} is {_quote(text)}: {error}") from error

    def make_error(self, cause: str) -> InvalidInput:
        """Return an error that names this row's file and line."""
        return _make_error(self.path, self.line_number, cause)

    def _parse_numeric(self, column: str, parse: Callable[[str, bool], float]) -> float:
        text = self.get_text(column)
        try:
            return parse(text, self.uses_decimal_comma)
        except InvalidInput as error:
            raise self.make_error(f"{column} is {_quote(text)}, {error}") from error


def normalize_identifier(text: str) -> str:
    """Return the key under which names are equal that differ only in case, spacing or Unicode form, or as 1 and 1.0."""
    key = " ".join(unicodedata.normalize("NFC", text).casefold().split())
    return re.sub(r"^(\d+)[.,]0$", r"\1", key)


def read_text(path: Path) -> str:
    """Return the content of a UTF-8 file of at most `MAX_FILE_BYTES`, with every line ending as a line feed."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InvalidInput(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InvalidInput(f"{path} is not UTF-8 text; save it as UTF-8") from error


def read_table(path: Path, columns: Columns) -> list[Row]:
    """Return the data rows of a table: at least one, in file order, with white space stripped from each cell.

    The header is the first line that names the required columns; it also determines the delimiter. Title lines above
    it, blank lines and `# comments` are skipped. Unused columns are logged. Raises `MissingColumns` if there is no
    header, and `InvalidInput` for any other fault.
    """
    lines = io.StringIO(read_text(path)).readlines()
    header_index, delimiter = _find_header(path, lines, columns)
    header: list[str | None] = []
    header_names: frozenset[str] = frozenset()
    records = []
    for line_number, cells in _read_records(path, lines, header_index, delimiter):
        # Concatenated tables repeat the header, possibly in another order.
        if not header or (normalize_name(cells[0]) in header_names and not columns.find_missing(cells)):
            header = _resolve_header(path, line_number, cells, columns)
            header_names = frozenset(map(normalize_name, cells))
        elif not _is_comment(cells):
            if len(cells) > len(header):
                cause = f"{len(cells)} cells under {len(header)} column names; {_quote(cells[-1])} has no column"
                raise _make_error(path, line_number, f"{cause}. Enclose a cell that contains {delimiter!r} in quotes")
            values = {column: _unescape(cell) for column, cell in zip(header, cells, strict=False) if column}
            records.append((line_number, values, header_names))
    if not records:
        raise InvalidInput(f"{path} has no rows under its header")
    uses_decimal_comma = any(has_decimal_comma(cell) for _, values, _ in records for cell in values.values())
    rows = [Row(path, *record, uses_decimal_comma) for record in records]
    _check_title_lines(lines[:header_index], delimiter, header, rows[0], columns)
    return rows


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """Return the table of `write_table` in UTF-8."""
    buffer = io.StringIO()
    write_table(buffer, header, rows)
    return buffer.getvalue().encode()


def write_table(file: TextIO, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write CSV in which no cell is a spreadsheet formula, one row at a time. Open `file` with `newline=""`.

    `read_table` returns each cell's text unchanged, except for trailing white space. Numbers are written as they are,
    None as an empty cell, and any other value as its `str`.
    """
    csv.writer(file).writerows([_escape(value) for value in row] for row in itertools.chain([header], rows))


def _find_header(path: Path, lines: Sequence[str], columns: Columns) -> tuple[int, str]:
    """Return the header's line index and its delimiter."""
    candidates = [
        (index, delimiter, _split_line(line, delimiter))
        for index, line in enumerate(lines[:MAX_HEADER_LINE])
        for delimiter in sorted(DELIMITERS, key=line.count, reverse=True)
    ]
    expected = f"{path} needs a header with the columns {', '.join(columns.required)}"
    if not candidates:
        raise MissingColumns(f"{expected}, but is empty")
    index, delimiter, cells = min(candidates, key=lambda candidate: len(columns.find_missing(candidate[2])))
    missing = columns.find_missing(cells)
    if not missing:
        return index, delimiter
    if len(missing) == len(columns.required):
        raise MissingColumns(f"{expected}, but starts with {_quote(lines[0].strip())}")
    # Report an unclosed quote or a misspelled column in preference to the column that is missing as a result.
    line_number, cells = next(_read_records(path, lines, index, delimiter))
    _resolve_header(path, line_number, cells, replace(columns, optional=(), ignored=columns.optional), log_unused=False)
    raise MissingColumns(f"{expected}, but line {line_number} lacks {', '.join(missing)}")


def _split_line(line: str, delimiter: str) -> list[str]:
    return [cell.strip(' \t\n"') for cell in line.split(delimiter, MAX_COLUMN_COUNT)]


def _read_records(
    path: Path, lines: Sequence[str], start_index: int, delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    """Yield the first line number and the cells of each non-blank record, without trailing empty cells."""
    # The strict parser would refuse the padding after a quoted cell in a table whose columns are aligned.
    separator = re.escape(delimiter)
    padded_cell = re.compile(rf'((?:^|{separator}) *+"(?:[^"]|"")*+") *+(?={separator}|$)')
    unpadded = (padded_cell.sub(r"\1", line) if '" ' in line else line for line in lines[start_index:])
    reader = csv.reader(unpadded, delimiter=delimiter, skipinitialspace=True, strict=True)
    line_number = start_index + 1
    try:
        for record in reader:
            # Two stray quotes enclose the rows between them in one valid cell, which then holds their delimiters.
            if any("\n" in cell and cell.count(delimiter) >= max(1, index) for index, cell in enumerate(record)):
                raise csv.Error
            cells = [cell.strip() for cell in record]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield line_number, cells
            line_number = start_index + reader.line_num + 1
    except csv.Error as error:
        line = lines[line_number - 1].strip()
        cause = UNCLOSED_QUOTE_MESSAGE if '"' in line else str(error)
        raise _make_error(path, line_number, f"in {_quote(line)}, {cause}") from error


def _resolve_header(
    path: Path, line_number: int, cells: Sequence[str], columns: Columns, *, log_unused: bool = True
) -> list[str | None]:
    if len(cells) > MAX_COLUMN_COUNT:
        raise _make_error(path, line_number, f"{len(cells)} columns exceed the limit of {MAX_COLUMN_COUNT}")
    try:
        header = columns.resolve_header(cells)
    except InvalidInput as error:
        raise _make_error(path, line_number, str(error)) from error
    unused = [_quote(cell) for cell, column in zip(cells, header, strict=True) if cell and not column]
    if unused and log_unused:
        log.warning("%s: columns not used: %s", path, ", ".join(unused))
    return header


def _check_title_lines(
    lines: Sequence[str], delimiter: str, header: Sequence[str | None], first_row: Row, columns: Columns
) -> None:
    """Refuse a data row above the header, which is where sorting a whole sheet leaves some."""
    expected = [_classify_cell(first_row[column]) for column in columns.required]
    for line_number, line in enumerate(lines, 1):
        cells = _split_line(line, delimiter)
        values = dict(zip(header, cells, strict=False))
        actual = [_classify_cell(values.get(column, "")) for column in columns.required]
        if actual == expected and {"number", "file"} & set(actual) and not _is_comment(cells):
            raise _make_error(first_row.path, line_number, f"the row {_quote(line.strip())} is above the header")


def _classify_cell(text: str) -> str:
    if re.fullmatch(r"[\d.,:]+", text):
        return "number"
    if re.search(r"\.[A-Za-z]\w{1,3}$", text):
        return "file"
    return "text" if text else "empty"


def _is_comment(cells: Sequence[str]) -> bool:
    return cells[0].startswith("# " if len(cells) > 1 else ("#", "```"))


def _escape(value: object) -> object:
    if value is None or isinstance(value, int | float):
        return value
    text = str(value)
    return f"'{text}" if NEEDS_ESCAPE_PATTERN.match(text) else text


def _unescape(text: str) -> str:
    return text[1:] if text.startswith("'") and NEEDS_ESCAPE_PATTERN.match(text) else text


def _quote(text: str) -> str:
    return repr(text if len(text) <= MAX_QUOTED_LENGTH else text[:MAX_QUOTED_LENGTH] + "...")


def _make_error(path: Path, line_number: int, cause: str) -> InvalidInput:
    return InvalidInput(f"{path}, line {line_number}: {cause}")
