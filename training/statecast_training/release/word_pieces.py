"""Distils a sentence encoder into one short vector for each of its word pieces, so that serving needs only lookups."""

import json

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.functional import gelu, layer_norm, linear, scaled_dot_product_attention

from statecast_engines.caching.hub import download_file, repair_cached_files
from statecast_engines.caching.revisions import WORD_VECTOR_REPOSITORY
from statecast_engines.engine import l2_normalize
from statecast_engines.formats.anticipator_file import WORD_WIDTH, WordPieceTable

LAYER_COUNT = 6
HEAD_COUNT = 12
BATCH_SIZE = 256


def distil_word_pieces() -> WordPieceTable:
    """Embed each word piece as a sentence, and return its top `WORD_WIDTH` principal components as int8."""
    repair_cached_files(WORD_VECTOR_REPOSITORY)
    weights = load_file(download_file(WORD_VECTOR_REPOSITORY, "model.safetensors"))
    token_ids = json.loads(download_file(WORD_VECTOR_REPOSITORY, "tokenizer.json").read_bytes())["model"]["vocab"]
    tokens = [token for token in token_ids if not token.startswith("[") or token == "[UNK]"]
    input_ids = torch.tensor([(token_ids["[CLS]"], token_ids[token], token_ids["[SEP]"]) for token in tokens])
    vectors = l2_normalize(
        torch.cat([_embed_sentences(weights, batch) for batch in input_ids.split(BATCH_SIZE)]).numpy()
    )
    vectors -= vectors.mean(0)
    projected = l2_normalize(vectors @ np.linalg.eigh(vectors.T @ vectors).eigenvectors[:, -WORD_WIDTH:])
    return WordPieceTable(tokens, np.round(projected * 127 / abs(projected).max()).astype(np.int8))


def _embed_sentences(weights: dict[str, Tensor], input_ids: Tensor) -> Tensor:
    """Run BERT with `weights`, and return the mean over each sentence's tokens."""

    def apply_linear(inputs: Tensor, name: str) -> Tensor:
        return linear(inputs, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def apply_layer_norm(inputs: Tensor, name: str) -> Tensor:
        scale = weights[f"{name}.LayerNorm.weight"]
        bias = weights[f"{name}.LayerNorm.bias"]
        return layer_norm(inputs, inputs.shape[-1:], scale, bias, 1e-12)

    word_embeddings = weights["embeddings.word_embeddings.weight"][input_ids]
    position_embeddings = weights["embeddings.position_embeddings.weight"][: input_ids.shape[1]]
    segment_embedding = weights["embeddings.token_type_embeddings.weight"][0]
    hidden = apply_layer_norm(word_embeddings + position_embeddings + segment_embedding, "embeddings")
    for layer_index in range(LAYER_COUNT):
        layer = f"encoder.layer.{layer_index}"
        query, key, value = (
            apply_linear(hidden, f"{layer}.attention.self.{name}").unflatten(-1, (HEAD_COUNT, -1)).transpose(1, 2)
            for name in ("query", "key", "value")
        )
        attended = scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        attention_output = apply_linear(attended, f"{layer}.attention.output.dense")
        hidden = apply_layer_norm(hidden + attention_output, f"{layer}.attention.output")
        intermediate = gelu(apply_linear(hidden, f"{layer}.intermediate.dense"))
        hidden = apply_layer_norm(hidden + apply_linear(intermediate, f"{layer}.output.dense"), f"{layer}.output")
    return hidden.mean(1)
