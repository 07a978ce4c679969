"""Validates a `Watch` message and parses it into a draft: everything about a watch except its text embeddings."""

import re

from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.core.language import MAX_TEXT_LENGTH, Change, Descriptions
from statecast_streaming.core.language.migration import compute_stored_id
from statecast_streaming.core.states.frame_features import PatchProbes
from statecast_streaming.core.states.geometry import is_in_frame
from statecast_streaming.errors import InvalidInput
from statecast_streaming.storage.change_file import WatchDraft, parse_change_file


def parse_watch_draft(
    watch: api.Watch,
    encoder_name: str,
    patch_probes: PatchProbes,
    *,
    lenient: bool,
    for_teaching: bool,
    accepts_any_text: bool = False,
) -> WatchDraft:
    """Return the draft of `watch`, or raise `InvalidInput`. See `Models.build_watch_specs` for the two options.

    A taught watch must have been made with `encoder_name` and `patch_probes`. With `accepts_any_text`, which the
    verifier determines, refused words give a literal.
    """
    if len(watch.id) > MAX_TEXT_LENGTH:
        raise InvalidInput(f"a watch's id takes at most {MAX_TEXT_LENGTH} characters")
    if watch.HasField("taught"):
        draft = parse_change_file(watch.taught, encoder_name, patch_probes)
    else:
        change = _parse_change(watch, lenient=lenient, for_teaching=for_teaching, accepts_any_text=accepts_any_text)
        draft = WatchDraft.from_change(change)
        if lenient:
            draft = draft._replace(default_id=compute_stored_id(watch.change))
    if watch.HasField("descriptions"):
        draft = draft._replace(descriptions=_parse_descriptions(watch, draft))
    if watch.HasField("region"):
        draft = draft._replace(region=(watch.region.left, watch.region.top, watch.region.right, watch.region.bottom))
    if draft.region and not is_in_frame(draft.region):
        raise InvalidInput("a region is fractions of the frame, with 0 <= left < right <= 1 and 0 <= top < bottom <= 1")
    return draft


def parse_watch_words(text: str, *, accepts_any_text: bool = False) -> Change:
    """Parse the words of a watch that has nothing else to define it. Raises `InvalidInput`."""
    change = Change.parse_watch(text, accepts_any_text=accepts_any_text)
    if not change.error:
        return change
    if accepts_any_text or not _is_valid_name(text, is_described=False):
        raise InvalidInput(change.error)
    raise InvalidInput(f"{change.error}. Or give the watch descriptions or teach it, to keep these words as its name")


def parse_watch_name(text: str, *, is_described: bool) -> Change:
    """Parse the words of a watch that is described or about to be taught. Words that do not parse give a literal."""
    return Change.parse_name(text) if _is_valid_name(text, is_described=is_described) else Change.parse(text)


def _parse_change(watch: api.Watch, *, lenient: bool, for_teaching: bool, accepts_any_text: bool) -> Change:
    is_described = watch.HasField("descriptions")
    if for_teaching or is_described:
        return parse_watch_name(watch.change, is_described=is_described)
    if lenient:
        return Change.parse_watch(watch.change, accepts_any_text=accepts_any_text)
    return parse_watch_words(watch.change, accepts_any_text=accepts_any_text)


def _parse_descriptions(watch: api.Watch, draft: WatchDraft) -> Descriptions:
    texts = (watch.descriptions.initial, watch.descriptions.transitioning, watch.descriptions.end)
    if not all(any(map(str.isalnum, text)) for text in texts):
        raise InvalidInput("descriptions need all three of initial, transitioning and end")
    if max(map(len, texts)) > MAX_TEXT_LENGTH:
        raise InvalidInput(f"a description is longer than {MAX_TEXT_LENGTH} characters")
    initial, transitioning, end = texts
    # A literal has no parsed object, so the descriptions of the two states are used as its noun phrases.
    noun_phrases = draft.descriptions.noun if draft.change.verb else (initial, end)
    return Descriptions(noun_phrases, (initial,), (transitioning,), (end,))


def _is_valid_name(text: str, *, is_described: bool) -> bool:
    """One ASCII word with no descriptions is more likely a mistyped watch id than the name of a new watch."""
    word_count = len(re.findall(r"[^\W_]+", text))
    min_word_count = 1 if is_described or not text.isascii() else 2
    return word_count >= min_word_count and len(text) <= MAX_TEXT_LENGTH
