"""Trains all parts of a state model on clips, and assembles its file."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
from rich.progress import Progress
from threadpoolctl import threadpool_limits

from statecast_engines.caching.artifact_cache import compute_digest
from statecast_engines.encoder import Encoder
from statecast_engines.formats.state_file import HINDSIGHT_PREFIX, StateFile
from statecast_engines.networks.states import StateNetwork, get_weight_arrays, load_state_network
from statecast_streaming.core.language import Change
from statecast_streaming.core.states.frame_features import PatchProbes
from statecast_streaming.core.states.state_model import StateModel
from statecast_streaming.errors import InvalidInput
from statecast_streaming.offline.hindsight import load_hindsight_network
from statecast_streaming.runtime.compilation import compile_state_model
from statecast_training.data.provenance import compute_file_digest
from statecast_training.states.augmented_clips import AugmentedClip
from statecast_training.states.clips import Clip
from statecast_training.states.episode_pool import EpisodePool
from statecast_training.states.episodes import UNRELATED_CHANGE
from statecast_training.states.fit import fit_causal_network, fit_hindsight_network
from statecast_training.states.loading import load_augmented_clips, prepare_queries
from statecast_training.states.patch_probes import compute_probe_statistics
from statecast_training.states.training_config import StateTrainingConfig
from statecast_training.states.vocabulary import VOCABULARY
from statecast_training.training_loop import RunCheckpoints

MAX_NEW_VOCABULARY_COUNT = 32
# The shipped model's training videos, keyed by `compute_weights_digest`. They are kept outside its file because
# recordings identify a model by the digest of that file.
SHIPPED_TRAINING_DIGESTS_PATH = Path(__file__).with_name("training_digests.json")
BIDIRECTIONAL_ONLY_CONFIG = StateTrainingConfig(augmentation_count=2, episode_count=1800, step_count=1200)


def train_state_model(
    clips: Sequence[Clip], encoder: Encoder, config: StateTrainingConfig, progress: Progress
) -> StateFile:
    """Encode and augment labelled clips, and train a state model on them from scratch."""
    augmented_clips = load_augmented_clips(clips, config.augmentation_count, encoder, progress)
    return fit_state_model(augmented_clips, encoder, config, progress)


def fit_state_model(
    clips: Sequence[AugmentedClip],
    encoder: Encoder,
    config: StateTrainingConfig,
    progress: Progress,
    base_file: StateFile | None = None,
) -> StateFile:
    """Return a model with patch probes, a causal network and a bidirectional one. An interrupted call resumes.

    `base_file` gives the initial weights. Its patch probes are kept, so demonstrations made with it remain valid.
    Raises `InvalidInput` if no clip shows a whole change.
    """
    if not any(augmented.shows_whole_change for augmented in clips):
        raise InvalidInput("training needs at least one clip of the kind `change`, which shows it from start to end")
    vocabulary = _extend_vocabulary(base_file, clips) if base_file else VOCABULARY
    get_query = prepare_queries([augmented.clip for augmented in clips], encoder, UNRELATED_CHANGE, *vocabulary)
    with threadpool_limits(1, "blas"), RunCheckpoints(_compute_run_key(clips, config, base_file)) as checkpoints:
        base_model = compile_state_model(base_file) if base_file else None
        get_patch_probes = _prepare_patch_probes(clips, base_model)
        pool = EpisodePool(clips, get_query, get_patch_probes, config.episode_count, config.seed, progress)
        base_network = load_state_network(base_file) if base_file else None
        causal_network = fit_causal_network(pool, base_network, config, checkpoints.get_path("causal"), progress)
        base_hindsight_network = load_hindsight_network(base_model) if base_model else None
        hindsight_network = fit_hindsight_network(
            pool,
            base_hindsight_network or causal_network,
            causal_network.shape.tasks,
            config,
            checkpoints.get_path("hindsight"),
            progress,
        )
    arrays = get_weight_arrays(causal_network) | get_weight_arrays(hindsight_network, HINDSIGHT_PREFIX)
    arrays |= {f"lens.{name}": array for name, array in asdict(get_patch_probes(None)).items()}
    arrays["vocabulary"] = np.array([get_query(change).text_vectors for change in vocabulary], np.float16)
    training_digests = {compute_file_digest(augmented.clip.path) for augmented in clips}
    if base_file:
        training_digests |= get_training_digests(base_file)
    training_record = config.to_record() | {"training_digests": sorted(training_digests)}
    return StateFile(encoder.name, causal_network.shape, list(map(str, vocabulary)), arrays, training_record)


def train_bidirectional_network(
    state_file: StateFile, clips: Sequence[Clip], encoder: Encoder, progress: Progress
) -> StateNetwork:
    """Return a bidirectional network for a model that was trained from scratch on the same `clips`."""
    config = BIDIRECTIONAL_ONLY_CONFIG
    augmented_clips = load_augmented_clips(clips, config.augmentation_count, encoder, progress)
    get_query = prepare_queries(clips, encoder, UNRELATED_CHANGE)
    run_key = _compute_run_key(augmented_clips, config, state_file)
    with threadpool_limits(1, "blas"), RunCheckpoints(run_key) as checkpoints:
        get_patch_probes = compute_probe_statistics(augmented_clips).solve_probes
        pool = EpisodePool(augmented_clips, get_query, get_patch_probes, config.episode_count, config.seed, progress)
        causal_network = load_state_network(state_file)
        checkpoint_path = checkpoints.get_path("hindsight")
        return fit_hindsight_network(pool, causal_network, state_file.shape.tasks, config, checkpoint_path, progress)


def get_training_digests(state_file: StateFile) -> set[str]:
    """Return the digests of the videos that a model and its bases were trained on, as far as they were recorded."""
    if "training_digests" in state_file.training:
        return set(state_file.training["training_digests"])
    digests_by_model = json.loads(SHIPPED_TRAINING_DIGESTS_PATH.read_bytes())
    return set(digests_by_model.get(compute_weights_digest(state_file), ()))


def compute_weights_digest(state_file: StateFile) -> str:
    """Return a digest of the model's arrays, which does not depend on its metadata."""
    return compute_digest(*(array.tobytes() for _, array in sorted(state_file.arrays.items())))


def _prepare_patch_probes(
    clips: Sequence[AugmentedClip], base_model: StateModel | None
) -> Callable[[str | None], PatchProbes]:
    """Return a function from a location to the probes for its clips, or from None to the probes of the new model."""
    if base_model:
        return lambda _location_id: base_model.patch_probes
    return compute_probe_statistics(clips).solve_probes


def _compute_run_key(clips: Sequence[AugmentedClip], config: StateTrainingConfig, base_file: StateFile | None) -> str:
    clip_digests = []
    for augmented in clips:
        clip = augmented.clip
        labels = (str(clip.change), clip.kind, clip.start_offset, clip.end_offset, clip.box, clip.location_id)
        clip_digests.append(compute_digest(*labels, augmented.load_embeddings().tobytes()))
    base_digest = compute_weights_digest(base_file) if base_file else None
    return compute_digest(config, base_digest, *clip_digests)


def _extend_vocabulary(base_file: StateFile, clips: Sequence[AugmentedClip]) -> list[Change]:
    """Return the base model's vocabulary, followed by the most frequent changes that at least two clips show."""
    clip_counts = Counter(
        augmented.clip.change for augmented in clips if augmented.is_original and augmented.shows_whole_change
    )
    frequent_changes = [change for change, count in clip_counts.most_common(MAX_NEW_VOCABULARY_COUNT) if count > 1]
    return list(dict.fromkeys([*map(Change.parse_stored, base_file.vocabulary), *frequent_changes]))
