"""V-JEPA 2 with its Something-Something classifier: from a short uint8 clip to action logits and clip embeddings.

The network is described in Assran et al., "V-JEPA 2" (2025). Its predictor is not needed, and is not loaded.
"""

import re
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from statecast_engines.clips import PATCH_SIZE, TUBELET_FRAME_COUNT

HEAD_WIDTH = 64
# Each of time, row and column rotates this many channels of a head. The remaining four are not rotated.
ROTARY_AXIS_WIDTH = 20
ROTARY_BASE = 10_000
# Rows and columns are spread over this range of positions whatever the image size, because the classifier was trained
# on 14 to 16 patches a side. At 160 pixels, that brings the logits closer to those at full size.
POSITION_SPAN = 15
NORM_EPSILON = 1e-6
PIXEL_MEAN = (0.485, 0.456, 0.406)
PIXEL_DEVIATION = (0.229, 0.224, 0.225)

# From the checkpoint's parameter names to this module's, applied in order.
PARAMETER_RENAMES = (
    (r"vjepa2\.encoder\.embeddings\.patch_embeddings\.proj", "embed"),
    (r"vjepa2\.encoder\.layernorm", "norm"),
    (r"vjepa2\.encoder\.layer", "blocks"),
    (r"pooler\.self_attention_layers", "pooler_blocks"),
    (r"pooler\.cross_attention_layer", "pool"),
    (r"pooler\.query_tokens", "pool.latent"),
    (r"(attention|self_attn|cross_attn)\.", ""),
    (r"layer_norm", "norm"),
    (r"q_proj", "query"),
    (r"k_proj", "key"),
    (r"v_proj", "value"),
    (r"(out_)?proj", "output"),
)


class Mlp(nn.Module):
    """A transformer block's feed-forward layers."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.fc1 = nn.Linear(width, 4 * width)
        self.act = nn.GELU()
        self.fc2 = nn.Linear(4 * width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        """Return the update of each token."""
        update: Tensor = self.fc2(self.act(self.fc1(tokens)))
        return update


class AttentionLayers(nn.Module):
    """The parameters that self-attention and attention pooling have in common."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width, NORM_EPSILON)
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.norm2 = nn.LayerNorm(width, NORM_EPSILON)
        self.mlp = Mlp(width)

    def attend(self, query_tokens: Tensor, tokens: Tensor, rotation: Tensor | None = None) -> Tensor:
        """Return the attention's output for each of `query_tokens`. `rotation` is from `compute_rotation`."""
        queries = _split_heads(self.query(query_tokens))
        keys = _split_heads(self.key(tokens))
        values = _split_heads(self.value(tokens))
        if rotation is not None:
            queries = _rotate_pairs(queries, rotation)
            keys = _rotate_pairs(keys, rotation)
        return scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2)


class Block(AttentionLayers):
    """A pre-norm transformer block."""

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.output = nn.Linear(width, width)

    def forward(self, tokens: Tensor, rotation: Tensor | None = None) -> Tensor:
        """Update `tokens`, of shape (batch, token, channel)."""
        normalized = self.norm1(tokens)
        tokens = tokens + self.output(self.attend(normalized, normalized, rotation))
        outputs: Tensor = tokens + self.mlp(self.norm2(tokens))
        return outputs


class AttentionPool(AttentionLayers):
    """Pools all tokens with one learned query."""

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.latent = nn.Parameter(torch.empty(1, 1, width))

    def forward(self, tokens: Tensor) -> Tensor:
        """Return shape (batch, channel)."""
        latent = self.latent.expand(tokens.shape[0], -1, -1)
        pooled = (latent + self.attend(latent, self.norm1(tokens)))[:, 0]
        update: Tensor = self.mlp(self.norm2(pooled))
        return pooled + update


