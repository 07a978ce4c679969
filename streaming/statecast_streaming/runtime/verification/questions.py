"""Parses the text that a caller asks a verifier about."""

from statecast_streaming.core.language import parse_question
from statecast_streaming.core.states.geometry import Box
from statecast_streaming.core.verification.messages import Question
from statecast_streaming.errors import InvalidInput
from statecast_streaming.runtime.watch_drafts import parse_watch_words


def build_question(text: str, region: Box | None = None, *, accepts_any_text: bool) -> Question:
    """Return the question for an instruction, a state or a yes-no question. Raises `InvalidInput`."""
    try:
        change = parse_question(text)
    except InvalidInput:
        if not accepts_any_text:
            raise
        change = parse_watch_words(text, accepts_any_text=True)
    return Question(text, change, region=region)
