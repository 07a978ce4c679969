"""Validates and executes the requests that need only a core and the models, for local serving and for playback."""

import asyncio
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol, assert_never

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import Message

from statecast_engines.engine import Float32Array
from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1 import service_pb2 as api
from statecast_proto.v1.storage_pb2 import Command
from statecast_streaming.core.states.watch_set import MAX_WATCH_COUNT
from statecast_streaming.core.states.watch_spec import WatchSpec
from statecast_streaming.core.stream import Stream
from statecast_streaming.errors import LimitReached, NotFound
from statecast_streaming.runtime.commands import PreparedCommand, prepare_add_watch, prepare_command
from statecast_streaming.runtime.models import Models
from statecast_streaming.runtime.reports import parse_report
from statecast_streaming.server.local.encoder_executor import EncoderExecutor
from statecast_streaming.server.rpcs import CoreRequest
from statecast_streaming.server.stream_registry import ServedStream, StreamRegistry
from statecast_streaming.server.waiting import find_watch

if TYPE_CHECKING:
    from statecast_streaming.runtime.next_state_service import NextStateService


class CoreOwner(ServedStream, Protocol):
    """A stream whose core is in this process."""

    async def apply_command(self, command: PreparedCommand) -> pb.StreamState:
        """Apply `command`, and return the state after it. `cache` has its events by then."""

    async def read_core[Result](self, query: Callable[[Stream], Result]) -> Result:
        """Return `query(core)`, which must not modify the core."""


class RequestHandler[StreamType: CoreOwner]:
    """Only the event loop may use it. `get_next_state_service` is called only for the RPCs that need its result."""

    def __init__(
        self,
        streams: StreamRegistry[StreamType],
        models: Models,
        encoder_executor: EncoderExecutor,
        get_next_state_service: Callable[[], NextStateService],
    ) -> None:
        self._streams = streams
        self._models = models
        self._encoder_executor = encoder_executor
        self._get_next_state_service = get_next_state_service

    async def execute_request(self, request: CoreRequest) -> Message:
        """Return the RPC's response. service.proto states each RPC's contract."""
        match request:
            case api.CreateStreamRequest():
                return await self._create_stream(request)
            case api.AddWatchRequest():
                return await self._add_watch(request)
            case api.ResetWatchRequest():
                return await self._reset_watch(request)
            case api.RemoveWatchRequest():
                return await self._remove_watch(request)
            case api.ReportActionRequest():
                return await self._report_action(request)
            case api.TeachRequest():
                return await self._teach_watch(request)
            case api.SetProcedureRequest():
                return await self._set_procedure(request)
            case api.RemoveProcedureRequest():
                await self._apply_command(request.stream, Command(remove_procedure=Empty()))
                return Empty()
            case api.SetStepRequest():
                state = await self._apply_command(request.stream, Command(set_step=request))
                return state.procedure
            case api.PredictNextStateRequest():
                return await self._predict_next_state(request)
            case api.RankCandidatesRequest():
                return await self._rank_candidates(request)
            case api.ScoreLiveViewRequest():
                _, current_embedding = await self._read_context_embeddings(request.stream)
                return self._get_next_state_service().score_live_view(current_embedding, request)
            case _:
                assert_never(request)

    async def _create_stream(self, request: api.CreateStreamRequest) -> api.Stream:
        specs = await self._build_watch_specs(request.watches)
        async with self._streams.create_exclusive(request.stream) as stream:
            for spec in specs:
                await stream.apply_command(prepare_add_watch(self._models, spec))
        return stream.cache.describe_stream()

    async def _add_watch(self, request: api.AddWatchRequest) -> pb.WatchState:
        (spec,) = await self._build_watch_specs([request.watch])
        stream = await self._streams.open_stream(request.stream)
        state = await stream.apply_command(prepare_add_watch(self._models, spec))
        return find_watch(state, spec.id)

    async def _reset_watch(self, request: api.ResetWatchRequest) -> pb.WatchState:
        stream = await self._streams.find_stream(request.stream)
        watch_id = find_watch(stream.cache.state, request.watch_id).watch_id
        state = await stream.apply_command(prepare_command(self._models, Command(reset_watch=watch_id)))
        return find_watch(state, watch_id)

    async def _remove_watch(self, request: api.RemoveWatchRequest) -> Empty:
        stream = await self._streams.find_stream(request.stream)
        watch_id = find_watch(stream.cache.state, request.watch_id).watch_id
        await stream.apply_command(prepare_command(self._models, Command(remove_watch=watch_id)))
        return Empty()

    async def _report_action(self, request: api.ReportActionRequest) -> pb.Anticipation:
        report = parse_report(request, accepts_any_text=self._models.accepts_any_text)
        state = await self._apply_command(request.stream, Command(report_action=request))
        anticipation = pb.Anticipation(interpretation=report.to_interpretation())
        anticipation.MergeFrom(state.anticipation)
        return anticipation

    async def _teach_watch(self, request: api.TeachRequest) -> api.TeachResponse:
        stream = await self._streams.find_stream(request.stream)
        try:
            request.watch_id = find_watch(stream.cache.state, request.watch_id).watch_id
            command = Command(teach=request)
        except NotFound:
            command = Command(teach_new=request)
        prepared_command = await self._encoder_executor.run_function(prepare_command, self._models, command)
        state = await stream.apply_command(prepared_command)
        watch = find_watch(state, request.watch_id)
        spec = await stream.read_core(lambda core: core.get_watch_spec(watch.watch_id))
        change_file = await asyncio.to_thread(self._models.serialize_change_file, spec)
        return api.TeachResponse(taught=change_file, watch=watch)

    async def _set_procedure(self, request: api.SetProcedureRequest) -> pb.ProcedureState:
        command = Command(set_procedure=request.procedure)
        prepared_command = await self._encoder_executor.run_function(prepare_command, self._models, command)
        stream = await self._streams.open_stream(request.stream)
        state = await stream.apply_command(prepared_command)
        return state.procedure

    async def _predict_next_state(self, request: api.PredictNextStateRequest) -> api.Prediction:
        action_embeddings, current_embedding = await self._read_context_embeddings(request.stream)
        return await self._encoder_executor.run_function(
            self._get_next_state_service().predict_next_state, action_embeddings, current_embedding, request
        )

    async def _rank_candidates(self, request: api.RankCandidatesRequest) -> api.RankCandidatesResponse:
        action_embeddings, current_embedding = await self._read_context_embeddings(request.stream)
        return await self._encoder_executor.run_function(
            self._get_next_state_service().rank_candidates, action_embeddings, current_embedding, request
        )

    async def _apply_command(self, stream_name: str, command: Command) -> pb.StreamState:
        """Apply a command to an existing stream. It is prepared on the event loop, so it must encode no text."""
        prepared_command = prepare_command(self._models, command)
        stream = await self._streams.find_stream(stream_name)
        return await stream.apply_command(prepared_command)

    async def _read_context_embeddings(self, stream_name: str) -> tuple[list[Float32Array], Float32Array]:
        stream = await self._streams.find_stream(stream_name)
        return await stream.read_core(Stream.get_context_embeddings)

    async def _build_watch_specs(self, watches: Sequence[api.Watch]) -> list[WatchSpec]:
        if len(watches) > MAX_WATCH_COUNT:
            raise LimitReached(f"a stream takes at most {MAX_WATCH_COUNT} watches")
        return await self._encoder_executor.run_function(self._models.build_watch_specs, watches)
