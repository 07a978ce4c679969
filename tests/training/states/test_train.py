import pytest

from drawers import DISABLED_PROGRESS, write_drawer_dataset
from statecast_engines.formats.state_file import StateFile
from statecast_streaming.runtime.compilation import compile_state_model
from statecast_streaming.runtime.models import Models
from statecast_training.states.evaluate import StateEvaluation
from statecast_training.states.train import train_state_model
from statecast_training.states.training_config import StateTrainingConfig

pytestmark = pytest.mark.slow


def test_trained_model_generalizes_to_new_clips_and_the_clock_baseline_does_not(models, tmp_path, monkeypatch):
    monkeypatch.setenv("STATECAST_CACHE_DIR", str(tmp_path / "cache"))
    config = StateTrainingConfig(augmentation_count=2, episode_count=300, step_count=200)
    training_clips = write_drawer_dataset(tmp_path / "train", range(8))
    state_file = train_state_model(training_clips, models.encoder, config, DISABLED_PROGRESS)
    state_model = compile_state_model(StateFile.from_bytes(state_file.to_bytes()))
    trained_models = Models(models.encoder, state_model, models.anticipator)

    evaluation = StateEvaluation()
    evaluation.add_clips(trained_models, write_drawer_dataset(tmp_path / "test", range(8, 12)), DISABLED_PROGRESS)
    metrics = evaluation.compute_metrics()
    assert metrics["words"]["caught"] >= 75
    assert metrics["words"]["done_seen"] >= 75
    assert metrics["words"]["false_completed"] <= 10
    assert metrics["hindsight"]["f1"] >= 80
    assert metrics["words"]["false_per_minute"] < metrics["clock"]["false_per_minute"]
    assert metrics["clock"]["false_completed"] > 30
