"""Actions, and the records of them in a stream's history."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from statecast_engines.engine import Float32Array
from statecast_engines.formats.anticipator_file import KINDS
from statecast_proto.durations import create_duration
from statecast_proto.v1 import events_pb2 as pb
from statecast_streaming.core.language import MAX_TEXT_LENGTH, Change
from statecast_streaming.core.language.lexicon import get_lemmas
from statecast_streaming.core.language.migration import split_stored_words
from statecast_streaming.core.language.parser import parse_instruction
from statecast_streaming.core.language.refusals import InstructionError, NotEnglishError, UnknownVerbError
from statecast_streaming.errors import InvalidInput

API_KINDS = {kind: pb.Kind.Value(f"KIND_{kind.upper()}") for kind in KINDS}
"""The API's enum value for each kind."""


class ActionSource(StrEnum):
    """How an action became known. The values are stored."""

    REPORTED = "reported"
    """A client reported it."""
    WATCHED = "watched"
    """A watch witnessed its completion."""
    RECOGNISED = "recognised"
    """It was recognised with no watch set."""


class Action(NamedTuple):
    """A verb and its complement in plain form, and one of `KINDS`. The field names are stored."""

    verb: str
    noun: str
    kind: str

    @classmethod
    def parse(cls, verb: str, noun: str = "", kind: str = "", *, lenient: bool = False) -> Action:
        """Parse a report of one action. `noun` may be empty, and `kind` defaults to the verb's.

        Raises InvalidInput for refused words, except that `verb` may be a name that is not in the dictionary, such as
        a robot's skill, and that `kind` admits another language. With `lenient`, for stored reports and captions, all
        refused words are kept unparsed.
        """
        if not any(character.isalnum() for character in verb):
            raise InvalidInput('an action needs a verb, such as "cut"')
        if max(len(verb), len(noun)) > MAX_TEXT_LENGTH:
            raise InvalidInput(f"an action's verb and noun each take at most {MAX_TEXT_LENGTH} characters")
        text = f"{verb} {noun}".strip()
        try:
            parts = parse_instruction(text, require_object=False)
            if len(parts) > 1:
                raise InstructionError(f"names {len(parts)} actions; report each one separately")
            change = Change(*parts[0])
        except InstructionError as error:
            change = Change(*split_stored_words(text))
            has_unknown_verb = isinstance(error, UnknownVerbError) and error.word == change.verb
            is_foreign = isinstance(error, NotEnglishError) or (has_unknown_verb and not _is_skill_name(change))
            is_accepted = bool(kind) if is_foreign else has_unknown_verb
            if not (lenient or is_accepted):
                advice = ". To keep these words, give the action's kind" if is_foreign else ""
                raise InvalidInput(f"{text!r} {error}{advice}") from error
        return cls(change.verb, change.complement, kind or change.entry.kind)

    @classmethod
    def from_change(cls, change: Change) -> Action:
        """Return the action of a simple change. Its `noun` includes the source and the destination."""
        return cls(change.verb, change.complement, change.entry.kind)

    def to_change(self) -> Change:
        """Return the simple change that this action completes."""
        return Change(self.verb, self.noun)


def _is_skill_name(change: Change) -> bool:
    """Return whether a verb that is not in the dictionary is more likely an identifier than another language's."""
    has_infinitive_suffix = change.verb.endswith(("ar", "er", "ir", "re", "en"))
    has_english_object = any(map(get_lemmas, change.complement.split()))
    return str(change).isascii() and (has_english_object or not has_infinitive_suffix)


@dataclass(frozen=True)
class ActionRecord:
    """One entry of a stream's history. Offsets are media time in seconds."""

    action: Action
    start_offset: float | None
    """None for a report on a stream that has had no video."""
    offset: float
    """When the action became known."""
    source: str
    """The value of an `ActionSource`."""
    mean_embedding: Float32Array | None = field(default=None, compare=False)
    """The normalized mean embedding of its frames, if there were any."""
    confirmed_by: str = ""
    """The name of the verifier that confirmed a watched action, if one did."""

    def to_message(self) -> pb.Action:
        """Return the record as the API shows it."""
        return pb.Action(
            verb=self.action.verb,
            noun=self.action.noun,
            kind=API_KINDS[self.action.kind],
            reported=self.source == ActionSource.REPORTED,
            start_offset=None if self.start_offset is None else create_duration(self.start_offset),
            confirmed_by=self.confirmed_by,
        )
