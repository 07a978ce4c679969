"""Runs a server, a WHIP publisher and a subscriber in one process."""

import asyncio
from collections.abc import Callable
from typing import Protocol

from statecast_streaming.launcher.serving import ServerContext, prepare_server
from statecast_streaming.publish.sources import check_source
from statecast_streaming.publish.whip_publisher import build_whip_url, publish_video
from statecast_streaming.server.waiting import wait_for_verdicts
from statecast_streaming.settings import Settings

DEMO_STREAM_NAME = "demo"
VERDICT_TIMEOUT_SECONDS = 60
# Every other setting has its default, so the demo's server listens only on loopback and stores nothing.
INHERITED_SETTINGS = (
    "encoder",
    "engine",
    "exact",
    "state_model",
    "anticipator_model",
    "verifier",
    "verifier_model",
    "rate",
    "watch",
    "procedure",
)


class Subscriber(Protocol):
    """Consumes the demo's events over gRPC."""

    async def __call__(self, grpc_address: str, stream_name: str, on_event: Callable[[], object]) -> None:
        """Call `on_event` for each event of the stream, and return when the stream is deleted."""


def run_demo_session(settings: Settings, source: str, subscriber: Subscriber, fps: float | None = None) -> None:
    """Publish `source` and `fps`, as `publish_video` takes them, to a private server until it ends."""
    check_source(source, fps)  # An invalid source raises before any model is loaded.
    inherited_values = {name: getattr(settings, name) for name in INHERITED_SETTINGS}
    demo_settings = Settings.model_construct(**inherited_values, http_port=0, grpc_port=0)
    with prepare_server(demo_settings) as server_context:
        asyncio.run(_publish_and_subscribe(server_context, source, fps, subscriber))


async def _publish_and_subscribe(
    server_context: ServerContext, source: str, fps: float | None, subscriber: Subscriber
) -> None:
    async with server_context as server:
        # Publishing waits for the subscriber's first event, a snapshot, so that the subscriber misses no event.
        subscribed = asyncio.Event()
        subscriber_task = asyncio.create_task(subscriber(server.grpc_target, DEMO_STREAM_NAME, subscribed.set))
        subscriber_task.add_done_callback(lambda _: subscribed.set())
        try:
            await subscribed.wait()
            await publish_video(source, build_whip_url(server.http_url, DEMO_STREAM_NAME), fps=fps)
            # A clip usually ends with its change, so the last verdict arrives after the last frame.
            if stream := server.service.streams.by_name.get(DEMO_STREAM_NAME):
                await wait_for_verdicts(stream.cache, VERDICT_TIMEOUT_SECONDS)
        finally:
            await server.service.streams.delete_stream(DEMO_STREAM_NAME)
            await subscriber_task
