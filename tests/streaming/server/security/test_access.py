"""Tokens and scopes, on every transport."""

import asyncio
import logging

import jwt
import pytest

from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.logs import set_up_logging
from statecast_streaming.publish.whip_publisher import build_whip_url, publish_video
from statecast_streaming.server.rpcs import REQUEST_TYPES
from statecast_streaming.server.security.access import create_limited_token
from statecast_streaming.server.security.credentials import Credentials
from statecast_streaming.settings import Settings
from support.media import write_scripted_video
from support.rpc import get_error_code
from support.servers import RPC_PATH_PREFIX
from support.waiting import wait_until

SECRET = "a-secret-of-some-length"
READ_RPCS = {"GetStream", "ListStreams", "GetState", "WaitForState", "Anticipate"}
UNARY_RPCS = set(REQUEST_TYPES) - {"Subscribe"}
HTTP_ENDPOINTS = [
    ("frames", "POST", "/v1/streams/bench/frames"),
    ("whip", "POST", "/v1/streams/bench/whip"),
    *(("whip", method, "/v1/streams/bench/whip/guess") for method in ("GET", "PATCH", "DELETE")),
    ("events", "GET", "/v1/streams/bench/events"),
    ("metrics", "GET", "/metrics"),
]
DENIED_GRPC_CODES = ("UNAUTHENTICATED", "PERMISSION_DENIED")
DENIED_HTTP_STATUSES = (401, 403)


@pytest.fixture
def server_flags():
    return {"token": SECRET, "ice_server": "turn:user:turn-password@127.0.0.1:9"}


def build_headers(token):
    return {"authorization": f"Bearer {token}"}


def build_limited_headers(*scopes, stream="bench", lifetime_seconds=600, secret=SECRET):
    return build_headers(create_limited_token(secret, stream, scopes, lifetime_seconds))


async def find_authorized_rpcs(server, headers):
    """Return the unary RPCs that pass authorization, which must be the same over gRPC and HTTP.

    The requests are empty, so most of them fail afterwards.
    """
    grpc_names = set()
    http_names = set()
    for name in UNARY_RPCS:
        fields = {"ListStreams": {}, "Verify": {"streams": ["bench"]}}.get(name, {"stream": "bench"})
        call = getattr(server.rpc, name)(getattr(api, f"{name}Request")(**fields), metadata=tuple(headers.items()))
        if (await call.code()).name not in DENIED_GRPC_CODES:
            grpc_names.add(name)
        await server.http.post(RPC_PATH_PREFIX + "DeleteStream", json=fields, headers=build_headers(SECRET))
        response = await server.http.post(RPC_PATH_PREFIX + name, json=fields, headers=headers)
        if response.status not in DENIED_HTTP_STATUSES:
            http_names.add(name)
        await server.http.post(RPC_PATH_PREFIX + "DeleteStream", json=fields, headers=build_headers(SECRET))
    assert grpc_names == http_names
    return grpc_names


async def find_authorized_endpoints(server, headers):
    """Return the HTTP_ENDPOINTS that pass authorization. `events` must agree with the Subscribe RPC."""
    names = set()
    for name, method, path in HTTP_ENDPOINTS:
        async with server.http.request(method, path, headers=headers) as response:
            if response.status not in DENIED_HTTP_STATUSES:
                names.add(name)
    subscription = server.rpc.Subscribe(api.SubscribeRequest(stream="bench"), metadata=tuple(headers.items()))
    if "events" in names:
        assert (await subscription.read()).HasField("snapshot")
        subscription.cancel()
    else:
        assert await get_error_code(subscription.read()) in DENIED_GRPC_CODES
    return names


