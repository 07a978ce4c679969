"""Downloads a SigLIP 2 text tower and its tokenizer, and exports them."""

from pathlib import Path
from typing import Any

import numpy as np
import open_clip
import torch
from open_clip.tokenizer import get_clean_fn
from tokenizers import Tokenizer

from statecast_engines.caching.hub import download_file
from statecast_engines.loading.export_config import ONNX_FILE, REFERENCE_FILE, TEST_PHRASES, TextExportConfig
from statecast_engines.networks.downloads import repair_encoder_files
from statecast_engines.networks.export import BATCH_AXIS, export_network
from statecast_engines.networks.pretrained import load_pretrained
from statecast_engines.networks.text import TextTower
from statecast_engines.networks.weight_quantization import convert_weights_to_int8
from statecast_engines.text.token_table import PADDING_ID, save_token_table
from statecast_engines.text.tokenizer import save_tokenizer

TOKENIZER_FILE = "tokenizer.json"
FP32_LAYER_NAMES = ("project",)


def export_text_model(config: TextExportConfig, output_directory: Path) -> None:
    """Repair the encoder's downloaded files, then export its text tower to `output_directory`."""
    repair_encoder_files(config.encoder_name)
    text = load_pretrained(config.encoder_name).text
    write_text_export(text, load_tokenizer(config.encoder_name), output_directory, quantize=config.precision == "int8")


def load_tokenizer(encoder_name: str) -> Tokenizer:
    """Return the whole tokenizer. open_clip's own needs transformers, and a config.json that the repositories lack."""
    text_config = open_clip.get_model_config(encoder_name.partition("/")[0])["text_cfg"]
    tokenizer = Tokenizer.from_file(str(download_file(text_config["hf_tokenizer_name"], TOKENIZER_FILE)))
    tokenizer.enable_truncation(text_config["context_length"])
    tokenizer.enable_padding(pad_id=PADDING_ID, length=text_config["context_length"])
    return tokenizer


def write_text_export(text: Any, tokenizer: Tokenizer, output_directory: Path, *, quantize: bool) -> None:
    """Write the tokenizer, and the open_clip tower `text`'s token table, graph and embeddings of the test phrases."""
    clean_phrase = get_clean_fn("canonicalize")
    token_ids = torch.tensor([tokenizer.encode(clean_phrase(phrase)).ids for phrase in TEST_PHRASES])
    np.save(output_directory / REFERENCE_FILE, torch.nn.functional.normalize(text(token_ids), dim=-1).numpy())
    save_tokenizer(tokenizer, output_directory)
    save_token_table(text.token_embedding.weight.numpy(), output_directory, quantize=quantize)
    tower = TextTower(text)
    if quantize:
        convert_weights_to_int8(tower, FP32_LAYER_NAMES)
    export_network(tower, [text.token_embedding(token_ids)], output_directory / ONNX_FILE, (BATCH_AXIS,))
