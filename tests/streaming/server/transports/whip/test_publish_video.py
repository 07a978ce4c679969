"""`publish_video`, while servers and cameras fail and restart."""

import asyncio
import contextlib
import signal
import ssl
import subprocess
import sys
from itertools import islice

import numpy as np
import pytest
from yarl import URL

from statecast_client import AsyncClient
from statecast_proto.v1 import events_pb2 as pb
from statecast_streaming.errors import Conflict, InvalidInput, Unavailable
from statecast_streaming.publish import sources, whip_publisher
from statecast_streaming.publish.whip_publisher import build_whip_url, publish_video
from statecast_streaming.server.security.credentials import Credentials
from statecast_streaming.server.startup import start_local_server
from statecast_streaming.server.transports.http import app
from statecast_streaming.settings import Settings
from support.manual_clock import ManualClock
from support.media import create_phase_image, write_scripted_video, write_video
from support.programs import require_program, start_program
from support.rpc import push_script
from support.servers import start_test_server
from support.waiting import wait_until
from support.webrtc import capture_samples, connect_sender, create_sender
from support.whip_relay import WhipRelay

# Publishing runs in real time.
pytestmark = pytest.mark.slow

CAMERA_URL_TEMPLATE = "rtsp://admin:hunter2@127.0.0.1:{port}/live"
MEDIAMTX_CONFIG = """
rtspAddress: 127.0.0.1:8554
rtspTransports: [tcp]
rtmp: false
hls: false
webrtc: false
srt: false
authInternalUsers: [{user: admin, pass: hunter2, permissions: [{action: publish}, {action: read}]}]
paths: {live: {}}
"""


