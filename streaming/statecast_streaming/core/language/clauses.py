"""Splits an instruction into clauses, each with one verb and one object."""

from typing import NamedTuple

from statecast_streaming.core.language.complements import get_head_phrase, is_transfer_verb
from statecast_streaming.core.language.lexicon import (
    DETERMINERS,
    FUNCTION_WORDS,
    NOUN_PHRASE_STARTS,
    PARTICLES,
    PREPOSITIONS,
    build_word_set,
    get_lemmas,
    is_adjective,
    join_without_fillers,
)
from statecast_streaming.core.language.refusals import EXAMPLE, InstructionError, UnknownVerbError
from statecast_streaming.core.language.tokens import skip_lead_in, strip_commas
from statecast_streaming.core.language.verbs import (
    COLLECTIVE_VERBS,
    PLACEMENT_VERBS,
    PRIMARY_VERBS,
    TABLE_LEMMAS,
    VERBS,
    find_verb_lemma,
)

AUXILIARIES = build_word_set("am is are was were be been being has have had do does did should must will would could")
CLAUSE_WORDS = AUXILIARIES | build_word_set("i we they he she which who where what it's that's they're there's")
PRO_FORMS = build_word_set("it this that so same")
RESULT_VERBS = {"open": "open", "closed": "close", "shut": "close"}
MANNER_VERBS = build_word_set(
    "pull push slide swing flip lift pry pop twist turn tug yank nudge slam kick press snap crack break cut tear rip "
    "get force zip screw draw roll move"
)
"""Verbs that only say how a result is reached, as in "pull the drawer open"."""
PHRASAL_SYNONYMS = {"shut off": "turn off", "shut down": "turn off", "power on": "turn on", "power off": "turn off"}
SEPARABLE_PARTICLES = build_word_set("off out away over apart aside")
"""After the object, other particles are read as a direction, unless verbs.csv has the phrasal verb."""
FIXED_PAIRS = {("salt", "pepper"), ("mac", "cheese"), ("macaroni", "cheese"), ("fish", "chips"), ("half", "half")}
POSITIONS = build_word_set("top bottom middle left right upper lower front back first second")


class Clause(NamedTuple):
    """A verb in its base form, with its particle, and the words after it."""

    verb: str
    words: list[str]


def split_clauses(words: list[str]) -> list[Clause]:
    """Split `words` before each verb that follows a conjunction or a comma. Raises InstructionError."""
    clauses = []
    while words := skip_lead_in(words):
        end_index = next((index for index in range(1, len(words)) if _starts_clause(words, index)), len(words))
        clauses.append(_parse_clause(strip_commas(words[:end_index])))
        words = words[end_index:]
    return clauses


def split_objects(clause: Clause) -> list[list[str]]:
    """Return a complement for each coordinated object: "the cup and the plate in the sink" gives two."""
    conjuncts: list[list[str]] = [[]]
    for index, word in enumerate(clause.words):
        if word in ("and", ",") and _separates_objects(clause, conjuncts[-1], clause.words[index:]):
            conjuncts.append([])
        elif word != "," and (word != "and" or conjuncts[-1] or len(conjuncts) == 1):
            conjuncts[-1].append(word)
    shared_phrases: list[str] = []
    for conjunct in reversed(conjuncts):
        if phrases := conjunct[len(get_head_phrase(conjunct)) :]:
            shared_phrases = phrases
        else:
            conjunct += shared_phrases
    return conjuncts


def _starts_clause(words: list[str], index: int) -> bool:
    if words[index] == "then":
        return True
    if words[index] not in ("and", ","):
        return False
    remainder = words[index + 1 :]
    if remainder[:1] in (["and"], ["then"], [","]):
        return remainder[0] != "," and _starts_clause(words, index + 1)
    word, next_word, *_ = [*skip_lead_in(remainder), ",", ","]
    if word in FUNCTION_WORDS or (word == "close" and next_word == "to") or not (lemma := find_verb_lemma(word)):
        return False
    if next_word in NOUN_PHRASE_STARTS or f"{lemma} {next_word}" in VERBS:
        return True
    if word != lemma and not (word.endswith("ing") and words[0].endswith("ing")):
        return False  # A participle or a plural, as in "and chopped onions".
    if lemma in PRIMARY_VERBS or not {"NOUN", "ADJ"} & get_lemmas(word).keys():
        return True
    if next_word in FUNCTION_WORDS or is_adjective(word) or (words[index - 1], word) in FIXED_PAIRS:
        return False
    if word in POSITIONS or (TABLE_LEMMAS.get(words[0]) in COLLECTIVE_VERBS and word not in TABLE_LEMMAS):
        return False
    raise InstructionError(
        f'is ambiguous, since "{word}" can be a noun or a verb; '
        f'write "and the {word} {next_word}" or "and {word} the {next_word}"'
    )


def _parse_clause(words: list[str]) -> Clause:
    if words[0] in ("use", "using", "uses") and "to" in words[2:-1]:
        to_index = words.index("to", 2)
        clause = _parse_clause(words[to_index + 1 :])
        return Clause(clause.verb, [*clause.words, "with", *words[1:to_index]])
    has_main_verb_do = words[0] == "do" and not PRO_FORMS.intersection(words)  # As in "do the dishes".
    checked_words = words[1:] if has_main_verb_do else words
    if clause_word := next((word for word in checked_words if word in CLAUSE_WORDS), None):
        raise InstructionError(f'describes a state or asks a question ("{clause_word}"); name the change, {EXAMPLE}')
    if (head := find_verb_lemma(words[0])) is None:
        raise UnknownVerbError(words[0])
    if head == "let" and words[1:2] != ["go"]:
        raise InstructionError(f'names no action ("let"); write it as a verb and an object, {EXAMPLE}')
    complement = strip_commas(words[1:])
    if complement[:1] in (["me"], ["us"]):
        complement = [*complement[1:], "to", complement[0]]
    clause = _attach_result(head, complement) or _attach_particle(head, complement)
    _check_single_verb(clause)
    return clause


