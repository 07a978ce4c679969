"""Selects the server that the settings describe, and runs it until the process receives a signal."""

import asyncio
import gc
import logging
import signal
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from functools import partial

from statecast_streaming.logs import set_up_logging
from statecast_streaming.runtime.models import Models
from statecast_streaming.server.ignored_settings import find_ignored_settings
from statecast_streaming.server.playback.stored_events import load_stored_events
from statecast_streaming.server.startup import (
    Server,
    start_local_server,
    start_playback_server,
    validate_server_settings,
)
from statecast_streaming.settings import Settings

type ServerContext = AbstractAsyncContextManager[Server]
"""Starts a server on entry, and stops it on exit."""

log = logging.getLogger(__name__)


def serve_until_stopped(settings: Settings, on_started: Callable[[Server], None]) -> None:
    """Run a server until SIGINT or SIGTERM. `on_started` is called once, when it accepts connections."""
    set_up_logging(settings.log_format)
    settings.validate_cluster()
    for warning in find_ignored_settings(settings):
        log.warning("%s", warning)
    with prepare_server(settings) as server_context:
        asyncio.run(_run_until_signal(server_context, on_started))


@contextmanager
def prepare_server(settings: Settings) -> Iterator[ServerContext]:
    """Validate `settings`, load the playback events, workers or models, and yield the server that uses them.

    Loading blocks, so enter this before the event loop starts. The workers and models are released on exit.
    """
    validate_server_settings(settings)
    if settings.play:
        yield start_playback_server(settings, load_stored_events(settings.play, settings.rate))
    elif settings.workers:
        # Deferred: Ray is an optional dependency.
        from statecast_streaming.cluster.launch import start_cluster_server, start_worker_actors

        with start_worker_actors(settings) as actors:
            yield start_cluster_server(settings, actors, partial(Models.load, needs_verifier=True))
    else:
        with Models.load(settings, needs_verifier=True) as models:
            yield start_local_server(settings, models, models.build_specs_from_arguments(settings.watch))


async def _run_until_signal(server_context: ServerContext, on_started: Callable[[Server], None]) -> None:
    async with server_context as server:
        # With the startup objects frozen, full collections take milliseconds and run often enough to bound memory.
        gc.freeze()
        stop_requested = asyncio.Event()
        loop = asyncio.get_running_loop()
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, lambda *_: loop.call_soon_threadsafe(stop_requested.set))
        on_started(server)
        await stop_requested.wait()
