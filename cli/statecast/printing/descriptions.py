"""Describes each kind of event in one line of styled text."""

from collections.abc import Iterable
from typing import Any

from rich.text import Text

from statecast.printing import create_text
from statecast_proto.durations import seconds_of
from statecast_proto.v1 import events_pb2 as pb

PHASE_STYLES = {
    pb.PHASE_UNKNOWN: "dim",
    pb.PHASE_BACKGROUND: "dim",
    pb.PHASE_INITIAL: "blue",
    pb.PHASE_TRANSITIONING: "yellow",
    pb.PHASE_END: "green",
}
MAX_KIND_COUNT = 3
DISCONTINUITY_DESCRIPTIONS = {
    pb.DISCONTINUITY_GAP: "gap in the video; no change across it is witnessed",
    pb.DISCONTINUITY_SCENE_CUT: "scene cut; no change across it is witnessed",
}


def describe_event(event: pb.Event) -> Text:
    """Return the description of `event`'s payload, with control characters escaped."""
    match event.WhichOneof("payload"):
        case "state_changed":
            return _describe_watch(event.state_changed)
        case "anticipation":
            return _describe_anticipation(event.anticipation)
        case "step":
            step = event.step.step
            description = f"step {step.id}: {_format_enum(pb.StepStatus, step.status, 'STEP_STATUS_')}"
            if event.step.missing_step_ids:
                description += f", before {', '.join(event.step.missing_step_ids)}"
            return create_text(description, "bold")
        case "procedure":
            titles_by_id = {step.id: step.title for step in event.procedure.steps}
            title = titles_by_id.get(event.procedure.current_step_id, "finished" if titles_by_id else "removed")
            return create_text(f"procedure: {title}", "dim")
        case "action":
            kind = _format_enum(pb.Kind, event.action.kind, "KIND_")
            return create_text(f"history: {event.action.verb} {event.action.noun} ({kind})")
        case "stream_changed":
            return _describe_stream_change(event.stream, event.stream_changed)
        case "snapshot":
            return _describe_stream_state(event.stream, event.snapshot.state)
        case _:
            return _describe_observation(event.observation)


def is_routine_verification(event: pb.Event) -> bool:
    """Return whether `event` says only that a verdict is awaited or has arrived. Text output omits such an event."""
    changes = event.stream_changed.verification_changes
    return bool(changes) and not _list_verification_warnings(changes)


def describe_interpretation(interpretation: pb.Interpretation) -> str:
    """Return how words were parsed, or an empty string if `interpretation` is empty. The result is not escaped."""
    if interpretation.error:
        return f"cannot be tracked: {interpretation.error}"
    if not interpretation.parts:
        return ""
    return f"read as {'; then '.join(map(_describe_instruction_part, interpretation.parts))}"


def _describe_instruction_part(part: pb.InstructionPart) -> str:
    if not part.verb:
        return f'the name "{part.noun}", not parsed'
    words_by_role = {"verb": part.verb, "object": part.noun, "source": part.source, "destination": part.destination}
    return ", ".join(f'{role} "{words}"' for role, words in words_by_role.items() if words)


def _describe_watch(watch: pb.WatchState) -> Text:
    details = []
    if watch.phase != pb.PHASE_UNKNOWN:
        details.append(f"{watch.confidence:.0%}")
    if watch.phase == pb.PHASE_END:
        details.append("completed" if watch.witnessed else "found so")
    if watch.confirmed_by:
        details.append(f"confirmed by {watch.confirmed_by}")
    part_count = len(watch.interpretation.parts)
    if part_count > 1:
        details.append(f"{watch.completed_part_count} of {part_count} parts done")
    name = create_text(f"{watch.watch_id or watch.change}: ")
    phase = Text(_format_enum(pb.Phase, watch.phase, "PHASE_").upper(), PHASE_STYLES[watch.phase])
    return Text.assemble(name, phase, f" ({', '.join(details)})" if details else "")


