import numpy as np
import pytest

from statecast_engines.formats.anticipator_file import WORD_WIDTH, WordPieceTable
from statecast_streaming.core.anticipation.word_piece_embedder import WordPieceEmbedder


@pytest.mark.parametrize("length", [5, 200])
def test_a_word_is_the_sum_of_its_pieces(length):
    embedder = WordPieceEmbedder(WordPieceTable(["[UNK]", "x", "##x"], np.eye(3, WORD_WIDTH, dtype=np.int8)))
    vector = embedder.embed_phrase("x" * length)
    assert vector[:3] / vector.max() == pytest.approx([0, 1 / (length - 1), 1])
