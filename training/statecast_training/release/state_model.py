"""Trains and cross-validates the shipped state model."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.progress import Progress

from statecast_engines.formats.state_file import HINDSIGHT_PREFIX, StateFile
from statecast_engines.loading.engine_selection import open_encoder
from statecast_engines.networks.states import get_weight_arrays
from statecast_streaming.offline.hindsight import MODEL_FINGERPRINT_KEY, SHIPPED_HINDSIGHT_PATH
from statecast_streaming.runtime.models import Models
from statecast_streaming.settings import SHIPPED_STATE_MODEL_PATH, Settings
from statecast_streaming.storage.model_files import read_model_file
from statecast_streaming.storage.outputs import write_output
from statecast_training.release.state_clips import assemble_training_clips
from statecast_training.states.clips import Clip, read_clips
from statecast_training.states.evaluate import StateEvaluation
from statecast_training.states.train import train_bidirectional_network, train_state_model
from statecast_training.states.training_config import StateTrainingConfig


def refit_state_model(data_directory: Path, progress: Progress) -> None:
    """Overwrite the shipped state model. Its bidirectional network is a separate file, which must be refitted next."""
    clips = _read_training_clips(data_directory)
    state_file = train_state_model(clips, open_encoder(), StateTrainingConfig(), progress)
    causal_arrays = {name: array for name, array in state_file.arrays.items() if not name.startswith(HINDSIGHT_PREFIX)}
    SHIPPED_STATE_MODEL_PATH.write_bytes(replace(state_file, arrays=causal_arrays).to_bytes())


def refit_hindsight_network(data_directory: Path, progress: Progress) -> None:
    """Overwrite the shipped bidirectional network with one that matches the shipped state model."""
    state_file = read_model_file(SHIPPED_STATE_MODEL_PATH, StateFile.from_bytes)
    network = train_bidirectional_network(state_file, _read_training_clips(data_directory), open_encoder(), progress)
    arrays = get_weight_arrays(network) | {MODEL_FINGERPRINT_KEY: state_file.arrays[MODEL_FINGERPRINT_KEY]}
    SHIPPED_HINDSIGHT_PATH.write_bytes(StateFile(state_file.encoder, network.shape, [], arrays).to_bytes())


def cross_validate_state_model(
    data_directory: Path, model_directory: Path | None, progress: Progress, *, exact: bool
) -> dict[str, dict[str, object]]:
    """Return each method's metrics on the labelled clips, each scored by a model that was trained without its fold.

    A fold's model is stored in `model_directory`, if there is one, and is reused if it exists there. `exact` is the
    setting of that name, and applies only to scoring.
    """
    training_clips = _read_training_clips(data_directory)
    test_clips = read_clips(data_directory / "clips")
    evaluation = StateEvaluation()
    with TemporaryDirectory() as temporary_directory:
        for fold in sorted({fold for clip in test_clips for fold in clip.folds}):
            model_path = (model_directory or Path(temporary_directory)) / f"without-{fold}.safetensors"
            if not model_path.exists():
                remaining_clips = [clip for clip in training_clips if fold not in clip.folds]
                state_file = train_state_model(remaining_clips, open_encoder(), StateTrainingConfig(), progress)
                write_output(model_path, state_file.to_bytes(), overwrite=False)
            with Models.load(Settings(state_model=model_path, exact=exact)) as models:
                evaluation.add_clips(models, [clip for clip in test_clips if fold in clip.folds], progress)
    return evaluation.compute_metrics()


def _read_training_clips(data_directory: Path) -> list[Clip]:
    return read_clips(assemble_training_clips(data_directory.resolve()))
