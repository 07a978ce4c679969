"""A chat model's reply: its text without reasoning, and the probabilities of its tokens."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from statecast_streaming.errors import StatecastError

REASONING_START = re.compile(r"<think(?:ing)?>|\[THINK\]|<\|channel\|>analysis")
# A chat template may put the opening tag in the prompt, so a closing tag counts without one.
REASONING_END = re.compile(r"</think(?:ing)?>|\[/THINK\]|<\|channel\|>final<\|message\|>")
# Some servers return the tokenizer's own symbols for a space and a line feed.
TOKENIZER_SYMBOLS = str.maketrans("\u0120\u2581\u010a", "  \n")
MALFORMED_JSON_ERRORS = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)
"""What reading a response of an unexpected structure raises."""


class IncompleteReply(StatecastError):
    """A chat model's reply is empty, holds only reasoning, or was truncated. Other prompts may still succeed."""


class Token(NamedTuple):
    """A piece of text, and the model's probability of generating it at one position."""

    text: str
    probability: float


class TokenChoice(NamedTuple):
    """The token that was generated at one position, and the most probable others."""

    chosen: Token
    alternatives: tuple[Token, ...]


class ChatReply(NamedTuple):
    """One choice of a chat completion."""

    text: str
    finish_reason: str = "stop"
    token_choices: tuple[TokenChoice, ...] = ()
    """Empty if the server sent no valid log-probabilities. Unlike `text`, they may include the reasoning."""

    @classmethod
    def from_choice(cls, choice: Mapping[str, Any]) -> Self:
        """Parse an element of a response's `choices`. Raises one of `MALFORMED_JSON_ERRORS`."""
        # vLLM, llama.cpp and Ollama put reasoning in other fields of the message, unless it is inline.
        content = choice["message"].get("content") or ""
        if isinstance(content, list):
            content = "".join(part["text"] for part in content if part["type"] == "text")
        try:
            token_choices = tuple(map(_parse_token_choice, choice["logprobs"]["content"]))
        except MALFORMED_JSON_ERRORS:
            token_choices = ()
        return cls(strip_reasoning(content), choice.get("finish_reason") or "", token_choices)


def strip_reasoning(text: str) -> str:
    """Return the answer that follows any inline reasoning in `text`. It is empty if the reasoning never ends."""
    after_reasoning = REASONING_END.split(text)[-1]
    return REASONING_START.split(after_reasoning)[0].strip()


def _parse_token_choice(entry: Mapping[str, Any]) -> TokenChoice:
    others = [other for other in entry.get("top_logprobs") or [] if other["token"] != entry["token"]]
    return TokenChoice(_parse_token(entry), tuple(map(_parse_token, others)))


def _parse_token(entry: Mapping[str, Any]) -> Token:
    log_probability = entry["logprob"]
    if log_probability is None:  # JSON has no negative infinity.
        log_probability = -math.inf
    if math.isnan(log_probability):
        raise ValueError("a log-probability is NaN")
    return Token(entry["token"].translate(TOKENIZER_SYMBOLS), math.exp(min(log_probability, 0)))