def _describe_anticipation(anticipation: pb.Anticipation) -> Text:
    kinds = ", ".join(
        f"{_format_enum(pb.Kind, prediction.kind, 'KIND_')} {prediction.probability:.0%}"
        for prediction in anticipation.kinds[:MAX_KIND_COUNT]
    )
    if anticipation.is_prior:
        return Text(f"next change, with little to go on: {kinds}")
    description = f"next change: {kinds}"
    if anticipation.actions:
        top_action = anticipation.actions[0]
        description += f"; likeliest {top_action.verb} {top_action.noun} {top_action.probability:.0%}"
    return create_text(description)


def _describe_observation(observation: pb.Observation) -> Text:
    descriptions = [
        f"{watch.watch_id}: {watch.background:.2f} {watch.initial:.2f} {watch.transitioning:.2f} {watch.end:.2f}"
        for watch in observation.watches
    ]
    descriptions += _list_image_warnings(observation)
    return create_text("; ".join(descriptions) or "frame analysed", "dim")


def _describe_stream_change(stream_name: str, stream_change: pb.StreamChange) -> Text:
    if stream_change.removed_watch_id:
        return create_text(f"{stream_change.removed_watch_id}: removed")
    warnings = []
    if stream_change.discontinuity:
        warnings.append(DISCONTINUITY_DESCRIPTIONS.get(stream_change.discontinuity, "break in the video"))
    if stream_change.image_quality:
        warnings.append(_describe_image_quality(stream_change.image_quality))
    if stream_change.recording_error:
        warnings.append(f"recording stopped: {stream_change.recording_error}")
    warnings += _list_verification_warnings(stream_change.verification_changes)
    if warnings:
        return create_text("; ".join(warnings), "yellow")
    return _describe_status(stream_name, stream_change.status)


def _describe_stream_state(stream_name: str, state: pb.StreamState) -> Text:
    warnings = _list_image_warnings(state)
    if state.recording_error:
        warnings.append(f"recording stopped: {state.recording_error}")
    warnings += _list_verification_warnings(
        pb.VerificationChange(watch_id=watch.watch_id, status=watch.verification, error=watch.verification_error)
        for watch in state.watches
    )
    status_text = _describe_status(stream_name, state.status)
    warning_texts = [create_text(warning, "yellow") for warning in warnings]
    return Text("; ").join([status_text, *warning_texts, *map(_describe_watch, state.watches)])


def _describe_status(stream_name: str, status: int) -> Text:
    return create_text(f"{stream_name} is {_format_enum(pb.StreamStatus, status, 'STREAM_STATUS_')}", "dim")


def _list_image_warnings(message: pb.Observation | pb.StreamState) -> list[str]:
    warnings = []
    if message.image_quality not in (pb.IMAGE_QUALITY_UNSPECIFIED, pb.IMAGE_QUALITY_USABLE):
        warnings.append(_describe_image_quality(message.image_quality))
    if frozen_seconds := seconds_of(message.frozen_duration):
        warnings.append(f"image identical for {frozen_seconds:.2f} s")
    return warnings


def _list_verification_warnings(changes: Iterable[pb.VerificationChange]) -> list[str]:
    warnings = []
    for change in changes:
        if change.status == pb.VERIFICATION_STATUS_LATE:
            warnings.append(f"{change.watch_id}: the verifier is late")
        elif change.status == pb.VERIFICATION_STATUS_UNAVAILABLE:
            warnings.append(f"{change.watch_id}: the verifier is unavailable ({change.error})")
    return warnings


def _describe_image_quality(quality: int) -> str:
    return f"image is {_format_enum(pb.ImageQuality, quality, 'IMAGE_QUALITY_')}"


def _format_enum(enum_type: Any, value: int, prefix: str) -> str:
    """Return the name of the enum `value` without `prefix`, as lower-case words."""
    return str(enum_type.Name(value)).removeprefix(prefix).replace("_", " ").lower()
