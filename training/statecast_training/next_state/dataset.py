"""Reads a directory with a steps.csv, and either videos or their precomputed features."""

import logging
import math
import re
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
from rich.progress import Progress

from statecast_engines.caching.artifact_cache import compute_digest, get_or_build_entry
from statecast_engines.encoder import Encoder
from statecast_engines.engine import Float32Array, l2_normalize
from statecast_engines.formats.next_state_file import MAX_HISTORY_LENGTH
from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.files import read_samples
from statecast_streaming.runtime.next_state_service import normalize_instruction
from statecast_streaming.storage.table_columns import Columns
from statecast_streaming.storage.tables import Row, normalize_identifier, read_table
from statecast_training.data.feature_files import load_features
from statecast_training.data.provenance import compute_file_digest, exclude_training_data
from statecast_training.data.splits import SPLITS
from statecast_training.data.steps_table import TimedStep, VideoSteps, read_steps_table
from statecast_training.next_state.corpus import Corpus, Query, Split, Step, Transition

NEGATIVE_COLUMNS = ("wrong_state", "wrong_identity", "easy")
# A spreadsheet or a data frame may write a whole number as 12.0.
ROW_INDEX_PATTERN = re.compile(r"(\d{1,9})(?:[.,]0{1,2})?")

log = logging.getLogger(__name__)


def has_precomputed_features(directory: Path) -> bool:
    """Return whether the dataset has a features/ directory, in which case its videos are not read."""
    return (directory / "features").is_dir()


def read_corpus(
    directory: Path, encoder: Encoder, progress: Progress, training_digests: Collection[str] = ()
) -> Corpus:
    """Read steps.csv, the optional queries.csv, and the videos or their features.

    `training_digests` identify the videos that a model was trained on, which are removed from the `test` split.
    """
    if not directory.is_dir():
        raise InvalidInput(f"{directory} is not a directory; DATA must contain a steps.csv, and videos or features/")
    videos = read_steps_table(directory, ("end", "text"))
    instructions = {step.index: _parse_instruction(step) for video in videos for step in video.steps}
    uses_encoder_features = not has_precomputed_features(directory)
    paths = _find_input_paths(directory, videos)
    videos = [video for video in videos if video.name in paths]
    corpus_digests = [compute_file_digest(paths[video.name]) for video in videos if video.split != "test"]
    split_by_video = _select_video_splits(videos, paths, training_digests)

    # Both are keyed by the index of a row of steps.csv. A transition has its answer's index.
    steps: dict[int, Step] = {}
    transitions: dict[int, Transition] = {}
    for video in progress.track(videos, description="Encoding videos" if uses_encoder_features else "Reading features"):
        path = paths[video.name]
        embeddings = encode_video_seconds(path, encoder) if uses_encoder_features else l2_normalize(load_features(path))
        video_steps = _build_steps(video, embeddings, instructions)
        steps |= video_steps
        transitions |= _build_transitions(video_steps, instructions)
    if len({step.frame_embeddings.shape[1] for step in steps.values()}) > 1:
        raise InvalidInput(f"every file in {directory / 'features'} must have the same number of columns")
    if not transitions:
        raise InvalidInput(f"{directory / 'steps.csv'} needs a video with two steps or more")

    queries_path = directory / "queries.csv"
    queries = _read_queries(queries_path, steps, transitions) if queries_path.exists() else []
    train, val, test = (
        Split(
            [step for step in steps.values() if split_by_video.get(step.video) == split],
            [transition for transition in transitions.values() if split_by_video.get(transition.answer.video) == split],
            [query for query in queries if split_by_video.get(query.transition.answer.video) == split],
        )
        for split in SPLITS
    )
    if unused_count := len(train.provided_queries):
        log.warning("Not used: %d rows of %s whose answer is in the train split", unused_count, queries_path)
    return Corpus(train, val, test, encoder.name, uses_encoder_features, encoder.embed_text, corpus_digests)


def encode_video_seconds(path: Path, encoder: Encoder) -> Float32Array:
    """Return an L2-normalised embedding for each second of a video, cached by the file's content."""

    def build_entry(directory: Path) -> None:
        embeddings: list[Float32Array] = []
        for sample in read_samples(path, encoder.layouts, 1):
            # A frame that lasts several seconds gives the embedding of each.
            skipped_second_count = int(sample.offset) - len(embeddings)
            embeddings += embeddings[-1:] * skipped_second_count
            (features,) = encoder.encode_images([sample.image], use_all_cores=True)
            embeddings.append(features.embedding)
        np.save(directory / "seconds", embeddings)

    entry_directory = get_or_build_entry("seconds", compute_digest(path, encoder.name, encoder.layouts), build_entry)
    return l2_normalize(np.load(entry_directory / "seconds.npy"))


