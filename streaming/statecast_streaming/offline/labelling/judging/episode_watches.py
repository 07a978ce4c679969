"""Parses the watches of episodes, and pairs them with the demonstrations that teach them."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.core.language import Change
from statecast_streaming.core.states.geometry import Box
from statecast_streaming.errors import InvalidInput
from statecast_streaming.offline.labelling.episodes import Episode
from statecast_streaming.runtime.models import Models
from statecast_streaming.runtime.watch_arguments import parse_watch_argument
from statecast_streaming.runtime.watch_drafts import parse_watch_draft
from statecast_streaming.storage.change_file import WatchDraft

type WatchKey = tuple[Change, Box | None]
"""A change and its region. A demonstration teaches the watches that have its key."""


class EpisodeWatch(NamedTuple):
    """A valid watch whose words are not yet embedded, since most episodes need only a few of its phrases."""

    message: api.Watch
    draft: WatchDraft

    @property
    def key(self) -> WatchKey:
        """What identifies the watch among those that are taught."""
        return self.draft.change, self.draft.region


class TaughtWatch(NamedTuple):
    """A watch and the episodes that demonstrate it."""

    watch: EpisodeWatch
    episodes: list[Episode]


class WatchParser:
    """A demonstrated watch may have any words, since they are only its name. Creating it raises `InvalidInput`."""

    def __init__(self, models: Models, demonstrations: Sequence[Episode]) -> None:
        self._models = models
        self.taught_watches: dict[WatchKey, TaughtWatch] = {}
        for episode in demonstrations:
            watch = self._parse_demonstration(episode)
            taught_watch = self.taught_watches.setdefault(watch.key, TaughtWatch(watch, []))
            taught_watch.episodes.append(episode)

    def parse_watch(self, text: str, *, is_task: bool) -> EpisodeWatch:
        """Return the watch for a `--watch` value or, with `is_task`, for words. Raises `InvalidInput`."""
        if self.taught_watches:
            with suppress(InvalidInput):  # A chat verifier accepts some text that is not a valid name.
                watch = self._parse_text(text, is_task=is_task, for_teaching=True)
                if watch.key in self.taught_watches:
                    return watch
        return self._parse_text(text, is_task=is_task, for_teaching=False)

    def parse_episode(self, episode: Episode) -> tuple[dict[str, EpisodeWatch], dict[str, str]]:
        """Return the episode's usable watches, and why each other one is refused, by their text."""
        watches = {}
        errors = {}
        for text in episode.watches:
            try:
                watches[text] = self.parse_watch(text, is_task=episode.has_task_watches)
            except InvalidInput as error:
                errors[text] = str(error)
        return watches, errors

    def _parse_demonstration(self, episode: Episode) -> EpisodeWatch:
        (text,) = episode.watches
        try:
            return self._parse_text(text, is_task=episode.has_task_watches, for_teaching=True)
        except InvalidInput as error:
            advice = " (--watch replaces its task)" if episode.has_task_watches else ""
            raise InvalidInput(f"cannot teach from {episode.name}{advice}: {error}") from error

    def _parse_text(self, text: str, *, is_task: bool, for_teaching: bool) -> EpisodeWatch:
        models = self._models
        options = {"for_teaching": for_teaching, "accepts_any_text": models.accepts_any_text}
        message = api.Watch(change=text) if is_task else parse_watch_argument(text, **options)
        patch_probes = models.state_model.patch_probes
        draft = parse_watch_draft(message, models.encoder.name, patch_probes, lenient=False, **options)
        return EpisodeWatch(message, draft)
