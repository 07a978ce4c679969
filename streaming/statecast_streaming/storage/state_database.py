"""Saved streams in SQLite (state format 1). Each write is a transaction, so a killed process leaves no partial save."""

import logging
import os
import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from google.protobuf.message import DecodeError

from statecast_proto.v1.storage_pb2 import SavedStream, Setup
from statecast_streaming.errors import InvalidInput, LoadError, Unavailable

FORMAT_VERSION = 1
FILE_NAME = "streams.sqlite"
MAX_MEMORY_BYTES = 1 << 30
PAGE_BYTES = 4096
# A stream has one row in each table. Its setup can take megabytes and rarely changes, so it is written separately.
TABLES = ("setups", "streams")
PRAGMAS = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON;"
SCHEMA = f"""
    CREATE TABLE IF NOT EXISTS setups (name TEXT PRIMARY KEY, content BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS streams (name TEXT PRIMARY KEY, content BLOB NOT NULL);
    PRAGMA user_version = {FORMAT_VERSION};
"""
ALTERNATIVES = "give another --state-folder, or `--state-folder none` to keep state in memory"

type Statement = tuple[str, tuple[str | bytes, ...]]

log = logging.getLogger(__name__)


class StateDatabase:
    """The rows of saved streams, locked against other processes. Only `sync` may overlap another call.

    Messages of `Unavailable` and `LoadError` reach clients, so they hold no path.
    """

    def __init__(self, directory: Path | None) -> None:
        """Open or create the database, in memory if `directory` is None. Raises `InvalidInput` if it is unusable."""
        self.path = directory.absolute() / FILE_NAME if directory else None
        self._has_unsynced_writes = False
        self._is_closed = False
        try:
            if directory:
                _create_private_directory(directory)
            self._connection, self.names = _connect(self.path)
        except OSError as error:
            raise InvalidInput(f"cannot save state in {directory}: {error.strerror}; {ALTERNATIVES}") from error
        except sqlite3.Error as error:
            raise InvalidInput(f"cannot open {self.path}: {_describe_open_error(error)}") from error
        self._file_ids = self._get_file_ids()

    def read(self, name: str) -> SavedStream:
        """Return a stream with its setup. Raises `LoadError` if either row is missing or damaged."""
        try:
            saved = SavedStream.FromString(self._read_content("streams", name))
            saved.setup.CopyFrom(Setup.FromString(self._read_content("setups", name)))
        except (sqlite3.Error, DecodeError, LookupError) as error:
            raise LoadError.from_cause(name, f"its data is damaged ({error})") from error
        if saved.stream != name:
            raise LoadError.from_cause(name, "its data is damaged (the row is empty or belongs to another stream)")
        return saved

    def write(self, name: str, progress: bytes, setup: bytes | None) -> None:
        """Store a serialized `SavedStream` and, unless it is None, a serialized `Setup`. Raises `Unavailable`."""
        statements: list[Statement] = [("REPLACE INTO streams VALUES (?, ?)", (name, progress))]
        if setup is not None:
            statements.append(("REPLACE INTO setups VALUES (?, ?)", (name, setup)))
        self._commit(statements)
        self.names.add(name)

    def delete(self, name: str) -> None:
        """Remove a stream's rows, even damaged ones. Raises `Unavailable`."""
        self._commit([(f"DELETE FROM {table} WHERE name = ?", (name,)) for table in TABLES])
        self.names.discard(name)

    def erase_deleted_rows(self) -> None:
        """Overwrite deleted rows in the file and empty the write-ahead log, which holds earlier copies of them."""
        with suppress(sqlite3.Error):  # On a full disk they are erased by a later checkpoint.
            self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def sync(self) -> None:
        """Make every committed write survive a power cut. Raises `Unavailable`."""
        if not (self.path and self._has_unsynced_writes):
            return
        self._has_unsynced_writes = False
        try:
            # `synchronous = FULL` would do this inside each commit, and so delay the frames of every stream.
            with self._translate_errors(), _get_log_path(self.path).open("rb+") as log_file:
                os.fsync(log_file)
        except Unavailable:
            self._has_unsynced_writes = True
            raise

    def repair_files(self) -> None:
        """Write deleted files again if their directory exists. Raises `Unavailable` while writes are not durable."""
        if self._is_closed:  # Closing removes the write-ahead log, and another server may have the files by now.
            return
        with self._translate_errors():
            file_ids = self._get_file_ids()
            if self.path and file_ids != self._file_ids and self.path.parent.is_dir():
                is_foreign = file_ids[0] not in (None, self._file_ids[0])
                if not is_foreign:
                    self._rebuild(self.path)
                    log.warning("%s was deleted, and has been written again", self.path)
            self._check_files()

    def close(self) -> None:
        """Release the lock. Later writes raise `Unavailable`."""
        self._connection.close()
        self._is_closed = True

    def _read_content(self, table: str, name: str) -> bytes:
        query = f"SELECT CAST(content AS BLOB) FROM {table} WHERE name = ?"
        row = self._connection.execute(query, (name,)).fetchone()
        if row is None or row[0] is None:
            raise LookupError(f"the table {table!r} has no row for it")
        return bytes(row[0])

    def _commit(self, statements: list[Statement]) -> None:
        with self._translate_errors():
            self._check_files()
            try:
                self._execute_transaction(statements)
            except sqlite3.DatabaseError as error:
                if not (self.path and _is_corruption(error)):
                    raise
                # SQLite can neither replace nor delete a row on a damaged page.
                backup_path = self.path.with_name(
                    f"{FILE_NAME}.damaged-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}"
                )
                self._rebuild(self.path, backup_path)
                log.warning("%s was damaged and has been rebuilt; the original is %s", self.path, backup_path)
                self._execute_transaction(statements)
        self._has_unsynced_writes = True

    def _execute_transaction(self, statements: list[Statement]) -> None:
        with self._connection:
            for statement, parameters in statements:
                self._connection.execute(statement, parameters)

    def _rebuild(self, path: Path, backup_path: Path | None = None) -> None:
        """Replace the file with a copy of every readable row. A stream with an unreadable row stays damaged."""
        partial_path = path.with_name(f"{FILE_NAME}.partial")
        try:
            self._copy_rows(partial_path)
        except BaseException:
            partial_path.unlink(missing_ok=True)
            raise
        self._connection.close()
        try:
            if backup_path:
                shutil.copy(path, backup_path)
            _get_log_path(path).unlink(missing_ok=True)
            partial_path.replace(path)
        finally:
            self._connection, _ = _connect(path)
            self._file_ids = self._get_file_ids()

    def _copy_rows(self, copy_path: Path) -> None:
        copy_path.unlink(missing_ok=True)
        _get_log_path(copy_path).unlink(missing_ok=True)
        with closing(_connect(copy_path)[0]) as copy:
            with copy:
                for name in self.names:
                    copy.execute("INSERT INTO streams VALUES (?, x'')", (name,))
                    for table in TABLES:
                        try:
                            copy.execute(f"REPLACE INTO {table} VALUES (?, ?)", (name, self._read_content(table, name)))
                        except LookupError:
                            continue
                        except sqlite3.DatabaseError as error:
                            if not _is_corruption(error):  # The row may be intact, so a copy without it would lose it.
                                raise
            copy.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def _get_file_ids(self) -> list[tuple[int, int] | None]:
        """Return the device and inode of the database and of its write-ahead log; None for a missing file."""
        return [_get_file_id(self.path), _get_file_id(_get_log_path(self.path))] if self.path else []

    def _check_files(self) -> None:
        """SQLite keeps writing to an unlinked file without an error."""
        if self._is_closed:
            raise Unavailable("the server is stopping")
        file_ids = self._get_file_ids()
        if file_ids == self._file_ids:
            return
        if file_ids[0] in (None, self._file_ids[0]):
            raise Unavailable("the state folder or its files were deleted; create the folder again to save them anew")
        raise Unavailable("the state folder was replaced; put the original back, or restart to use the new one")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Unavailable(f"the state folder cannot be written: {error.strerror}") from error
        except sqlite3.Error as error:
            if self.path:
                raise Unavailable(f"the state folder cannot be written: {error}") from error
            limit = f"at most {MAX_MEMORY_BYTES >> 20} MiB; delete streams, or give a --state-folder"
            raise Unavailable(f"state in memory takes {limit} ({error})") from error


