"""Fits the transform with which recordings compress patch features. See `storage/feature_codec.py`.

    python -m statecast_training.release.feature_transform DATA_DIRECTORY OUTPUT_FILE

It is a principal component analysis in a weighted metric, so that a uniform quantisation step puts the least error
where the shipped state model is most sensitive.
"""

import csv
import random
from collections.abc import Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np
import typer

from statecast_engines.encoder import Encoder
from statecast_engines.engine import Array
from statecast_engines.formats.safetensors_file import serialize_arrays
from statecast_engines.formats.state_file import StateFile
from statecast_engines.loading.engine_selection import open_encoder
from statecast_engines.pictures import Features
from statecast_streaming.ingest.files import read_samples
from statecast_streaming.settings import SHIPPED_STATE_MODEL_PATH
from statecast_streaming.storage import feature_codec
from statecast_streaming.storage.model_files import read_model_file

ROBOT_EPISODE_COUNT = 170
PHOTOGRAPH_COUNT = 28
FRAMES_PER_HEAD_CAMERA_CLIP = 2
CANDIDATE_FRAME_COUNT = 8
# Both are multiples of `feature_codec.BAND_WIDTH`. Further coefficients would mostly round to zero.
MEANING_COEFFICIENT_COUNT = 416
APPEARANCE_COEFFICIENT_COUNT = 160
# Weights of squared errors, relative to that of the patch descriptor.
PROBE_WEIGHT = 16
VOCABULARY_TEXT_WEIGHT = 30_000
# These two reserve precision for words outside the vocabulary, and for the patch probes of other state models.
ARBITRARY_TEXT_WEIGHT = 70_000
STANDARDISED_APPEARANCE_WEIGHT = 0.05
CREDIT = "Fitted on frames of DROID, BridgeData (CC BY 4.0), RoboCOIN, CaptainCook4D (Apache-2.0), Chop & Learn (MIT)."


def encode_training_frames(encoder: Encoder, data_directory: Path) -> list[Features]:
    """Encode a fixed random sample of frames, each from the first seconds of a file whose licence allows fitting."""
    rng = random.Random(0)
    episode_directory = data_directory / "episodes" / "train"
    with (episode_directory / "instructions.csv").open(encoding="utf-8", newline="") as file:
        # An episode with `same_as` may also be among the evaluation clips.
        episodes = [episode_directory / row["file"] for row in csv.DictReader(file) if not row["same_as"]]
    paths = [
        *rng.sample(episodes, ROBOT_EPISODE_COUNT),
        *rng.sample(sorted(data_directory.glob("chop_and_learn/*/*.jpg")), PHOTOGRAPH_COUNT),
        *sorted(data_directory.glob("unlabelled/captaincook_*.mp4")) * FRAMES_PER_HEAD_CAMERA_CLIP,
    ]
    features = []
    for path in paths:
        samples = list(islice(read_samples(path, encoder.layouts, rate=1), CANDIDATE_FRAME_COUNT))
        features += encoder.encode_images([rng.choice(samples).image])
    return features


def fit_linear_transform(rows: Array, error_metric: Array, coefficient_count: int) -> dict[str, Array]:
    """Return the float16 fields of a `LinearTransform` that minimises `error @ error_metric @ error` on `rows`."""
    covariance = np.cov(rows.T)
    metric_root = np.linalg.cholesky(error_metric)
    components = np.linalg.eigh(metric_root.T @ covariance @ metric_root).eigenvectors[:, ::-1]
    analysis = metric_root @ components[:, :coefficient_count]
    synthesis = np.linalg.solve(analysis.T @ covariance @ analysis, analysis.T @ covariance)
    arrays = {"mean": rows.mean(0), "analysis": analysis, "synthesis": synthesis}
    return {name: array.astype(np.float16) for name, array in arrays.items()}


def fit_feature_transform(frames: Sequence[Features], state_file: StateFile) -> bytes:
    """Return the content of a transform file for `state_file`'s encoder and patch probes."""

    def compute_gram_matrix(name: str) -> Array:
        projection = state_file.arrays[name].astype(np.float64)
        return np.asarray(projection @ projection.T)

    meaning = np.concatenate([frame.meaning for frame in frames])
    appearance = np.concatenate([frame.appearance for frame in frames])
    channel_count = meaning.shape[1]
    text_vectors = state_file.arrays["vocabulary"].mT.reshape(-1, channel_count).astype(np.float64)
    meaning_metric = (
        VOCABULARY_TEXT_WEIGHT * text_vectors.T @ text_vectors / len(text_vectors)
        + ARBITRARY_TEXT_WEIGHT * np.eye(channel_count) / channel_count
        + PROBE_WEIGHT * compute_gram_matrix("lens.meaning_probes")
    )
    appearance_metric = (
        compute_gram_matrix("lens.basis")
        + PROBE_WEIGHT * compute_gram_matrix("lens.appearance_probes")
        + STANDARDISED_APPEARANCE_WEIGHT * np.diag(1 / appearance.var(0))
    )
    transforms = {
        "meaning": fit_linear_transform(meaning, meaning_metric, MEANING_COEFFICIENT_COUNT),
        "appearance": fit_linear_transform(appearance, appearance_metric, APPEARANCE_COEFFICIENT_COUNT),
    }
    arrays = {f"{prefix}.{name}": array for prefix, fitted in transforms.items() for name, array in fitted.items()}
    probes_digest = feature_codec.compute_probes_digest(state_file.encoder, state_file)
    metadata = {"lens_digest": probes_digest, "credit": CREDIT}
    return serialize_arrays(feature_codec.FILE_KIND, feature_codec.FORMAT_VERSION, metadata, arrays)


def write_feature_transform(data_directory: Path, output_file: Path) -> None:
    """Fit a transform for the shipped state model. OUTPUT_FILE must be new, since recordings depend on old ones."""
    if output_file.exists():
        raise typer.BadParameter(f"{output_file} exists; give the new transform the next id")
    state_file = read_model_file(SHIPPED_STATE_MODEL_PATH, StateFile.from_bytes)
    with closing(open_encoder(state_file.encoder)) as encoder:
        frames = encode_training_frames(encoder, data_directory)
    output_file.write_bytes(fit_feature_transform(frames, state_file))


if __name__ == "__main__":
    typer.run(write_feature_transform)
