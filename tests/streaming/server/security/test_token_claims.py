"""Limited tokens for several streams, and signed tokens whose claims are malformed."""

import base64
import hashlib
import hmac

import grpc
import pytest
from typer.testing import CliRunner

from statecast.main import app
from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.server.security.access import Grant, authenticate_header
from support.servers import RPC_PATH_PREFIX

SECRET = "a-secret-of-some-length"
LIST_STREAMS_PATH = RPC_PATH_PREFIX + "ListStreams"
# Printed by the previous release's `statecast token --stream kitchen --allow publish --hours 0`, with SECRET.
RELEASED_TOKEN = (
    "eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9.eyJzdHJlYW0iOiJraXRjaGVuIiwic2NvcGUiOiJwdWJsaXNoIn0"
    ".t4whh5zi_uG8yMkFH-CbXAG44QemUBs20psuvOVjgA4"
)


@pytest.fixture
def server_flags():
    return {"token": SECRET}


def encode_segment(content):
    return base64.urlsafe_b64encode(content).rstrip(b"=")


def sign_claims(claims_json):
    """Sign the text as it is, in the way that the deployment page tells other services to."""
    message = encode_segment(b'{"alg":"HS256","typ":"JWT"}') + b"." + encode_segment(claims_json.encode())
    signature = hmac.digest(hashlib.sha256(SECRET.encode()).digest(), message, "sha256")
    return (message + b"." + encode_segment(signature)).decode()


def run_token_command(arguments):
    return CliRunner().invoke(app, f"token --allow subscribe {arguments}", env={"STATECAST_TOKEN": SECRET})


async def test_malformed_claims_are_refused_by_name_over_http_and_grpc(server):
    invalid_times = ["1" + "0" * 400, "1e400", "1e300", "NaN", "Infinity", "-Infinity"]
    invalid_times += ["null", "true", '"soon"', "[1]", "{}"]
    cases = [
        *((claim, value) for claim in ("exp", "nbf", "iat") for value in invalid_times),
        *(("stream", value) for value in ("null", "7", "true", "[]", '[""]', '["a", 1]', "{}")),
        *(("scope", value) for value in ("null", "7", '["subscribe"]')),
    ]
    for claim, value in cases:
        claims = {"stream": '""', "scope": '"subscribe"', claim: value}
        token = sign_claims("{" + ", ".join(f'"{name}": {text}' for name, text in claims.items()) + "}")
        headers = {"authorization": f"Bearer {token}"}
        response = await server.http.post(LIST_STREAMS_PATH, json={}, headers=headers)
        assert response.status == 401, (claim, value)
        message = (await response.json())["message"]
        assert message.startswith(f"the token's claim `{claim}` must be")
        call = server.rpc.ListStreams(api.ListStreamsRequest(), metadata=tuple(headers.items()))
        assert (await call.code(), await call.details()) == (grpc.StatusCode.UNAUTHENTICATED, message)
        assert (await server.http.get("/v1/streams/a/events", params={"access_token": token})).status == 401


@pytest.mark.parametrize(
    ("claims_json", "expected_status"),
    [
        ('{"stream": "", "scope": "subscribe", "exp": 9007199254740991, "iat": 1, "nbf": 1.5, "name": "app"}', 200),
        ('{"stream": "", "scope": "subscribe", "nbf": 99999999999}', 401),
        ('{"stream": "", "scope": "subscribe", "exp": 0}', 401),
        ('{"stream": "", "scope": "subscribe", "exp": 1' + "0" * 5000 + "}", 401),
        ('{"scope": "subscribe"}', 401),
        ("[]", 401),
        ("[" * 2500 + "]" * 2500, 401),
    ],
    ids=["distant", "early", "expired", "digits", "no-stream", "array", "nested"],
)
async def test_signed_claims_at_the_limits_get_the_expected_status(server, claims_json, expected_status):
    headers = {"authorization": f"Bearer {sign_claims(claims_json)}"}
    assert (await server.http.post(LIST_STREAMS_PATH, json={}, headers=headers)).status == expected_status


async def test_a_token_covers_every_stream_that_is_named(server):
    for name in "abc":
        await server.registry.open_stream(name)
    headers = {"authorization": f"Bearer {run_token_command('--stream a --stream b').stdout.strip()}"}
    for name, expected_status in (("a", 200), ("b", 200), ("c", 403), ("ab", 403)):
        async with server.http.get(f"/v1/streams/{name}/events", headers=headers) as response:
            assert response.status == expected_status
    response = await server.http.post(LIST_STREAMS_PATH, json={}, headers=headers)
    assert [stream["name"] for stream in (await response.json())["streams"]] == ["a", "b"]
    assert (await server.http.get("/metrics", headers=headers)).status == 403


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [("--stream a --stream ''", "the name is empty"), ("--stream a/b", "without a slash"), ("--hours nan", "--hours")],
)
def test_the_token_command_refuses_invalid_arguments(arguments, expected_message):
    result = run_token_command(arguments)
    assert result.exit_code != 0
    assert result.stdout == ""
    assert expected_message in f"{result.stderr}{result.exception}"


def test_a_token_from_the_previous_release_still_works():
    assert authenticate_header(SECRET, f"Bearer {RELEASED_TOKEN}") == Grant(("kitchen",), ("publish",), None)
