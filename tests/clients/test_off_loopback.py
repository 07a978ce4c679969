"""The Python and C# clients against a server that has generated its certificate and token."""

import grpc
import pytest

from statecast_client import AsyncClient, StatecastError, Unavailable
from statecast_streaming.server.security.access import create_limited_token


@pytest.mark.slow
@pytest.mark.isolated
@pytest.mark.parametrize("server_flags", [{"host": "0.0.0.0"}])
async def test_clients_trust_only_the_generated_certificate_at_any_address(
    server, unity_command, run_program, monkeypatch
):
    token = server.running_server.credentials.token
    tls_files = server.running_server.credentials.tls
    address = server.grpc_address.replace("0.0.0.0", "127.0.0.2")  # The certificate does not list this address.
    async with AsyncClient(server.grpc_address, token=token) as client:
        with pytest.raises(Unavailable, match="is not trusted"):
            await client.list_streams()
    monkeypatch.setenv("STATECAST_CERTIFICATE", str(tls_files.certificate))
    monkeypatch.setenv("STATECAST_TOKEN", token)
    async with AsyncClient(address) as client:
        assert (await anext(client.events("kitchen"))).HasField("snapshot")
    hall_token = create_limited_token(token, "hall", ["subscribe"], None)
    for invalid_token, expected_code in (
        ("", grpc.StatusCode.UNAUTHENTICATED),
        (hall_token, grpc.StatusCode.PERMISSION_DENIED),
    ):
        async with AsyncClient(address, token=invalid_token) as client:
            with pytest.raises(StatecastError) as exception_info:
                await anext(client.events("kitchen", after=1))
            assert exception_info.value.code == expected_code

    url = server.url.replace("0.0.0.0", "127.0.0.2")
    for *arguments, expected_output in [
        (url, token, tls_files.fingerprint, "ok"),
        (url, "wrong", tls_files.fingerprint, "unauthenticated"),
        (url, token, "0" * 64, "unauthenticated"),
        (url, token, "", "unavailable"),
        ("http://robot.invalid", token, "", "ArgumentException"),
    ]:
        assert (await run_program(*unity_command, "List", *arguments)).strip() == expected_output
