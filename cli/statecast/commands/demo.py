"""`statecast demo`."""

from collections.abc import Callable
from typing import Annotated

from typer import Argument

from statecast import options
from statecast.sample import SAMPLE_DESCRIPTION, SAMPLE_VIDEO_PATH, SAMPLE_WATCH


def run_demo(
    source: Annotated[
        str | None, Argument(help="A file, `webcam` or an RTSP URL. [default: a rendered sample]")
    ] = None,
    watch: options.Watches = None,
    fps: options.Fps = None,
    json: options.Json = False,
    engine: options.Engine = None,
    state_model: options.StateModel = None,
    verifier: options.Verifier = None,
    verifier_model: options.VerifierModel = None,
) -> None:
    """Start a server, send it video over WebRTC, and print the events that come back over gRPC."""
    from statecast.printing import stderr_console
    from statecast.subscription import print_stream_events
    from statecast_client import AsyncClient
    from statecast_streaming.launcher.demo import run_demo_session
    from statecast_streaming.settings import Settings

    async def print_events(grpc_address: str, stream_name: str, on_event: Callable[[], object]) -> None:
        async with AsyncClient(grpc_address, token="", insecure=True) as client:
            await print_stream_events(client, stream_name, as_json=json, on_event=on_event)

    if source is None:
        stderr_console.print(SAMPLE_DESCRIPTION)
        source = str(SAMPLE_VIDEO_PATH)
        watch = watch or [SAMPLE_WATCH]
    settings = Settings.from_flags(
        watch=watch, engine=engine, state_model=state_model, verifier=verifier, verifier_model=verifier_model
    )
    run_demo_session(settings, source, print_events, fps)
