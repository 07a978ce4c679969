"""SigLIP 2's text tower: from token vectors to a phrase's embedding. The token table is outside the network.

The tower has no attention mask, and computes in its padding positions, so a short phrase cannot use fewer tokens.
"""

from typing import Any

from torch import Tensor, nn
from torch.nn.functional import normalize, scaled_dot_product_attention

from statecast_engines.networks.image import create_frozen_linear


class TextBlock(nn.Module):
    """An open_clip transformer block that has outputs for the positions in `output_positions` only."""

    def __init__(self, block: Any, output_positions: slice) -> None:
        super().__init__()
        attention = block.attn
        self.output_positions = output_positions
        self.head_count = attention.num_heads
        self.attention_norm = block.ln_1
        weights = attention.in_proj_weight.chunk(3)
        biases = attention.in_proj_bias.chunk(3)
        self.query, self.key, self.value = map(create_frozen_linear, weights, biases, strict=True)
        self.project = attention.out_proj
        self.mlp_norm = block.ln_2
        self.mlp = block.mlp

    def forward(self, tokens: Tensor) -> Tensor:
        """Transform `tokens`, of shape (phrase, position, channel)."""
        normalized = self.attention_norm(tokens)
        queries = self._split_heads(self.query(normalized[:, self.output_positions]))
        keys = self._split_heads(self.key(normalized))
        values = self._split_heads(self.value(normalized))
        attended = scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2)
        tokens = tokens[:, self.output_positions] + self.project(attended)
        outputs: Tensor = tokens + self.mlp(self.mlp_norm(tokens))
        return outputs

    def _split_heads(self, tokens: Tensor) -> Tensor:
        heads: Tensor = tokens.unflatten(2, (self.head_count, -1))
        return heads.transpose(1, 2)


class TextTower(nn.Module):
    """Wraps an open_clip text tower that pools its last position, which is all that the last block computes."""

    def __init__(self, text: Any) -> None:
        super().__init__()
        *inner_blocks, last_block = text.transformer.resblocks
        self.positions = text.positional_embedding
        self.blocks = nn.Sequential(
            *(TextBlock(block, slice(None)) for block in inner_blocks), TextBlock(last_block, slice(-1, None))
        )
        self.norm = text.ln_final
        self.project = text.text_projection

    def forward(self, token_vectors: Tensor) -> Tensor:
        """Return a unit vector for each phrase of `token_vectors`, whose shape is (phrase, position, channel)."""
        pooled = self.blocks(token_vectors + self.positions)[:, -1]
        embeddings: Tensor = self.project(self.norm(pooled))
        return normalize(embeddings, dim=-1)
