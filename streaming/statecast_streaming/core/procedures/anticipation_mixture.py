"""Mixes a procedure's next steps into the anticipation from the history."""

from collections import defaultdict
from collections.abc import Mapping

from statecast_proto.v1 import events_pb2 as pb
from statecast_streaming.core.anticipation.actions import API_KINDS, Action
from statecast_streaming.core.anticipation.anticipator import FORECAST_ACTION_COUNT
from statecast_streaming.core.language import Change


def mix_anticipation(anticipation: pb.Anticipation, step_probabilities: Mapping[Change, float]) -> pb.Anticipation:
    """Return a mixture in which `anticipation` has the probability that `step_probabilities` leaves."""
    if not step_probabilities:
        return anticipation
    history_weight = 1 - sum(step_probabilities.values())
    kind_probabilities: dict[pb.Kind.ValueType, float] = defaultdict(float)
    action_probabilities: dict[tuple[str, str], float] = defaultdict(float)
    action_kinds: dict[tuple[str, str], pb.Kind.ValueType] = {}
    for kind_entry in anticipation.kinds:
        kind_probabilities[kind_entry.kind] = history_weight * kind_entry.probability
    for action_entry in anticipation.actions:
        action_probabilities[action_entry.verb, action_entry.noun] = history_weight * action_entry.probability
        action_kinds[action_entry.verb, action_entry.noun] = action_entry.kind
    for change, probability in step_probabilities.items():
        verb, noun, kind_name = Action.from_change(change)
        kind_probabilities[API_KINDS[kind_name]] += probability
        action_probabilities[verb, noun] += probability
        action_kinds[verb, noun] = API_KINDS[kind_name]

    mixture = pb.Anticipation()
    mixture.CopyFrom(anticipation)
    mixture.used_procedure = True
    mixture.is_prior = False
    mixture.ClearField("kinds")
    mixture.ClearField("actions")
    for kind, probability in _sort_by_probability(kind_probabilities):
        mixture.kinds.add(kind=kind, probability=round(probability, 4))
    for (verb, noun), probability in _sort_by_probability(action_probabilities)[:FORECAST_ACTION_COUNT]:
        mixture.actions.add(verb=verb, noun=noun, kind=action_kinds[verb, noun], probability=round(probability, 4))
    return mixture


def _sort_by_probability[Key](probabilities: Mapping[Key, float]) -> list[tuple[Key, float]]:
    return sorted(probabilities.items(), key=lambda item: -item[1])
