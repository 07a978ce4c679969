"""Downloads from Hugging Face at pinned revisions, and repairs its cache, which never verifies a file's content."""

import hashlib
import logging
from pathlib import Path

from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url
from huggingface_hub.file_download import repo_folder_name

from statecast_engines.caching.revisions import PINNED_REVISIONS
from statecast_engines.engine import EngineError

SHA256_HEX_LENGTH = 64

log = logging.getLogger(__name__)

# With telemetry on, the library sends usage headers, and can make a request even for a file that is cached.
constants.HF_HUB_DISABLE_TELEMETRY = True


def download_file(repository: str, filename: str) -> Path:
    """Return a file's path in Hugging Face's cache. A cached file of a pinned repository needs no request."""
    return Path(hf_hub_download(repository, filename, revision=PINNED_REVISIONS.get(repository)))


def repair_cached_files(repository: str) -> bool:
    """Download again each cached file of the revision in use whose checksum is wrong. Return True if there was one.

    Raises `EngineError` if such a file cannot be replaced with an intact one.
    """
    repository_directory = Path(constants.HF_HUB_CACHE, repo_folder_name(repo_id=repository, repo_type="model"))
    main_reference = repository_directory / "refs" / "main"
    if repository not in PINNED_REVISIONS and not main_reference.exists():
        return False
    revision = PINNED_REVISIONS.get(repository) or main_reference.read_text().strip()
    snapshot_directory = repository_directory / "snapshots" / revision
    was_repaired = False
    for path in [path for path in snapshot_directory.rglob("*") if path.is_file()]:
        filename = path.relative_to(snapshot_directory).as_posix()
        expected_checksum = _get_expected_checksum(path, hf_hub_url(repository, filename, revision=revision))
        if expected_checksum is None or _has_checksum(path, expected_checksum):
            continue
        log.warning("%s is corrupt, and will be downloaded again", path)
        try:
            # Deleting the blob is insufficient: it can be a link into a store that all repositories share, and the
            # library links it again after comparing only the size.
            hf_hub_download(repository, filename, revision=revision, force_download=True)
        except Exception as error:  # The library raises ValueError, OSError, and errors of its HTTP and Xet clients.
            raise EngineError(f"{path} is corrupt, and downloading it again failed: {error}") from error
        if not _has_checksum(path, expected_checksum):
            raise EngineError(f"{path} does not have the checksum {expected_checksum}, even after a new download")
        was_repaired = True
    return was_repaired


def _get_expected_checksum(path: Path, url: str) -> str | None:
    """Return the file's ETag, or None if only the hub knows it and the hub does not answer."""
    if path.is_symlink():
        return path.readlink().name  # Only the first link is named by the ETag; the shared store uses Xet hashes.
    try:
        return get_hf_file_metadata(url).etag
    except Exception:  # On a file system without symbolic links, an intact cache must still work offline.
        return None


def _has_checksum(path: Path, expected_checksum: str) -> bool:
    """The ETag of a large file is its SHA-256, and that of a small file is its Git object id."""
    is_sha256 = len(expected_checksum) == SHA256_HEX_LENGTH
    hasher = hashlib.sha256() if is_sha256 else hashlib.sha1(b"blob %d\0" % path.stat().st_size)
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hasher).hexdigest() == expected_checksum
