"""The state network: learned pooling over patches, then VidOSC's projection, transformer and decoder.

Attention covers a sliding window, and is causal unless `StateShape.ahead` is set. The names of submodules, parameters
and buffers are keys in the model's file.
"""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

from statecast_engines.engine import Array
from statecast_engines.formats.safetensors_file import select_arrays_by_prefix
from statecast_engines.formats.state_file import NETWORK_PREFIX, PHASE_COUNT, StateFile, StateShape
from statecast_engines.networks.export import BATCH_AXIS, export_network

MASKED_LOGIT = -1e4
# A channel with a smaller standard deviation is treated as constant, and is not scaled.
MIN_DEVIATION = 1e-4
# Every patch's last two channels: a prior score for showing the object, and 1 if it is outside the watch's region.
SALIENCE_SLICE = slice(-2, -1)
IS_OUTSIDE_REGION_SLICE = slice(-1, None)


class Standardizer(nn.Module):
    """Shifts and scales each channel by its mean and standard deviation in the training data."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("deviation", torch.ones(channels))

    def fit_statistics(self, values: Tensor) -> None:
        """Set the mean and the deviation from `values`, whose last axis is the channel."""
        rows = values.flatten(0, -2).float()
        deviation = rows.std(0)
        self.mean = rows.mean(0)
        self.deviation = torch.where(deviation > MIN_DEVIATION, deviation, 1)

    def forward(self, values: Tensor) -> Tensor:
        """Return the standardized values."""
        return (values - self.mean) / self.deviation


class TemporalBlock(nn.Module):
    """A transformer block whose only position input is the time between frames, so a stream's age has no effect."""

    def __init__(self, shape: StateShape) -> None:
        super().__init__()
        width = shape.width
        self.heads = shape.heads
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.mix = nn.Linear(width, width)  # The attention's output projection.
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )
        # The logarithm of each head's attention penalty per second between two frames.
        self.log_decay = nn.Parameter(torch.linspace(-2, 1.5, shape.heads)[:, None, None])
        self.dropout = nn.Dropout(0.1)
        if shape.ahead:
            # A separate output projection distinguishes later frames from earlier ones. It is zero before training.
            self.mix_ahead = nn.Parameter(torch.zeros(width, width))

    def forward(self, tokens: Tensor, ages: Tensor, cache: Tensor, lead_times: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the updated tokens, and their keys and values. See `StateNetwork.run_transformer`."""
        projected = self.qkv(self.norm(tokens))
        queries = projected[..., : tokens.shape[-1]]
        new_keys_and_values = projected[..., tokens.shape[-1] :]
        keys, values = torch.cat([cache, new_keys_and_values], dim=1).chunk(2, dim=-1)
        queries = self._split_heads(queries)
        keys = self._split_heads(keys)
        values = self._split_heads(values)
        scores = queries @ keys.mT * queries.shape[-1] ** -0.5
        attended = self.mix(self._apply_attention(scores, ages, values))
        if lead_times is not None:
            attended = attended + self._apply_attention(scores, lead_times, values) @ self.mix_ahead
        tokens = tokens + self.dropout(attended)
        return tokens + self.dropout(self.mlp(tokens)), new_keys_and_values

    def _split_heads(self, vectors: Tensor) -> Tensor:
        return torch.unflatten(vectors, -1, (self.heads, -1)).transpose(1, 2)

    def _apply_attention(self, scores: Tensor, gap_seconds: Tensor, values: Tensor) -> Tensor:
        bias = torch.where(gap_seconds[:, None] < 0, MASKED_LOGIT, -self.log_decay.exp() * gap_seconds[:, None])
        return ((scores + bias).softmax(-1) @ values).transpose(1, 2).flatten(2)


class StateNetwork(nn.Module):
    """Maps a watch's patch and frame inputs to the logits that `formats.state_file` lists."""

    def __init__(self, shape: StateShape) -> None:
        super().__init__()
        self.shape = shape
        self.frame_scale = Standardizer(shape.frame_channels)
        pooled_channels = shape.frame_channels
        if shape.patch_channels:
            patch_width = shape.patch_width
            self.patch_scale = Standardizer(shape.patch_channels)
            self.patch_mlp = nn.Sequential(
                nn.Linear(shape.patch_channels, patch_width), nn.ReLU(), nn.Linear(patch_width, patch_width), nn.ReLU()
            )
            self.attend = nn.Linear(patch_width, shape.heads)  # Each pooling head's score for a patch.
            # The weight of the salience channel in each pooling head's score.
            self.trust = nn.Parameter(torch.tensor([0.3, *torch.linspace(0, 1.2, shape.heads - 1)]))
            self.summarise = nn.Linear(shape.patch_channels, patch_width)  # Projects a head's pooled input channels.
            pooled_channels += shape.heads * (2 * patch_width + 1)
        self.project = nn.Sequential(nn.Dropout(0.1), nn.Linear(pooled_channels, shape.width))
        self.blocks = nn.ModuleList(TemporalBlock(shape) for _ in range(shape.layers))
        output_count = shape.outputs + PHASE_COUNT * len(shape.tasks)
        self.decode = nn.Sequential(nn.LayerNorm(shape.width), nn.Linear(shape.width, output_count))

    def embed_frames(self, frame: Tensor, *object_features: Tensor) -> Tensor:
        """Return a token for each frame, from its frame channels and any features pooled from its patches."""
        tokens: Tensor = self.project(torch.cat([*object_features, self.frame_scale(frame)], dim=-1))
        return tokens

    def pool_patches(self, patches: Tensor, frame: Tensor) -> tuple[Tensor, Tensor]:
        """Return a token for each frame, and the first head's attention, which is trained to locate the object.

        `patches` has shape (..., patch, channel), and `frame` (..., channel). The attention has shape (..., patch).
        """
        if not self.shape.patch_channels:
            return self.embed_frames(frame), (MASKED_LOGIT * patches[..., -1]).softmax(-1)
        standardized = self.patch_scale(patches)
        hidden = self.patch_mlp(standardized)
        salience = patches[..., SALIENCE_SLICE]
        is_outside = patches[..., IS_OUTSIDE_REGION_SLICE]
        scores = (self.attend(hidden) + self.trust * salience + MASKED_LOGIT * is_outside).mT.contiguous()
        attention = scores.softmax(-1)
        total_scores = scores.logsumexp(-1) / 2
        pooled = torch.cat([attention @ hidden, self.summarise(attention @ standardized)], dim=-1).flatten(-2)
        return self.embed_frames(frame, pooled, total_scores), attention[..., 0, :]

    def run_transformer(
        self, tokens: Tensor, ages: Tensor, cache: Tensor, lead_times: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the logits (batch, token, output), and the new cache entries (batch, layer, token, 2 * width).

        `tokens` has shape (batch, token, width), and `cache` holds the keys and values of earlier frames. `ages` has
        shape (batch, token, cached frame + token), and holds the seconds from each frame to each token, or -1 to mask
        the frame. `lead_times` is the same for the seconds from each token to each later frame.
        """
        new_entries = []
        for layer_index, block in enumerate(self.blocks):
            tokens, keys_and_values = block(tokens, ages, cache[:, layer_index], lead_times)
            new_entries.append(keys_and_values)
        return self.decode(tokens), torch.stack(new_entries, dim=1)

    def predict_sequences(self, tokens: Tensor, offsets: Tensor) -> Tensor:
        """Return the logits of every frame in one pass. `offsets` is media time in seconds: (batch, token)."""
        frame_indices = torch.arange(tokens.shape[1], device=tokens.device)
        lags = frame_indices[:, None] - frame_indices
        gap_seconds = (offsets[:, :, None] - offsets[:, None]).float()
        ages = torch.where((lags >= 0) & (lags <= self.shape.window), gap_seconds, -1)
        lead_times = None
        if self.shape.ahead:
            lead_times = torch.where((lags <= 0) & (-lags <= self.shape.ahead), -gap_seconds, -1)
        empty_cache = tokens.new_zeros(len(tokens), self.shape.layers, 0, 2 * self.shape.width)
        logits, _ = self.run_transformer(tokens, ages, empty_cache, lead_times)
        return logits

    def forward(self, patches: Tensor, frame: Tensor, ages: Tensor, cache: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Run one time step for each watch in the batch. Return its logits, patch attention and new cache entry."""
        token, attention = self.pool_patches(patches, frame)
        logits, new_entries = self.run_transformer(token[:, None], ages[:, None], cache)
        return logits[:, 0], attention, new_entries[:, :, 0]


def get_weight_arrays(network: StateNetwork, prefix: str = NETWORK_PREFIX) -> dict[str, Array]:
    """Return the network's `state_dict` as NumPy arrays, with `prefix` before each name."""
    return {prefix + name: value.cpu().numpy() for name, value in network.state_dict().items()}


def load_state_network(file: StateFile) -> StateNetwork:
    """Return the file's network, in evaluation mode."""
    return load_state_network_from_arrays(file.shape, file.arrays)


def load_state_network_from_arrays(
    shape: StateShape, arrays: Mapping[str, Array], prefix: str = NETWORK_PREFIX
) -> StateNetwork:
    """Return a network in evaluation mode, with the weights whose names in `arrays` start with `prefix`."""
    network = StateNetwork(shape)
    weights = select_arrays_by_prefix(arrays, prefix)
    network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    return network.eval()


def export_states(file: StateFile, output_path: Path) -> None:
    """Write the ONNX graph of one time step, for any number of watches and patches."""
    shape = file.shape
    watch_count = 3
    patch_count = 5
    example_inputs = [
        torch.zeros(watch_count, patch_count, max(2, shape.patch_channels)),
        torch.zeros(watch_count, shape.frame_channels),
        torch.zeros(watch_count, shape.window + 1),
        torch.zeros(watch_count, shape.layers, shape.window, 2 * shape.width),
    ]
    patch_axes = BATCH_AXIS | {1: "patches"}
    if not shape.patch_channels:
        patch_axes[2] = "channels"
    dynamic_axes = (patch_axes, BATCH_AXIS, BATCH_AXIS, BATCH_AXIS)
    export_network(load_state_network(file), example_inputs, output_path, dynamic_axes)
