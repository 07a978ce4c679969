"""The client calls of `statecast events` and `statecast demo`."""

from collections.abc import Callable, Iterable

from statecast.printing.events import EventPrinter
from statecast_client import AsyncClient
from statecast_proto.v1 import service_pb2 as api


async def configure_stream(
    client: AsyncClient, stream_name: str, watches: Iterable[api.Watch], procedure: bytes | None
) -> None:
    """Add `watches` to a stream, and set its YAML `procedure` if there is one."""
    for watch in watches:
        await client.add_watch(stream_name, watch)
    if procedure:
        await client.set_procedure(stream_name, procedure)


async def print_stream_events(
    client: AsyncClient,
    stream_name: str,
    *,
    as_json: bool,
    after_sequence: int | None = None,
    include_observations: bool = False,
    on_event: Callable[[], object] = lambda: None,
) -> None:
    """Print each event and call `on_event`, until the stream is deleted or the server stops."""
    printer = EventPrinter(as_json=as_json)
    async for event in client.events(stream_name, after=after_sequence, observations=include_observations):
        printer.print_event(event)
        on_event()
        if event.stream_changed.server_stopping:
            return
