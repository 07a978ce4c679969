"""Verifies an encoder's downloaded files, and repairs them, before they are used."""

from pathlib import Path

import open_clip

from statecast_engines.caching.hub import repair_cached_files
from statecast_engines.engine import Float32Array
from statecast_engines.loading.export_config import EncoderExportConfig
from statecast_engines.networks import export, pretrained


def export_encoder(config: EncoderExportConfig, output_directory: Path) -> None:
    """Repair the encoder's downloaded files, then export it to `output_directory`."""
    repair_encoder_files(config.encoder_name)
    export.export_encoder(config, output_directory)


def embed_text(name: str, phrases: list[str]) -> Float32Array:
    """Repair the encoder's downloaded files, then return a unit vector for each phrase."""
    repair_encoder_files(name)
    return pretrained.embed_text(name, phrases)


def repair_encoder_files(name: str) -> bool:
    """Download again any corrupt weights or tokenizer of the open_clip model `name`. Return True if there were any."""
    architecture, _, tag = name.partition("/")
    text_config = (open_clip.get_model_config(architecture) or {}).get("text_cfg", {})
    weights_source = open_clip.get_pretrained_cfg(architecture, tag).get("hf_hub")
    sources = filter(None, (weights_source, text_config.get("hf_tokenizer_name")))
    repositories = {"/".join(source.split("/")[:2]) for source in sources}
    repaired_repositories = [repository for repository in repositories if repair_cached_files(repository)]
    return bool(repaired_repositories)
