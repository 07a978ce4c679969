"""A worker: a `LocalBackend` inside a Ray actor, with no listeners and no store."""

import asyncio
import gc
from collections.abc import Awaitable
from dataclasses import replace

import ray
from google.protobuf.message import Message
from prometheus_client import REGISTRY, Metric

from statecast_proto.v1.storage_pb2 import SavedStream
from statecast_streaming.cluster.gateway_channel import GatewayChannel
from statecast_streaming.cluster.launch import get_assigned_core_count
from statecast_streaming.cluster.messages import Reply, UpdateBatch, WorkerInfo
from statecast_streaming.cluster.worker_config import WorkerConfig
from statecast_streaming.ingest.webrtc.whip_session import WhipOffer
from statecast_streaming.logs import set_up_logging
from statecast_streaming.runtime.models import Models
from statecast_streaming.runtime.next_state_service import NextStateService
from statecast_streaming.server.backend import WhipAnswer
from statecast_streaming.server.local.backend import LocalBackend
from statecast_streaming.server.rpcs import BackendRequest
from statecast_streaming.server.transports.statuses import CLIENT_VISIBLE_ERRORS


class Worker:
    """The Ray actor that `WorkerClient` calls. It runs only the streams that the gateway assigns to it."""

    def __init__(self) -> None:
        self._backend: LocalBackend | None = None
        self._models: Models | None = None
        self._channel = GatewayChannel()
        self._is_on_gateway_node = False

    async def start(self, config: WorkerConfig) -> Reply[WorkerInfo]:
        """Start with no streams. The gateway calls this again after a failover, and loaded models are then kept."""
        return await self._build_reply(self._start_backend(config))

    async def stop(self) -> Reply[None]:
        """Close every stream."""
        backend = self._backend
        self._backend = None
        if backend:
            await backend.close()
        return Reply(None)

    async def poll_updates(self) -> UpdateBatch:
        """Return the updates since the last poll, once there are any or a heartbeat is due."""
        updates, snapshots = await self._channel.drain_buffers()
        backend = self._get_backend()
        utilization = backend.measure_utilization()
        return UpdateBatch(updates, snapshots, backend.is_healthy, utilization, self._channel.update_sequence)

    async def start_stream(self, name: str, snapshot: bytes | None) -> Reply[None]:
        """Start a new stream, or restore it from `snapshot`, a serialized `SavedStream`."""
        streams = self._get_backend().streams
        self._channel.pending_snapshots[name] = None if snapshot is None else SavedStream.FromString(snapshot)

        async def open_stream() -> None:
            await streams.open_stream(name)

        return await self._build_reply(open_stream())

    async def stop_stream(self, name: str, server_stopping: bool) -> Reply[None]:
        """Close a stream, if it runs here."""
        return await self._build_reply(self._get_backend().streams.close_stream(name, server_stopping=server_stopping))

    async def execute_request(self, request_type: type[BackendRequest], content: bytes) -> Reply[Message]:
        """Execute a serialized request. Ray passes `bytes` without pickling, which saves copies of a pushed frame."""
        return await self._build_reply(self._get_backend().execute_request(request_type.FromString(content)))

    async def open_whip_session(self, offer: WhipOffer) -> Reply[WhipAnswer]:
        """Answer `offer`. Media goes directly to this node, not through the gateway."""
        if not self._is_on_gateway_node:
            offer = replace(offer, local_address=ray.util.get_node_ip_address())
        return await self._build_reply(self._get_backend().open_whip_session(offer))

    async def update_whip_session(self, stream_name: str, session_id: str, sdp_fragment: str) -> Reply[None]:
        """Add ICE candidates to a session."""
        return await self._build_reply(self._get_backend().update_whip_session(stream_name, session_id, sdp_fragment))

    async def close_whip_session(self, stream_name: str, session_id: str) -> Reply[None]:
        """End a session."""
        return await self._build_reply(self._get_backend().close_whip_session(stream_name, session_id))

    async def collect_metrics(self) -> Reply[list[Metric]]:
        """Return this process's metrics."""
        self._get_backend().update_gauges()
        return Reply(list(REGISTRY.collect()))

    def _get_backend(self) -> LocalBackend:
        if self._backend is None:  # Ray has restarted this actor, and the gateway has not noticed yet.
            raise RuntimeError("the worker has not been started")
        return self._backend

    async def _start_backend(self, config: WorkerConfig) -> WorkerInfo:
        await self.stop()
        self._is_on_gateway_node = ray.get_runtime_context().get_node_id() == config.gateway_node_id
        core_count = get_assigned_core_count()
        settings = config.build_settings(is_on_gateway_node=self._is_on_gateway_node, core_count=core_count)
        set_up_logging(settings.log_format)
        if self._models is None:
            self._models = await asyncio.to_thread(config.load_models, settings)
        models = self._models
        watches = await asyncio.to_thread(models.build_specs_from_arguments, settings.watch)
        next_state_service = NextStateService(models.encoder, settings.next_state_model)
        self._channel = GatewayChannel()
        self._backend = LocalBackend(models, settings, watches, next_state_service, self._channel)
        gc.freeze()
        watch_states = [state.SerializeToString() for state in self._backend.streams.default_watch_states]
        return WorkerInfo(models.encoder.engine.description, watch_states, self._backend.measure_utilization())

    async def _build_reply[Value](self, call: Awaitable[Value]) -> Reply[Value]:
        result: Value | Exception
        try:
            result = await call
        except CLIENT_VISIBLE_ERRORS as error:
            result = type(error)(str(error))  # Only the type and the message are sent.
        return Reply(result, self._channel.update_sequence)
