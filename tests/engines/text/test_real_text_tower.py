"""The default encoder's exported text tower, against open_clip's. The first run downloads and exports it."""

import random
from contextlib import closing

import numpy as np
import pytest

from statecast_engines.loading.export_config import DEFAULT_ENCODER, TextExportConfig
from statecast_engines.text.models import create_text_model
from statecast_engines.text.tokenizer import MappedTokenizer
from statecast_streaming.core.language import Change
from statecast_streaming.core.states.query import WatchQuery

pytestmark = pytest.mark.slow

UNUSUAL_PHRASES = [
    "",
    "?!",
    "  Put the T-shirt_into\tthe   robot's BIN.\n",
    "salt &amp;amp; pepper, caf\u00c3\u00a9, \uff46\uff55\uff4c\uff4c width, \u201cquotes\u201d",
    "引き出しを開ける 打开抽屉 открыть ящик İstanbul",
    "<eos> <pad> <0x41> a▁b▁▁▁c",
    "nul\0 \ud83d 🥛 \U00020000",
    "1234567890" * 100,
    "pneumonoultramicroscopicsilicovolcanoconiosis " * 20,
]


@pytest.fixture(scope="module")
def whole_tokenizer():
    from statecast_engines.networks.text_export import load_tokenizer

    return load_tokenizer(DEFAULT_ENCODER)


def tokenize_reference(whole_tokenizer, phrases):
    """Clean with open_clip, and truncate and pad independently of the tokenizer's configuration."""
    from open_clip.tokenizer import get_clean_fn

    whole_tokenizer.no_truncation()
    whole_tokenizer.no_padding()
    token_ids = np.zeros((len(phrases), 64), np.int64)
    for row, phrase in zip(token_ids, phrases, strict=True):
        *text_ids, end_id = whole_tokenizer.encode(get_clean_fn("canonicalize")(phrase)).ids
        truncated_ids = [*text_ids[:63], end_id]
        row[: len(truncated_ids)] = truncated_ids
    return token_ids


def test_mapped_tokenizer_gives_the_ids_of_the_whole_tokenizer(whole_tokenizer):
    tokenizer = MappedTokenizer(TextExportConfig().get_or_build_export())
    generator = random.Random(0)
    vocabulary_ids = range(whole_tokenizer.get_vocab_size())
    random_phrases = [whole_tokenizer.decode(generator.sample(vocabulary_ids, 20)) for _ in range(100)]
    for phrases in (random_phrases, *([phrase] for phrase in UNUSUAL_PHRASES)):
        np.testing.assert_array_equal(tokenizer.tokenize_phrases(phrases), tokenize_reference(whole_tokenizer, phrases))


def test_int8_query_matches_that_of_fp32_torch(whole_tokenizer):
    import torch

    from statecast_engines.networks.pretrained import load_pretrained

    def embed_reference(phrases):
        token_ids = torch.from_numpy(tokenize_reference(whole_tokenizer, phrases))
        return load_pretrained(DEFAULT_ENCODER).encode_text(token_ids, normalize=True).numpy()

    change = Change.parse("put the green cup in the sink")
    expected = WatchQuery.from_descriptions(change, change.build_descriptions(), embed_reference)
    with closing(create_text_model(DEFAULT_ENCODER, low_priority=False)) as text_model:
        actual = WatchQuery.from_descriptions(change, change.build_descriptions(), text_model.embed_phrases)
    assert (actual.text_vectors * expected.text_vectors).sum(0).min() > 0.995
