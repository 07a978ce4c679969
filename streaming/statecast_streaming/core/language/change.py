"""A parsed instruction, and the descriptions of its states."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from statecast_proto.v1 import events_pb2 as pb
from statecast_streaming.core.language.complements import Roles, assign_roles, canonicalize_phrase
from statecast_streaming.core.language.lexicon import join_without_fillers
from statecast_streaming.core.language.parser import Part, parse_instruction
from statecast_streaming.core.language.refusals import InstructionError, check_literal
from statecast_streaming.core.language.tokens import MAX_TEXT_LENGTH, normalize_text, split_words
from statecast_streaming.core.language.verbs import SYNONYMS, VerbEntry, get_verb_entry, inflect_verb
from statecast_streaming.errors import InvalidInput

STATE_TEMPLATES = ("a photo of a {state} {noun}.", "{state} {noun}", "the {noun} is {state}")
OBJECT_TEMPLATES = ("a photo of a {noun}.", "{noun}")
ANY_TEXT_ADVICE = "With --verifier URL, such text is accepted as it is"


class Descriptions(NamedTuple):
    """Phrases for the text encoder. Each group is averaged."""

    noun: tuple[str, ...]
    initial: tuple[str, ...]
    transitioning: tuple[str, ...]
    end: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Change:
    """One action, or the last action of a compound instruction together with those before it.

    Changes compare by meaning: "shut drawer" equals "close drawer", and "put cup into sink" equals "place cup in sink".
    """

    verb: str
    """The base form with its particle. Empty for a literal: words that name a change and are not parsed."""
    complement: str
    """The object with its prepositional phrases, such as "cup in sink", or the words of a literal."""
    preceding: tuple[Change, ...] = ()
    error: str = ""
    """Why the stored words of a literal cannot be tracked."""
    text: str = ""
    """The text that it was parsed from, if any."""

    @classmethod
    def parse(cls, text: str, *, drop_qualifiers: bool = False) -> Change:
        """Parse an English instruction. Raises InvalidInput with the cause and a rewording.

        `drop_qualifiers` omits durations, counts and "until" clauses, for text that only labels a video.
        """
        if len(text) > MAX_TEXT_LENGTH:
            raise InvalidInput(f"{text[:20]!r}... is longer than {MAX_TEXT_LENGTH} characters")
        try:
            parts = parse_instruction(text, drop_qualifiers=drop_qualifiers)
        except InstructionError as error:
            raise InvalidInput(f"{text!r} {error}") from error
        change = cls(*parts[-1], tuple(cls(*part) for part in parts[:-1]), text=text)
        # Plain forms are stored and sent to clients, so each must parse to the change that it came from.
        plain_form = str(change)
        if len(plain_form) > MAX_TEXT_LENGTH:
            raise InvalidInput(f"{text!r} is longer than {MAX_TEXT_LENGTH} characters in full; split it into steps")
        if plain_form != text and not _parses_to(plain_form, parts):
            raise InvalidInput(
                f"{text!r} is ambiguous in its plain form, {plain_form!r}; name the object in other words"
            )
        return change

    @classmethod
    def parse_stored(cls, text: str) -> Change:
        """Like `parse`, but refused words give a literal whose `error` says why."""
        try:
            return cls.parse(text)
        except InvalidInput as error:
            return cls("", " ".join(normalize_text(text).split()), error=str(error), text=text)

    @classmethod
    def parse_watch(cls, text: str, *, accepts_any_text: bool) -> Change:
        """Parse the only definition of a watch or a step. Text that cannot be tracked gives a literal with an `error`.

        With `accepts_any_text`, a verifier reads the text itself, so nearly all refused text gives a valid literal.
        Text that parses gives the same change either way, so ids do not depend on the verifier.
        """
        change = cls.parse_stored(text)
        if not change.error:
            return change
        try:
            check_literal(text)
        except InstructionError as error:
            return replace(change, error=f"{text[:MAX_TEXT_LENGTH]!r} {error}") if accepts_any_text else change
        return replace(change, error="" if accepts_any_text else f"{change.error}. {ANY_TEXT_ADVICE}")

    @classmethod
    def parse_name(cls, text: str) -> Change:
        """Like `parse`, but refused words give a literal. For a watch that is defined by descriptions or teaching."""
        return replace(cls.parse_stored(text), error="")

    def __str__(self) -> str:
        return ", then ".join(f"{part.verb} {part.complement}".strip() for part in self.parts)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Change) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @cached_property
    def _key(self) -> tuple[str, ...]:
        if not self.verb:
            return (join_without_fillers(split_words(self.complement)),)
        preceding_keys = (field for part in self.preceding for field in part._key)
        phrases = map(canonicalize_phrase, (self.source, self.destination))
        return (*preceding_keys, SYNONYMS.get(self.verb, self.verb), self.noun, *phrases)

    @cached_property
    def _roles(self) -> Roles:
        return assign_roles(self.verb, self.complement) if self.verb else Roles(self.complement, "", "")

    @property
    def instruction(self) -> str:
        """The user's text word for word, or the plain form of a change that was not parsed from text."""
        return self.text or str(self)

    @property
    def parts(self) -> tuple[Change, ...]:
        """The simple changes, in the order in which they must happen."""
        return (*self.preceding, Change(self.verb, self.complement)) if self.preceding else (self,)

    @property
    def noun(self) -> str:
        """The object that changes."""
        return self._roles.noun

    @property
    def source(self) -> str:
        """Where the object comes from, such as "from drawer". May be empty."""
        return self._roles.source

    @property
    def destination(self) -> str:
        """Where the object goes, such as "in sink". May be empty."""
        return self._roles.destination

    @property
    def entry(self) -> VerbEntry:
        """The verb's row. A compound or a literal has no axis and no inverse."""
        entry = get_verb_entry(self.verb)
        return entry._replace(axis="", inverse="") if self.preceding else entry

    def get_inverse(self) -> Change | None:
        """Return the change that undoes this one, if the verb has an inverse."""
        return Change(self.entry.inverse, self.complement) if self.entry.inverse else None

    def build_descriptions(self) -> Descriptions:
        """Return the default descriptions. Those of a compound are its last part's."""

        def format_phrases(templates: tuple[str, ...], state: str = "") -> tuple[str, ...]:
            return tuple(template.format(state=state, noun=self.complement) for template in templates)

        return Descriptions(
            format_phrases(OBJECT_TEMPLATES),
            format_phrases(STATE_TEMPLATES, self.entry.before),
            (f"{inflect_verb(self.entry.verb, 'ing')} a {self.complement}",),
            format_phrases(STATE_TEMPLATES, self.entry.after),
        )

    def to_interpretation(self) -> pb.Interpretation:
        """Return the structure as the API shows it. A literal is one part with an empty verb."""
        if self.error:
            return pb.Interpretation(error=self.error)
        return pb.Interpretation(
            parts=[
                pb.InstructionPart(verb=part.verb, noun=part.noun, destination=part.destination, source=part.source)
                for part in self.parts
            ]
        )


def get_plain_form(text: str) -> str:
    """Return the plain form of `text`, as `WatchState.change` shows it."""
    return str(Change.parse_stored(text))


def _parses_to(text: str, expected_parts: list[Part]) -> bool:
    try:
        return parse_instruction(text) == expected_parts
    except InstructionError:
        return False
