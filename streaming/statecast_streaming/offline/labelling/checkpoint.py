"""Stores a run's labels in SQLite, so that an interrupted run can resume and memory does not grow with the episodes."""

import json
import logging
import shutil
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from statecast_engines.caching.artifact_cache import create_kind_directory
from statecast_engines.caching.retention import record_access
from statecast_streaming.errors import Unavailable
from statecast_streaming.offline.labelling.episodes import Episode
from statecast_streaming.offline.labelling.labels import Label

CACHE_KIND = "labels"
FILE_NAME = "labels.sqlite"
# `labels` outlives the run. `episodes` is this run's order, so a label that no longer has an episode is never read.
SETUP_SCRIPT = """
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS labels (
        fingerprint TEXT, label_index INTEGER, is_transient INTEGER, fields TEXT, before_jpeg BLOB, after_jpeg BLOB,
        PRIMARY KEY (fingerprint, label_index)
    );
    DELETE FROM labels WHERE fingerprint IN (SELECT fingerprint FROM labels WHERE is_transient);
    CREATE TEMPORARY TABLE episodes (position INTEGER PRIMARY KEY, fingerprint TEXT, frame_count INTEGER, fps REAL);
"""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LabelledEpisode:
    """An episode's labels, with its `Episode.frame_count` and `Episode.fps`."""

    labels: list[Label]
    frame_count: int | None = None
    fps: float | None = None


class Checkpoint:
    """The episodes of a run in order, and the labels computed so far by episode fingerprint."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self.has_failures = False
        """A label that this run saved has `is_failure`."""

    def append_episode(self, fingerprint: str, episode: Episode) -> None:
        """Give `episode` the next position."""
        with self._connection:
            values = (fingerprint, episode.frame_count, episode.fps)
            self._connection.execute("INSERT INTO episodes VALUES (NULL, ?, ?, ?)", values)

    def has_labels(self, fingerprint: str) -> bool:
        """Return whether the episode needs no labelling."""
        return bool(self._connection.execute("SELECT 1 FROM labels WHERE fingerprint = ?", (fingerprint,)).fetchone())

    def save_labels(self, fingerprint: str, labels: Sequence[Label]) -> None:
        """Store all of an episode's labels in one transaction, unless an identical episode already has them."""
        if self.has_labels(fingerprint):
            return
        rows = [
            (fingerprint, index, label.is_transient, *_serialize_label(label)) for index, label in enumerate(labels)
        ]
        with self._connection:
            self._connection.executemany("INSERT INTO labels VALUES (?, ?, ?, ?, ?, ?)", rows)
        self.has_failures |= any(label.is_failure for label in labels)

    def read_episodes(self, skipped_count: int = 0) -> Iterator[LabelledEpisode]:
        """Yield the episodes after the first `skipped_count`, in order, up to the first one that has no labels."""
        episode_query = "SELECT fingerprint, frame_count, fps FROM episodes WHERE position > ? ORDER BY position"
        label_query = "SELECT fields, before_jpeg, after_jpeg FROM labels WHERE fingerprint = ? ORDER BY label_index"
        for fingerprint, frame_count, fps in self._connection.execute(episode_query, (skipped_count,)):
            labels = [_deserialize_label(*row) for row in self._connection.execute(label_query, (fingerprint,))]
            if not labels:
                return
            yield LabelledEpisode(labels, frame_count, fps)

    def read_labels(self) -> Iterator[Label]:
        """Yield the labels of `read_episodes`."""
        for episode in self.read_episodes():
            yield from episode.labels


@contextmanager
def open_checkpoint(run_key: str) -> Iterator[Checkpoint]:
    """Yield the checkpoint of the run `run_key`, a digest, without the transient labels of earlier runs.

    It is deleted on exit, unless the block raises or a label is a failure. If it is in use or cannot be created, the
    run gets a temporary one. A database error in the block is raised as `Unavailable`.
    """
    directory: Path | None
    try:
        directory = create_kind_directory(CACHE_KIND) / run_key
        connection = _connect_to_directory(directory)
    except (OSError, sqlite3.Error) as error:
        is_in_use = getattr(error, "sqlite_errorname", "") == "SQLITE_BUSY"
        cause = "the same command is already running" if is_in_use else f"its checkpoint cannot be opened: {error}"
        log.warning("This run cannot be resumed, because %s", cause)
        directory = None
        connection = _connect_to_database("")
    with closing(connection):
        checkpoint = Checkpoint(connection)
        try:
            yield checkpoint
        except KeyboardInterrupt:
            if directory:
                log.info("Interrupted; run the same command to resume")
            raise
        except sqlite3.Error as error:
            raise Unavailable(f"cannot use the checkpoint in {directory or 'a temporary file'}: {error}") from error
        if directory and not checkpoint.has_failures:
            shutil.rmtree(directory, ignore_errors=True)


def _connect_to_directory(directory: Path) -> sqlite3.Connection:
    """Open the database in `directory`. A corrupt one is replaced by an empty one."""
    directory.mkdir(0o700, exist_ok=True)
    record_access(directory)
    path = directory / FILE_NAME
    path.touch(0o600)  # SQLite would make the file world-readable. It gives the write-ahead log the same mode.
    try:
        return _connect_to_database(path)
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname not in ("SQLITE_CORRUPT", "SQLITE_NOTADB"):
            raise
    log.warning("%s is corrupt, so labelling starts from the first episode", path)
    path.write_bytes(b"")
    return _connect_to_database(path)


def _connect_to_database(path: Path | str) -> sqlite3.Connection:
    """Return a connection that holds the file's lock. An empty `path` gives a file that is deleted on closing."""
    connection = sqlite3.connect(path, timeout=0)
    try:
        connection.executescript(SETUP_SCRIPT)
    except BaseException:
        connection.close()
        raise
    return connection


def _serialize_label(label: Label) -> tuple[str, bytes, bytes]:
    fields = asdict(label)
    before_jpeg = fields.pop("before_jpeg")
    after_jpeg = fields.pop("after_jpeg")
    return json.dumps(fields, default=float), before_jpeg, after_jpeg


def _deserialize_label(fields_json: str, before_jpeg: bytes, after_jpeg: bytes) -> Label:
    fields = json.loads(fields_json)
    progress = tuple(map(tuple, fields.pop("progress")))
    return Label(**fields, progress=progress, before_jpeg=before_jpeg, after_jpeg=after_jpeg)
