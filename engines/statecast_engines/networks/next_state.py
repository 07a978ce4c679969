"""CAST's adapter: the next state's embedding is the current one, plus terms for the instruction and the history.

The names of submodules and parameters are keys in the model's file.
"""

from pathlib import Path

import torch
from torch import Tensor, nn

from statecast_engines.formats.next_state_file import MAX_HISTORY_LENGTH, NETWORK_PREFIX, AdapterShape, NextStateFile
from statecast_engines.networks.export import BATCH_AXIS, export_network

KEY_WIDTH = 32
MASKED_LOGIT = -1e4
# The entries of a unit vector are small, so inputs are scaled up.
INPUT_GAIN = 8
# The predicted residual should be smaller than the embedding that it is added to.
OUTPUT_GAIN = 0.1


class ResidualBranch(nn.Sequential):
    """A two-layer network whose output is zero before training."""

    def __init__(self, input_channels: int, shape: AdapterShape) -> None:
        output_layer = nn.Linear(shape.width, shape.channels)
        nn.init.zeros_(output_layer.weight)
        nn.init.zeros_(output_layer.bias)
        hidden_layer = nn.Linear(input_channels, shape.width)
        super().__init__(nn.Dropout(0.1), hidden_layer, nn.GELU(), nn.Dropout(0.3), output_layer)


class Adapter(nn.Module):
    """Predicts the embedding of the scene after an instruction has been carried out."""

    def __init__(self, shape: AdapterShape) -> None:
        super().__init__()
        self.shape = shape
        channels = shape.channels
        self.instruction = ResidualBranch((2 if shape.attends else 3) * channels, shape)
        # The per-channel weights of the skip connections from the instruction, the anchor and the history.
        self.gates = nn.Parameter(torch.zeros(3, channels))
        if shape.attends:
            self.query = nn.Linear(2 * channels, KEY_WIDTH)
            self.key = nn.Linear(channels, KEY_WIDTH)
            self.recency = nn.Parameter(torch.zeros(MAX_HISTORY_LENGTH))
            self.context = ResidualBranch(channels, shape)

    def forward(self, text: Tensor, anchor: Tensor, history: Tensor) -> Tensor:
        """Return unit vectors of shape (batch, channel), which is also the shape of `text` and `anchor`.

        `history` has shape (batch, `MAX_HISTORY_LENGTH`, channel), newest step first, with zeros for missing steps.
        """
        is_valid_step = (history.abs().sum(-1) > 0) & (torch.arange(MAX_HISTORY_LENGTH) < self.shape.history)
        condition = torch.cat([text, anchor], dim=-1) * INPUT_GAIN
        scores = torch.zeros_like(history[..., 0])
        if self.shape.attends:
            # Not the mean of an elementwise product: OpenVINO 2026.5 fuses the next sum into it along the wrong axis.
            products = self.query(condition)[:, None] @ self.key(history * INPUT_GAIN).mT
            scores = products[:, 0] / KEY_WIDTH + self.recency
        attention = scores.masked_fill(~is_valid_step, MASKED_LOGIT).softmax(-1) * is_valid_step
        pooled_history = (attention[..., None] * history).sum(1)
        if self.shape.attends:
            residual = self.instruction(condition) + self.context(pooled_history * INPUT_GAIN)
        else:
            residual = self.instruction(torch.cat([condition, pooled_history * INPUT_GAIN], dim=-1))
        base = anchor * self.shape.residual
        residual = residual * OUTPUT_GAIN + (self.gates * torch.stack([text, base, pooled_history], dim=1)).sum(1)
        return nn.functional.normalize(base + residual, dim=-1)


def export_next_state(file: NextStateFile, output_path: Path) -> None:
    """Write the adapter's ONNX graph, for any batch size."""
    adapter = Adapter(file.shape)
    adapter.load_state_dict({name: torch.tensor(file.arrays[NETWORK_PREFIX + name]) for name in adapter.state_dict()})
    channels = file.shape.channels
    example_inputs = [torch.ones(2, channels), torch.ones(2, channels), torch.ones(2, MAX_HISTORY_LENGTH, channels)]
    export_network(adapter, example_inputs, output_path, (BATCH_AXIS, BATCH_AXIS, BATCH_AXIS))
