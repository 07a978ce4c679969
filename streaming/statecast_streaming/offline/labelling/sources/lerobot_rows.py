"""Reads the episode metadata of a LeRobot data set row by row, in constant memory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.git_lfs import refuse_lfs_pointer
from statecast_streaming.offline.labelling.sources.lerobot_info import parse_json_object

JSON_LINES_PATH = "meta/episodes.jsonl"
PARQUET_PATTERN = "meta/episodes/chunk-*/file-*.parquet"
BATCH_ROW_COUNT = 1024
# Without a buffer, pyarrow reads a whole column of a row group at once.
READ_BUFFER_BYTES = 1 << 20


class MetadataRow(NamedTuple):
    """One episode's unvalidated metadata, or the error of a line or a file that cannot be read."""

    file: str
    """The metadata file, relative to the data set."""
    fields: dict[str, Any]
    error: str = ""


def read_json_rows(directory: Path) -> Iterator[MetadataRow]:
    """Yield the rows of a v2 data set. Raises `InvalidInput` if the file cannot be read at all."""
    path = directory / JSON_LINES_PATH
    refuse_lfs_pointer(path)
    try:
        with path.open("rb") as file:
            for line_number, line in enumerate(file, 1):
                if line.strip():
                    yield _parse_line(line, line_number)
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from error


def read_parquet_rows(directory: Path, columns: Sequence[str]) -> Iterator[MetadataRow]:
    """Yield those of `columns` that a v3.0 data set has, row by row. Raises `InvalidInput` if no file lists rows."""
    paths = sorted(directory.glob(PARQUET_PATTERN))
    if not paths:
        raise InvalidInput(f"{directory} has no {PARQUET_PATTERN}")
    for path in paths:
        name = path.relative_to(directory).as_posix()
        try:
            with open_parquet(path) as file:
                for batch in file.iter_batches(BATCH_ROW_COUNT, columns=columns, use_threads=False):
                    yield from (MetadataRow(name, fields) for fields in batch.to_pylist())
        except InvalidInput as error:
            yield MetadataRow(name, {}, str(error))


@contextmanager
def open_parquet(path: Path) -> Iterator[pq.ParquetFile]:
    """Open a Parquet file, and convert any error in reading it to `InvalidInput`."""
    refuse_lfs_pointer(path)
    try:
        with pq.ParquetFile(path, buffer_size=READ_BUFFER_BYTES, pre_buffer=False) as file:
            yield file
    except (OSError, ValueError, pa.ArrowException) as error:
        raise InvalidInput(f"cannot read {path} as Parquet: {' '.join(str(error).split())}") from error


def _parse_line(line: bytes, line_number: int) -> MetadataRow:
    try:
        return MetadataRow(JSON_LINES_PATH, parse_json_object(line.strip(), f"{JSON_LINES_PATH}, line {line_number}"))
    except InvalidInput as error:
        return MetadataRow(JSON_LINES_PATH, {}, str(error))
