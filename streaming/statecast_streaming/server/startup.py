"""Starts and stops a server: its backend, and its gRPC and HTTP listeners."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from aiohttp import web
from yarl import URL

from statecast_streaming.core.states.watch_spec import WatchSpec
from statecast_streaming.errors import InvalidInput
from statecast_streaming.runtime.models import Models
from statecast_streaming.runtime.next_state_service import NextStateService
from statecast_streaming.runtime.watch_arguments import parse_watch_argument, read_procedure_argument
from statecast_streaming.server.backend import Backend
from statecast_streaming.server.local.backend import LocalBackend
from statecast_streaming.server.playback.backend import PlaybackBackend
from statecast_streaming.server.playback.clocks import RealTimeClock
from statecast_streaming.server.playback.stored_events import StoredEvents
from statecast_streaming.server.security.credentials import Credentials
from statecast_streaming.server.service import StatecastService
from statecast_streaming.server.transports.grpc_server import GrpcServer
from statecast_streaming.server.transports.http.app import create_app
from statecast_streaming.settings import Settings, format_grpc_target
from statecast_streaming.storage.state_database import StateDatabase

# How long calls in progress may continue once the server stops.
SHUTDOWN_GRACE_SECONDS = 1
LISTEN_BACKLOG = 1024


@dataclass(frozen=True)
class Server:
    """A running server. Its addresses have the ports that were actually bound."""

    http_url: URL
    grpc_target: str
    service: StatecastService
    credentials: Credentials


def validate_server_settings(settings: Settings) -> None:
    """Raise `InvalidInput` for a watch, procedure, port, certificate or state directory that the server cannot use.

    It needs no model, so these errors need not wait for loading.
    """
    for watch in settings.watch:
        parse_watch_argument(watch, accepts_any_text=settings.has_chat_verifier)
    read_procedure_argument(settings.procedure, accepts_any_text=settings.has_chat_verifier)
    with (
        _bind_socket(settings.host, settings.http_port, "--http-port"),
        _bind_socket(settings.host, settings.grpc_port, "--grpc-port"),
    ):
        if tls := Credentials.from_settings(settings).tls:
            tls.create_ssl_context()
        StateDatabase(settings.state_directory).close()


def start_local_server(
    settings: Settings, models: Models, watches: Sequence[WatchSpec]
) -> AbstractAsyncContextManager[Server]:
    """Return a context that runs a server whose streams are in this process. Each stream starts with `watches`."""
    next_state_service = NextStateService(models.encoder, settings.next_state_model)
    return start_listeners(settings, lambda: LocalBackend(models, settings, watches, next_state_service))


def start_playback_server(settings: Settings, events: StoredEvents) -> AbstractAsyncContextManager[Server]:
    """Return a context that runs a server whose streams play `events` in real time."""
    return start_listeners(
        settings,
        lambda: PlaybackBackend(
            settings, events, RealTimeClock(), rate=settings.rate, accepts_any_text=settings.has_chat_verifier
        ),
    )


@asynccontextmanager
async def start_listeners(settings: Settings, create_backend: Callable[[], Backend]) -> AsyncIterator[Server]:
    """Serve gRPC and HTTP until the context exits. The backend is created only once both ports are bound."""
    credentials = Credentials.from_settings(settings)
    async with AsyncExitStack() as stack:
        http_socket = stack.enter_context(_bind_socket(settings.host, settings.http_port, "--http-port"))
        grpc_server = GrpcServer(
            format_grpc_target(settings.host, settings.grpc_port), credentials.token, credentials.tls
        )
        service = StatecastService(create_backend())
        app = create_app(service, settings, credentials.token)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=SHUTDOWN_GRACE_SECONDS)
        await runner.setup()
        # Callbacks run in reverse order: streams close first, so that subscribers are told before they are cut off.
        stack.push_async_callback(lambda: asyncio.gather(runner.cleanup(), grpc_server.stop(SHUTDOWN_GRACE_SECONDS)))
        stack.push_async_callback(service.backend.close)
        await grpc_server.start(service)
        ssl_context = credentials.tls.create_ssl_context() if credentials.tls else None
        await web.SockSite(runner, http_socket, ssl_context=ssl_context, backlog=LISTEN_BACKLOG).start()
        scheme = "https" if ssl_context else "http"
        http_url = URL.build(scheme=scheme, host=settings.host, port=http_socket.getsockname()[1])
        yield Server(http_url, format_grpc_target(settings.host, grpc_server.port), service, credentials)


def _bind_socket(host: str, port: int, flag: str) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise InvalidInput(f"cannot listen on {host}:{port}: {cause}; change {flag} or --host") from error
