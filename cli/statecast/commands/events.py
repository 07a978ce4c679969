"""`statecast events`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from statecast import options
from statecast.connection_options import add_connection_options

if TYPE_CHECKING:
    from statecast.connection_config import ConnectionConfig


@add_connection_options(grpc_port=options.GrpcPort)
def print_events(
    connection: ConnectionConfig,
    name: Annotated[str, Argument(help="The stream's name.")],
    watch: options.Watches = None,
    procedure: options.Procedure = None,
    after: Annotated[int | None, Option(min=0, max=2**63, help="Resume after this sequence number.")] = None,
    observations: options.Observations = False,
    json: options.Json = False,
) -> None:
    """Follow a stream in the terminal, after giving it any watches or procedure."""
    import asyncio

    from statecast.subscription import configure_stream, print_stream_events
    from statecast_streaming.runtime.watch_arguments import parse_watch_argument, read_procedure_argument

    watches = [parse_watch_argument(argument) for argument in watch or ()]
    procedure_content = read_procedure_argument(procedure)

    async def run_subscription() -> None:
        async with connection.create_client() as client:
            await configure_stream(client, name, watches, procedure_content)
            await print_stream_events(
                client, name, as_json=json, after_sequence=after, include_observations=observations
            )

    asyncio.run(run_subscription())
