"""Writes labels and per-frame progress as CSV or Parquet, in constant memory."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from statecast_streaming.offline.labelling.checkpoint import LabelledEpisode
from statecast_streaming.offline.labelling.labels import Label
from statecast_streaming.storage.tables import write_table

PARQUET_SUFFIX = ".parquet"
ROW_GROUP_ROW_COUNT = 32_768
DECIMAL_COUNT = 4

# The Arrow type of each column.
LABEL_COLUMNS = {
    "file": "string",
    "episode_index": "int64",
    "watch": "string",
    "outcome": "string",
    "confidence": "float64",
    "offset": "float64",
    "reason": "string",
    "confirmed_by": "string",
    "duration_seconds": "float64",
}
SAMPLE_PROGRESS_COLUMNS = {"file": "string", "timestamp": "float64", "watch": "string", "progress": "float64"}
FRAME_PROGRESS_COLUMNS = {
    "episode_index": "int64",
    "frame_index": "int64",
    "timestamp": "float64",
    "watch": "string",
    "progress": "float64",
}

type Row = tuple[str | float | None, ...]


def convert_label_to_record(label: Label) -> dict[str, object]:
    """Return the values of `LABEL_COLUMNS` as `--json` prints them, without None and an empty `confirmed_by`."""
    record = {name: _normalize_value(getattr(label, name)) for name in LABEL_COLUMNS}
    if not label.confirmed_by:
        del record["confirmed_by"]
    return {name: value for name, value in record.items() if value is not None}


def write_label_table(path: Path, suffix: str, labels: Iterable[Label]) -> None:
    """Write a row for each label. `suffix` selects the format."""
    rows = (tuple(getattr(label, name) for name in LABEL_COLUMNS) for label in labels)
    _write_rows(path, suffix, LABEL_COLUMNS, rows)


def write_progress_table(path: Path, suffix: str, episodes: Iterator[LabelledEpisode]) -> None:
    """Write a row for each watch and frame of a data set, or else for each watch and sample. `suffix` is the format."""
    first_episodes = list(itertools.islice(episodes, 1))
    is_data_set = any(episode.fps for episode in first_episodes)  # A damaged row has no `episode_index`.
    columns = FRAME_PROGRESS_COLUMNS if is_data_set else SAMPLE_PROGRESS_COLUMNS
    build_rows = _build_frame_rows if is_data_set else _build_sample_rows
    rows = (row for episode in itertools.chain(first_episodes, episodes) for row in build_rows(episode))
    _write_rows(path, suffix, columns, rows)


def _build_frame_rows(episode: LabelledEpisode) -> Iterator[Row]:
    """Interpolate between samples. A label with no progress gets null rows, so that a join loses no frame."""
    if not (episode.frame_count and episode.fps):
        return
    timestamps = np.arange(episode.frame_count) / episode.fps
    for label in episode.labels:
        values = [None] * episode.frame_count
        if label.progress:
            sample_offsets, sample_values = zip(*label.progress, strict=True)
            values = np.interp(timestamps, sample_offsets, sample_values).tolist()
        for frame_index, (timestamp, value) in enumerate(zip(timestamps.tolist(), values, strict=True)):
            yield label.episode_index, frame_index, timestamp, label.watch, value


def _build_sample_rows(episode: LabelledEpisode) -> Iterator[Row]:
    for label in episode.labels:
        for offset, value in label.progress:
            yield label.file, offset, label.watch, value


def _write_rows(path: Path, suffix: str, columns: Mapping[str, str], rows: Iterable[Row]) -> None:
    normalized_rows = (tuple(map(_normalize_value, row)) for row in rows)
    if suffix.lower() == PARQUET_SUFFIX:
        _write_parquet(path, columns, normalized_rows)
    else:
        with path.open("w", encoding="utf-8", newline="") as file:
            write_table(file, list(columns), normalized_rows)


def _write_parquet(path: Path, columns: Mapping[str, str], rows: Iterable[Row]) -> None:
    # Deferred: CSV and JSON output do not need this slow import.
    import pyarrow as pa
    import pyarrow.parquet as pq

    schema = pa.schema(columns.items())
    with path.open("wb") as file, pq.ParquetWriter(file, schema) as writer:
        for row_group in itertools.batched(rows, ROW_GROUP_ROW_COUNT, strict=False):
            writer.write_table(pa.table(list(zip(*row_group, strict=True)), schema=schema))


def _normalize_value(value: str | float | None) -> str | float | None:
    """Round a float. In text, escape the surrogates of a file name that is not UTF-8."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    return round(value, DECIMAL_COUNT) if isinstance(value, float) else value
