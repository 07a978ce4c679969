"""Gives each input file a name that no other input has."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from statecast_streaming.ingest.bag_files import METADATA_NAME
from statecast_streaming.ingest.bag_storage import COMPRESSED_SUFFIX


def assign_stream_names(paths: Iterable[Path], preferred_names: Mapping[Path, str] | None = None) -> dict[Path, str]:
    """Return a name for each path, for use in events, reports and tables.

    A path is named by its entry in `preferred_names`, or else by its stem (a directory by its name). Names that
    collide get the fewest parent directories that make them distinct (`day1/cam`), and files that differ only in
    their suffix get that too (`cam.mp4`). Only two spellings of one absolute path share a name.
    """
    # Symbolic links are not resolved, because a link is named by its own stem.
    absolute_paths = {path: Path(os.path.abspath(path)) for path in paths}  # noqa: PTH100
    stem_counts = Counter(_remove_suffix(path) for path in set(absolute_paths.values()))
    candidates: dict[Path, list[str]] = {}
    for path, absolute_path in absolute_paths.items():
        stem_path = _remove_suffix(absolute_path)
        stem_names = _list_trailing_paths(stem_path) if stem_counts[stem_path] == 1 else []
        preferred_name = (preferred_names or {}).get(path, stem_path.name)
        all_names = [preferred_name, *stem_names, *_list_trailing_paths(absolute_path)]
        candidates[absolute_path] = list(dict.fromkeys(all_names))
    while True:
        name_counts = Counter(names[0] for names in candidates.values())
        colliding = [names for names in candidates.values() if name_counts[names[0]] > 1 and len(names) > 1]
        if not colliding:
            break
        for names in colliding:
            del names[0]
    # Protobuf strings must be valid UTF-8, and a file name need not be.
    return {
        path: os.fsencode(candidates[absolute_path][0]).decode(errors="backslashreplace")
        for path, absolute_path in absolute_paths.items()
    }


def _remove_suffix(path: Path) -> Path:
    if path.is_dir():
        return path
    if path.name == METADATA_NAME:
        return path.parent
    stem_path = path.with_suffix("")
    return stem_path.with_suffix("") if path.suffix == COMPRESSED_SUFFIX else stem_path


def _list_trailing_paths(path: Path) -> list[str]:
    """Return `c`, `b/c`, `a/b/c` and `/a/b/c` for `/a/b/c`."""
    return [Path(*path.parts[-count:]).as_posix() for count in range(1, len(path.parts) + 1)]
