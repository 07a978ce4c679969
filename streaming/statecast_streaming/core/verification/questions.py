"""Builds the question that a watch has for the verifier."""

from statecast_streaming.core.language import Change
from statecast_streaming.core.states.phases import END
from statecast_streaming.core.states.watch import Watch
from statecast_streaming.core.states.watch_spec import WatchSpec
from statecast_streaming.core.verification.messages import PhaseProbabilities, Question


def build_question(watch: Watch) -> Question | None:
    """Return whether the instruction is done or, in END, whether its inverse is. None if there is nothing to ask."""
    spec = watch.spec
    if spec.interpretation.error:
        return None
    if watch.phase == END:
        return _build_inverse_question(watch)
    is_one_unit = len(watch.part_changes) != len(spec.change.parts)
    return Question(
        instruction=spec.instruction,
        change=Change("", str(spec.change)) if is_one_unit else spec.change,
        part_index=watch.part_index,
        region=spec.query.region,
        estimator_probabilities=_get_estimator_probabilities(watch),
        is_taught=spec.query.demonstrations is not None,
        descriptions=_get_user_descriptions(spec),
        watch_id=spec.id,
    )


def _build_inverse_question(watch: Watch) -> Question | None:
    spec = watch.spec
    change = spec.change
    inverse = change.get_inverse()
    # An inverse keeps the prepositions ("take cup in sink"), and a taught change's words may be only a name.
    if inverse is None or change.source or change.destination or spec.query.demonstrations is not None:
        return None
    return Question(str(inverse), inverse, region=spec.query.region, watch_id=spec.id)


def _get_user_descriptions(spec: WatchSpec) -> tuple[str, str, str] | None:
    descriptions = spec.descriptions
    if descriptions == spec.change.build_descriptions():
        return None
    return descriptions.initial[0], descriptions.transitioning[0], descriptions.end[0]


def _get_estimator_probabilities(watch: Watch) -> PhaseProbabilities | None:
    observation = watch.action_tracker.observation
    probabilities = (observation.background, observation.initial, observation.transitioning, observation.end)
    return probabilities if watch.uses_estimator and any(probabilities) else None
