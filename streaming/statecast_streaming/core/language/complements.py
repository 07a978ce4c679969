"""Divides the words after a verb into the object, the source and the destination."""

from typing import NamedTuple

from statecast_streaming.core.language.lexicon import PREPOSITIONS, SPATIAL_PREPOSITIONS, build_word_set
from statecast_streaming.core.language.verbs import MOTION_VERBS, PLACEMENT_VERBS, REMOVAL_VERBS, get_verb_entry

DIRECTIONS = build_word_set(
    "left right up down back forward forwards backward backwards upward upwards downward downwards aside away "
    "clockwise counterclockwise anticlockwise upright upside vertically horizontally diagonally closer next close"
)
ORDINALS = build_word_set("first second third fourth fifth sixth last")
SOURCE_PREPOSITIONS = build_word_set("from off out")
CANONICAL_PREPOSITIONS = {"into": "in", "inside": "in", "onto": "on", "upon": "on", "out": "from", "off": "from"}


class Roles(NamedTuple):
    """The phrases of a complement. `source` and `destination` include their preposition, and may be empty."""

    noun: str
    source: str
    destination: str


def is_transfer_verb(verb: str) -> bool:
    """Return whether `verb` moves its object to a destination."""
    return verb.partition(" ")[0] in PLACEMENT_VERBS | MOTION_VERBS


def is_removal_verb(verb: str) -> bool:
    """Return whether `verb` takes its object away from a source."""
    return verb.partition(" ")[0] in REMOVAL_VERBS


def get_head_phrase(words: list[str]) -> list[str]:
    """Return `words` up to the first preposition."""
    return words[: next((index for index, word in enumerate(words) if word in PREPOSITIONS), len(words))]


def assign_roles(verb: str, complement: str) -> Roles:
    """Divide `complement`, in plain form. A phrase that is neither source nor destination stays with the one before."""
    words = complement.split()
    source_index = _find_source(verb, words)
    destination_index = _find_destination(verb, words, source_index)
    noun = words[: min(source_index, destination_index)]
    source = words[source_index : destination_index if source_index < destination_index else None]
    destination = words[destination_index : source_index if destination_index < source_index else None]
    return Roles(" ".join(noun), " ".join(source), " ".join(destination))


def canonicalize_phrase(phrase: str) -> str:
    """Return a source or a destination with one preposition for each meaning: "into sink" gives "in sink"."""
    preposition, _, remainder = phrase.partition(" ")
    return f"{CANONICAL_PREPOSITIONS.get(preposition, preposition)} {remainder.removeprefix('of ')}"


def _find_source(verb: str, words: list[str]) -> int:
    has_source = get_verb_entry(verb).kind == "remove" or is_removal_verb(verb) or is_transfer_verb(verb)
    for index, word in enumerate(words[:-1]):
        is_position = ORDINALS.intersection(words[:index]) and words[index + 1] in ("left", "right", "top", "bottom")
        if word in SOURCE_PREPOSITIONS and has_source and not is_position:
            return index - 1 if index > 1 and words[index - 1] == "away" else index
    return len(words)


def _find_destination(verb: str, words: list[str], source_index: int) -> int:
    head = verb.partition(" ")[0]
    preposition_groups = [frozenset({"into", "onto"})]
    if head in MOTION_VERBS or head in ("add", "take"):
        preposition_groups.insert(0, frozenset({"to", "toward", "towards"}))
    if is_transfer_verb(verb) and not verb.endswith((" on", " off")) and head not in ("turn", "push", "pull"):
        preposition_groups.append(SPATIAL_PREPOSITIONS)
    candidates = [
        index
        for group in preposition_groups
        for index, word in enumerate(words)
        if word in group and index != source_index + 1  # As in "from under the table".
    ]
    index = candidates[0] if candidates else len(words)
    while is_transfer_verb(verb) and index > 1 and words[index - 1] in DIRECTIONS:
        if words[index - 2] in PREPOSITIONS:  # As in "the cup on the left".
            break
        index -= 1
    return index
