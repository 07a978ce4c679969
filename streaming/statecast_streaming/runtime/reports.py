"""Validates a `ReportAction` request, and parses its words into actions. It needs no model."""

from typing import NamedTuple

from statecast_proto.durations import seconds_of
from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.core.anticipation.actions import Action
from statecast_streaming.core.language import Change
from statecast_streaming.core.language.complements import DIRECTIONS
from statecast_streaming.core.language.lexicon import FUNCTION_WORDS
from statecast_streaming.core.language.parser import parse_instruction
from statecast_streaming.core.language.refusals import InstructionError
from statecast_streaming.errors import InvalidInput

MAX_OFFSET_SECONDS = 1e9
PARTICLES = FUNCTION_WORDS | DIRECTIONS


class Report(NamedTuple):
    """What a client says was done."""

    actions: list[Action]
    """One for each part of the instruction, in order."""
    start_offset: float | None
    """Seconds of media time, or None for the last analysed frame."""

    def to_interpretation(self) -> pb.Interpretation:
        """Return how the words were parsed, as a watch shows it."""
        interpretations = [action.to_change().to_interpretation() for action in self.actions]
        return pb.Interpretation(parts=[part for interpretation in interpretations for part in interpretation.parts])


def parse_report(request: api.ReportActionRequest, *, accepts_any_text: bool, lenient: bool = False) -> Report:
    """Return the report in `request`, or raise `InvalidInput`.

    `accepts_any_text` is as for a watch. With `lenient`, for a recorded request, refused words are kept unparsed.
    """
    start_offset = seconds_of(request.start_offset) if request.HasField("start_offset") else None
    if start_offset is not None and not 0 <= start_offset < MAX_OFFSET_SECONDS:
        raise InvalidInput(
            f"start_offset must be at least 0 and less than {MAX_OFFSET_SECONDS:g} seconds; got {start_offset:g}"
        )
    if _is_instruction(request):
        change = Change.parse_watch(request.verb, accepts_any_text=accepts_any_text)
        if not change.error:
            return Report([Action.from_change(part) for part in change.parts], start_offset)
        if not (lenient or _parses_without_object(request.verb)):
            raise InvalidInput(change.error)
    if request.kind not in pb.Kind.values():
        raise InvalidInput(f"{request.kind} is not a kind of change")
    kind = pb.Kind.Name(request.kind).removeprefix("KIND_").lower() if request.kind else ""
    return Report([Action.parse(request.verb, request.noun, kind, lenient=lenient)], start_offset)


def _is_instruction(request: api.ReportActionRequest) -> bool:
    """Return whether `verb` is the only description, and is more than a verb with particles, such as "switch on"."""
    later_words = request.verb.lower().split()[1:]
    return not request.noun and not request.kind and not PARTICLES.issuperset(later_words)


def _parses_without_object(text: str) -> bool:
    """Return whether `text` is one action that changes no object, such as "walk to the table". No watch takes it."""
    try:
        return len(parse_instruction(text, require_object=False)) == 1
    except InstructionError:
        return False
