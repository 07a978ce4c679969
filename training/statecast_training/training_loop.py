"""The training loop of every network, and checkpoints with which an interrupted run resumes."""

import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from rich.progress import Progress
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer
from torch.optim.lr_scheduler import LRScheduler, OneCycleLR

from statecast_engines.caching.artifact_cache import create_kind_directory
from statecast_engines.caching.atomic_write import write_atomically
from statecast_streaming.errors import InvalidInput

CHECKPOINT_INTERVAL_SECONDS = 20
WARMUP_FRACTION = 0.15

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class OptimizerConfig:
    """The settings of AdamW and of gradient clipping."""

    learning_rate: float
    weight_decay: float
    betas: tuple[float, float] = (0.9, 0.999)
    max_gradient_norm: float | None = None
    """None disables clipping."""
    fused: bool = False
    """The fused kernel rounds differently, so this setting affects the weights of a seeded run."""


@dataclass(frozen=True)
class OneCycleConfig:
    """A learning rate that rises to its maximum during `warmup_fraction` of `step_count` steps, and then decays."""

    step_count: int
    warmup_fraction: float


class Trainer:
    """Optimizes those parameters of a network that require gradients. It draws no random numbers."""

    def __init__(self, network: nn.Module, config: OptimizerConfig, one_cycle: OneCycleConfig | None = None) -> None:
        self._network = network
        self._parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self._max_gradient_norm = config.max_gradient_norm
        self._optimizer = AdamW(
            self._parameters, config.learning_rate, config.betas, weight_decay=config.weight_decay, fused=config.fused
        )
        self._scheduler: LRScheduler | None = None
        if one_cycle:
            self._scheduler = OneCycleLR(
                self._optimizer, config.learning_rate, one_cycle.step_count, pct_start=one_cycle.warmup_fraction
            )

    def run_steps[Batch](
        self,
        batches: Iterable[Batch],
        compute_loss: Callable[[Batch], Tensor],
        *,
        compute_learning_rate: Callable[[Batch], float] | None = None,
        on_step_end: Callable[[Batch], None] | None = None,
    ) -> None:
        """Take one optimizer step for each batch, and leave the network in evaluation mode.

        A batch is whatever the callbacks need, such as a step index. The optimizer's state persists between calls.
        """
        self._network.train()
        for batch in batches:
            if compute_learning_rate:
                self._optimizer.param_groups[0]["lr"] = compute_learning_rate(batch)
            self._optimizer.zero_grad()
            torch.autograd.backward(compute_loss(batch))
            if self._max_gradient_norm is not None:
                nn.utils.clip_grad_norm_(self._parameters, self._max_gradient_norm)
            self._optimizer.step()
            if self._scheduler:
                self._scheduler.step()
            if on_step_end:
                on_step_end(batch)
        self._network.eval()

    def save_checkpoint(self, path: Path) -> None:
        """Atomically write the state of the network, the optimizer and the scheduler to an owner-only file."""
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            temporary_path.chmod(0o600)
            torch.save([component.state_dict() for component in self._get_stateful_components()], file)

    def load_checkpoint(self, path: Path) -> int:
        """Restore what `save_checkpoint` wrote, and return the number of steps that the scheduler has taken."""
        states = torch.load(path, "cpu", weights_only=True)
        for component, state in zip(self._get_stateful_components(), states, strict=True):
            component.load_state_dict(state)
        return self._scheduler.last_epoch if self._scheduler else 0

    def _get_stateful_components(self) -> list[nn.Module | Optimizer | LRScheduler]:
        if self._scheduler:
            return [self._network, self._optimizer, self._scheduler]
        return [self._network, self._optimizer]


@dataclass(frozen=True)
class TrainingSchedule:
    """The length, peak learning rate, weight decay and seed of a resumable run."""

    step_count: int
    learning_rate: float
    weight_decay: float
    seed: int = 0


def train_with_checkpoints(
    network: nn.Module,
    compute_loss: Callable[[int, np.random.Generator], Tensor],
    schedule: TrainingSchedule,
    checkpoint_path: Path,
    progress: Progress,
) -> None:
    """Train `network` in place, resuming from `checkpoint_path` if it exists.

    `compute_loss` receives the step's index and random generator. Each step is seeded separately, for NumPy and for
    torch, so a resumed run ends with the same weights as an uninterrupted one.
    """
    config = OptimizerConfig(schedule.learning_rate, schedule.weight_decay, max_gradient_norm=1, fused=True)
    trainer = Trainer(network, config, OneCycleConfig(schedule.step_count, WARMUP_FRACTION))
    first_step = 0
    if checkpoint_path.exists():
        first_step = trainer.load_checkpoint(checkpoint_path)
        log.info("Resuming at step %d of %d", first_step, schedule.step_count)
    last_save_time = time.monotonic()

    def compute_seeded_loss(step: int) -> Tensor:
        rng = np.random.default_rng([schedule.seed, step])
        torch.manual_seed(rng.integers(2**62))
        return compute_loss(step, rng)

    def save_if_due(step: int) -> None:
        nonlocal last_save_time
        if time.monotonic() - last_save_time >= CHECKPOINT_INTERVAL_SECONDS or step == schedule.step_count - 1:
            trainer.save_checkpoint(checkpoint_path)
            last_save_time = time.monotonic()

    steps = progress.track(range(first_step, schedule.step_count), description="Fitting")
    trainer.run_steps(steps, compute_seeded_loss, on_step_end=save_if_due)


class RunCheckpoints:
    """Names the checkpoint files of one run, and deletes them if the `with` block ends without an exception.

    `run_key` must change whenever the run's data or settings do.
    """

    def __init__(self, run_key: str) -> None:
        self._run_key = run_key
        self._paths: list[Path] = []

    def get_path(self, stage_name: str) -> Path:
        """Return the path of the checkpoint of one stage of the run."""
        path = create_kind_directory("checkpoints") / f"{self._run_key}-{stage_name}.pt"
        self._paths.append(path)
        return path

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: object, *_: object) -> None:
        if exception_type is None:
            for path in self._paths:
                path.unlink(missing_ok=True)


def select_device(name: str) -> torch.device:
    """Return the device for `auto`, `cpu` or `cuda`. Raises `InvalidInput` for `cuda` if there is no GPU."""
    if name == "cuda" and not torch.cuda.is_available():
        raise InvalidInput("--device is cuda, but torch finds no GPU")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")
