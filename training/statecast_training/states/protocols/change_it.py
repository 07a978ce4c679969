"""Reads the ChangeIt data set (Souček et al., 2022): annotations/CATEGORY/ID.fps1.csv, and CATEGORY/ID.mp4."""

import logging
import re
import tarfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from statecast_engines.engine import Array
from statecast_streaming.core.language import Change
from statecast_streaming.errors import InvalidInput
from statecast_streaming.storage.tables import read_text
from statecast_training.data.footage.excerpts import Excerpt, find_videos
from statecast_training.states.protocols.benchmark import AnnotatedVideo

ANNOTATION_SUFFIX = ".fps1.csv"
ARCHIVE_NAME = "annotations.tar.gz"
MAX_ANNOTATION_BYTES = 1 << 20
ANNOTATION_LINE_PATTERN = re.compile(r'"?(?P<second>\d{1,5})"?\s*[,;\t|]\s*"?(?P<label>[0-3])"?[,;\t]*')
# A category's name is also its noun, except in an entry of the form CATEGORY:NOUN.
CATEGORIES_BY_VERB = {
    "peel": "apple avocado corn dragon_fruit eggs garlic onion pineapple",
    "fry": "bacon potatoes",
    "pour": "beer juice milk tea",
    "wrap": "box tortilla",
    "melt": "butter chocolate",
    "clean": "pan shoes",
    "tie": "ribbon rope tie",
    "cut": "tile tree",
    "inflate": "ball",
    "boil": "boil_milk:milk",
    "frost": "cake",
    "light": "candle grill",
    "open": "champagne",
    "pit": "cherries",
    "grind": "coffee",
    "whip": "cream",
    "solve": "cube:Rubik's_cube",
    "roll": "dough",
    "drill": "drill:wood",
    "fillet": "fish",
    "install": "outlet",
    "flip": "pancake",
    "fold": "plane:paper_plane",
    "dye": "t-shirt",
    "remove": "weed",
    "whisk": "whisk_eggs:eggs",
}
CHANGES_BY_CATEGORY = {
    entry.partition(":")[0]: Change.parse(f"{verb} {entry.rpartition(':')[2]}")
    for verb, entries in CATEGORIES_BY_VERB.items()
    for entry in entries.split()
}
# VidOSC's open-world split, from its table 5.
CATEGORIES_BY_SPLIT = {
    "known": "apple dragon_fruit onion pineapple bacon beer tea tortilla butter pan tie ribbon tile",
    "novel": "avocado corn eggs garlic potatoes juice milk box chocolate shoes rope tree",
}

log = logging.getLogger(__name__)


def has_annotations(directory: Path) -> bool:
    """Return whether `directory` contains ChangeIt's annotations, as an archive or extracted."""
    return (directory / ARCHIVE_NAME).is_file() or any(directory.glob(f"annotations/*/*{ANNOTATION_SUFFIX}"))


def read_evaluation_set(directory: Path) -> list[AnnotatedVideo]:
    """Return every annotated video, grouped by category, whether or not its file is under `directory`."""
    video_paths = _index_videos(directory)
    videos = []
    for path, text in _read_annotation_files(directory):
        category = path.parent.name.lower()
        if category not in CHANGES_BY_CATEGORY:
            raise InvalidInput(f"{path.parent} is not one of ChangeIt's {len(CHANGES_BY_CATEGORY)} categories")
        video_path = video_paths.get((category, path.name.removesuffix(ANNOTATION_SUFFIX)))
        splits = [split for split, categories in CATEGORIES_BY_SPLIT.items() if category in categories.split()]
        excerpt = Excerpt(video_path, CHANGES_BY_CATEGORY[category]) if video_path else None
        videos.append(AnnotatedVideo(_parse_annotation(path, text), category, ("all", *splits), excerpt))
    if not videos:
        raise InvalidInput(f"{directory / ARCHIVE_NAME} holds no {ANNOTATION_SUFFIX} file")
    return videos


def read_training_set(directory: Path, *, known_only: bool) -> list[Excerpt]:
    """Return the videos that have no annotation, and with `known_only` just those of the split `known`."""
    annotated_ids = {path.name.removesuffix(ANNOTATION_SUFFIX) for path, _ in _read_annotation_files(directory)}
    categories = CATEGORIES_BY_SPLIT["known"].split() if known_only else CHANGES_BY_CATEGORY
    excerpts = [
        Excerpt(path, CHANGES_BY_CATEGORY[category])
        for (category, video_id), path in _index_videos(directory).items()
        if category in categories and video_id not in annotated_ids
    ]
    if not excerpts:
        raise InvalidInput(f"{directory} holds no video to train on, such as downloads/apple/ID.mp4 with no annotation")
    return excerpts


def _index_videos(directory: Path) -> dict[tuple[str, str], Path]:
    """Return the paths of the videos by category and ID."""
    video_paths: dict[tuple[str, str], Path] = {}
    for path in find_videos(directory):
        category = path.parent.name.lower()
        if category not in CHANGES_BY_CATEGORY:
            log.warning("Left out: %s is not in a directory named after a ChangeIt category", path)
            continue
        existing_path = video_paths.setdefault((category, path.stem), path)
        if existing_path != path:
            raise InvalidInput(f"{existing_path} and {path} have the same category and ID; keep one")
    return video_paths


def _read_annotation_files(directory: Path) -> Iterator[tuple[Path, str]]:
    """Yield each annotation's path and text, from the extracted files or else from the archive."""
    if extracted_paths := sorted(directory.glob(f"annotations/*/[!.]*{ANNOTATION_SUFFIX}")):
        yield from ((path, read_text(path)) for path in extracted_paths)
        return
    archive_path = directory / ARCHIVE_NAME
    try:
        with tarfile.open(archive_path) as archive:
            for member in archive:
                is_annotation = member.isfile() and member.name.endswith(ANNOTATION_SUFFIX)
                if is_annotation and (file := archive.extractfile(member)):
                    if member.size > MAX_ANNOTATION_BYTES:
                        raise InvalidInput(f"{archive_path / member.name} is over {MAX_ANNOTATION_BYTES} bytes")
                    yield archive_path / member.name, file.read().decode("utf-8-sig", "replace")
    except (tarfile.TarError, EOFError) as error:
        raise InvalidInput(f"{archive_path} is not a complete tar archive") from error


def _parse_annotation(path: Path, text: str) -> Array:
    """Return a phase for each second. A second that has no line is background."""
    labels_by_second: dict[int, int] = {}
    for line_number, line in enumerate(text.splitlines(), 1):
        if match := ANNOTATION_LINE_PATTERN.fullmatch(line.strip()):
            label = int(match["label"])
            existing_label = labels_by_second.setdefault(int(match["second"]), label)
            if existing_label != label:
                raise InvalidInput(f"{path}, line {line_number}: second {match['second']} already has another label")
        elif line.strip(" ,;\t"):
            raise InvalidInput(f"{path}, line {line_number}: {line[:40]!r} is not a second and a label from 0 to 3")
    if not labels_by_second:
        raise InvalidInput(f"{path} is empty")
    return np.array([labels_by_second.get(second, 0) for second in range(max(labels_by_second) + 1)])
