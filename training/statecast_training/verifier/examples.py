"""Labels the variants of an episode, under its own instruction and under wrong ones."""

from collections.abc import Iterator, Mapping
from enum import StrEnum, auto
from typing import NamedTuple

from statecast_engines.engine import Float32Array
from statecast_streaming.core.language import Change
from statecast_streaming.runtime.verification.local.action_classes import DEFINITIONS, ActionClass, classify_action
from statecast_streaming.runtime.verification.local.evidence import (
    AxisScores,
    EvidenceExtractor,
    StateScores,
    compute_clip_vector,
    compute_object_vector,
    compute_template_scores,
    has_state_axis,
)
from statecast_streaming.runtime.verification.local.windows import Window
from statecast_training.verifier.episodes import Episode
from statecast_training.verifier.variants import Variant

PLACING_CLASSES = frozenset({ActionClass.PUT_IN, ActionClass.PUT_ON, ActionClass.MOVE})
TAKING_CLASSES = frozenset({ActionClass.TAKE, ActionClass.PICK_UP})
# The classes that an action may also carry out, which are therefore no negatives for it.
IMPLIED_CLASSES = {
    **dict.fromkeys(PLACING_CLASSES, PLACING_CLASSES | {ActionClass.PICK_UP}),
    ActionClass.TAKE: TAKING_CLASSES | {ActionClass.MOVE, ActionClass.PUT_ON},
    ActionClass.PICK_UP: TAKING_CLASSES | {ActionClass.MOVE},
    ActionClass.POUR: {ActionClass.PICK_UP},
    ActionClass.WIPE: {ActionClass.PICK_UP, ActionClass.MOVE},
    ActionClass.OTHER: set(ActionClass),
}
# The estimator needs an object, also for a verb that an episode does not carry out.
SUBSTITUTE_CHANGES = {ActionClass.OPEN: Change("open", "drawer"), ActionClass.CLOSE: Change("close", "drawer")}


class ExampleKind(StrEnum):
    """What an example shows of the action that it is asked about."""

    DONE = auto()
    REVERSED_DONE = auto()
    STOPPED = auto()
    REVERSED_STOPPED = auto()
    FAILED = auto()
    """A real failure, or an arm that withdraws."""
    OPPOSITE = auto()
    REVERSED_OPPOSITE = auto()
    OPPOSITE_STOPPED = auto()
    OTHER_VERB = auto()


class Target(NamedTuple):
    """An example's labels and its weight in the loss. `matches` is None if the action is too brief to tell."""

    is_done: bool
    matches: bool | None
    weight: float


TARGETS = {
    ExampleKind.DONE: Target(is_done=True, matches=True, weight=1),
    ExampleKind.REVERSED_DONE: Target(is_done=True, matches=True, weight=0.7),
    ExampleKind.STOPPED: Target(is_done=False, matches=True, weight=1),
    ExampleKind.REVERSED_STOPPED: Target(is_done=False, matches=True, weight=0.7),
    ExampleKind.FAILED: Target(is_done=False, matches=None, weight=1),
    ExampleKind.OPPOSITE: Target(is_done=False, matches=False, weight=0.5),
    ExampleKind.REVERSED_OPPOSITE: Target(is_done=False, matches=False, weight=0.5),
    ExampleKind.OPPOSITE_STOPPED: Target(is_done=False, matches=False, weight=0.2),
    ExampleKind.OTHER_VERB: Target(is_done=False, matches=False, weight=0.07),
}


class ActionExample(NamedTuple):
    """One window, asked about one class of action."""

    kind: ExampleKind
    action_class: ActionClass
    scores: tuple[float, ...]
    clip_vector: Float32Array


class EpisodeExamples(NamedTuple):
    """Everything that fitting needs of one episode."""

    episode: Episode
    actions: list[ActionExample]
    object_vector: Float32Array
    states: list[tuple[StateScores, bool]]
    """Single frames, each with whether it shows the end state."""


def build_examples(
    episode: Episode, windows: Mapping[Variant, Window], extractor: EvidenceExtractor
) -> EpisodeExamples:
    """Return the examples of an episode's `windows`, which include `Variant.WHOLE`."""
    change = episode.change.parts[-1]
    actions = []
    for variant, window in windows.items():
        if window.is_still:
            continue
        clip_vector = compute_clip_vector(window)
        for kind, action_class, asked_change in _list_questions(change, variant, is_success=episode.is_success):
            axis_scores = extractor.compute_axis_scores(window, asked_change) if asked_change else AxisScores()
            scores = (*compute_template_scores(window, action_class), *axis_scores)
            actions.append(ActionExample(kind, action_class, scores, clip_vector))
    whole = windows[Variant.WHOLE]
    states = []
    if episode.is_success and has_state_axis(change):
        states.append((extractor.compute_state_scores(whole.first_features, change), False))
        states.append((extractor.compute_state_scores(whole.last_features, change), True))
        if inverse := change.get_inverse():
            states.append((extractor.compute_state_scores(whole.first_features, inverse), True))
            states.append((extractor.compute_state_scores(whole.last_features, inverse), False))
    return EpisodeExamples(episode, actions, compute_object_vector(whole), states)


def _list_questions(
    change: Change, variant: Variant, *, is_success: bool
) -> Iterator[tuple[ExampleKind, ActionClass, Change | None]]:
    action_class = classify_action(change)
    opposite = DEFINITIONS[action_class].opposite
    inverse = change.get_inverse()
    # Only these look natural in reverse.
    reversible_opposite = opposite if opposite is not None and DEFINITIONS[opposite].opposite == action_class else None
    if action_class not in SUBSTITUTE_CHANGES and not has_state_axis(change):
        reversible_opposite = None
    match variant:
        case Variant.WHOLE if is_success:
            yield ExampleKind.DONE, action_class, change
            excluded_classes = {action_class, ActionClass.OTHER, *IMPLIED_CLASSES.get(action_class, ())}
            for wrong_class in sorted(set(ActionClass) - excluded_classes):
                if wrong_class == opposite:
                    yield ExampleKind.OPPOSITE, wrong_class, inverse
                else:
                    yield ExampleKind.OTHER_VERB, wrong_class, SUBSTITUTE_CHANGES.get(wrong_class)
        case Variant.WHOLE:
            yield ExampleKind.FAILED, action_class, change
        case Variant.STOPPED | Variant.WITHDRAWN:
            yield ExampleKind.STOPPED if variant == Variant.STOPPED else ExampleKind.FAILED, action_class, change
            if reversible_opposite is not None:
                yield ExampleKind.OPPOSITE_STOPPED, reversible_opposite, inverse
        case Variant.REVERSED if opposite is not None:
            yield ExampleKind.REVERSED_OPPOSITE, action_class, change
            if reversible_opposite is not None:
                yield ExampleKind.REVERSED_DONE, reversible_opposite, inverse
        case Variant.REVERSED_STOPPED if reversible_opposite is not None:
            yield ExampleKind.REVERSED_STOPPED, reversible_opposite, inverse
