"""Trains the shipped next-state adapter."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from rich.progress import Progress

from statecast_engines.encoder import Encoder
from statecast_engines.formats.next_state_file import AdapterShape
from statecast_engines.loading.engine_selection import open_encoder
from statecast_streaming.runtime.next_state_service import SHIPPED_ADAPTER_PATH, create_sum_predictor
from statecast_training.next_state.agreement import evaluate_agreement
from statecast_training.next_state.corpus import Corpus, Split, concatenate_splits
from statecast_training.next_state.evaluate import MetricsTable
from statecast_training.next_state.fit import AdapterTrainingConfig, fit_next_state
from statecast_training.next_state.ranking import Ranking
from statecast_training.release.encoded_routines import load_encoded_routines
from statecast_training.release.next_state_splits import build_clip_split, build_photograph_split, build_routine_split
from statecast_training.release.state_clips import assemble_training_clips
from statecast_training.states.augmentation import FIRST_CLOSE_UP_INDEX
from statecast_training.states.clips import read_clips
from statecast_training.states.loading import load_augmented_clips

# There is little real video, so the adapter is small and is regularised towards the encoder's embedding space.
TRAINING_CONFIG = AdapterTrainingConfig(
    step_count=150, whitening_strength=0, ridge_penalty=30, logit_scale=50, shape=AdapterShape(channels=0, width=64)
)
FILMED_REPEAT_COUNT = 3
# One in this many of the filmed locations outside `test` is in `val`.
VALIDATION_LOCATION_STRIDE = 4
TEST_QUERIES_PER_TRANSITION = 4
# In percentage points. With so few clips, a smaller gain is within the sampling error.
MIN_ACCURACY_GAIN = 5


class _SourceSplits(NamedTuple):
    """The splits of one data source. No location is in two of them."""

    train: Split
    val: Split
    test: Split


def refit_next_state(data_directory: Path, progress: Progress) -> dict[str, MetricsTable]:
    """Train an adapter on the public data in `data_directory`, and return its test metrics by data source.

    It is written into the package only if its accuracy exceeds that of text plus continuity by `MIN_ACCURACY_GAIN` on
    the held-out locations of every source. Otherwise, any shipped adapter is deleted.
    """
    with closing(open_encoder()) as encoder:
        sources = _load_sources(data_directory.resolve(), encoder, progress)
        train, val, test = map(concatenate_splits, zip(*sources.values(), strict=True))
        corpus = Corpus(train, val, test, encoder.name, uses_encoder_features=True, embed_text=encoder.embed_text)
        file, adapter = fit_next_state(corpus, TRAINING_CONFIG, progress)
        baseline = create_sum_predictor(file.shape.channels)
        tables = {}
        accuracy_gains = []
        for name, splits in sources.items():
            queries = splits.test.sample_queries(TEST_QUERIES_PER_TRANSITION)
            baseline_ranking = Ranking.from_queries(baseline, corpus, queries)
            adapter_ranking = Ranking.from_queries(adapter, corpus, queries)
            tables[name] = {
                baseline.method: baseline_ranking.compute_metrics(baseline.weights),
                adapter.method: adapter_ranking.compute_metrics(adapter.weights),
            }
            baseline_accuracy = baseline_ranking.compute_accuracy(baseline.weights)
            accuracy_gains.append(adapter_ranking.compute_accuracy(adapter.weights) - baseline_accuracy)
        filmed_queries = sources["filmed"].test.sample_queries()
        tables["agreement"] = {
            predictor.method: evaluate_agreement(predictor, corpus, filmed_queries) for predictor in (baseline, adapter)
        }
    if min(accuracy_gains) >= MIN_ACCURACY_GAIN:
        SHIPPED_ADAPTER_PATH.write_bytes(file.to_bytes())
    else:
        SHIPPED_ADAPTER_PATH.unlink(missing_ok=True)
    return tables


def _load_sources(data_directory: Path, encoder: Encoder, progress: Progress) -> dict[str, _SourceSplits]:
    photograph_directory = data_directory / "chop_and_learn"
    produce_names = sorted({path.stem.partition("_")[0] for path in (photograph_directory / "whole").glob("*.jpg")})
    filmed = _load_filmed_splits(data_directory, encoder, progress)
    rendered = [build_routine_split(routine) for routine in load_encoded_routines(encoder, progress)]
    photographs = [build_photograph_split(photograph_directory, name, encoder) for name in produce_names]
    return {
        "filmed": filmed,
        "rendered": _partition_locations(rendered),
        "photographs": _partition_locations(photographs),
    }


def _load_filmed_splits(data_directory: Path, encoder: Encoder, progress: Progress) -> _SourceSplits:
    """The locations of `data_directory`/clips are in `test`. Only `train` has augmented and reversed clips."""
    all_clips = read_clips(assemble_training_clips(data_directory))
    clips = [clip for clip in all_clips if clip.kind == "change" and clip.sample_weight == 1]
    test_locations = {clip.location_id for clip in clips if clip.path.parent == data_directory / "clips"}
    remaining_locations = sorted({clip.location_id for clip in clips} - test_locations)
    val_locations = set(remaining_locations[::VALIDATION_LOCATION_STRIDE])
    augmented_clips = load_augmented_clips(clips, FIRST_CLOSE_UP_INDEX, encoder, progress)
    train = concatenate_splits(
        build_clip_split(augmented_clip, include_reversed=True)
        for augmented_clip in augmented_clips
        if augmented_clip.clip.location_id not in test_locations | val_locations
    )
    val, test = (
        concatenate_splits(
            build_clip_split(augmented_clip)
            for augmented_clip in augmented_clips
            if augmented_clip.is_original and augmented_clip.clip.location_id in locations
        )
        for locations in (val_locations, test_locations)
    )
    return _SourceSplits(Split(train.steps, list(train.transitions) * FILMED_REPEAT_COUNT), val, test)


def _partition_locations(locations: Sequence[Split]) -> _SourceSplits:
    """Put the last fifth of `locations` in `test`, the fifth before it in `val`, and the rest in `train`."""
    held_out_count = len(locations) // 5
    return _SourceSplits(
        train=concatenate_splits(locations[: -2 * held_out_count]),
        val=concatenate_splits(locations[-2 * held_out_count : -held_out_count]),
        test=concatenate_splits(locations[-held_out_count:]),
    )
