"""Reads a state or a yes-no question as the change that leads to that state."""

import re
from dataclasses import replace

from statecast_streaming.core.language.change import ANY_TEXT_ADVICE, Change
from statecast_streaming.core.language.lexicon import (
    DETERMINERS,
    FUNCTION_WORDS,
    SPATIAL_PREPOSITIONS,
    build_word_set,
    get_lemmas,
)
from statecast_streaming.core.language.refusals import InstructionError, check_characters, check_words
from statecast_streaming.core.language.tokens import MAX_TEXT_LENGTH, drop_adverbs, split_words
from statecast_streaming.core.language.verbs import VERBS, find_verb_lemma
from statecast_streaming.errors import InvalidInput

CHECK_PREFIX = re.compile(
    r"^(?:(?:can|could|would) you )?(?:(?:make sure|ensure|verify|confirm)(?: that| if| whether)?(?! to )"
    r"|(?:check|see|tell me) (?:that|if|whether)) "
)
TIME_ADVERB = re.compile(r" (?:now|yet|already|still|currently|successfully)\b|^now (?:, )?")
ACTOR = r"(?:you|i|we|he|she|they|someone|(?:the )?(?:robot|person|user|arm|gripper))"
ACTION_QUESTION = re.compile(rf"(?:(?:did|has|have) {ACTOR}|{ACTOR} (?:has|have)) (?!been )(?P<action>.+)")
COPULA = r"(?:is|are|was|were|(?:has|have) been|(?:should|must) be)"
STATEMENT = re.compile(rf"(?P<subject>.+?)(?<! that)(?<! which) {COPULA} (?P<predicate>.+)")
PERFECT_QUESTION = re.compile(r"(?:has|have|did) (?P<subject>.+?) (?:been|get) (?P<predicate>.+)")
# With the copula first, no word marks where the subject ends.
COPULA_QUESTION = re.compile(r"(?:(?:is|are|was|were)(?: there)?|there (?:is|are)|there's) (?P<clause>.+)")
HELD_PREDICATE = re.compile(r"in (?:the |a |my |your )?(?:robot(?:'s)? )?(?:left |right )?(?:hand|gripper)s?")
VERBS_BY_ADJECTIVE = {
    "open": "open",
    "full": "fill",
    "empty": "empty",
    "clean": "clean",
    "dry": "dry",
    "flat": "flatten",
    "straight": "straighten",
    "tight": "tighten",
    "loose": "loosen",
    "lit": "light",
    "running": "start",
    "boiling": "boil",
    "hanging": "hang",
    "held": "pick up",
}
INITIAL_STATES = frozenset(entry.before for entry in VERBS.values())
COVERS = build_word_set("lid lids cap caps cover covers top")
"""Objects for which "on" and "off" name a position, and not a switch."""
NO_STATE_MESSAGE = 'names no state that a known change leads to; name that change, such as "close drawer"'


def parse_question(text: str) -> Change:
    """Parse an instruction, a state or a yes-no question. Raises InvalidInput with the cause.

    "Is the drawer open now?" and "the drawer is open" give "open drawer", and "is the cup in the sink?" gives "put cup
    in sink". The result's `instruction` is `text`.
    """
    if len(text) > MAX_TEXT_LENGTH:
        return Change.parse(text)
    try:
        instruction = _reword_as_instruction(text)
    except InstructionError as error:
        raise InvalidInput(f"{text!r} {error}. {ANY_TEXT_ADVICE}") from error
    change = Change.parse_watch(instruction or text, accepts_any_text=False)
    if change.error:
        raise InvalidInput(f"{text!r} is read as an instruction, and {change.error}" if instruction else change.error)
    return replace(change, text=text)


