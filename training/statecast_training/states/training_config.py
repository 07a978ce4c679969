"""The hyperparameters of the state model's training."""

from dataclasses import dataclass
from typing import Literal

type HeadMode = Literal["shared", "verb", "change"]


@dataclass(frozen=True)
class StateTrainingConfig:
    """The defaults are for training from scratch on labelled clips."""

    augmentation_count: int = 5
    """For each clip, including the original."""
    episode_count: int = 5000
    """The number of episodes that are in memory at once."""
    step_count: int = 2000
    learning_rate: float = 5e-3
    weight_decay: float = 0.4
    input_noise_scale: float = 0.4
    """The deviation of each episode's random shift of an input channel, relative to the channel's deviation."""
    seed: int = 0
    initial_weight_fraction: float = 0
    """The result is interpolated this far toward the initial weights, which limits forgetting."""
    head_mode: HeadMode = "shared"
    """Whether each verb or each change gets an output head in addition to the shared one."""
    use_temporal_attention: bool = True
    use_patch_features: bool = True
    device: str = "auto"

    @property
    def hindsight_step_count(self) -> int:
        """The number of steps for the bidirectional network."""
        return max(10, self.step_count // 2)

    def to_record(self) -> dict[str, object]:
        """Return the settings under the keys with which model files store them."""
        return {
            "views": self.augmentation_count,
            "episodes": self.episode_count,
            "steps": self.step_count,
            "learning_rate": self.learning_rate,
            "weight_decay": self.weight_decay,
            "noise": self.input_noise_scale,
            "seed": self.seed,
            "keep": self.initial_weight_fraction,
            "heads": self.head_mode,
            "temporal": self.use_temporal_attention,
            "objects": self.use_patch_features,
            "device": self.device,
        }


FINE_TUNING_DEFAULTS = StateTrainingConfig(
    episode_count=600, step_count=150, learning_rate=6e-4, weight_decay=0, initial_weight_fraction=0.5
)
# Pseudo-labelled clips are not augmented, and a longer run only overfits the errors of their labels.
PSEUDO_LABEL_DEFAULTS = StateTrainingConfig(episode_count=1200, step_count=500)
