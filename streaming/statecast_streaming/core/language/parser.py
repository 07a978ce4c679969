"""The instruction parser: text in, a verb and a complement for each action out."""

from itertools import dropwhile
from typing import NamedTuple

from statecast_streaming.core.language.clauses import Clause, split_clauses, split_objects
from statecast_streaming.core.language.complements import (
    DIRECTIONS,
    assign_roles,
    get_head_phrase,
    is_removal_verb,
    is_transfer_verb,
)
from statecast_streaming.core.language.lexicon import (
    FUNCTION_WORDS,
    PRONOUNS,
    build_word_set,
    get_lemmas,
    is_plural,
    join_without_fillers,
)
from statecast_streaming.core.language.refusals import (
    EXAMPLE,
    QUALIFIER,
    InstructionError,
    NotEnglishError,
    check_characters,
    check_words,
)
from statecast_streaming.core.language.tokens import MAX_TEXT_LENGTH, drop_adverbs, split_words
from statecast_streaming.core.language.verbs import PLACEMENT_VERBS, SYNONYMS, find_verb_lemma, get_verb_entry
from statecast_streaming.errors import InvalidInput

MAX_PART_COUNT = 8
CONTAINERS = build_word_set(
    "drawer cabinet cupboard fridge refrigerator freezer microwave oven dishwasher machine dryer washer blender bin "
    "box bag jar bottle pot pan kettle container case suitcase wardrobe closet locker compartment"
)
"""Nouns that a pronoun after "open", "close" or "turn on" prefers."""
NO_OBJECT_MESSAGE = f"needs a verb and an object, {EXAMPLE}"


class Part(NamedTuple):
    """One action in plain form. `complement` is the object with its prepositional phrases."""

    verb: str
    complement: str

    @property
    def head_noun(self) -> str:
        """The object without prepositional phrases, as a pronoun refers to it."""
        return " ".join(get_head_phrase(assign_roles(self.verb, self.complement).noun.split()))


def parse_instruction(text: str, *, require_object: bool = True, drop_qualifiers: bool = False) -> list[Part]:
    """Return the actions of `text` in order, with pronouns resolved. Raises InstructionError.

    `drop_qualifiers` accepts and omits durations, counts and clauses such as "until it is soft".
    """
    clauses = split_clauses(drop_adverbs(_split_and_check(text, drop_qualifiers=drop_qualifiers)))
    groups: list[list[Part]] = []
    for index, clause in enumerate(clauses):
        if not clause.words:
            clause = _borrow_object(clause, clauses[index + 1 :])
        complements = [
            complement
            for words in split_objects(clause)
            for complement in _resolve_pronouns(clause.verb, words, groups)
        ]
        groups.append([Part(clause.verb, complement) for complement in complements])
        if sum(map(len, groups)) > MAX_PART_COUNT:
            raise InstructionError(f"has more than {MAX_PART_COUNT} actions; write them as the steps of a procedure")
    parts = [part for group in groups for part in group]
    if not parts or (require_object and not all(_has_object(part.complement.split()) for part in parts)):
        raise InstructionError(NO_OBJECT_MESSAGE)
    return parts


def parse_verb(text: str) -> str:
    """Return the plain form of a verb in any inflection, with its particle. Raises InvalidInput."""
    try:
        return parse_instruction(text, require_object=False)[0].verb
    except InstructionError as error:
        raise InvalidInput(f"{text!r} {error}") from error


def check_free_text(text: str) -> None:
    """Raise InvalidInput unless `text` can go to the text encoder whole, as a description of something being done.

    Its grammar is free, but the encoder cannot honour a negation, a question, an alternative or another language.
    """
    try:
        words = [word for word in _split_and_check(text, drop_qualifiers=True) if word.isalpha()]
        if not any(word in FUNCTION_WORDS or find_verb_lemma(word) or get_lemmas(word) for word in words):
            raise NotEnglishError
    except InstructionError as error:
        raise InvalidInput(f"{text[:MAX_TEXT_LENGTH]!r} {error}") from error


def _split_and_check(text: str, *, drop_qualifiers: bool) -> list[str]:
    check_characters(text)
    words = split_words(text)
    if drop_qualifiers:
        words = QUALIFIER.sub("", " ".join(words)).split()
    check_words(words)
    return words


