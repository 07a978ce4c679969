"""The image encoder: from uint8 patches to a frame embedding, patch embeddings and patch descriptors.

The names of submodules are keys in the int8 calibration file.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, normalize

from statecast_engines.networks.pretrained import load_pretrained
from statecast_engines.pictures import Grid, Layouts

type TowerOutputs = tuple[Tensor, Tensor, Tensor]
"""`Features.embedding`, `Features.meaning` and `Features.appearance`, each with a leading batch axis."""

# 16 by 9 patches keep a wide image's detail with a quarter fewer tokens than the model's native square.
CAMERA_GRIDS = (Grid(16, 9), Grid(12, 12), Grid(9, 16))
MERGED_TOKEN_COUNT = 64
# When tokens are merged, every third one is the centre of a cluster.
CENTRE_STRIDE = 3


def create_frozen_linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    """Return a linear layer with these parameters. `weight` has shape (output channel, input channel)."""
    layer = nn.Linear(1, 1)
    layer.out_features, layer.in_features = weight.shape
    layer.weight = nn.Parameter(weight.contiguous(), requires_grad=False)
    layer.bias = nn.Parameter(bias.contiguous(), requires_grad=False)
    return layer


class ImageTower(nn.Module):
    """Wraps an open_clip image tower, with pixel normalization before it and L2 normalization after it."""

    layouts: Layouts
    gain: Tensor
    shift: Tensor
    merges_tokens = False
    """Run the last third of the blocks on clusters of similar patches. `appearance` is read before them."""

    def __init__(self, visual: Any, layouts: Layouts) -> None:
        super().__init__()
        self.layouts = layouts
        mean = torch.tensor(visual.preprocess_cfg["mean"])
        deviation = torch.tensor(visual.preprocess_cfg["std"])
        self.register_buffer("gain", (1 / (255 * deviation)).repeat(layouts.patch_size**2))
        self.register_buffer("shift", (-mean / deviation).repeat(layouts.patch_size**2))

    def forward(self, patches: Tensor, layout: Tensor) -> TowerOutputs:
        """Encode the outputs of `Layouts.pack`. The parameters' names are the exported graph's input names."""
        outputs = self.encode_patches(patches.to(self.gain.dtype) * self.gain + self.shift, layout)
        embedding, meaning, appearance = (normalize(output.float(), dim=-1) for output in outputs)
        return embedding, meaning, appearance

    def encode_patches(self, patches: Tensor, layout: Tensor) -> TowerOutputs:
        """Return the outputs before L2 normalization, for patches whose pixel values are already normalized."""
        raise NotImplementedError


class PatchTower(ImageTower):
    """A SigLIP vision transformer, which also has outputs for each patch."""

    positions: Tensor
    """The position embeddings for each grid: (grid, patch, channel)."""
    probe: Tensor
    """Maps a token to the pooling head's attention scores: (channel, head)."""

    def __init__(self, visual: Any, *, use_native_resolution: bool) -> None:
        trunk = visual.trunk
        native_grid = Grid(*trunk.patch_embed.grid_size)
        convolution = trunk.patch_embed.proj
        grids = (native_grid,) if use_native_resolution else CAMERA_GRIDS
        super().__init__(visual, Layouts(convolution.kernel_size[0], grids))
        self.embed = create_frozen_linear(convolution.weight.permute(0, 2, 3, 1).flatten(1), convolution.bias)
        native_positions = trunk.pos_embed.mT.unflatten(2, native_grid)
        resized_positions = [interpolate(native_positions, (rows, columns), mode="bicubic") for columns, rows in grids]
        self.register_buffer("positions", torch.cat([positions.flatten(2).mT for positions in resized_positions]))
        self.blocks = trunk.blocks
        self.norm = trunk.norm

        # The pooling head has one constant query, so its key projection folds into one vector for each head.
        pool = trunk.attn_pool
        key_weight, value_weight = pool.kv.weight.chunk(2)
        query = pool.q(pool.latent).view(pool.num_heads, -1) * pool.scale
        self.register_buffer("probe", torch.einsum("hc,hcd->dh", query, key_weight.unflatten(0, query.shape)))
        self.values = create_frozen_linear(value_weight, pool.kv.bias.chunk(2)[1])
        self.project = pool.proj
        self.pool_norm = pool.norm
        self.pool_mlp = pool.mlp
        self.project_patches = create_frozen_linear(pool.proj.weight, pool.proj.bias)

    def encode_patches(self, patches: Tensor, layout: Tensor) -> TowerOutputs:
        """Run the transformer, and apply its pooling head both to the frame and to each patch."""
        tokens = self.embed(patches) + self.positions.index_select(0, layout)
        appearance = tokens
        assignments = None
        for block_index, block in enumerate(self.blocks):
            if self.merges_tokens and block_index == len(self.blocks) * 2 // 3:
                assignments = cluster_tokens(tokens)
                tokens = assignments.mT @ tokens / assignments.sum(1)[..., None]
            tokens = block(tokens)
            if block_index == len(self.blocks) // 2:
                appearance = tokens
        tokens = self.norm(tokens)
        values = self.values(tokens)
        scores = tokens @ self.probe
        meaning = self.project_patches(values)
        if assignments is not None:
            # A cluster's attention weight is proportional to its size, and its patches share its embedding.
            scores = scores + assignments.sum(1).log()[..., None]
            meaning = assignments @ meaning
        attention = scores.softmax(1)[..., None]
        pooled = self.project((attention * values.unflatten(2, (scores.shape[2], -1))).sum(1).flatten(1))
        return pooled + self.pool_mlp(self.pool_norm(pooled)), meaning, appearance


