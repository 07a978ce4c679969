"""Compares the events of a replay with the expected events, for `--expect`."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from statecast_proto.durations import seconds_of
from statecast_proto.v1 import events_pb2 as pb

COMPARED_PAYLOADS = ("state_changed", "action", "step")
# Offsets are rounded to microseconds, which must not put an event outside the tolerance.
OFFSET_RESOLUTION_SECONDS = 1e-6

type _MatchKey = tuple[object, ...]


class Difference(NamedTuple):
    """An event that has no match."""

    is_missing: bool
    """True for an expected event that did not occur, and False for an actual event that was not expected."""
    event: pb.Event


def is_compared(event: pb.Event) -> bool:
    """Return whether `event` takes part in a comparison.

    The UNKNOWN phase of a new watch does not: it is not a result, and a subscriber may see it only in a snapshot.
    """
    return event.WhichOneof("payload") in COMPARED_PAYLOADS and event.state_changed.phase != pb.PHASE_UNKNOWN


def is_completion(event: pb.Event) -> bool:
    """Return whether `event` is a watch's witnessed END."""
    return _is_completed(event.state_changed)


def find_differences(
    expected: Iterable[pb.Event], actual: Iterable[pb.Event], tolerance_seconds: float, *, compare_names: bool = False
) -> list[Difference]:
    """Return the phases, actions and steps that have no match within `tolerance_seconds`, in order of offset.

    Stream names are compared if `compare_names` is true or `expected` has several. A handwritten phase event, which
    has no sequence number, also accounts for the action and step events that it causes, unless `expected` lists any.
    """
    expected_events = sorted(filter(is_compared, expected), key=_get_offset)
    compare_names = compare_names or len({event.stream for event in expected_events}) > 1
    unmatched_events: dict[_MatchKey, list[pb.Event]] = defaultdict(list)
    for event in sorted(filter(is_compared, actual), key=_get_offset):
        unmatched_events[_build_match_key(event, compare_names)].append(event)

    differences = []
    handwritten_states: dict[tuple[str, float], list[pb.WatchState]] = defaultdict(list)
    for event in expected_events:
        candidates = unmatched_events[_build_match_key(event, compare_names)]
        match = _pop_first_match(candidates, _get_offset(event), tolerance_seconds)
        if match is None:
            differences.append(Difference(is_missing=True, event=event))
        elif not event.sequence and match.HasField("state_changed"):
            handwritten_states[match.stream, _get_offset(match)].append(match.state_changed)

    expected_payloads = {event.WhichOneof("payload") for event in expected_events}
    for events in unmatched_events.values():
        for event in events:
            is_implied = any(
                _is_caused_by(event, state) for state in handwritten_states[event.stream, _get_offset(event)]
            )
            if event.WhichOneof("payload") in expected_payloads or not is_implied:
                differences.append(Difference(is_missing=False, event=event))

    differences.sort(key=lambda difference: _get_offset(difference.event))
    if compare_names:
        differences.sort(key=lambda difference: difference.event.stream)
    return differences


def _pop_first_match(candidates: list[pb.Event], offset: float, tolerance_seconds: float) -> pb.Event | None:
    """Remove and return the first candidate within `tolerance_seconds` of `offset`, if there is one."""
    for index, candidate in enumerate(candidates):
        if abs(_get_offset(candidate) - offset) <= tolerance_seconds + OFFSET_RESOLUTION_SECONDS:
            return candidates.pop(index)
    return None


def _is_completed(state: pb.WatchState) -> bool:
    return state.phase == pb.PHASE_END and state.witnessed


def _is_caused_by(event: pb.Event, state: pb.WatchState) -> bool:
    """Return whether the action or step `event` follows from the `state` that a watch entered at the same offset."""
    if event.HasField("action"):
        # Each completed part of a compound instruction is an action.
        return (_is_completed(state) or state.completed_part_count > 0) and not event.action.reported
    step = event.step.step
    if not event.HasField("step") or event.step.by_hand or step.change != state.change:
        return False
    is_start = step.status == pb.STEP_STATUS_STARTED and state.phase == pb.PHASE_TRANSITIONING
    return is_start or (step.status == pb.STEP_STATUS_COMPLETED and _is_completed(state))


def _build_match_key(event: pb.Event, compare_names: bool) -> _MatchKey:
    """Return the fields that must be equal in two matching events."""
    state = event.state_changed
    return (
        event.stream if compare_names else "",
        state.watch_id or state.change,
        state.change,
        state.phase,
        state.witnessed,
        event.action.verb,
        event.action.noun,
        event.step.step.id,
        event.step.step.status,
    )


def _get_offset(event: pb.Event) -> float:
    return seconds_of(event.offset)