def _parse_instruction(step: TimedStep) -> str:
    if step.start_offset == step.end_offset:
        raise step.row.make_error(f"start ({step.row['start']}) must come before end ({step.row['end']})")
    return step.row.parse_cell("text", normalize_instruction)


def _find_input_paths(directory: Path, videos: Sequence[VideoSteps]) -> dict[str, Path]:
    """Return each video's feature file if there is a features/ directory, and otherwise the video file itself."""
    if has_precomputed_features(directory):
        paths = {video.name: video.features_path for video in videos if video.features_path}
        if not paths:
            raise InvalidInput(f"{directory / 'features'} has no VIDEO.npy for any video of steps.csv")
        return paths
    for video in videos:
        if not (directory / video.name).is_file():
            raise video.steps[0].row.make_error(f"there is no file {directory / video.name}")
    return {video.name: directory / video.name for video in videos}


def _select_video_splits(
    videos: Sequence[VideoSteps], paths: Mapping[str, Path], training_digests: Collection[str]
) -> dict[str, str]:
    """Return the split of each video, omitting the `test` videos that `training_digests` identify."""
    test_names = [video.name for video in videos if video.split == "test"]
    held_out = exclude_training_data(test_names, lambda name: [compute_file_digest(paths[name])], training_digests)
    if not videos[0].has_explicit_split:
        log.info("The table has no splits: %d of %d videos are held out for test", len(test_names), len(videos))
    return {video.name: video.split for video in videos if video.split != "test"} | dict.fromkeys(held_out, "test")


def _build_steps(video: VideoSteps, embeddings: Float32Array, instructions: Mapping[int, str]) -> dict[int, Step]:
    """Each video counts as its own location, and each instruction as its own state."""
    steps = {}
    for timed_step in video.steps:
        timed_step.check_within_video(len(embeddings))
        frame_embeddings = embeddings[int(timed_step.start_offset) : math.ceil(timed_step.end_offset)]
        state = normalize_identifier(instructions[timed_step.index])
        steps[timed_step.index] = Step(video.name, video.name, state, frame_embeddings)
    return steps


def _build_transitions(video_steps: Mapping[int, Step], instructions: Mapping[int, str]) -> dict[int, Transition]:
    transitions = {}
    history: list[Step] = []
    for (_, anchor), (row_index, answer) in pairwise(video_steps.items()):
        history = [*history, anchor][-MAX_HISTORY_LENGTH:]
        transitions[row_index] = Transition(instructions[row_index], anchor, answer, history)
    return transitions


def _read_queries(path: Path, steps: Mapping[int, Step], transitions: Mapping[int, Transition]) -> list[Query]:
    def parse_indices(row: Row, column: str) -> list[int]:
        matches = [ROW_INDEX_PATTERN.fullmatch(word) for word in row[column].split()]
        indices = [int(match[1]) for match in matches if match and int(match[1]) in steps]
        if len(indices) < len(matches):
            raise row.make_error(
                f"{column} is {row[column]!r}; give indices of rows of steps.csv that have features, "
                "counted from 0 and separated by spaces"
            )
        return indices

    def parse_query(row: Row) -> Query:
        anchors = [steps[index] for index in parse_indices(row, "anchor")]
        answer_indices = parse_indices(row, "answer")
        transition = transitions.get(answer_indices[0]) if len(answer_indices) == 1 else None
        if transition is None or anchors != [transition.anchor]:
            raise row.make_error("give one answer, and as its anchor the step just before it in the same video")
        negatives = [[steps[index] for index in parse_indices(row, column)] for column in NEGATIVE_COLUMNS]
        if not any(negatives) or any(transition.answer in group for group in negatives):
            raise row.make_error(f"{', '.join(NEGATIVE_COLUMNS)} must list at least one step, and not the answer")
        return Query(transition, *negatives)

    return [parse_query(row) for row in read_table(path, Columns(("anchor", "answer", *NEGATIVE_COLUMNS)))]