def cluster_tokens(tokens: Tensor) -> Tensor:
    """Assign each token to the most similar of `MERGED_TOKEN_COUNT` centres. Return one-hot (batch, token, cluster).

    The centres are every `CENTRE_STRIDE`-th token, and then the tokens that are least similar to any of those.
    """
    token_count = tokens.shape[1]
    directions = normalize(tokens, dim=-1)
    directions = normalize(directions - directions.mean(1, keepdim=True), dim=-1)
    # Raising the diagonal assigns a centre to its own cluster even among identical tokens, so that none is empty.
    similarities = directions @ directions.mT + torch.eye(token_count)
    is_strided = torch.arange(token_count) % CENTRE_STRIDE == 0
    # The offset exceeds the range of the similarities, so that every strided token is selected.
    centre_ranks = similarities[..., ::CENTRE_STRIDE].amax(-1) - 9 * is_strided
    centre_indices = centre_ranks.topk(MERGED_TOKEN_COUNT, largest=False).indices
    centre_similarities = similarities.gather(2, centre_indices[:, None].expand(-1, token_count, -1))
    cluster_indices = centre_similarities.argmax(-1, keepdim=True)
    return (cluster_indices == torch.arange(MERGED_TOKEN_COUNT)).to(tokens.dtype)


class FrameTower(ImageTower):
    """Any other open_clip image tower. The whole image is its single patch."""

    def __init__(self, visual: Any) -> None:
        size = visual.preprocess_cfg["size"]
        super().__init__(visual, Layouts(size if isinstance(size, int) else size[0], (Grid(1, 1),)))
        self.visual = visual

    def encode_patches(self, patches: Tensor, layout: Tensor) -> TowerOutputs:
        """Return the frame's embedding as all three outputs."""
        size = self.layouts.patch_size
        embedding = self.visual(patches.reshape(-1, size, size, 3).permute(0, 3, 1, 2))
        return embedding, embedding[:, None], embedding[:, None]


def load_image_tower(name: str, *, use_native_resolution: bool) -> ImageTower:
    """Return the fp32 image tower of the open_clip model `name`, in evaluation mode.

    With `use_native_resolution`, a SigLIP tower accepts only the square that it was trained on, not `CAMERA_GRIDS`.
    """
    visual = load_pretrained(name).visual
    if "SigLIP" in name and hasattr(getattr(visual, "trunk", None), "pos_embed"):
        return PatchTower(visual, use_native_resolution=use_native_resolution).eval()
    return FrameTower(visual).eval()
