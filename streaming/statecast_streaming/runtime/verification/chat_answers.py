"""Converts a chat model's reply into the probabilities of the phases."""

import re
from collections.abc import Sequence

import numpy as np

from statecast_streaming.core.states.phases import BACKGROUND, END, INITIAL, TRANSITIONING
from statecast_streaming.core.verification.messages import PhaseProbabilities
from statecast_streaming.runtime.chat_replies import ChatReply, TokenChoice

PHASES_BY_WORD = {"absent": BACKGROUND, "before": INITIAL, "during": TRANSITIONING, "done": END}
UNFINISHED_PHASES = [BACKGROUND, INITIAL, TRANSITIONING]
FIXED_CONFIDENCE = 0.9
"""The probability of the reply's word if the server sends no log-probabilities. The other words share the rest."""

MARKUP_CHARACTERS = " \t\r\n*_#`\"'\u201c\u2018:"
FIRST_WORD = re.compile(
    rf"(?:[{MARKUP_CHARACTERS}]|<[\w|]+>|(?:final )?answer)*+(?P<word>{'|'.join(PHASES_BY_WORD)})(?![^\W_])",
    re.IGNORECASE | re.ASCII,
)
# What may follow "done" and retract it: a question mark, another answer, or a negation or hedge in the same sentence.
RETRACTION = re.compile(
    r"\W*?\?|\W*(?:absent|before|during|not)\b|\W*(?:no|false|0)\W*$"
    r"|[^.!\n]*?(?:n['\u2019]t\b|\bno\b(?! \w)|\b(?:not|never|false|unless|but|or|if|maybe|almost|nearly|part\w*ly)\b)",
    re.IGNORECASE,
)


def parse_answer(reply: ChatReply) -> PhaseProbabilities | None:
    """Return the phases' probabilities, or None if the reply starts with none of the words or retracts its word."""
    match = FIRST_WORD.match(reply.text)
    if not match:
        return None
    word = match["word"].lower()
    phase = PHASES_BY_WORD[word]
    if phase == END and RETRACTION.match(reply.text, match.end()):
        return None
    token_choices = _find_word_tokens(reply, *match.span("word"))
    if token_choices and all(choice.chosen.probability for choice in token_choices):
        return _compute_probabilities(token_choices, phase)
    other_probability = (1 - FIXED_CONFIDENCE) / (len(PHASES_BY_WORD) - 1)
    return tuple(FIXED_CONFIDENCE if index == phase else other_probability for index in range(len(PHASES_BY_WORD)))


def _find_word_tokens(reply: ChatReply, start_index: int, end_index: int) -> list[TokenChoice]:
    """Return the choices whose tokens overlap `reply.text[start_index:end_index]`, or none if the texts differ."""
    generated_text = "".join(choice.chosen.text for choice in reply.token_choices)
    text_index = generated_text.rfind(reply.text)  # The reasoning comes first, and may contain the same text.
    if text_index < 0:
        return []
    word_tokens = []
    token_end_index = -text_index
    for choice in reply.token_choices:
        token_start_index = token_end_index
        token_end_index += len(choice.chosen.text)
        if token_start_index < end_index and token_end_index > start_index:
            word_tokens.append(choice)
    return word_tokens


def _compute_probabilities(token_choices: Sequence[TokenChoice], chosen_phase: int) -> PhaseProbabilities:
    """Follow the tokens of the chosen word, and add each alternative's probability to the word that it starts.

    Markup says nothing about the answer, so its probability is left out. That of all other text, such as "not", is
    shared by the phases other than END.
    """
    probabilities = np.zeros(len(PHASES_BY_WORD))
    markup_probability = 0.0
    prefix = ""
    prefix_probability = 1.0
    for chosen, alternatives in token_choices:
        for alternative in alternatives:
            text = (prefix + alternative.text).strip(MARKUP_CHARACTERS).rstrip(".,").lower()
            phases = [phase for word, phase in PHASES_BY_WORD.items() if word.startswith(text)]
            if not text:
                markup_probability += prefix_probability * alternative.probability
            elif len(phases) == 1:
                probabilities[phases] += prefix_probability * alternative.probability
        prefix += chosen.text
        prefix_probability *= chosen.probability
    probabilities[chosen_phase] += prefix_probability
    other_probability = max(1 - markup_probability - probabilities.sum(), 0)
    probabilities[UNFINISHED_PHASES] += other_probability / len(UNFINISHED_PHASES)
    return tuple((probabilities / probabilities.sum()).tolist())