def _has_object(words: list[str]) -> bool:
    return words[:1] not in (["of"], ["and"]) and any(word not in FUNCTION_WORDS for word in get_head_phrase(words))


def _borrow_object(clause: Clause, later_clauses: list[Clause]) -> Clause:
    """Give the first verb of "peel and chop the onion" the second's object."""
    words = next((get_head_phrase(later.words) for later in later_clauses if later.words), [])
    return Clause(clause.verb, words)


def _resolve_pronouns(verb: str, words: list[str], groups: list[list[Part]]) -> list[str]:
    """Return `words` in plain form, once for each object that its pronoun stands for."""
    words = join_without_fillers(words).split()
    if words[:1] in (["its"], ["their"]):
        owner = _find_antecedents(verb, "it", groups)[-1]
        words = [*owner.split(), *words[1:]]
    if words and words[0] in PRONOUNS:
        objects = _find_antecedents(verb, words[0], groups)
        phrases = words[1:]
    elif groups and not _has_object(words):
        objects = _find_antecedents(verb, "", groups)
        phrases = words
    else:
        objects = [" ".join(get_head_phrase(words))]
        phrases = words[len(get_head_phrase(words)) :]
    earlier_nouns = [part.head_noun for group in groups for part in group if part.head_noun not in objects]
    if earlier_nouns and verb in PLACEMENT_VERBS and phrases in (["in"], ["on"], ["inside"]):
        phrases = [*phrases, "it"]
    if earlier_nouns:
        phrases = [earlier_nouns[-1] if word in PRONOUNS else word for word in phrases]
    complements = [" ".join([noun, *phrases]).strip() for noun in objects]
    if unresolved := (PRONOUNS | {"here", "there"}).intersection(" ".join(complements).split()):
        raise _build_pronoun_error(min(unresolved))
    return complements


def _find_antecedents(verb: str, pronoun: str, groups: list[list[Part]]) -> list[str]:
    """Return the nouns that `pronoun`, the object of `verb`, stands for. An empty `pronoun` is an omitted object."""
    if not groups:
        raise _build_pronoun_error(pronoun)
    entry = get_verb_entry(verb)
    operates_container = entry.axis.endswith("open") or entry.kind in ("activate", "deactivate")
    if pronoun == "it" and operates_container:  # As in "open the drawer, take the pen and close it".
        for part in (part for group in reversed(groups) for part in reversed(group)):
            if SYNONYMS.get(part.verb, part.verb) == SYNONYMS.get(entry.inverse, entry.inverse):
                return [part.head_noun]
    nouns = [part.head_noun for part in groups[-1]]
    location = _find_competing_location(verb, groups[-1][-1], operates_container=operates_container)
    if location and pronoun == "it" and (len(nouns) > 1 or is_plural(nouns[0])):
        return [location]
    containers = [noun for noun in (*nouns, location) if noun.rpartition(" ")[2] in CONTAINERS]
    if location and operates_container and pronoun != "them" and len(containers) == 1:
        return containers
    if (location and (pronoun != "them" or is_plural(location))) or (pronoun == "it" and len(nouns) > 1):
        competing_noun = location or nouns[1]
        raise InstructionError(
            f'does not say whether to {verb} "{nouns[0]}" or "{competing_noun}"; '
            f'name the object, as in "{verb} the {competing_noun}"'
        )
    return nouns


def _find_competing_location(verb: str, previous_part: Part, *, operates_container: bool) -> str:
    """Return the noun of `previous_part`'s destination or source if `verb` could apply to it, or ""."""
    roles = assign_roles(*previous_part)
    if operates_container:
        phrase = roles.destination or roles.source
    elif is_transfer_verb(verb) or is_removal_verb(verb) or get_verb_entry(verb).kind in ("deconstruct", "deform"):
        phrase = ""
    else:
        phrase = roles.destination
    return " ".join(get_head_phrase(list(dropwhile((FUNCTION_WORDS | DIRECTIONS).__contains__, phrase.split()))))


def _build_pronoun_error(pronoun: str) -> InstructionError:
    return InstructionError(f'does not say what "{pronoun}" refers to; name it, as in "put the cup in the sink"')