def _connect(path: Path | None) -> tuple[sqlite3.Connection, set[str]]:
    """Return a connection that holds the file's lock, and the saved streams' names."""
    if path:
        _create_private_file(path)
    connection = sqlite3.connect(path or ":memory:", timeout=1, check_same_thread=False)
    try:
        connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise InvalidInput(f"{path} is state format {version}, but this release reads format {FORMAT_VERSION}")
        if not path:
            connection.execute(f"PRAGMA max_page_count = {MAX_MEMORY_BYTES // PAGE_BYTES}")
        # An existing database is not written here, so that it opens on a full disk too.
        connection.executescript(PRAGMAS if version == FORMAT_VERSION else PRAGMAS + SCHEMA)
        query = " UNION ".join(f"SELECT CAST(name AS BLOB) FROM {table} WHERE name NOT NULL" for table in TABLES)
        return connection, {name.decode(errors="replace") for (name,) in connection.execute(query)}
    except BaseException:
        connection.close()
        raise


def _create_private_directory(directory: Path) -> None:
    """`Path.mkdir` gives its mode to the last component only."""
    if not directory.parent.exists():
        _create_private_directory(directory.parent)
    directory.mkdir(0o700, exist_ok=True)


def _create_private_file(path: Path) -> None:
    """SQLite would make the file world-readable. It gives the write-ahead log the mode of the database."""
    with suppress(FileExistsError):
        path.touch(0o600, exist_ok=False)
    for file_path in (path, _get_log_path(path)):
        with suppress(FileNotFoundError, PermissionError):  # Only its owner can change a file's mode.
            file_path.chmod(file_path.stat().st_mode & 0o700)
    if not os.access(path, os.R_OK | os.W_OK):  # SQLite would open it read-only, and fail at the first save.
        raise PermissionError(0, f"{FILE_NAME} is not writable")


def _describe_open_error(error: sqlite3.Error) -> str:
    if error.sqlite_errorname == "SQLITE_BUSY":
        return f"another server is using it; {ALTERNATIVES}"
    if _is_corruption(error) or error.sqlite_errorname == "SQLITE_ERROR":
        return f"it is damaged ({error}); restore a backup, or move it away to start with no saved streams"
    return f"{error}; {ALTERNATIVES}"


def _is_corruption(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))


def _get_log_path(path: Path) -> Path:
    return path.with_name(f"{path.name}-wal")


def _get_file_id(path: Path) -> tuple[int, int] | None:
    with suppress(FileNotFoundError):
        status = path.stat()
        return status.st_dev, status.st_ino
    return None
