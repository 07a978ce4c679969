"""Detects the format of a command's DATA argument, and reads the clips and excerpts that it describes."""

import logging
import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from rich.progress import Progress

from statecast_streaming.core.language import VERBS
from statecast_streaming.core.language.parser import parse_verb
from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.files import read_duration
from statecast_streaming.ingest.image_sequences import check_frame_rates
from statecast_streaming.storage.tables import MissingColumns, normalize_identifier
from statecast_training.data.footage.excerpts import (
    Excerpt,
    build_clip_excerpt,
    find_videos,
    read_change_directories,
    read_changes_table,
)
from statecast_training.data.footage.features import measure_duration
from statecast_training.data.mining.miner import ChangeMiner, mine_excerpts
from statecast_training.data.mining.transcripts import find_transcripts
from statecast_training.states.clips import WHOLE_FILE_SPAN, Clip, read_clips
from statecast_training.states.protocols import change_it, how_to_change

type DataFormat = Literal["steps", "HowToChange", "ChangeIt", "videos"]

MAX_CLIP_SECONDS = 60
MAX_UNCUT_SECONDS = 120
# A table with one of these names must be a table of changes. Another table that lacks its columns is skipped.
RESERVED_TABLE_STEMS = ("labels", "changes", "instructions")
EXPECTED_CONTENT = (
    "a labels.csv, a table of file and change, a directory for each change, or videos with .srt or .vtt transcripts"
)

log = logging.getLogger(__name__)


class VideoSources(NamedTuple):
    """The videos that a state model is trained or evaluated on."""

    clips: list[Clip]
    """The rows of a labels.csv."""
    excerpts: list[Excerpt]
    """The videos that another table, a transcript or a directory name describes."""

    def select_verb(self, verb: str) -> VideoSources:
        """Return the videos of one verb, and those that show no change, which apply to every verb."""
        lemma = parse_verb(verb)
        clips = [clip for clip in self.clips if clip.change.verb == lemma]
        excerpts = [excerpt for excerpt in self.excerpts if not excerpt.change or excerpt.change.verb == lemma]
        if not clips and not any(excerpt.change for excerpt in excerpts):
            raise InvalidInput(f"no video shows the verb {lemma!r}")
        return VideoSources(clips, excerpts)

    def select_training_set(self, without_fold: str | None) -> VideoSources:
        """Remove each video that has a row in `without_fold`, or in the split `val` or `test`."""
        items: list[Clip | Excerpt] = [*self.clips, *self.excerpts]
        fold = normalize_identifier(without_fold or "")
        if without_fold is not None and not any(fold in item.folds for item in items):
            raise InvalidInput(f"--without-fold has no effect: no clip is in fold {without_fold!r}")
        held_out = {item.path.resolve() for item in items if fold in item.folds or item.split in ("val", "test")}
        if held_out:
            log.info("%d videos are held out by their fold or split", len(held_out))
        clips = [clip for clip in self.clips if clip.path.resolve() not in held_out]
        excerpts = [excerpt for excerpt in self.excerpts if excerpt.path.resolve() not in held_out]
        if not clips and not excerpts:
            raise InvalidInput("every video is held out by its fold or split, so none is left to train on")
        return VideoSources(clips, excerpts)

    def check_excerpt_durations(self) -> None:
        """Refuse a long video that has a change but neither times nor a `to`: nothing locates the change in it."""
        uncut_paths = [excerpt.path for excerpt in self.excerpts if _is_long_and_uncut(excerpt)]
        if uncut_paths:
            raise InvalidInput(
                f"{len(uncut_paths)} videos without times are longer than {MAX_UNCUT_SECONDS} s, "
                f"such as {uncut_paths[0]}; "
                "list each change in a table with `from` and `to` or `starts` and `ends`, or add a transcript"
            )

    def convert_long_clips(self) -> VideoSources:
        """Replace each clip that is cut from its file, or longer than `MAX_CLIP_SECONDS`, with an excerpt.

        A clip is cached whole and in several augmentations, so an excerpt takes far less disk space.
        """
        long_clips = dict.fromkeys(clip for clip in self.clips if _is_long_clip(clip))
        short_clips = [clip for clip in self.clips if clip not in long_clips]
        return VideoSources(short_clips, [*map(build_clip_excerpt, long_clips), *self.excerpts])


def detect_data_format(data_path: Path) -> DataFormat:
    """Return the format of `data_path`, from the files that it contains. Raises `InvalidInput` if it does not exist."""
    if not data_path.exists():
        raise InvalidInput(f"there is no {data_path}; DATA holds {EXPECTED_CONTENT}")
    if (data_path / "steps.csv").is_file():
        return "steps"
    table_names = (how_to_change.EVALUATION_TABLE_NAME, how_to_change.TRAINING_TABLE_NAME)
    if any((data_path / name).is_file() for name in table_names):
        return "HowToChange"
    return "ChangeIt" if change_it.has_annotations(data_path) else "videos"