def _attach_result(head: str, words: list[str]) -> Clause | None:
    """Parse "pull the drawer open", "pull open the drawer" and "slide the drawer to close"."""
    if len(words) > 2 and words[-2] == "to" and words[-1] in ("open", "close") and head in MANNER_VERBS:
        return Clause(words[-1], words[:-2])
    for index, word in enumerate(words):
        is_phrase_end = index + 1 == len(words) or words[index + 1] in PREPOSITIONS
        if word not in RESULT_VERBS or not (is_phrase_end or (index == 0 and head in MANNER_VERBS)):
            continue
        remaining_words = words[:index] + words[index + 1 :]
        if head not in MANNER_VERBS and RESULT_VERBS[word] != head:
            raise InstructionError(f'describes a state ("{word}"); name the change, {EXAMPLE}')
        return Clause(RESULT_VERBS[word], remaining_words)
    return None


def _attach_particle(head: str, words: list[str]) -> Clause:
    """Parse "switch on the lamp" and "switch the lamp on"."""
    particle_indices = [
        index
        for index, word in enumerate(words)
        if word in PARTICLES and (index in (0, len(words) - 1) or words[index + 1] in PREPOSITIONS | {"next"})
    ]
    for index in sorted(particle_indices, key=lambda index: f"{head} {words[index]}" not in VERBS):
        particle = words[index]
        verb = PHRASAL_SYNONYMS.get(f"{head} {particle}", f"{head} {particle}")
        remaining_words = words[:index] + words[index + 1 :]
        if verb in VERBS:
            return Clause(verb, remaining_words)
        if particle == "up" and head in VERBS and VERBS[head].axis:
            return Clause(head, remaining_words)
        if index == 0:
            is_preposition = remaining_words[:1] == ["of"] or (particle in ("in", "on") and head in PLACEMENT_VERBS)
        else:
            has_destination = is_transfer_verb(head) and index + 1 < len(words)
            is_separable = particle in SEPARABLE_PARTICLES and get_head_phrase(words[:index]) == words[:index]
            is_preposition = has_destination or not is_separable
        if not is_preposition:
            return Clause(verb, remaining_words)
    return Clause(head, words)


def _check_single_verb(clause: Clause) -> None:
    """Refuse a second verb with no conjunction: "press the button to open the door", "open drawer close drawer"."""
    words = [",", *clause.words, ","]
    for previous_word, word, next_word in zip(words, words[1:], words[2:], strict=False):
        if word in FUNCTION_WORDS or previous_word in DETERMINERS:
            continue
        if next_word in NOUN_PHRASE_STARTS:
            is_verb = word not in POSITIONS | {"half", "well"} and find_verb_lemma(word) is not None
        elif previous_word == "by":
            is_verb = word.endswith("ing") and word in TABLE_LEMMAS
        elif previous_word == "to":
            has_destination = is_transfer_verb(clause.verb) and clause.verb not in ("push", "pull", "turn")
            is_verb = word in PRIMARY_VERBS and not has_destination
        elif word in PRIMARY_VERBS and previous_word not in FUNCTION_WORDS and next_word not in (",", "to", "of"):
            can_be_noun = "NOUN" in get_lemmas(word) and word not in ("close", "put", "take", "pick", "fold", "turn")
            is_verb = not can_be_noun and (word == "put" or not is_adjective(previous_word))
        else:
            is_verb = False
        if is_verb:
            raise InstructionError(f'has a second verb ("{word}"); name one change, or join several with "then"')


def _separates_objects(clause: Clause, left_words: list[str], remainder: list[str]) -> bool:
    """Return whether the conjunction or comma that starts `remainder` separates two objects."""
    conjunction, *right_words = remainder
    if not left_words or not right_words or right_words[0] in PREPOSITIONS | {"and"}:
        if conjunction == "and" and left_words:
            raise InstructionError(f'has no verb or object after "and"; write each action in full, {EXAMPLE}')
        return False
    if left_words[-1] in POSITIONS and right_words[0] in POSITIONS:
        raise InstructionError(f'names two objects ("{left_words[-1]} and {right_words[0]}"); name each in full')
    if (left_words[-1], right_words[0]) in FIXED_PAIRS:
        return False
    if is_adjective(left_words[-1]) and is_adjective(right_words[0]) and len(right_words) > 1:
        return False
    if conjunction == "," and "and" not in right_words:
        raise InstructionError(
            f'has no verb in "{join_without_fillers(right_words)}"; join objects with "and", and actions with "then"'
        )
    if clause.verb.partition(" ")[0] in COLLECTIVE_VERBS or {"between", "with"}.intersection(left_words):
        return False
    if get_head_phrase(left_words) != left_words and get_head_phrase(right_words) == right_words:
        raise InstructionError(
            f'does not say what is done to "{join_without_fillers(right_words)}"; give it a verb, after "then"'
        )
    return True
