"""Starts, monitors and stops the `StreamActor`s of this process."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Protocol

from statecast_engines.engine import EngineError
from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1.storage_pb2 import Command, SavedStream
from statecast_streaming.core.states.watch_spec import WatchSpec
from statecast_streaming.core.stream import Stream
from statecast_streaming.errors import LoadError, StatecastError
from statecast_streaming.runtime.commands import PreparedCommand, build_initial_commands, prepare_command
from statecast_streaming.runtime.models import Models
from statecast_streaming.runtime.scheduler import Scheduler
from statecast_streaming.runtime.stream_actor import StreamActor
from statecast_streaming.runtime.stream_serializer import StreamSerializer
from statecast_streaming.runtime.stream_state_cache import (
    STALL_MARGIN_SECONDS,
    StreamStateCache,
    generate_initial_sequence,
)
from statecast_streaming.runtime.verification.queue import VerificationQueue
from statecast_streaming.runtime.watch_arguments import read_procedure_argument
from statecast_streaming.server.local.encoder_executor import EncoderExecutor
from statecast_streaming.server.local.recording_monitor import RecordingMonitor
from statecast_streaming.server.pushing import LOCK_STEP_STALL_SECONDS
from statecast_streaming.server.stream_registry import StreamRegistry, log_stream_errors
from statecast_streaming.settings import Settings
from statecast_streaming.storage.recording.recorder import Recorder
from statecast_streaming.storage.recording.writer import Recording
from statecast_streaming.storage.stream_store import SnapshotWriter, SqliteStreamStore

STALL_CHECK_INTERVAL_SECONDS = 0.2


class Upstream(SnapshotWriter, Protocol):
    """A cluster's gateway as a worker sees it. It has the subscribers and the store."""

    async def read_snapshot(self, name: str) -> SavedStream | None:
        """Return the saved state of a stream to start, or None for a new one. Raises `NotFound` for any other name."""

    def forward_events(self, cache: StreamStateCache, events: list[pb.Event]) -> None:
        """Send `events`, and the state in `cache` that follows them."""


class LocalStreamHost:
    """The `StreamHost` that runs streams in this process. Each starts with `default_watches`."""

    def __init__(
        self, models: Models, settings: Settings, default_watches: Sequence[WatchSpec], upstream: Upstream | None
    ) -> None:
        self._models = models
        self._sample_interval_seconds = 1 / settings.rate
        self._upstream = upstream
        procedure = read_procedure_argument(settings.procedure, accepts_any_text=models.accepts_any_text)
        self._initial_commands = build_initial_commands(models, default_watches, procedure)
        self._recorder = Recorder(settings, models.get_metadata()) if settings.record else None
        store = SqliteStreamStore(settings.state_directory)
        self._snapshot_writer: SnapshotWriter = upstream or store
        self.streams: StreamRegistry[StreamActor] = StreamRegistry(
            settings, store, self, upstream.read_snapshot if upstream else None
        )
        self.streams.default_watch_states = _compute_initial_states(models, default_watches)
        self.scheduler = Scheduler(models.encoder)
        self.verification_queue = VerificationQueue(models.verifier) if models.verifier else None
        self.encoder_executor = EncoderExecutor()
        self._monitor_tasks = [asyncio.create_task(self._report_stalls())]
        if self._recorder:
            monitor = RecordingMonitor(self._recorder, self.streams.by_name, self._build_replay_commands)
            self._monitor_tasks.append(asyncio.create_task(monitor.run()))

    async def start_stream(self, name: str, saved_stream: SavedStream | None) -> StreamActor:
        """Return an actor that has the default watches and procedure, and then the state in `saved_stream`."""
        commands = list(self._initial_commands)
        if saved_stream:
            commands.append(await self.encoder_executor.run_function(self._prepare_restore, saved_stream))
        stream = await self._create_actor(name)
        serializer = StreamSerializer(self._models)

        def save_core(core: Stream) -> None:
            self._snapshot_writer.save(serializer.serialize_stream(core))

        try:
            with _raise_as_load_error(name) if saved_stream else nullcontext():
                await stream.initialize(commands, save_core)
        except BaseException:
            # The actor is not closed: a partly restored core may fail on any command, and it has no subscribers.
            if stream.recording:
                await asyncio.to_thread(stream.recording.close)
            raise
        if saved_stream:
            # The events of restoring repeat what clients already know, and earlier events are not buffered.
            stream.cache.reset_state(stream.cache.state)
        return stream

    async def stop_stream(self, stream: StreamActor, *, server_stopping: bool) -> None:
        """Close the actor."""
        await stream.close(server_stopping=server_stopping)

    async def close(self) -> None:
        """Stop the monitors, every stream, and the threads."""
        for task in self._monitor_tasks:
            task.cancel()
        await asyncio.gather(*self._monitor_tasks, self.streams.close(), return_exceptions=True)
        self.encoder_executor.close()
        await asyncio.to_thread(self.scheduler.close)
        if self.verification_queue:
            await asyncio.to_thread(self.verification_queue.close)

    async def _create_actor(self, name: str) -> StreamActor:
        def create_core_and_recording() -> tuple[Stream, Recording | None]:
            sequence = generate_initial_sequence()
            core = self._models.create_stream(name, sequence)
            recording = self._recorder.start_recording(name, sequence) if self._recorder else None
            return core, recording

        core, recording = await asyncio.to_thread(create_core_and_recording)
        stream = StreamActor(core, self.scheduler, self._models.create_inspector(), recording, self.verification_queue)
        if self._upstream:
            stream.cache.forward_events = partial(self._upstream.forward_events, stream.cache)
            self._upstream.forward_events(stream.cache, [])
        return stream

    def _prepare_restore(self, saved_stream: SavedStream) -> PreparedCommand:
        with _raise_as_load_error(saved_stream.stream):
            return prepare_command(self._models, Command(restore=saved_stream))

    def _build_replay_commands(self, core: Stream) -> list[Command]:
        """Return the commands that bring a new core to `core`'s saved state, as a restart would."""
        initial_commands = [prepared.command for prepared in self._initial_commands]
        return [*initial_commands, Command(restore=StreamSerializer(self._models).serialize_stream(core))]

    async def _report_stalls(self) -> None:
        while True:
            await asyncio.sleep(STALL_CHECK_INTERVAL_SECONDS)
            for stream in list(self.streams.by_name.values()):
                if self._is_stalled(stream):
                    with log_stream_errors(stream.name):
                        await stream.mark_stalled()

    def _is_stalled(self, stream: StreamActor) -> bool:
        stall_timeout_seconds = STALL_MARGIN_SECONDS + max(self._sample_interval_seconds, stream.push_interval_seconds)
        if stream.is_lock_step:
            stall_timeout_seconds = LOCK_STEP_STALL_SECONDS
        is_live = stream.cache.state.status == pb.STREAM_STATUS_LIVE
        return is_live and stream.cache.frame_age_seconds > stall_timeout_seconds


def _compute_initial_states(models: Models, watches: Sequence[WatchSpec]) -> list[pb.WatchState]:
    core = models.create_stream("")
    for spec in watches:
        core.add_watch(spec, is_default=True)
    return list(core.get_state().watches)


@contextmanager
def _raise_as_load_error(name: str) -> Iterator[None]:
    """A damaged row that still parses can raise anything. An engine's or the system's error may pass with a retry."""
    try:
        yield
    except EngineError, OSError, MemoryError:
        raise
    except StatecastError as error:
        raise LoadError.from_cause(name, str(error)) from error
    except Exception as error:
        raise LoadError.from_cause(name, f"its data is invalid ({type(error).__name__}: {error})") from error
