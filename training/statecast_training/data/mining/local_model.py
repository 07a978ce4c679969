"""Runs a chat model in this process, with `transformers`."""

import copy
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import try_to_load_from_cache
from jinja2 import TemplateError

from statecast_engines.caching.hub import repair_cached_files
from statecast_engines.caching.revisions import PINNED_REVISIONS
from statecast_streaming.errors import InvalidInput
from statecast_streaming.runtime.chat_replies import IncompleteReply, strip_reasoning
from statecast_training.data.mining.change_extraction import ChatMessages

# Enough for several changes. A small model that continues past them only repeats itself.
MAX_REPLY_TOKEN_COUNT = 24

# The progress bar for loading weights would garble the command's own progress bars. Download bars are not affected.
transformers.logging.set_tqdm_hook(lambda create_bar, args, kwargs: create_bar(*args, **kwargs | {"disable": True}))


class LocalChatModel:
    """A causal language model with a chat template. `name` is a directory or a Hugging Face repository.

    Only safetensors weights are loaded, and no code from the repository runs. Raises `InvalidInput` if loading fails.
    """

    def __init__(self, name: str, device: torch.device) -> None:
        self._name = name
        self._device = device
        try:
            self._tokenizer, model = _load_pretrained(name, device)
        except Exception as error:  # Each file format and each library has its own error types.
            cause = " ".join(str(error).split())[:300]
            raise InvalidInput(f"cannot load the language model {name}: {cause}") from error
        self._model = model.to(device)
        self._prefix_token_ids: list[int] = []
        self._prefix_cache: Any = None

    @torch.inference_mode()
    def complete_chat(self, messages: ChatMessages) -> str:
        """Return the greedily decoded reply, without reasoning. Raises `IncompleteReply` if that is empty."""
        token_ids = self._tokenize_messages(messages)
        input_ids = torch.tensor([token_ids], device=self._device)
        output_ids = self._model.generate(
            input_ids,
            attention_mask=torch.ones_like(input_ids),
            cache=self._copy_prefix_cache(messages, token_ids),
            do_sample=False,
            min_new_tokens=1,
            max_new_tokens=MAX_REPLY_TOKEN_COUNT,
            pad_token_id=self._tokenizer.eos_token_id,
        )
        reply = strip_reasoning(self._tokenizer.decode(output_ids[0, len(token_ids) :], skip_special_tokens=True))
        if not reply:
            raise IncompleteReply(f"the reply of {self._name} is empty, or holds only reasoning")
        return reply

    def _tokenize_messages(self, messages: ChatMessages) -> list[int]:
        try:
            encoding = self._tokenizer.apply_chat_template(messages, add_generation_prompt=True, enable_thinking=False)
        except TemplateError as error:
            raise InvalidInput(f"the chat template of {self._name} refuses the prompt: {error}") from error
        return list(encoding["input_ids"])

    def _copy_prefix_cache(self, messages: ChatMessages, token_ids: list[int]) -> Any:
        """Return the attention cache for the tokens before the last message's content, which all prompts share."""
        empty_prompt_ids = self._tokenize_messages([*messages[:-1], {**messages[-1], "content": ""}])
        prefix_token_ids = []
        for token_id, empty_prompt_id in zip(token_ids[:-1], empty_prompt_ids, strict=False):
            if token_id != empty_prompt_id:
                break
            prefix_token_ids.append(token_id)
        if not prefix_token_ids:
            return None
        if prefix_token_ids != self._prefix_token_ids:
            output = self._model(torch.tensor([prefix_token_ids], device=self._device), use_cache=True)
            self._prefix_cache = output.get("cache")
            self._prefix_token_ids = prefix_token_ids
        return copy.deepcopy(self._prefix_cache)  # `generate` appends to the cache that it is given.


def _load_pretrained(name: str, device: torch.device) -> tuple[Any, Any]:
    """Return the tokenizer and the model. A pinned model whose files are all cached is loaded without a request."""
    revision = PINNED_REVISIONS.get(name)
    if not Path(name).is_dir():
        repair_cached_files(name)
    is_cached = revision is not None and all(
        isinstance(try_to_load_from_cache(name, filename, revision=revision), str)
        for filename in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
    )
    options: dict[str, Any] = {"revision": revision, "local_files_only": is_cached, "trust_remote_code": False}
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)
    if not tokenizer.chat_template:
        raise ValueError("it has no chat template; give an instruction-tuned model")
    dtype = torch.float32 if device.type == "cpu" else "auto"  # Most CPUs emulate 16-bit floats, very slowly.
    model_class: Any = transformers.AutoModelForCausalLM  # Its annotations ignore `output_loading_info`.
    model, loading_info = model_class.from_pretrained(
        name, dtype=dtype, use_safetensors=True, output_loading_info=True, **options
    )
    if loading_info["missing_keys"]:  # transformers would use random values for them.
        raise ValueError(f"its weights lack {min(loading_info['missing_keys'])}")
    return tokenizer, model
