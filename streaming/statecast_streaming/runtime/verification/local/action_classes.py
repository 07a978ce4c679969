"""Groups instructions by the motion that carries them out, and maps each group to the video model's templates."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from statecast_streaming.core.language import Change
from statecast_streaming.core.language.complements import canonicalize_phrase, is_removal_verb, is_transfer_verb
from statecast_streaming.core.language.lexicon import build_word_set


class ActionClass(IntEnum):
    """Head files depend on the order."""

    OPEN = 0
    CLOSE = 1
    PUT_IN = 2
    PUT_ON = 3
    TAKE = 4
    POUR = 5
    WIPE = 6
    FOLD = 7
    UNFOLD = 8
    MOVE = 9
    PICK_UP = 10
    OTHER = 11


OPENING_CLASSES = frozenset({ActionClass.OPEN, ActionClass.CLOSE})
# Only the estimator judges these. The head does not see in which direction something was moved, and it takes the first
# fold of a garment for the last.
ESTIMATED_CLASSES = frozenset({ActionClass.FOLD, ActionClass.UNFOLD, ActionClass.MOVE, ActionClass.OTHER})


class ClassDefinition(NamedTuple):
    """`template_indices` are classes of Something-Something V2, in the video model's order."""

    verbs: frozenset[str]
    template_indices: tuple[int, ...]
    opposite: ActionClass | None = None


DEFINITIONS = {
    # Opening; uncovering.
    ActionClass.OPEN: ClassDefinition(build_word_set("open uncover unzip unbox unwrap"), (46, 171), ActionClass.CLOSE),
    # Closing; covering.
    ActionClass.CLOSE: ClassDefinition(build_word_set("close shut cover zip"), (5, 6), ActionClass.OPEN),
    # Dropping, plugging, putting or stuffing into.
    ActionClass.PUT_IN: ClassDefinition(
        build_word_set("insert plug load pack discard"), (10, 49, 106, 145), ActionClass.TAKE
    ),
    # Attaching; dropping or putting on, beside or under; laying; piling; stacking.
    ActionClass.PUT_ON: ClassDefinition(
        build_word_set("attach stack hang"),
        (1, 11, 12, 21, 48, 102, 103, 104, 105, 107, 108, 109, 112, 114, 118, 119, 120, 144),
        ActionClass.TAKE,
    ),
    # Digging or pulling out; lifting; moving up; picking up; removing; taking.
    ActionClass.TAKE: ClassDefinition(
        build_word_set("extract detach unload unpack unstack unhang"),
        (7, 27, 45, 47, 85, 89, 121, 146, 147, 148),
        ActionClass.PUT_IN,
    ),
    # Pouring; spilling; sprinkling; tipping out. These do not tell "fill" from "empty", so neither is here.
    ActionClass.POUR: ClassDefinition(
        build_word_set("pour dump sprinkle drizzle water"), (59, 60, 61, 62, 136, 137, 138, 142, 159)
    ),
    # Spreading; wiping.
    ActionClass.WIPE: ClassDefinition(build_word_set("wipe clean scrub erase sweep brush dust spread"), (141, 173)),
    ActionClass.FOLD: ClassDefinition(build_word_set("fold"), (14,), ActionClass.UNFOLD),
    ActionClass.UNFOLD: ClassDefinition(build_word_set("unfold unroll"), (172,), ActionClass.FOLD),
    # Moving, pulling or pushing along a surface.
    ActionClass.MOVE: ClassDefinition(
        build_word_set("push pull slide drag shift"), (35, 36, 37, 40, 41, 42, 44, 86, 87, 93, 94, 100, 101)
    ),
    # Lifting; moving up; picking up; taking.
    ActionClass.PICK_UP: ClassDefinition(frozenset(), (27, 29, 45, 47, 146, 147), ActionClass.PUT_ON),
    ActionClass.OTHER: ClassDefinition(frozenset(), ()),
}
# Failing, holding, pretending, touching and trying.
UNFINISHED_TEMPLATE_INDICES = (13, *range(16, 21), 56, *range(63, 85), 160, 161, 162)
NON_PLACING_VERBS = build_word_set("turn rotate add spoon apply splash pass hand give")
LID_NOUNS = build_word_set("lid cover")
SURFACE_NOUNS = ("table", "counter", "countertop", "desk", "floor")


def classify_action(change: Change) -> ActionClass:
    """Return the class of a change that has one part."""
    verb = change.verb.partition(" ")[0]
    for action_class, definition in DEFINITIONS.items():
        if verb in definition.verbs:
            return action_class
    is_lid = change.noun.rpartition(" ")[2] in LID_NOUNS
    if is_removal_verb(verb) and not change.destination:
        if is_lid:
            return ActionClass.OPEN
        return ActionClass.TAKE if change.source else ActionClass.PICK_UP
    if verb in NON_PLACING_VERBS or not (is_transfer_verb(verb) or is_removal_verb(verb)):
        return ActionClass.OTHER
    if canonicalize_phrase(change.destination).startswith("in ") and not change.destination.startswith("in front"):
        return ActionClass.PUT_IN
    if is_lid and not change.source and not change.destination.endswith(SURFACE_NOUNS):
        return ActionClass.CLOSE
    return ActionClass.MOVE if verb == "move" else ActionClass.PUT_ON


def select_judged_part(parts: Sequence[Change], first_index: int) -> int:
    """Return the index of the next part to judge. Taking an object is implied by the part that then uses it."""
    index = first_index
    while index + 1 < len(parts) and parts[index].noun == parts[index + 1].noun:
        if classify_action(parts[index]) not in (ActionClass.TAKE, ActionClass.PICK_UP):
            break
        index += 1
    return index
