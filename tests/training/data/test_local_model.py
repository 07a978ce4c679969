"""Chat models in this process: a tiny one with random weights, and the default one."""

import socket
import sys

import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import GenerationConfig, LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from statecast_engines.caching.revisions import MINING_REPOSITORY
from statecast_streaming.errors import InvalidInput
from statecast_training.data.mining.local_model import MAX_REPLY_TOKEN_COUNT, LocalChatModel
from statecast_training.data.mining.miner import ChangeMiner

pytestmark = pytest.mark.slow

CPU = torch.device("cpu")
VOCABULARY = ["<unk>", "</s>", "system", "user", "assistant", "peel", "apple", "none", "slice", "bread"]
EOS_TOKEN_TEMPLATE = (
    "{% for message in messages %}{{ message.role + ' ' + message.content + ' ' + eos_token }} {% endfor %}"
    "{% if add_generation_prompt %}assistant{% endif %}"
)


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("STATECAST_CACHE_DIR", str(tmp_path / "cache"))


def save_tiny_model(directory, chat_template=EOS_TOKEN_TEMPLATE, seed=0):
    backend = Tokenizer(models.WordLevel({word: index for index, word in enumerate(VOCABULARY)}, "<unk>"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>", chat_template=chat_template)
    tokenizer.save_pretrained(directory)
    torch.manual_seed(seed)
    shape = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(VOCABULARY), eos_token_id=1, initializer_range=1.0, **shape))
    model.generation_config = GenerationConfig(eos_token_id=1, do_sample=True, temperature=5.0)
    model.save_pretrained(directory)
    return model.eval()


def decode_greedily(model, prompt):
    """Return the reference reply, computed without a chat template or an attention cache."""
    token_ids = [VOCABULARY.index(word) for word in prompt.split()]
    words = []
    while len(words) < MAX_REPLY_TOKEN_COUNT:
        logits = model(torch.tensor([token_ids])).logits[0, -1].detach()
        if not words:
            logits[VOCABULARY.index("</s>")] = -torch.inf
        token_ids.append(int(logits.argmax()))
        if VOCABULARY[token_ids[-1]] == "</s>":
            break
        words.append(VOCABULARY[token_ids[-1]])
    return " ".join(words)


def test_template_receives_eos_token_and_prefix_cache_does_not_change_replies(tmp_path):
    reference_model = save_tiny_model(tmp_path)
    model = LocalChatModel(str(tmp_path), CPU)
    replies = set()
    for instruction, sentence in [("none", "peel apple"), ("none", "slice bread"), ("peel", "apple"), ("none", "peel")]:
        reply = model.complete_chat([{"role": "system", "content": instruction}, {"role": "user", "content": sentence}])
        assert reply == decode_greedily(reference_model, f"system {instruction} </s> user {sentence} </s> assistant")
        replies.add(reply)
    assert len(replies) > 1


def test_shared_prefix_is_computed_once(tmp_path):
    save_tiny_model(tmp_path)
    model = LocalChatModel(str(tmp_path), CPU)
    token_counts = []
    model._model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: token_counts.append(ids[0].numel()))
    for sentence in ("peel apple", "slice bread"):
        model.complete_chat([{"role": "system", "content": "none " * 50}, {"role": "user", "content": sentence}])
    assert [count for count in token_counts if count > 1] == [53, 4, 4]


def test_replaced_model_directory_does_not_reuse_cached_replies(tmp_path):
    for seed in range(2):
        save_tiny_model(tmp_path / "model", seed=seed)
        ChangeMiner(str(tmp_path / "model"), device="cpu").extract_changes("peel apple")
    assert len(list((tmp_path / "cache" / "answers").iterdir())) == 2


@pytest.mark.parametrize(
    ("chat_template", "cause"),
    [(None, "no chat template"), ("{{ raise_exception('System role not supported') }}", "System role not supported")],
)
def test_unusable_template_names_the_cause(tmp_path, chat_template, cause):
    save_tiny_model(tmp_path, chat_template)
    with pytest.raises(InvalidInput, match=cause):
        ChangeMiner(str(tmp_path), device="cpu").extract_changes("peel apple")


def test_missing_weights_are_refused(tmp_path):
    config = save_tiny_model(tmp_path).config
    config.num_hidden_layers += 1
    config.save_pretrained(tmp_path)
    with pytest.raises(InvalidInput, match=r"weights lack model\.layers\.2"):
        LocalChatModel(str(tmp_path), CPU)


def test_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InvalidInput, match=r"\[mining\]"):
        ChangeMiner().extract_changes("peel apple")


def test_default_model_names_changes_and_makes_no_request_once_cached(monkeypatch):
    LocalChatModel(MINING_REPOSITORY, CPU)
    monkeypatch.setattr("httpx2.Client.send", lambda *_, **__: pytest.fail("an HTTP request was made"))
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a connection was opened"))
    miner = ChangeMiner(device="cpu")
    assert list(map(str, miner.extract_changes("take your avocado and just mash it with a fork"))) == ["mash avocado"]
    assert miner.extract_changes("this is a great way to cut calories") == []