def read_sources(
    data_path: Path,
    miner: ChangeMiner | None,
    progress: Progress,
    *,
    known_only: bool = False,
    requires_transcripts: bool = False,
) -> VideoSources:
    """Read each video's label, in this order of precedence: labels.csv, another table, transcript, directory name.

    Without a `miner`, transcripts are not read. `requires_transcripts` refuses data in which no transcript is used.
    """
    sources, transcripts = _read_labels(data_path, known_only)
    if requires_transcripts and not transcripts:
        raise InvalidInput(
            f"--language-model and --endpoint have no effect: no video of {data_path} is described by a transcript"
        )
    if miner:
        sources.excerpts.extend(mine_excerpts(transcripts, miner, progress))
    elif transcripts:
        log.warning("Left out: %d videos with only a transcript; run `statecast mine` to use them", len(transcripts))
    if not sources.clips and not sources.excerpts:
        if transcripts and miner:
            raise InvalidInput(f"no change was found in the transcripts of {data_path}")
        raise InvalidInput(f"{data_path} needs {EXPECTED_CONTENT}")
    check_frame_rates([clip.path for clip in sources.clips] + [excerpt.path for excerpt in sources.excerpts])
    return sources


def read_test_clips(
    data_path: Path, progress: Progress, fold: str | None = None, split: str | None = None
) -> list[Clip]:
    """Return the labelled clips of `fold` and `split`. With neither, those of `test`, or all if there are no splits."""
    clips, excerpts = read_sources(data_path, None, progress)
    clips = [*clips, *(excerpt.labelled_clip for excerpt in excerpts if excerpt.labelled_clip)]
    if not clips:
        raise InvalidInput(
            f"scoring needs times, and {data_path} has none: add a labels.csv, or `starts` and `ends` columns"
        )
    if untimed_paths := [excerpt.path for excerpt in excerpts if not excerpt.labelled_clip]:
        log.warning("Not scored: %d videos that have no times, such as %s", len(untimed_paths), untimed_paths[0])
    if fold is not None:
        clips = [clip for clip in clips if normalize_identifier(fold) in clip.folds]
        if not clips:
            raise InvalidInput(f"no clip is in fold {fold!r}")
    elif any(clip.split for clip in clips):
        split = split or "test"
    if split:
        clips = [clip for clip in clips if clip.split == split]
        if not clips:
            raise InvalidInput(f"no clip is in the split {split!r}")
    return clips


def _is_long_clip(clip: Clip) -> bool:
    if clip.span != WHOLE_FILE_SPAN:
        return True
    with suppress(InvalidInput):  # An unreadable video is reported when it is encoded.
        return (read_duration(clip.path) or 0) > MAX_CLIP_SECONDS
    return False


def _is_long_and_uncut(excerpt: Excerpt) -> bool:
    if excerpt.change and not excerpt.labelled_clip and excerpt.end_offset == math.inf:
        with suppress(InvalidInput):  # An unreadable video is reported when it is encoded.
            return measure_duration(excerpt.path) - excerpt.start_offset > MAX_UNCUT_SECONDS
    return False


def _read_labels(data_path: Path, known_only: bool) -> tuple[VideoSources, dict[Path, Path]]:
    """Return the videos that a table or a directory name describes, and the transcript of each remaining video."""
    match detect_data_format(data_path):
        case "HowToChange":
            return VideoSources([], how_to_change.read_training_set(data_path)), {}
        case "ChangeIt":
            return VideoSources([], change_it.read_training_set(data_path, known_only=known_only)), {}
    if data_path.is_file():
        return VideoSources([], read_changes_table(data_path)), {}
    return _read_video_directory(data_path)


def _read_video_directory(directory: Path) -> tuple[VideoSources, dict[Path, Path]]:
    clips = []
    if (directory / "labels.csv").is_file():
        with suppress(MissingColumns):  # Without its `kind` column it may still be a table of changes.
            clips = read_clips(directory)
    labelled_paths = {clip.path.resolve() for clip in clips}
    table_excerpts = dict.fromkeys(_read_changes_tables(directory, skip_labels=bool(clips)))
    excerpts = [excerpt for excerpt in table_excerpts if excerpt.path.resolve() not in labelled_paths]
    if overridden_count := len(table_excerpts) - len(excerpts):
        log.warning("Not used: %d table rows whose video is also in labels.csv", overridden_count)
    remaining_videos = [video for video in find_videos(directory) if video.resolve() not in labelled_paths]
    transcripts = {}
    if not excerpts:  # A table of changes selects the videos to use.
        transcripts = find_transcripts(remaining_videos)
        excerpts = read_change_directories(directory, labelled_paths | {video.resolve() for video in transcripts})
        if clips or transcripts:  # Directories may then have any name, so one is a label only if its verb is known.
            excerpts = [excerpt for excerpt in excerpts if not excerpt.change or excerpt.change.verb in VERBS]
    described_paths = {path.resolve() for path in (*transcripts, *(excerpt.path for excerpt in excerpts))}
    if unused_videos := [video for video in remaining_videos if video.resolve() not in described_paths]:
        log.warning("Left out: %d videos that have no label, such as %s", len(unused_videos), unused_videos[0])
    return VideoSources(clips, excerpts), transcripts


def _read_changes_tables(directory: Path, *, skip_labels: bool) -> Iterator[Excerpt]:
    for path in sorted(directory.iterdir()):
        if path.suffix.lower() not in (".csv", ".tsv") or path.name.startswith("."):
            continue
        if skip_labels and path.name == "labels.csv":
            continue
        try:
            yield from read_changes_table(path)
        except MissingColumns as error:
            if path.stem.lower() in RESERVED_TABLE_STEMS:
                raise
            log.warning("Left out: %s", error)
