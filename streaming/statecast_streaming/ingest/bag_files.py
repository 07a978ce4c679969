"""Finds the storage files of a ROS bag, from its directory, its metadata file or one of those files."""

import logging
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import yaml

from statecast_streaming.ingest.bag_storage import (
    COMPRESSED_SUFFIX,
    STORAGE_CLASSES_BY_SUFFIX,
    BagIndex,
    Topic,
    open_storage,
)

METADATA_NAME = "metadata.yaml"
METADATA_KEY = "rosbag2_bagfile_information"

log = logging.getLogger(__name__)


class Bag(NamedTuple):
    """The storage files to read, in order, and what they hold."""

    storage_paths: list[Path]
    contents: BagIndex


def is_bag(path: Path) -> bool:
    """Return whether `path` is a ROS 2 bag's directory or metadata file, or is named as a bag's storage file."""
    if path.is_dir():
        metadata_path = path / METADATA_NAME
        return metadata_path.is_file() and METADATA_KEY.encode() in metadata_path.read_bytes()
    suffix = Path(path.name.lower().removesuffix(COMPRESSED_SUFFIX)).suffix
    return path.name == METADATA_NAME or suffix in STORAGE_CLASSES_BY_SUFFIX


def locate_bag(path: Path) -> Bag:
    """Return the bag at `path`. A storage file is read alone, and needs no metadata file.

    Raises the errors of YAML and of the storage libraries.
    """
    if not path.is_dir() and path.name != METADATA_NAME:
        with open_storage(path) as storage:
            return Bag([path], storage.read_index())
    directory = path if path.is_dir() else path.parent
    metadata = _read_metadata(directory)
    topics = [
        Topic(entry["topic_metadata"]["name"], entry["topic_metadata"]["type"], entry["message_count"])
        for entry in metadata["topics_with_message_count"]
    ]
    # Before version 4 of the metadata, these paths start with the directory's name at the time of recording.
    storage_paths = [directory / PurePosixPath(name).name for name in metadata["relative_file_paths"]]
    if missing_names := [storage_path.name for storage_path in storage_paths if not storage_path.is_file()]:
        raise FileNotFoundError(f"{METADATA_NAME} lists {missing_names[0]}, which is missing")
    return Bag(storage_paths, BagIndex(topics, metadata["duration"]["nanoseconds"]))


def warn_if_part_of_bag(path: Path) -> None:
    """Log a warning if `path` is one of several storage files that a metadata file beside it lists."""
    try:
        names = [PurePosixPath(name).name for name in _read_metadata(path.parent)["relative_file_paths"]]
    except OSError, yaml.YAMLError, KeyError, TypeError:  # The file is readable without its metadata.
        return
    if path.name in names and len(names) > 1:
        log.warning("%s is one of the %d files of a bag; to read them all, give %s", path, len(names), path.parent)


def _read_metadata(directory: Path) -> Any:
    return yaml.safe_load((directory / METADATA_NAME).read_bytes())[METADATA_KEY]
