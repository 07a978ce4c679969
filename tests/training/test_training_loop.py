import pytest
import torch

from drawers import DISABLED_PROGRESS
from statecast_training import training_loop
from statecast_training.training_loop import OptimizerConfig, Trainer, TrainingSchedule, train_with_checkpoints

pytestmark = pytest.mark.slow


def train_test_network(checkpoint_path, interrupted_step=None):
    """Return the trained weights, and the indices of the steps that this call ran."""
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(4, 1))
    executed_steps = []

    def compute_loss(step, rng):
        if step == interrupted_step:
            raise KeyboardInterrupt
        executed_steps.append(step)
        return (network(torch.randn(8, 4)) - rng.random()).square().mean()

    train_with_checkpoints(network, compute_loss, TrainingSchedule(20, 0.1, 0.1), checkpoint_path, DISABLED_PROGRESS)
    return network[1].weight, executed_steps


def test_resumed_run_ends_with_the_weights_of_an_uninterrupted_run(tmp_path, monkeypatch):
    monkeypatch.setattr(training_loop, "CHECKPOINT_INTERVAL_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        train_test_network(tmp_path / "interrupted", interrupted_step=12)
    resumed_weights, resumed_steps = train_test_network(tmp_path / "interrupted")
    expected_weights, _ = train_test_network(tmp_path / "uninterrupted")
    assert resumed_steps == list(range(12, 20))
    assert torch.equal(resumed_weights, expected_weights)


def test_trainer_applies_each_batchs_learning_rate_and_ends_in_evaluation_mode():
    network = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(network.weight)
    trainer = Trainer(network, OptimizerConfig(learning_rate=1, weight_decay=0))
    # With a constant gradient, each step of Adam moves a weight by the learning rate.
    trainer.run_steps([0.5, 0.25], lambda _: network.weight.sum(), compute_learning_rate=lambda batch: batch)
    assert network.weight.item() == pytest.approx(-0.75)
    assert not network.training
