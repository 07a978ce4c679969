"""Serves the API over gRPC, with the standard health and reflection services."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from statecast_streaming.errors import InvalidInput, OverCapacity
from statecast_streaming.server.rpcs import MAX_REQUEST_BYTES, REQUEST_TYPES, SERVICE_DESCRIPTOR, parse_binary_request
from statecast_streaming.server.security.access import Grant, authenticate_header
from statecast_streaming.server.service import StatecastService
from statecast_streaming.server.transports.statuses import (
    CLIENT_VISIBLE_ERRORS,
    RETRY_AFTER_SECONDS,
    count_call_error,
    get_error_status,
)

if TYPE_CHECKING:
    from statecast_streaming.server.security.credentials import TlsFiles

SERVER_OPTIONS = [
    ("grpc.so_reuseport", 0),  # Otherwise a second server would silently share the port.
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 500),
    ("grpc.http2.max_pings_without_data", 0),
]
HEALTH_CHECK_INTERVAL_SECONDS = 1

type CallContext = grpc.aio.ServicerContext[bytes, bytes]


class GrpcServer:
    """Binds `target` on creation, or raises `InvalidInput`. It accepts calls from `start` until `stop`.

    With no `secret` it allows every caller, and with no `tls` it serves plain text.
    """

    def __init__(self, target: str, secret: str | None = None, tls: TlsFiles | None = None) -> None:
        self._secret = secret
        self._server = grpc.aio.server(options=SERVER_OPTIONS)
        self._health_servicer = health.aio.HealthServicer()
        self._health_task: asyncio.Task[None] | None = None
        self.port = self._bind_port(target, tls)

    async def start(self, service: StatecastService) -> None:
        """Serve `service`, and report its backend's health."""
        # Handlers take and return bytes, so that a call is parsed only after its token is checked, and an event is
        # serialized once for all subscribers.
        handlers: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
            rpc_name: grpc.unary_unary_rpc_method_handler(partial(self._handle_unary_call, service, rpc_name))
            for rpc_name in REQUEST_TYPES
        }
        handlers["Subscribe"] = grpc.unary_stream_rpc_method_handler(partial(self._handle_subscription, service))
        service_name = SERVICE_DESCRIPTOR.full_name
        self._server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service_name, handlers)])
        health_pb2_grpc.add_HealthServicer_to_server(self._health_servicer, self._server)
        reflection.enable_server_reflection([service_name, health.SERVICE_NAME, reflection.SERVICE_NAME], self._server)
        await self._set_health(is_healthy=True)
        self._health_task = asyncio.create_task(self._report_health_changes(service))
        await self._server.start()

    async def stop(self, grace_seconds: float) -> None:
        """Refuse new calls, and cancel those that are still running after `grace_seconds`."""
        if self._health_task:
            self._health_task.cancel()
        await self._server.stop(grace_seconds)

    def _bind_port(self, target: str, tls: TlsFiles | None) -> int:
        try:
            if tls is None:
                return self._server.add_insecure_port(target)
            key_and_certificate = (tls.private_key.read_bytes(), tls.certificate.read_bytes())
            return self._server.add_secure_port(target, grpc.ssl_server_credentials([key_and_certificate]))
        except RuntimeError as error:
            raise InvalidInput(f"cannot listen on {target}; change --grpc-port") from error

    async def _handle_unary_call(
        self, service: StatecastService, rpc_name: str, content: bytes, context: CallContext
    ) -> bytes:
        async with self._authenticate_call(context) as grant:
            response = await service.handle_request(parse_binary_request(rpc_name, content), grant)
            return response.SerializeToString()

    async def _handle_subscription(self, service: StatecastService, content: bytes, context: CallContext) -> None:
        async with self._authenticate_call(context) as grant:
            request = parse_binary_request("Subscribe", content)
            with await service.open_subscription(request, grant) as subscription:
                await context.send_initial_metadata(())
                async for entries in subscription:
                    for entry in entries:
                        await context.write(entry.protobuf_bytes)

    @asynccontextmanager
    async def _authenticate_call(self, context: CallContext) -> AsyncIterator[Grant]:
        """Yield the caller's grant until it expires. An error in the block aborts the call with its status."""
        try:
            metadata = dict(context.invocation_metadata() or ())
            grant = authenticate_header(self._secret, str(metadata.get("authorization", "")))
            async with grant.enforce_expiry():
                yield grant
        except CLIENT_VISIBLE_ERRORS as error:
            status = get_error_status(error)
            count_call_error(status)
            if isinstance(error, OverCapacity):
                context.set_trailing_metadata([("retry-after", str(RETRY_AFTER_SECONDS))])
            await context.abort(status.grpc_code, str(error))

    async def _report_health_changes(self, service: StatecastService) -> None:
        is_healthy = True
        while True:
            await asyncio.sleep(HEALTH_CHECK_INTERVAL_SECONDS)
            if service.backend.is_healthy != is_healthy:
                is_healthy = service.backend.is_healthy
                await self._set_health(is_healthy=is_healthy)

    async def _set_health(self, *, is_healthy: bool) -> None:
        status = health_pb2.HealthCheckResponse.SERVING if is_healthy else health_pb2.HealthCheckResponse.NOT_SERVING
        for service_name in ("", SERVICE_DESCRIPTOR.full_name):
            await self._health_servicer.set(service_name, status)
