"""The token and the certificate that a server generates when it listens off loopback."""

import ssl
import stat
import subprocess

import aiohttp
import pytest
from typer.testing import CliRunner

from statecast.connection_config import ConnectionConfig
from statecast.main import app
from statecast_client import AsyncClient, StatecastError
from statecast_streaming.errors import InvalidInput
from statecast_streaming.publish.whip_publisher import build_whip_url, publish_video
from statecast_streaming.server.security.access import create_limited_token
from statecast_streaming.server.security.credentials import Credentials
from statecast_streaming.server.startup import start_local_server
from statecast_streaming.settings import Settings
from support.media import write_scripted_video

SECRET = "a-secret-of-some-length"


def add_loopback_address(address):
    subprocess.run(["ip", "address", "add", f"{address}/32", "dev", "lo"], check=True)


@pytest.mark.isolated
async def test_off_loopback_the_server_generates_and_keeps_a_certificate_and_a_token(models, tmp_path):
    add_loopback_address("192.0.2.1")
    state_directory = tmp_path / "state"
    settings = Settings(host="0.0.0.0", http_port=0, grpc_port=0, state_folder=state_directory)
    certificate_path = settings.generated_certificate_path
    async with start_local_server(settings, models, models.build_specs_from_arguments(["open drawer"])) as server:
        assert Credentials.from_settings(settings).token == server.credentials.token
        assert {stat.S_IMODE((state_directory / name).stat().st_mode) for name in ("token", "key.pem")} == {0o600}

        result = CliRunner().invoke(app, f"token --allow publish --allow subscribe --state-folder {state_directory}")
        add_loopback_address("192.0.2.2")  # The certificate does not name it.
        client_settings = Settings(
            host="192.0.2.2",
            http_port=server.http_url.port,
            grpc_port=int(server.grpc_target.rpartition(":")[2]),
            token=result.stdout,
            certificate=certificate_path,
        )
        config = ConnectionConfig.from_settings(client_settings)
        clip_path = write_scripted_video(tmp_path / "clip.mp4", "iiiiiiEEEEEE")
        endpoint = build_whip_url(config.http_url, "bench")
        await publish_video(str(clip_path), endpoint, token=config.token, tls=config.create_ssl_context())
        async with config.create_client() as client:
            assert (await client.get_state("bench")).watches[0].witnessed

        for incomplete_options in ({"certificate": certificate_path}, {"insecure": True}, {"token": config.token}):
            async with AsyncClient(config.grpc_address, **incomplete_options) as client:
                with pytest.raises(StatecastError):
                    await client.get_state("bench")
        async with aiohttp.ClientSession() as http:
            ssl_context = ssl.create_default_context(cafile=certificate_path)
            assert (await http.get(config.http_url.with_host("192.0.2.1") / "metrics", ssl=ssl_context)).status == 401
            with pytest.raises(aiohttp.ClientError):
                await http.get(config.http_url.with_scheme("http") / "healthz")


def test_only_the_insecure_flag_turns_off_credentials(tmp_path):
    credentials = Credentials.from_settings(Settings(host="0.0.0.0", insecure=True, state_folder=tmp_path))
    assert (credentials.token, credentials.tls) == (None, None)
    assert list(tmp_path.iterdir()) == []
    assert Credentials.from_settings(Settings(host="0.0.0.0", token=SECRET, state_folder=tmp_path)).tls


def test_a_limited_token_cannot_be_the_server_token():
    with pytest.raises(InvalidInput, match="limited token"):
        Credentials.from_settings(Settings(token=create_limited_token(SECRET, "bench", ["subscribe"], 60)))


def test_a_corrupt_certificate_is_regenerated(tmp_path):
    settings = Settings(host="0.0.0.0", state_folder=tmp_path)
    original_fingerprint = Credentials.from_settings(settings).tls.fingerprint
    assert Credentials.from_settings(settings).tls.fingerprint == original_fingerprint
    settings.generated_certificate_path.write_text("")
    assert Credentials.from_settings(settings).tls.fingerprint != original_fingerprint
