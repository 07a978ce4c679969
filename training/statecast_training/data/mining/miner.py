"""Finds, in videos with transcripts, an excerpt for each change that is mentioned."""

import logging
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

from rich.progress import Progress

from statecast_engines.caching.artifact_cache import compute_digest
from statecast_engines.caching.revisions import MINING_REPOSITORY, PINNED_REVISIONS
from statecast_engines.caching.value_cache import ValueCache
from statecast_streaming.core.language import Change
from statecast_streaming.errors import InvalidInput
from statecast_streaming.runtime.chat_replies import IncompleteReply, strip_reasoning
from statecast_training.data.footage.excerpts import MARGIN_SECONDS, Excerpt
from statecast_training.data.mining.change_extraction import (
    ChatMessages,
    CompleteChat,
    extract_changes_by_verb,
    extract_changes_with_model,
)
from statecast_training.data.mining.transcripts import Sentence, read_sentences

NO_MODEL = "none"
API_KEY_VARIABLE = "STATECAST_MINING_KEY"
MAX_SENTENCE_LENGTH = 1000
MAX_CACHED_REPLY_COUNT = 100_000

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ChangeMiner:
    """Extracts changes from sentences with `model`: at `endpoint` if given, or else in this process on `device`.

    `model` is None for the default language model, and `NO_MODEL` to match known verbs without one.
    """

    model: str | None = None
    endpoint: str | None = None
    device: str = "auto"

    def __post_init__(self) -> None:
        if self.endpoint and self.model in (None, "", NO_MODEL):
            raise InvalidInput("--endpoint needs --language-model, the name of a model that it serves")

    def extract_changes(self, sentence: str) -> list[Change]:
        """Return the changes that `sentence` mentions. A model reads its first `MAX_SENTENCE_LENGTH` characters."""
        if self.model == NO_MODEL:
            return extract_changes_by_verb(sentence)
        return extract_changes_with_model(self._get_reply, sentence[:MAX_SENTENCE_LENGTH])

    def _get_reply(self, messages: ChatMessages) -> str:
        """Return the cached reply to `messages`, or else request and cache it."""
        key = compute_digest(*self._model_identity, messages)
        cached_reply = (self._reply_cache.read_value(key) or b"").decode(errors="replace")
        # An entry that is empty or holds only reasoning counts as a cache miss.
        if reply := strip_reasoning(cached_reply):
            return reply
        reply = self._complete_chat(messages)
        self._reply_cache.write_values({key: reply.encode(errors="replace")})
        return reply

    @property
    def _model_name(self) -> str:
        return self.model or MINING_REPOSITORY

    @cached_property
    def _model_identity(self) -> tuple[str, object]:
        """The model's name, and what distinguishes it from other models of that name."""
        if self.endpoint:
            return self._model_name, self.endpoint
        directory = Path(self._model_name)
        if directory.is_dir():
            files = [path for path in directory.resolve().iterdir() if path.is_file()]
            return self._model_name, sorted((str(path), path.stat().st_mtime_ns) for path in files)
        return self._model_name, PINNED_REVISIONS.get(self._model_name)

    @cached_property
    def _reply_cache(self) -> ValueCache:
        return ValueCache("answers", MAX_CACHED_REPLY_COUNT)

    @cached_property
    def _complete_chat(self) -> CompleteChat:
        # Imports are deferred: openai, torch and transformers each take a second or more.
        if self.endpoint:
            from statecast_streaming.runtime.chat_client import ChatClient

            return ChatClient(self.endpoint, self._model_name, os.environ.get(API_KEY_VARIABLE, "")).complete_chat
        if find_spec("transformers") is None:
            raise InvalidInput(
                "a local language model needs the mining extra: run pip install '.[mining]', "
                "or give --endpoint or --language-model none"
            )
        from statecast_training.data.mining.local_model import LocalChatModel
        from statecast_training.training_loop import select_device

        log.info("Mining with %s", self._model_name)
        return LocalChatModel(self._model_name, select_device(self.device)).complete_chat


def mine_excerpts(transcripts: Mapping[Path, Path], miner: ChangeMiner, progress: Progress) -> list[Excerpt]:
    """Return an excerpt for each change that is mentioned. `transcripts` maps each video to its transcript.

    An unreadable transcript is logged and skipped. Raises `IncompleteReply` if the model's reply is unusable.
    """
    excerpts = []
    for video_path, transcript_path in progress.track(transcripts.items(), description="Mining transcripts"):
        try:
            sentences = read_sentences(transcript_path)
        except InvalidInput as error:
            log.warning("Left out: %s", error)
            continue
        video_excerpts = []
        for sentence in sentences:
            try:
                changes = miner.extract_changes(sentence.text)
            except IncompleteReply as error:
                raise IncompleteReply(f"{transcript_path}, sentence at {sentence.start_offset:g} s: {error}") from error
            video_excerpts += [_build_sentence_excerpt(video_path, sentence, change) for change in changes]
        excerpts += _merge_overlapping_excerpts(video_excerpts)
    return excerpts


def _build_sentence_excerpt(video_path: Path, sentence: Sentence, change: Change) -> Excerpt:
    midpoint = (sentence.start_offset + sentence.end_offset) / 2
    start_offset = max(0, midpoint - MARGIN_SECONDS)
    return Excerpt(video_path, change, round(start_offset, 2), round(midpoint + MARGIN_SECONDS, 2))


def _merge_overlapping_excerpts(excerpts: Iterable[Excerpt]) -> list[Excerpt]:
    """Return one video's excerpts in order of their start offsets, with overlapping ones of one change merged."""
    merged: list[Excerpt] = []
    for excerpt in sorted(excerpts, key=lambda excerpt: (str(excerpt.change), excerpt.start_offset)):
        if merged and merged[-1].change == excerpt.change and excerpt.start_offset <= merged[-1].end_offset:
            merged[-1] = replace(merged[-1], end_offset=max(merged[-1].end_offset, excerpt.end_offset))
        else:
            merged.append(excerpt)
    return sorted(merged, key=lambda excerpt: excerpt.start_offset)
