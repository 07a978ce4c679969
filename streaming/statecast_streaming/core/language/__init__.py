"""Parses instructions into changes, and describes their states for the text encoder."""

from statecast_streaming.core.language.change import Change, Descriptions, get_plain_form
from statecast_streaming.core.language.parser import parse_verb
from statecast_streaming.core.language.questions import parse_question
from statecast_streaming.core.language.tokens import MAX_TEXT_LENGTH
from statecast_streaming.core.language.verbs import VERBS, get_verb_entry

__all__ = [
    "MAX_TEXT_LENGTH",
    "VERBS",
    "Change",
    "Descriptions",
    "get_plain_form",
    "get_verb_entry",
    "parse_question",
    "parse_verb",
]
