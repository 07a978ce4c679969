"""Records and verifies the checksums of the files in a cache entry."""

import json
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from statecast_engines.caching.atomic_write import write_atomically

CHECKSUMS_FILE = ".checksums"
CHECKSUMS_VERSION = 1
# A larger file is read only if its modification time has changed, or after it has failed in use.
MAX_ALWAYS_VERIFIED_BYTES = 2 << 20
READ_BLOCK_BYTES = 1 << 20


class _FileRecord(NamedTuple):
    """One file's value in `CHECKSUMS_FILE`, where it is a JSON array."""

    byte_count: int
    modification_time_ns: int
    crc32: int


def record_checksums(entry: Path) -> None:
    """Write the size, modification time and checksum of every file under the directory `entry`."""
    paths = [path for path in entry.rglob("*") if path.is_file()]
    _write_records(entry, {path.relative_to(entry).as_posix(): _compute_record(path) for path in paths})


def is_entry_intact(entry: Path, *, read_all_files: bool = False) -> bool:
    """Return whether the directory `entry` exists and matches its checksums. One without checksums is trusted.

    Unless `read_all_files` is set, a large file is trusted if its size and modification time are unchanged.
    """
    if not (entry / CHECKSUMS_FILE).exists():
        return entry.exists()
    actual_records = {}
    try:
        content = json.loads((entry / CHECKSUMS_FILE).read_bytes())
        if content["version"] != CHECKSUMS_VERSION:
            return False
        expected_records = {name: _FileRecord(*fields) for name, fields in content["files"].items()}
        for name, expected in expected_records.items():
            is_trusted = not read_all_files and _is_large_and_unmodified(entry / name, expected)
            actual = expected if is_trusted else _compute_record(entry / name)
            if (actual.byte_count, actual.crc32) != (expected.byte_count, expected.crc32):
                return False
            actual_records[name] = actual
    except OSError, ValueError, KeyError, TypeError, AttributeError:
        return False
    if actual_records != expected_records:
        # The entry was copied. With the new modification times recorded, its large files need not be read again.
        with suppress(OSError):
            _write_records(entry, actual_records)
    return True


def _is_large_and_unmodified(path: Path, expected: _FileRecord) -> bool:
    status = path.stat()
    return (
        expected.byte_count > MAX_ALWAYS_VERIFIED_BYTES
        and status.st_size == expected.byte_count
        and status.st_mtime_ns == expected.modification_time_ns
    )


def _compute_record(path: Path) -> _FileRecord:
    status = path.stat()
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(READ_BLOCK_BYTES):
            checksum = zlib.crc32(block, checksum)
    return _FileRecord(status.st_size, status.st_mtime_ns, checksum)


def _write_records(entry: Path, records: dict[str, _FileRecord]) -> None:
    with write_atomically(entry / CHECKSUMS_FILE) as temporary_path:
        temporary_path.write_text(json.dumps({"version": CHECKSUMS_VERSION, "files": records}))