class VideoTower(nn.Module):
    """Encodes clips of one shape. Its width and depth are those of `parameters`."""

    gain: Tensor
    shift: Tensor
    rotation: Tensor

    def __init__(self, parameters: dict[str, Tensor], frame_count: int, image_size: int, position_span: int) -> None:
        super().__init__()
        template_count, width = parameters["classifier.weight"].shape
        with torch.device("meta"):
            self.embed = nn.Linear(TUBELET_FRAME_COUNT * PATCH_SIZE**2 * 3, width)
            self.blocks = nn.ModuleList(Block(width) for _ in range(_count_blocks(parameters, "blocks")))
            self.norm = nn.LayerNorm(width, NORM_EPSILON)
            self.pooler_blocks = nn.ModuleList(Block(width) for _ in range(_count_blocks(parameters, "pooler_blocks")))
            self.pool = AttentionPool(width)
            self.classifier = nn.Linear(width, template_count)
        self.load_state_dict(parameters, assign=True)
        self.tubelet_count = frame_count // TUBELET_FRAME_COUNT
        self.grid_size = image_size // PATCH_SIZE
        deviation = torch.tensor(PIXEL_DEVIATION)
        self.register_buffer("gain", 1 / (255 * deviation))
        self.register_buffer("shift", -torch.tensor(PIXEL_MEAN) / deviation)
        self.register_buffer("rotation", compute_rotation(self.tubelet_count, self.grid_size, position_span))

    def forward(self, clips: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Encode uint8 RGB of shape (batch, frame, row, column, 3).

        Returns the logit of each template, the classifier's input, and the mean token of each pair of frames.
        """
        pixels = clips.to(self.gain.dtype) * self.gain + self.shift
        size = self.grid_size
        tubelets = pixels.reshape(-1, TUBELET_FRAME_COUNT, size, PATCH_SIZE, size, PATCH_SIZE * 3)
        tubelets = tubelets.permute(0, 2, 4, 1, 3, 5).reshape(-1, self.tubelet_count * size**2, self.embed.in_features)
        tokens = self.embed(tubelets)
        for block in self.blocks:
            tokens = block(tokens, self.rotation)
        tokens = self.norm(tokens)
        tubelet_embeddings = tokens.unflatten(1, (self.tubelet_count, -1)).float().mean(2)
        for block in self.pooler_blocks:
            tokens = block(tokens)
        embedding = self.pool(tokens)
        return self.classifier(embedding).float(), embedding.float(), tubelet_embeddings


def compute_rotation(tubelet_count: int, grid_size: int, position_span: int = POSITION_SPAN) -> Tensor:
    """Return the cosines and the signed sines of the rotary embedding, of shape (2, token, head channel).

    As in pretraining, frequencies are tiled over an axis's channels although adjacent channels are paired.
    """
    positions = torch.cartesian_prod(torch.arange(tubelet_count), torch.arange(grid_size), torch.arange(grid_size))
    position_step = position_span / grid_size
    positions = positions * torch.tensor([1, position_step, position_step])
    frequencies = ROTARY_BASE ** -(torch.arange(0, ROTARY_AXIS_WIDTH, 2) / ROTARY_AXIS_WIDTH)
    angles = (positions[..., None] * frequencies.repeat(2)).flatten(1)
    angles = nn.functional.pad(angles, (0, HEAD_WIDTH - angles.shape[1]))
    signs = torch.tensor([-1, 1]).repeat(HEAD_WIDTH // 2)
    return torch.stack([angles.cos(), angles.sin() * signs])


def load_video_tower(
    checkpoint_path: Path, frame_count: int, image_size: int, position_span: int = POSITION_SPAN
) -> VideoTower:
    """Return the fp32 tower in evaluation mode, for clips of `frame_count` square images of `image_size` pixels.

    With `position_span` equal to the number of patches on a side, it computes what the published network does.
    """
    parameters = {}
    for name, parameter in load_file(checkpoint_path).items():
        if not name.startswith("vjepa2.predictor."):
            parameters[_rename_parameter(name)] = parameter
    parameters["embed.weight"] = parameters["embed.weight"].permute(0, 2, 3, 4, 1).flatten(1)
    return VideoTower(parameters, frame_count, image_size, position_span).requires_grad_(False).eval()


def _rename_parameter(name: str) -> str:
    for pattern, replacement in PARAMETER_RENAMES:
        name = re.sub(pattern, replacement, name)
    return name


def _count_blocks(parameters: dict[str, Tensor], list_name: str) -> int:
    return len({name.split(".")[1] for name in parameters if name.startswith(f"{list_name}.")})


def _split_heads(tokens: Tensor) -> Tensor:
    return torch.unflatten(tokens, 2, (-1, HEAD_WIDTH)).transpose(1, 2)


def _rotate_pairs(vectors: Tensor, rotation: Tensor) -> Tensor:
    cosines, signed_sines = rotation
    # `flip` would export as a reversed slice, for which OpenVINO keeps an index of every element: 300 MB in all.
    partner_indices = torch.tensor([index ^ 1 for index in range(HEAD_WIDTH)], device=vectors.device)
    rotated: Tensor = vectors * cosines + vectors.index_select(-1, partner_indices) * signed_sines
    return rotated
