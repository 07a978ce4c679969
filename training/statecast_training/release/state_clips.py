"""Assembles the training clips of the shipped state model: filmed, composited and rendered ones."""

from functools import partial
from pathlib import Path

from statecast_engines.caching.artifact_cache import compute_digest, get_or_build_entry
from statecast_engines.loading.subprocess_executor import run_in_subprocess
from statecast_streaming.storage.tables import format_table, read_table
from statecast_training.release.photograph_clips import write_cutting_clips
from statecast_training.states.clips import LABEL_COLUMNS

MODEL_LABELS_PATH = Path(__file__).parent / "model_labels.csv"
RENDERED_CLIP_COUNT = 57
RENDERING_SEED = 0
# These videos show two kitchens that appear in no evaluation clip.
BACKGROUND_VIDEO_NUMBERS = range(124, 134)

type LabelRow = dict[str, object]


def assemble_training_clips(data_directory: Path) -> Path:
    """Return a cached directory whose labels.csv lists every clip that the shipped state model may be trained on."""
    cache_key = compute_digest(MODEL_LABELS_PATH, str(data_directory), RENDERED_CLIP_COUNT)
    return get_or_build_entry("clips", cache_key, partial(_write_training_clips, data_directory))


def _write_training_clips(data_directory: Path, output_directory: Path) -> None:
    rows = [
        *_read_filmed_clip_labels(data_directory),
        *_write_photograph_clips(data_directory, output_directory),
        *_write_rendered_clips(output_directory),
    ]
    columns = [column for column in LABEL_COLUMNS.names if column != "scene"]
    table = format_table(columns, ([row.get(column) for column in columns] for row in rows))
    (output_directory / "labels.csv").write_bytes(table)


def _read_filmed_clip_labels(data_directory: Path) -> list[LabelRow]:
    """Return the rows of model_labels.csv, with their empty cells filled from the data set's labels.csv."""
    published_rows = read_table(data_directory / "clips" / "labels.csv", LABEL_COLUMNS)
    published_cells_by_file = {f"clips/{row['file']}": row.cells for row in published_rows}
    rows: list[LabelRow] = []
    for row in read_table(MODEL_LABELS_PATH, LABEL_COLUMNS):
        published_cells = published_cells_by_file.get(row["file"], {})
        overriding_cells = {column: cell for column, cell in row.cells.items() if cell}
        rows.append({**published_cells, **overriding_cells, "file": data_directory / row["file"]})
    return rows


def _write_photograph_clips(data_directory: Path, output_directory: Path) -> list[LabelRow]:
    background_paths = [
        data_directory / "unlabelled" / f"captaincook_{number}.mp4" for number in BACKGROUND_VIDEO_NUMBERS
    ]
    rows = write_cutting_clips(data_directory / "chop_and_learn", background_paths, output_directory)
    return [{**row, "file": Path(str(row["file"])).name} for row in rows]


def _write_rendered_clips(output_directory: Path) -> list[LabelRow]:
    # OSMesa and torch each load a copy of LLVM, and crash if they share a process.
    run_in_subprocess(
        "statecast_training.release.rendering.clips:write_clips", output_directory, RENDERED_CLIP_COUNT, RENDERING_SEED
    )
    return [dict(row.cells) for row in read_table(output_directory / "labels.csv", LABEL_COLUMNS)]
