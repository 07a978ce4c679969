"""Converts a `Command` message into a call on the core. The server, replay and restoring all use this path."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from statecast_proto.durations import seconds_of
from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1 import service_pb2 as api
from statecast_proto.v1.storage_pb2 import Command, VerificationRecord
from statecast_streaming.core.events import Events
from statecast_streaming.core.states.demonstrations import AFTER, BEFORE, DURING
from statecast_streaming.core.states.watch_spec import WatchSpec
from statecast_streaming.core.stream import Stream
from statecast_streaming.errors import InvalidInput
from statecast_streaming.runtime.models import Models
from statecast_streaming.runtime.reports import Report, parse_report
from statecast_streaming.runtime.stream_serializer import deserialize_snapshot
from statecast_streaming.storage.procedure_file import get_release_step_ids, parse_procedure

STAGES_BY_CORRECTION = {
    pb.PHASE_UNSPECIFIED: None,
    pb.PHASE_INITIAL: BEFORE,
    pb.PHASE_TRANSITIONING: DURING,
    pb.PHASE_END: AFTER,
}

type CoreCall = Callable[[Stream], Events]


class PreparedCommand(NamedTuple):
    """A validated command whose text is already encoded."""

    command: Command
    """The message that a recording stores."""
    apply: CoreCall
    """Applies the command to a core, and returns the resulting events."""


def prepare_command(models: Models, command: Command, *, lenient: bool = False) -> PreparedCommand:
    """Validate `command` and encode its text, which takes seconds unless it is cached. Raises `InvalidInput`.

    `lenient` is for a command in recording format 1, whose text may now be refused or give another id.
    """
    return PreparedCommand(command, _bind_command(models, command, lenient=lenient))


def prepare_add_watch(models: Models, spec: WatchSpec, *, is_default: bool = False) -> PreparedCommand:
    """Return the command that adds `spec`. `is_default` marks a watch that the server gives every stream."""
    command = Command(add_watch=models.serialize_watch(spec))
    return PreparedCommand(command, lambda core: core.add_watch(spec, is_default=is_default))


def prepare_set_status(change: pb.StreamChange) -> PreparedCommand:
    """Return the command that sets a stream's status."""
    return PreparedCommand(
        Command(set_status=change),
        lambda core: core.set_status(change.status, server_stopping=change.server_stopping),
    )


def prepare_set_recording_error(error: str) -> PreparedCommand:
    """Return the command that tells clients why a recording stopped. An empty `error` clears it."""
    return PreparedCommand(Command(set_recording_error=error), lambda core: core.set_recording_error(error))


def prepare_apply_verification(record: VerificationRecord) -> PreparedCommand:
    """Return the command that gives a stream the verifier's result."""
    return PreparedCommand(Command(apply_verification=record), lambda core: core.apply_verification_record(record))


def build_initial_commands(
    models: Models, watches: Sequence[WatchSpec], procedure: bytes | None
) -> list[PreparedCommand]:
    """Return the commands that give a new stream the default `watches` and `procedure` (a procedure file's bytes)."""
    commands = [prepare_add_watch(models, spec, is_default=True) for spec in watches]
    if procedure is not None:
        parsed_procedure = parse_procedure(procedure, accepts_any_text=models.accepts_any_text)
        procedure_spec = models.build_procedure_spec(parsed_procedure)
        commands.append(
            PreparedCommand(
                Command(set_procedure=procedure), lambda core: core.set_procedure(procedure_spec, is_default=True)
            )
        )
    return commands


def _bind_command(models: Models, command: Command, *, lenient: bool) -> CoreCall:
    match command.WhichOneof("action"):
        case "add_watch":
            (spec,) = models.build_watch_specs([command.add_watch], lenient=lenient)
            return prepare_add_watch(models, spec).apply
        case "reset_watch":
            return lambda core: core.reset_watch(command.reset_watch)
        case "remove_watch":
            return lambda core: core.remove_watch(command.remove_watch)
        case "report_action":
            report = parse_report(command.report_action, accepts_any_text=models.accepts_any_text, lenient=lenient)
            return _bind_report_action(report)
        case "teach":
            return _bind_teach(command.teach, new_spec=None)
        case "teach_new":
            watch = api.Watch(change=command.teach_new.watch_id)
            (spec,) = models.build_watch_specs([watch], lenient=lenient, for_teaching=True)
            return _bind_teach(command.teach_new, new_spec=spec)
        case "set_procedure":
            return _bind_set_procedure(models, command.set_procedure, lenient=lenient)
        case "remove_procedure":
            return lambda core: core.set_procedure(None)
        case "set_step":
            return lambda core: core.set_step(command.set_step.step_id, completed=command.set_step.completed)
        case "set_status":
            return prepare_set_status(command.set_status).apply
        case "set_recording_error":
            return prepare_set_recording_error(command.set_recording_error).apply
        case "apply_verification":
            return prepare_apply_verification(command.apply_verification).apply
        case "restore":
            snapshot = deserialize_snapshot(models, command.restore)
            return lambda core: core.restore_snapshot(snapshot)
    raise InvalidInput("a command that this release does not know; upgrade Statecast")


def _bind_report_action(report: Report) -> CoreCall:
    return lambda core: [
        event for action in report.actions for event in core.report_action(action, report.start_offset)
    ]


def _bind_teach(request: api.TeachRequest, new_spec: WatchSpec | None) -> CoreCall:
    if request.correction not in STAGES_BY_CORRECTION:
        raise InvalidInput("a correction is INITIAL, TRANSITIONING or END")
    corrected_stage = STAGES_BY_CORRECTION[request.correction]
    start_offset = seconds_of(request.start_offset)
    end_offset = seconds_of(request.end_offset)

    def teach_watch(core: Stream) -> Events:
        spec = new_spec or core.get_watch_spec(request.watch_id)
        return core.teach_watch(spec, start_offset, end_offset, corrected_stage)

    return teach_watch


def _bind_set_procedure(models: Models, content: bytes, *, lenient: bool) -> CoreCall:
    procedure = parse_procedure(content, lenient=lenient, accepts_any_text=models.accepts_any_text)
    if lenient:
        procedure = procedure.rename_steps(list(get_release_step_ids(procedure)))
    spec = models.build_procedure_spec(procedure)
    return lambda core: core.set_procedure(spec)
