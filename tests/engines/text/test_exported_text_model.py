"""The exported text tower in its process, with a small open_clip tower that has random weights."""

import os
import shutil
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from statecast_engines.backends.openvino_background import run_graph
from statecast_engines.caching import checksums
from statecast_engines.engine import EngineError, l2_normalize
from statecast_engines.loading import export_config
from statecast_engines.loading.export_config import DEFAULT_ENCODER, ONNX_FILE, REFERENCE_FILE, TEST_PHRASES
from statecast_engines.loading.subprocess_executor import DEFAULT_NICE_INCREMENT
from statecast_engines.text import exported_tower
from statecast_engines.text.models import create_text_model
from statecast_engines.text.token_table import TABLE_FILE
from statecast_engines.text.tokenizer import BYTE_TOKENS, clean_phrase

pytestmark = pytest.mark.slow

CONTEXT_LENGTH = 16
# More than one batch, with an empty phrase and one that is truncated.
PHRASES = ["", "open " * 20, "Größe", *(f"open drawer {index}" for index in range(exported_tower.MAX_BATCH_SIZE))]


def create_tokenizer():
    from tokenizers import Tokenizer, models, normalizers, processors

    merges = [("o", "p"), ("e", "n"), ("op", "en"), ("▁", "open")]
    tokens = ["<pad>", "<eos>", *BYTE_TOKENS, *"▁open", *map("".join, merges)]
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, merges, byte_fallback=True))
    tokenizer.add_special_tokens(tokens[:2])
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.post_processor = processors.TemplateProcessing("$A <eos>", special_tokens=[("<eos>", 1)])
    tokenizer.enable_truncation(CONTEXT_LENGTH)
    tokenizer.enable_padding(length=CONTEXT_LENGTH)
    return tokenizer


@pytest.fixture(scope="module")
def toy_tower(tmp_path_factory):
    """The export's directory for each precision, and open_clip's `expected_embeddings` of `PHRASES`."""
    import torch
    from open_clip.transformer import TextTransformer

    from statecast_engines.networks.text_export import write_text_export

    tokenizer = create_tokenizer()
    token_ids = torch.tensor([tokenizer.encode(clean_phrase(phrase)).ids for phrase in PHRASES])
    options = {"width": 128, "heads": 2, "layers": 2, "no_causal_mask": True, "pool_type": "last", "proj_bias": True}
    directories = {}
    for precision in ("int8", "fp32"):
        torch.manual_seed(0)
        text = TextTransformer(CONTEXT_LENGTH, tokenizer.get_vocab_size(), **options).eval().requires_grad_(False)
        for parameter in text.parameters():
            parameter += 0.02 * torch.randn_like(parameter)  # The default biases are zero.
        expected_embeddings = l2_normalize(text(token_ids).numpy())
        directories[precision] = tmp_path_factory.mktemp(precision)
        write_text_export(text, tokenizer, directories[precision], quantize=precision == "int8")
    return SimpleNamespace(directories=directories, expected_embeddings=expected_embeddings)


@pytest.fixture
def exported_configs(toy_tower, empty_cache, monkeypatch):
    """Substitutes the toy tower for every text tower, and lists the configuration of each export."""
    configs = []

    def copy_export(function_name, config, output_directory):
        configs.append(config)
        shutil.copytree(toy_tower.directories[config.precision], output_directory, dirs_exist_ok=True)

    monkeypatch.setattr(export_config, "run_in_subprocess", copy_export)
    return configs


def embed_phrases(phrases, **options):
    with closing(create_text_model(DEFAULT_ENCODER, **options)) as text_model:
        return text_model.embed_phrases(phrases)


def get_worker(text_model):
    return psutil.Process(text_model._executor.run_function("os:getpid"))


@pytest.mark.parametrize(("exact", "max_distance"), [(False, 0.05), (True, 1e-4)])
def test_embeddings_match_open_clip(toy_tower, exported_configs, exact, max_distance):
    distances = np.linalg.norm(embed_phrases(PHRASES, exact=exact) - toy_tower.expected_embeddings, axis=1)
    assert distances.max() < max_distance


@pytest.mark.parametrize(("low_priority", "nice_increment"), [(True, DEFAULT_NICE_INCREMENT), (False, 0)])
def test_one_process_without_torch_serves_every_call(exported_configs, low_priority, nice_increment):
    with closing(create_text_model(DEFAULT_ENCODER, low_priority=low_priority)) as text_model:
        text_model.embed_phrases(["jar"])
        worker = get_worker(text_model)
        text_model.embed_phrases(["door"])
        assert get_worker(text_model) == worker
        assert worker.nice() == min(os.nice(0) + nice_increment, 19)
        assert not text_model._executor.run_function("builtins:eval", "'torch' in __import__('sys').modules")
    assert not worker.is_running()


@pytest.mark.parametrize("file_name", [ONNX_FILE, TABLE_FILE, REFERENCE_FILE])
def test_silently_corrupt_export_is_rebuilt_once(exported_configs, monkeypatch, file_name):
    monkeypatch.setattr(checksums, "MAX_ALWAYS_VERIFIED_BYTES", 0)
    with closing(create_text_model(DEFAULT_ENCODER)) as text_model:
        (directory,) = text_model.prepare_files()
        path = directory / file_name
        status = path.stat()
        content = path.read_bytes()
        path.write_bytes(content[:128] + bytes(len(content) - 128))  # A NumPy header stays valid.
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
        text_model.embed_phrases(["jar"])
    assert len(exported_configs) == 2


def test_intact_export_that_disagrees_with_its_reference_is_refused(toy_tower, tmp_path):
    directory = shutil.copytree(toy_tower.directories["fp32"], tmp_path / "export")
    np.save(directory / REFERENCE_FILE, np.load(directory / REFERENCE_FILE)[::-1])
    with pytest.raises(EngineError, match="fp32 disagrees with the text tower's torch reference"):
        exported_tower.embed_phrases(TEST_PHRASES, directory, "fp32", 1)


def test_failed_int8_arithmetic_falls_back_to_fp32(toy_tower, tmp_path, monkeypatch, caplog):
    def run_with_int8_overflow(inputs, graph_path, compute_mode, thread_count):
        (embeddings,) = run_graph(inputs, graph_path, compute_mode, thread_count)
        return [embeddings * np.nan if compute_mode == "int8" else embeddings]

    monkeypatch.setattr(exported_tower, "has_fast_int8", lambda: True)
    monkeypatch.setattr(exported_tower, "run_graph", run_with_int8_overflow)
    directory = shutil.copytree(toy_tower.directories["int8"], tmp_path / "export")
    embeddings = exported_tower.embed_phrases(PHRASES, directory, "int8", 1)
    assert (embeddings * toy_tower.expected_embeddings).sum(1).min() > exported_tower.MIN_COSINE
    assert "will compute in fp32" in caplog.text
