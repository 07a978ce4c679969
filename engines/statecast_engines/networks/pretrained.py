"""Loads open_clip models, and embeds text with those whose text tower is not exported."""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import open_clip
from torch.overrides import TorchFunctionMode

from statecast_engines.caching.hub import download_file
from statecast_engines.caching.revisions import ENCODER_REPOSITORIES
from statecast_engines.engine import EngineError, Float32Array

TEXT_BATCH_SIZE = 32
WEIGHTS_FILE = "open_clip_model.safetensors"


class _SkipRandomInitialization(TorchFunctionMode):
    """The checkpoint overwrites every weight, and initializing them first takes longer than loading it."""

    SKIPPED_FUNCTIONS = frozenset({"uniform_", "normal_", "erfinv_", "kaiming_uniform_", "trunc_normal_"})

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in self.SKIPPED_FUNCTIONS:
            return args[0] if args else kwargs["tensor"]
        return func(*args, **(kwargs or {}))


def load_pretrained(name: str) -> Any:
    """Return a frozen open_clip model. `name` is an architecture and a tag, such as `ViT-B-16-SigLIP2/webli`."""
    architecture, _, tag = name.partition("/")
    if not open_clip.is_pretrained_cfg(architecture, tag):
        raise EngineError(f"open_clip has no model {name!r}; give ARCHITECTURE/TAG from open_clip.list_pretrained()")
    options: dict[str, Any] = {"pretrained": tag}
    if repository := ENCODER_REPOSITORIES.get(name):
        # open_clip takes no revision. Given a path instead of the tag, it also needs the tag's mean and deviation.
        options["pretrained"] = str(download_file(repository, WEIGHTS_FILE))
        options["force_preprocess_cfg"] = open_clip.get_pretrained_cfg(architecture, tag)
    logging.disable(logging.WARNING)
    try:
        with _SkipRandomInitialization():
            model = open_clip.create_model(architecture, **options)
    finally:
        logging.disable(logging.NOTSET)
    return model.eval().requires_grad_(False)


def embed_text(name: str, phrases: list[str]) -> Float32Array:
    """Return a unit vector for each phrase. The text tower of the model `name` stays loaded for later calls."""
    model = _load_text_tower(name)
    tokenize_phrases = _load_tokenizer(name.partition("/")[0])
    batches = tokenize_phrases(phrases).split(TEXT_BATCH_SIZE)
    return np.concatenate([model.encode_text(batch, normalize=True).numpy() for batch in batches])


@cache
def _load_text_tower(name: str) -> Any:
    model = load_pretrained(name)
    del model.visual
    return model


_load_tokenizer = cache(open_clip.get_tokenizer)
