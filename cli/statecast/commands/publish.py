"""`statecast publish`."""

from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from statecast import options
from statecast.connection_options import add_connection_options

if TYPE_CHECKING:
    from statecast.connection_config import ConnectionConfig


@add_connection_options(http_port=options.HttpPort)
def publish_source(
    connection: ConnectionConfig,
    source: Annotated[str, Argument(help="A file, a directory of frames, an RTSP URL, `webcam` or `webcam:ID`.")],
    stream: Annotated[str, Option(help="The stream's name.")],
    codec: Literal["h264", "vp8"] = "h264",
    rotation: Annotated[int, Option(help="Degrees clockwise that make the camera upright.")] = 0,
    fps: options.Fps = None,
) -> None:
    """Send video to a server over WHIP, in real time."""
    import asyncio

    from statecast_streaming.publish.whip_publisher import build_whip_url, publish_video

    whip_url = build_whip_url(connection.http_url, stream)
    ssl_context = connection.create_ssl_context()
    token = connection.token
    asyncio.run(publish_video(source, whip_url, codec, token=token, tls=ssl_context, rotation=rotation, fps=fps))
