"""SigLIP 2's tokenizer, in a form that loads in milliseconds.

Loading Gemma's 256,000 tokens and 580,000 merges into `tokenizers` takes seconds and 300 MiB. Byte-pair encoding can
only produce substrings of its input, so a tokenizer that has just those tokens and their merges gives the same ids.
"""

import html
import json
import string
from collections.abc import Sequence
from pathlib import Path

import ftfy
import numpy as np
from tokenizers import Tokenizer

from statecast_engines.engine import Array

# The `tokenizers` configuration. Its vocabulary has only the special tokens and the byte fallback's.
CONFIG_FILE = "tokenizer.json"
# Every token, sorted, and its id.
TOKENS_FILE = "tokens.npy"
TOKEN_IDS_FILE = "token_ids.npy"
# Shape (3, merge), in order of priority: the indices in `TOKENS_FILE` of the left token, the right one and the result.
MERGES_FILE = "merges.npy"
BYTE_TOKENS = tuple(f"<0x{value:02X}>" for value in range(256))
PUNCTUATION_TABLE = str.maketrans({**dict.fromkeys(string.punctuation), "_": " "})


def clean_phrase(phrase: str) -> str:
    """Apply open_clip's `canonicalize` cleaning, which cannot be imported without torch."""
    text = html.unescape(html.unescape(ftfy.fix_text(phrase)))
    return " ".join(text.translate(PUNCTUATION_TABLE).lower().split())


def save_tokenizer(tokenizer: Tokenizer, output_directory: Path) -> None:
    """Write the files of `MappedTokenizer` for a byte-pair `tokenizer` that has byte fallback."""
    config = json.loads(tokenizer.to_str())
    model = config["model"]
    ids_by_token = model["vocab"]
    tokens = sorted(ids_by_token)
    indices = {token: index for index, token in enumerate(tokens)}
    merges = [(indices[left], indices[right], indices[left + right]) for left, right in model["merges"]]
    np.save(output_directory / TOKENS_FILE, np.array(tokens))
    np.save(output_directory / TOKEN_IDS_FILE, np.array([ids_by_token[token] for token in tokens], np.int32))
    np.save(output_directory / MERGES_FILE, np.array(merges, np.int32).T.copy())
    base_tokens = {*BYTE_TOKENS, *(token["content"] for token in config["added_tokens"])}
    model["vocab"] = {token: ids_by_token[token] for token in tokens if token in base_tokens}
    model["merges"] = []
    (output_directory / CONFIG_FILE).write_text(json.dumps(config))


class MappedTokenizer:
    """Tokenizes with the memory-mapped files that `save_tokenizer` wrote to `directory`."""

    def __init__(self, directory: Path) -> None:
        self._config = json.loads((directory / CONFIG_FILE).read_bytes())
        self._normalizer = Tokenizer.from_str(json.dumps(self._config)).normalizer
        self._tokens = np.load(directory / TOKENS_FILE, mmap_mode="r")
        self._token_ids = np.load(directory / TOKEN_IDS_FILE, mmap_mode="r")
        self._merges = np.load(directory / MERGES_FILE, mmap_mode="r")

    def tokenize_phrases(self, phrases: Sequence[str]) -> Array:
        """Return ids of shape (phrase, position), cleaned, truncated and padded as open_clip does."""
        texts = [clean_phrase(phrase) for phrase in phrases]
        tokenizer = self._build_tokenizer(self._find_substring_indices(texts))
        return np.array([tokenizer.encode(text).ids for text in texts])

    def _find_substring_indices(self, texts: Sequence[str]) -> Array:
        """Return the index of each token that occurs in one of `texts`."""
        max_token_length = self._tokens.itemsize // np.dtype("U1").itemsize
        substrings = {
            text[start : start + length]
            for text in map(self._normalizer.normalize_str, texts)
            for start in range(len(text))
            for length in range(1, max_token_length + 1)
        }
        candidates = np.array(list(substrings), self._tokens.dtype)
        indices = self._tokens.searchsorted(candidates).clip(max=len(self._tokens) - 1)
        return np.asarray(indices[self._tokens[indices] == candidates])

    def _build_tokenizer(self, token_indices: Array) -> Tokenizer:
        tokens = {index: str(self._tokens[index]) for index in token_indices.tolist()}
        left_indices, right_indices, result_indices = self._merges
        is_used = np.isin(result_indices, token_indices, kind="table")
        merges = zip(left_indices[is_used].tolist(), right_indices[is_used].tolist(), strict=True)
        model = self._config["model"]
        model = model | {
            "vocab": model["vocab"] | {token: int(self._token_ids[index]) for index, token in tokens.items()},
            "merges": [(tokens[left], tokens[right]) for left, right in merges],
        }
        return Tokenizer.from_str(json.dumps(self._config | {"model": model}))
