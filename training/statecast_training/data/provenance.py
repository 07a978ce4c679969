"""A model file records digests of its training data, so that evaluation can exclude that data under any file name."""

import logging
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache
from pathlib import Path

from statecast_engines.caching.artifact_cache import compute_digest
from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.image_sequences import ImageSequence, is_image_sequence, list_frame_paths

UNKNOWN_TRAINING_DATA = (
    "the table has no splits, and the model does not record its training data, which may be these rows; "
    "train it again, or add a `split` column with `test` for the videos that it was not trained on"
)

log = logging.getLogger(__name__)


def compute_file_digest(path: Path) -> str:
    """Return a digest of the file's content. The file is read again only if its size or modification time changes.

    For an image sequence, it is the digest of its images.
    """
    if is_image_sequence(path):
        return compute_digest(*map(compute_file_digest, list_frame_paths(path)))
    status = path.stat()
    return _compute_cached_digest(path, status.st_size, status.st_mtime_ns)


def identify_video(path: Path) -> object:
    """Return a part for `compute_digest` that changes when the video's frames or their offsets do."""
    if not is_image_sequence(path):
        return path
    return compute_file_digest(path), ImageSequence(path).offsets


@lru_cache(maxsize=1 << 16)
def _compute_cached_digest(path: Path, _size: int, _modified_ns: int) -> str:
    return compute_digest(path)


def exclude_training_data[Item](
    items: Sequence[Item], get_digests: Callable[[Item], Iterable[str]], training_digests: Collection[str]
) -> list[Item]:
    """Return the items that have no digest in `training_digests`, and log the number of excluded ones.

    Raises `InvalidInput` if every item is excluded.
    """
    excluded_digests = set(training_digests)
    if not excluded_digests:
        return list(items)
    held_out = [item for item in items if excluded_digests.isdisjoint(get_digests(item))]
    if items and not held_out:
        raise InvalidInput(f"the model was trained on all {len(items)} of these videos; score it on others")
    if excluded_count := len(items) - len(held_out):
        log.warning("Not scored: %d of %d videos, which the model was trained on", excluded_count, len(items))
    return held_out