@pytest.mark.parametrize(
    ("create_headers", "expected_names"),
    [
        pytest.param(dict, set(), id="none"),
        pytest.param(lambda: build_headers(SECRET[:-1]), set(), id="wrong"),
        pytest.param(
            lambda: build_headers(jwt.encode({"stream": "", "scope": "subscribe"}, None, "none")), set(), id="unsigned"
        ),
        pytest.param(
            lambda: build_limited_headers("subscribe", secret="another-servers-secret"), set(), id="other-server"
        ),
        pytest.param(lambda: build_limited_headers("subscribe", lifetime_seconds=-5), set(), id="expired"),
        pytest.param(
            lambda: build_limited_headers("publish", "subscribe", "control", stream="other"),
            {"ListStreams"},
            id="other-stream",
        ),
        pytest.param(lambda: build_limited_headers("publish"), {"PushFrame", "frames", "whip"}, id="publish"),
        pytest.param(lambda: build_limited_headers("subscribe"), READ_RPCS | {"events"}, id="subscribe"),
        pytest.param(lambda: build_limited_headers("control"), UNARY_RPCS - READ_RPCS - {"PushFrame"}, id="control"),
        pytest.param(lambda: build_headers(SECRET), UNARY_RPCS | {"frames", "whip", "events", "metrics"}, id="secret"),
    ],
)
async def test_every_transport_makes_the_same_checks(server, create_headers, expected_names):
    headers = create_headers()
    rpc_names = await find_authorized_rpcs(server, headers)
    endpoint_names = await find_authorized_endpoints(server, headers)
    assert rpc_names | endpoint_names == expected_names


async def test_a_token_for_one_stream_lists_only_that_stream_and_works_in_a_query(server):
    for name in ("bench", "private"):
        await server.registry.open_stream(name)
    headers = build_limited_headers("subscribe")
    response = await server.http.post(RPC_PATH_PREFIX + "ListStreams", json={}, headers=headers)
    assert [stream["name"] for stream in (await response.json())["streams"]] == ["bench"]
    query = {"access_token": create_limited_token(SECRET, "bench", ["subscribe"], None)}
    for name, expected_status in (("bench", 200), ("private", 403)):
        async with server.http.get(f"/v1/streams/{name}/events", params=query) as response:
            assert response.status == expected_status


async def test_health_and_preflights_need_no_token_and_reveal_no_turn_password(server):
    assert (await server.http.get("/healthz")).status == 200
    for headers, expected_password_count in [
        ({}, 0),
        (build_limited_headers("subscribe"), 0),
        (build_limited_headers("publish"), 1),
    ]:
        response = await server.http.options("/v1/streams/bench/whip", headers=headers)
        assert response.status == 204
        assert str(response.headers).count("turn-password") == expected_password_count


async def test_subscriptions_end_when_their_token_expires(server, clock):
    headers = build_limited_headers("subscribe", lifetime_seconds=2)
    response = await server.http.get("/v1/streams/bench/events", headers=headers)
    request = api.SubscribeRequest(stream="bench")
    subscription = server.rpc.Subscribe(request, metadata=tuple(headers.items()), timeout=20)
    await subscription.read()
    await clock.sleep(2.5)  # The expiry time is rounded to a whole second.
    assert await get_error_code(subscription.read()) == "UNAUTHENTICATED"
    assert "snapshot" in await asyncio.wait_for(response.text(), 10)


@pytest.mark.slow
@pytest.mark.parametrize("server_flags", [{"token": SECRET}])
async def test_a_publisher_is_disconnected_when_its_token_expires(server, tmp_path):
    clip_path = write_scripted_video(tmp_path / "clip.mp4", "i" * 200)
    token = create_limited_token(SECRET, "bench", ["publish"], 3)
    with pytest.raises(Exception, match=r"expired|closed"):
        await asyncio.wait_for(publish_video(str(clip_path), build_whip_url(server.url, "bench"), token=token), 30)
    await wait_until(lambda: server.get_cache().state.status == pb.STREAM_STATUS_DISCONNECTED)


async def test_no_token_is_logged_even_from_a_malformed_request(server, caplog):
    pytest_handlers = logging.root.handlers[:]
    set_up_logging()
    logging.root.handlers = pytest_handlers
    caplog.set_level(logging.INFO)
    for head in (f"GET /?access_token={SECRET} x HTTP/1.1", f"GET / HTTP/1.1\r\nAuthorization: Bearer {SECRET}\0"):
        reader, writer = await asyncio.open_connection(server.url.host, server.url.port)
        writer.write(f"{head}\r\nHost: localhost\r\n\r\n".encode())
        assert b" 400 " in await reader.readline()
        writer.close()
    settings = Settings(token=SECRET)
    assert SECRET not in caplog.text + repr(settings) + repr(Credentials.from_settings(settings))
