"""`statecast verify`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from statecast import options
from statecast.connection_options import add_connection_options

if TYPE_CHECKING:
    from statecast.connection_config import ConnectionConfig

# 1 is an error, and 2 is wrong usage.
EXIT_STATUSES = {"done": 0, "already_done": 0, "not_done": 3, "cannot_tell": 4}
MAX_SECONDS = 1e6


@add_connection_options(grpc_port=options.GrpcPort)
def verify_instruction(
    connection: ConnectionConfig,
    instruction: Annotated[str, Argument(help='Such as "open the drawer" or "is the drawer open?".')],
    stream: Annotated[list[str], Option(metavar="NAME", help="Repeatable, for several cameras on one scene.")],
    look_back: Annotated[
        float | None,
        Option(min=0, max=MAX_SECONDS, help="Seconds since the attempt began; 0 for the last frame. [default: 20]"),
    ] = None,
    max_frame_age: Annotated[
        float | None, Option(min=0, max=MAX_SECONDS, help="Accept video that stopped or froze this many seconds ago.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Ask a server whether an instruction is done. The exit status is 3 if it is not, and 4 if it cannot tell."""
    import asyncio

    from statecast.printing import print_line
    from statecast.printing.outcomes import describe_outcomes
    from statecast_proto.json_format import format_json
    from statecast_proto.v1.service_pb2 import VerifyResponse
    from statecast_streaming.runtime.verification.outcomes import format_outcome

    async def call_verify() -> VerifyResponse:
        async with connection.create_client() as client:
            return await client.verify(stream, instruction, look_back=look_back, max_frame_age=max_frame_age)

    response = asyncio.run(call_verify())
    if json:
        print(format_json(response))
    else:
        for line in describe_outcomes(response):
            print_line(line)
    raise Exit(EXIT_STATUSES[format_outcome(response.outcome)])