@pytest.fixture(scope="module")
def ramp_path(tmp_path_factory):
    """A one-minute video whose grey level rises by 10 every 3 seconds."""
    images = [np.full((64, 128, 3), index // 3, np.uint8) for index in range(600)]
    return write_video(tmp_path_factory.mktemp("clips") / "ramp.mp4", images, 10)


@contextlib.asynccontextmanager
async def start_publisher(source, server_url):
    """Yield a task that publishes `source` to the stream `bench`, and cancel it on exit."""
    task = asyncio.create_task(publish_video(str(source), build_whip_url(server_url, "bench")))
    try:
        yield task
    finally:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError, Conflict):
            await task


@contextlib.asynccontextmanager
async def start_unresponsive_camera():
    """Yield the URL of a TCP server that never responds, and the list of the connections that it has accepted."""
    connections = []
    async with await asyncio.start_server(lambda _, writer: connections.append(writer), "127.0.0.1", 0) as listener:
        yield CAMERA_URL_TEMPLATE.format(port=listener.sockets[0].getsockname()[1]), connections
        for connection in connections:
            connection.close()


async def wait_for_samples(server, sample_count=2):
    """Return a list of the stream's samples from now on, once it has `sample_count` of them. It keeps growing."""
    samples = capture_samples(await server.registry.open_stream("bench"))
    await wait_until(lambda: len(samples) >= sample_count, timeout_seconds=20)
    return samples


async def test_publishing_resumes_at_the_current_position_after_a_server_restart(models, ramp_path, caplog):
    async with WhipRelay() as relay, contextlib.AsyncExitStack() as stack:
        async with start_test_server(models) as server:
            relay.server_url = server.url
            await stack.enter_async_context(start_publisher(ramp_path, relay.url))
            samples_before = await wait_for_samples(server)
            relay.loss_probability = 1  # A server that is killed does not close its connections.
        await wait_until(lambda: caplog.text.count("Trying again") >= 2)
        async with start_test_server(models) as server:
            relay.server_url = server.url
            relay.loss_probability = 0
            samples_after = await wait_for_samples(server)
    assert samples_after[0].image.mean() - samples_before[-1].image.mean() > 3


@pytest.mark.parametrize("server_flags", [{"capacity": 1}])
async def test_publishing_follows_retry_after_until_there_is_room_or_its_limit(server, ramp_path, caplog, monkeypatch):
    ManualClock(monkeypatch.setattr)
    monkeypatch.setitem(app.ERROR_HEADERS_BY_STATUS, 503, {"Retry-After": "1"})
    await push_script(server.rpc, "i", "other")
    with monkeypatch.context() as patch, pytest.raises(Unavailable, match=r"\(503\).* no room .* --capacity$"):
        patch.setattr(whip_publisher, "MAX_INITIAL_REFUSAL_COUNT", 1)
        await publish_video(str(ramp_path), build_whip_url(server.url, "bench"))
    assert caplog.text.count("Trying again in 1 s: the server refused the video (503)") == 1

    async with start_publisher(ramp_path, server.url):
        await wait_until(lambda: caplog.text.count("Trying again in 1 s") >= 2)
        await server.registry.delete_stream("other")
        await wait_for_samples(server)


async def test_publishing_reconnects_when_only_its_session_has_ended(server, ramp_path):
    async with start_publisher(ramp_path, server.url):
        await wait_for_samples(server)
        stream = server.registry.by_name["bench"]
        first_session = stream.publisher
        first_session.end()
        await wait_until(lambda: stream.publisher not in (None, first_session))
        await wait_for_samples(server)
    assert stream.cache.state.status == pb.STREAM_STATUS_DISCONNECTED


@pytest.mark.parametrize("cause", ["replaced", "deleted"])
async def test_publishing_stops_when_it_is_replaced_or_its_stream_is_deleted(server, ramp_path, cause):
    async with start_publisher(ramp_path, server.url) as task, create_sender() as second_peer:
        await wait_for_samples(server, 1)
        if cause == "replaced":
            await connect_sender(server, second_peer)
        else:
            await server.registry.delete_stream("bench")
        with pytest.raises(Conflict, match="another publisher has taken the stream, or it was deleted"):
            await asyncio.wait_for(task, 10)


async def test_a_file_that_ends_while_the_server_is_down_is_an_error(models, tmp_path):
    clip_path = write_scripted_video(tmp_path / "clip.mp4", "i" * 10)
    async with start_test_server(models) as server:
        endpoint = build_whip_url(server.url, "bench")
        task = asyncio.create_task(publish_video(str(clip_path), endpoint))
        await wait_for_samples(server, 1)
    with pytest.raises(Unavailable, match="ended while"):
        await task
    with pytest.raises(Unavailable, match="no Statecast server answers"):
        await publish_video(str(clip_path), endpoint)


async def test_the_error_for_blocked_udp_names_udp(server, ramp_path, monkeypatch):
    monkeypatch.setattr(whip_publisher, "CONNECT_TIMEOUT_SECONDS", 1)
    async with WhipRelay(server.url, loss_probability=1) as relay:
        with pytest.raises(Unavailable, match="UDP"):
            await publish_video(str(ramp_path), build_whip_url(relay.url, "bench"))


async def test_publishing_uses_the_token_the_certificate_and_the_rotation(models, tmp_path):
    credentials = Credentials.from_settings(Settings(host="0.0.0.0", state_folder=tmp_path))
    settings = Settings(
        http_port=0,
        grpc_port=0,
        token=credentials.token,
        certificate=credentials.tls.certificate,
        private_key=credentials.tls.private_key,
    )
    ssl_context = ssl.create_default_context(cafile=credentials.tls.certificate)
    upright_image = create_phase_image("_", 128, 64)
    upright_image[:32, :32] = 255
    source = str(write_video(tmp_path / "sideways.mp4", [np.rot90(upright_image)] * 4, 4))
    async with start_local_server(settings, models, []) as server:
        endpoint = build_whip_url(server.http_url, "bench")
        samples = capture_samples(await server.service.streams.open_stream("bench"))
        with pytest.raises(InvalidInput, match=r"certificate .* is not trusted"):
            await publish_video(source, endpoint, token=credentials.token)
        with pytest.raises(InvalidInput, match=r"refused the video \(401\): [^{]*token"):
            await publish_video(source, endpoint, tls=ssl_context)
        await publish_video(source, endpoint, token=credentials.token, tls=ssl_context, rotation=90)
    assert abs(samples[0].image - upright_image[::4, ::4].astype(int)).mean() < 5


async def test_no_client_reaches_the_server_through_a_proxy(server, ramp_path, monkeypatch):
    async with start_unresponsive_camera() as (url, proxy_connections):
        for name in ("http_proxy", "https_proxy", "grpc_proxy", "all_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{URL(url).port}")
        for name in ("no_proxy", "NO_PROXY", "no_grpc_proxy"):
            monkeypatch.delenv(name, raising=False)
        async with start_publisher(ramp_path, server.url), AsyncClient(server.grpc_address) as client:
            await wait_for_samples(server, 1)
            assert (await client.get_state("bench")).stream == "bench"
    assert proxy_connections == []


async def test_a_webcam_is_read_as_a_device(server, monkeypatch):
    fake_backend = ("lavfi", "color={}:size=1280x720:rate=10,realtime", {})
    monkeypatch.setitem(sources.WEBCAM_BACKENDS, sys.platform, fake_backend)
    async with start_publisher("webcam:white", server.url):
        assert (await wait_for_samples(server))[0].image.min() > 250


async def test_an_unresponsive_camera_is_retried_with_exponential_backoff(server, monkeypatch, caplog):
    monkeypatch.setattr(sources, "CAMERA_TIMEOUT_SECONDS", 0.2)
    async with start_unresponsive_camera() as (url, connections), start_publisher(url, server.url):
        await wait_until(lambda: len(connections) == 3)
    origin = URL(url).with_user(None).origin()
    warnings = [message for message in caplog.messages if "trying again" in message]
    assert warnings[:2] == [
        f"{origin} has sent no video for 0.2 s; trying again in {delay_seconds} s" for delay_seconds in (0.25, 0.5)
    ]
    assert max(islice(sources.generate_retry_delays(), 2000)) == sources.MAX_RETRY_DELAY_SECONDS
    with pytest.raises(InvalidInput, match=f"cannot read {origin} as video: Connection refused"):
        await publish_video(url, build_whip_url(server.url, "bench"))


async def test_sigint_does_not_wait_for_an_unresponsive_camera(server):
    async with start_unresponsive_camera() as (url, connections):
        command = [sys.executable, "-m", "statecast", "publish", url, "--stream", "a", "--http-port", server.url.port]
        async with start_program(*command, stderr=subprocess.PIPE) as process:
            await wait_until(lambda: connections, timeout_seconds=60)
            process.send_signal(signal.SIGINT)
            _, stderr = await asyncio.wait_for(process.communicate(), sources.CAMERA_TIMEOUT_SECONDS - 1)
    assert (process.returncode, stderr.strip()) == (130, b"")


@pytest.mark.isolated
async def test_publishing_continues_after_an_rtsp_camera_restarts(server, ramp_path, tmp_path, caplog):
    (tmp_path / "mediamtx.yml").write_text(MEDIAMTX_CONFIG)
    url = CAMERA_URL_TEMPLATE.format(port=8554)
    ffmpeg = require_program("ffmpeg")
    mediamtx = require_program("mediamtx")

    @contextlib.asynccontextmanager
    async def start_camera():
        input_options = ["-v", "error", "-re", "-i", ramp_path]
        encoder_options = ["-g", 5, "-bf", 2, "-preset", "ultrafast", "-c:v", "libx264", "-threads", 1]
        async with (
            start_program(mediamtx, port=8554, cwd=tmp_path, stdout=subprocess.PIPE) as process,
            start_program(ffmpeg, *input_options, *encoder_options, "-f", "rtsp", "-rtsp_transport", "tcp", url),
        ):
            while b"is publishing" not in await asyncio.wait_for(process.stdout.readline(), 20):
                assert not process.stdout.at_eof()
            yield

    async with contextlib.AsyncExitStack() as stack:
        async with start_camera():
            with pytest.raises(InvalidInput, match=r"^cannot read rtsp://127.0.0.1:8554 as video: .*401"):
                await publish_video(url.replace("hunter2", "hunter3"), build_whip_url(server.url, "bench"))
            await stack.enter_async_context(start_publisher(url, server.url))
            samples_before = await wait_for_samples(server, 4)
        await wait_until(lambda: server.get_cache().state.status == pb.STREAM_STATUS_STALLED)
        last_offset = samples_before[-1].offset
        async with start_camera():
            samples_after = await wait_for_samples(server, 4)
    assert samples_after[0].offset > last_offset + 1
    assert "trying again" in caplog.text
    assert "hunter" not in caplog.text
