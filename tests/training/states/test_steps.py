import json

import numpy as np
import pytest
from typer.testing import CliRunner

from statecast.main import app
from statecast_training.states.steps.model import StepModel

pytestmark = pytest.mark.slow

STEP_NAMES = ("wet", "soap", "rinse")


def run_command(*arguments, environment=None):
    return CliRunner().invoke(app, list(map(str, arguments)), env=environment, catch_exceptions=False)


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory):
    """A data set and a trained `model`. The first and last steps look the same, so only history separates them."""
    directory = tmp_path_factory.mktemp("steps")
    (directory / "features").mkdir()
    rng = np.random.default_rng(0)
    rows = ["Video;Split;Start;End;Step"]
    for video_index in range(12):
        boundaries = np.cumsum([0, *rng.integers(30, 90, 3)])
        features = np.eye(6)[np.repeat([0, 1, 0], np.diff(boundaries))]
        np.save(directory / "features" / f"{video_index}.npy", features + rng.normal(0, 0.2, features.shape))
        split = "train" if video_index < 9 else "test"
        for index, name in enumerate(STEP_NAMES):
            rows.append(f"{video_index};{split};{boundaries[index]};{boundaries[index + 1]};{name}")
    (directory / "features" / "0.npy").write_text("damaged")
    (directory / "steps.csv").write_text("\n".join(rows))
    options = ("--output", directory / "model", "--steps", 60, "--device", "cpu")
    run_command("train", "states", directory, *options, environment={"STATECAST_CACHE_DIR": str(directory / "cache")})
    return directory


def test_history_separates_steps_with_equal_features(dataset_directory):
    result = run_command("eval", "states", dataset_directory, "--model", dataset_directory / "model", "--json")
    metrics = json.loads(result.stdout)
    assert min(metrics["accuracy"], metrics["bidirectional_accuracy"]) > 85
    assert metrics["methods"]["frame by frame"]["accuracy"] < 75
    assert not any((dataset_directory / "cache" / "checkpoints").iterdir())


def test_only_bidirectional_members_read_later_seconds(dataset_directory, monkeypatch):
    model = StepModel.from_bytes((dataset_directory / "model").read_bytes())
    features = np.random.default_rng(1).normal(size=(300, 6)).astype(np.float32)
    for member in model.members:
        full_output = member.compute_log_probabilities(features)
        prefix_output = member.compute_log_probabilities(features[:101])
        assert np.allclose(full_output[:101], prefix_output, atol=1e-4) != member.is_bidirectional
        with monkeypatch.context() as patch:
            patch.setattr("statecast_training.states.steps.model.BLOCK_TOKEN_COUNT", 10)
            np.testing.assert_allclose(member.compute_log_probabilities(features), full_output, atol=1e-4)
    assert np.array_equal(model.predict_labels(features)[:101], model.predict_labels(features[:101]))