def _reword_as_instruction(text: str) -> str:
    """Return the instruction that leads to the state in `text`, or "" if `text` has the form of no state."""
    sentence = TIME_ADVERB.sub("", CHECK_PREFIX.sub("", " ".join(split_words(text))))
    if match := ACTION_QUESTION.fullmatch(sentence):
        return match["action"]
    if match := PERFECT_QUESTION.fullmatch(sentence):
        subject, predicate = _split_checked_words(text, match["subject"], match["predicate"])
    elif match := COPULA_QUESTION.fullmatch(sentence):
        (words,) = _split_checked_words(text, match["clause"])
        predicate_index = _find_predicate(words)
        subject = words[:predicate_index]
        predicate = words[predicate_index:]
    elif (match := STATEMENT.fullmatch(sentence)) and Change.parse_stored(text).error:
        subject, predicate = _split_checked_words(text, match["subject"], match["predicate"])
    else:
        return ""
    if {"and", ","}.intersection([*subject, *predicate]):
        raise InstructionError("names several objects or states; ask about each separately")
    if not subject or not predicate or subject[0] in ("anything", "something", "everything", "any"):
        raise InstructionError(NO_STATE_MESSAGE)
    return _build_instruction(subject, predicate)


def _split_checked_words(text: str, *phrases: str) -> list[list[str]]:
    """Return the words of each of `phrases`, which are parts of `text`. Raises InstructionError, as for a negation."""
    check_characters(text)
    words = " ".join(phrases).split()
    check_words(words)
    if {"partly", "slightly", "half", "being"}.intersection(words) and words[-2:] != ["in", "half"]:
        raise InstructionError('names an incomplete change; ask about a complete one, such as "is the drawer open?"')
    return [drop_adverbs(phrase.split()) for phrase in phrases]


def _find_predicate(words: list[str]) -> int:
    """Return the index at which the predicate of a subject and a predicate starts, or else `len(words)`."""
    indices = [index for index in range(1, len(words)) if words[index - 1] not in DETERMINERS]
    for index in indices:
        # A state before a noun, as in "the top open drawer", is a modifier.
        is_phrase_end = index + 1 == len(words) or words[index + 1] in FUNCTION_WORDS | {"open", "shut", "next"}
        if is_phrase_end and words[index - 1] not in FUNCTION_WORDS and _find_state_verb(words[index]):
            return index
    if words[-1:] in (["on"], ["off"]):
        return len(words) - 1
    if len(words) - 1 in indices and (words[-1] in INITIAL_STATES or set(get_lemmas(words[-1])) == {"ADJ"}):
        return len(words) - 1
    return next((index for index in indices if _starts_position(words[index:])), len(words))


def _starts_position(words: list[str]) -> bool:
    has_preposition = words[0] in SPATIAL_PREPOSITIONS or words[0] in ("off", "out", "back", "next")
    return has_preposition and len(words) > 1


def _find_state_verb(word: str) -> str:
    """Return the verb whose result `word` names, as an adjective or a past participle, or else ""."""
    if word in VERBS_BY_ADJECTIVE:
        return VERBS_BY_ADJECTIVE[word]
    lemma = find_verb_lemma(word)
    if lemma is None or word.endswith(("ing", "s")):
        return ""
    is_participle = lemma != word or word in ("shut", "cut", "put", "split", "spread", "set")
    return lemma if is_participle else ""


def _build_instruction(subject: list[str], predicate: list[str]) -> str:
    noun_phrase = " ".join(subject)
    state, *phrases = predicate
    if HELD_PREDICATE.fullmatch(" ".join(predicate)):
        return f"pick up {noun_phrase}"
    if predicate in (["on"], ["off"]):
        if subject[-1] in COVERS:
            return f"put {noun_phrase} on" if state == "on" else f"remove {noun_phrase}"
        return f"turn {state} {noun_phrase}"
    if verb := _find_state_verb(state):
        return " ".join([verb, noun_phrase, *("with" if word == "of" and verb == "fill" else word for word in phrases)])
    if _starts_position(predicate):
        verb = "take" if state in ("off", "out") else "put"
        return " ".join([verb, noun_phrase, *predicate])
    raise InstructionError(NO_STATE_MESSAGE)
