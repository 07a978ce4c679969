"""Text embeddings for any phrase, in microseconds: the normalized sum of its word pieces' vectors."""

from functools import lru_cache

import numpy as np

from statecast_engines.engine import Float32Array, l2_normalize
from statecast_engines.formats.anticipator_file import WORD_WIDTH, WordPieceTable

MAX_CACHED_PHRASE_COUNT = 8192
# A longer word is one unknown token. The library's default of 100 is below the length that a phrase may have.
MAX_WORD_LENGTH = 1024


class WordPieceEmbedder:
    """Embeds phrases with a table of word pieces, and caches the results."""

    def __init__(self, table: WordPieceTable) -> None:
        # Deferred: playback runs the core without this library installed.
        from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

        token_ids = {token: index for index, token in enumerate(table.tokens)}
        model = models.WordPiece(token_ids, unk_token="[UNK]", max_input_chars_per_word=MAX_WORD_LENGTH)
        self._tokenizer = Tokenizer(model)
        self._tokenizer.normalizer = normalizers.BertNormalizer()
        self._tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        self._vectors = table.vectors
        self._get_cached_embedding = lru_cache(MAX_CACHED_PHRASE_COUNT)(self._compute_embedding)

    def embed_phrase(self, phrase: str) -> Float32Array:
        """Return a shared vector of `WORD_WIDTH` channels whose mean square is 1, or zeros if `phrase` is empty."""
        return self._get_cached_embedding(phrase)

    def _compute_embedding(self, phrase: str) -> Float32Array:
        piece_vectors = self._vectors[list(self._tokenizer.encode(phrase).ids)]
        return l2_normalize(piece_vectors.sum(0, dtype=np.float32)) * np.float32(WORD_WIDTH**0.5)
