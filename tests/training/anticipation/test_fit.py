import json
from functools import partial

import numpy as np
import pytest
from typer.testing import CliRunner

from statecast.main import app
from statecast_engines.formats.anticipator_file import KINDS
from statecast_training.anticipation import ablations, fit

pytestmark = pytest.mark.slow


def write_dataset(directory):
    """Write videos of randomly ordered kinds, in which each action's features encode the next action's kind."""
    (directory / "features").mkdir()
    rng = np.random.default_rng(0)
    rows = ["video,split,start,end,verb,change"]
    for video_index in range(100):
        kind_indices = rng.integers(3, size=21)
        np.save(
            directory / "features" / f"{video_index}.npy", np.eye(3)[kind_indices[1:]] + rng.normal(0, 0.1, (20, 3))
        )
        split = "test" if video_index < 3 else "train"
        rows += [f"{video_index},{split},{index},{index + 1},do,{KINDS[kind_indices[index]]}" for index in range(20)]
    (directory / "steps.csv").write_text("\n".join(rows))


def test_trained_anticipator_uses_information_that_only_the_features_have(tmp_path, monkeypatch):
    monkeypatch.setenv("STATECAST_CACHE_DIR", str(tmp_path / "cache"))
    create_config = partial(fit.AnticipatorTrainingConfig, member_count=1, epoch_count=12, min_step_count=0)
    monkeypatch.setattr(fit, "AnticipatorTrainingConfig", create_config)
    monkeypatch.setattr(fit, "MIN_SYNTHETIC_ACTION_COUNT", 50)
    monkeypatch.setattr(ablations, "ROUTINE_COUNT", 1)
    write_dataset(tmp_path)
    run_command = partial(CliRunner().invoke, app)
    model_path = str(tmp_path / "model.safetensors")
    assert run_command(["train", "anticipator", str(tmp_path), "--output", model_path]).exit_code == 0
    eval_arguments = ["eval", "anticipator", str(tmp_path), "--model", model_path]
    metrics = json.loads(run_command([*eval_arguments, "--ablate", "--json"]).stdout)
    assert metrics["top1"] > 85
    assert metrics["streams"]["video"]["top1"] > 85
    assert metrics["streams"]["actions, states"]["top1"] < 55
    assert list(metrics["noise"]) == ["0%", "25%", "50%", "75%"]
    assert "macro_f1" in run_command(eval_arguments).stdout
