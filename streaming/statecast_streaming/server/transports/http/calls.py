"""The API over HTTP: unary RPCs as JSON in the Connect protocol's form, binary frames, and Server-Sent Events."""

import asyncio
import re
from contextlib import suppress

from aiohttp import web

from statecast_proto.durations import create_timestamp
from statecast_proto.json_format import format_json
from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.errors import InvalidInput, NotFound, SubscriptionOverflow, Unauthenticated
from statecast_streaming.server.rpcs import (
    MAX_REQUEST_BYTES,
    REQUEST_TYPES,
    SERVICE_DESCRIPTOR,
    UnaryRequest,
    parse_json_request,
)
from statecast_streaming.server.security.access import Grant, authenticate_header
from statecast_streaming.server.transports.http.request_context import (
    SECRET_KEY,
    SERVICE_KEY,
    STREAM_PATH,
    authenticate_request,
    parse_unsigned_integer,
    read_body,
)

RAW_CONTENT_TYPE = "application/octet-stream"
FRAME_PARAMETERS = ("capture_time", "rotation", "width", "height", "format", "return_state", "lock_step")
CAPTURE_TIME_PATTERN = re.compile(r"(?P<seconds>[0-9]{1,10})(?:\.(?P<fraction>[0-9]*))?")
KEEPALIVE_INTERVAL_SECONDS = 15
# From this size on, a JSON body is parsed on another thread, so that it does not block the event loop.
MIN_THREADED_PARSE_BYTES = 4096

routes = web.RouteTableDef()


@routes.post(f"/{SERVICE_DESCRIPTOR.full_name}/{{rpc}}")
async def call_rpc(request: web.Request) -> web.Response:
    """Handle a unary RPC whose request and response are JSON."""
    grant = authenticate_request(request)
    rpc_name = request.match_info["rpc"]
    if rpc_name not in REQUEST_TYPES or rpc_name == "Subscribe":
        raise NotFound(f"there is no call {rpc_name[:40]!r}; for events, GET /v1/streams/NAME/events")
    body = await read_body(request, ("application/json",), MAX_REQUEST_BYTES)
    if len(body) < MIN_THREADED_PARSE_BYTES:
        rpc_request = parse_json_request(rpc_name, body)
    else:
        rpc_request = await asyncio.to_thread(parse_json_request, rpc_name, body)
    return await _execute_rpc(request, rpc_request, grant)


@routes.post(f"{STREAM_PATH}/frames")
async def push_frame(request: web.Request) -> web.Response:
    """Handle `PushFrame` with a JPEG, a PNG or raw pixels as the body, and the remaining fields in the query."""
    grant = authenticate_request(request)
    query = request.query
    rotation = parse_unsigned_integer("rotation", query.get("rotation", "0"))
    rpc_request = api.PushFrameRequest(stream=request.match_info["stream"], rotation=rotation)
    grant.check_permission("PushFrame", rpc_request.stream)
    if unknown_names := sorted(set(query) - set(FRAME_PARAMETERS)):
        raise InvalidInput(
            f"there is no parameter {unknown_names[0][:40]!r}; a frame takes {', '.join(FRAME_PARAMETERS)}"
        )
    rpc_request.return_state = _parse_flag(request, "return_state")
    rpc_request.lock_step = _parse_flag(request, "lock_step")
    if "capture_time" in query:
        rpc_request.capture_time.CopyFrom(create_timestamp(_parse_capture_ns(query["capture_time"])))
    body = await read_body(request, ("image/jpeg", "image/png", RAW_CONTENT_TYPE), MAX_REQUEST_BYTES)
    if request.content_type == RAW_CONTENT_TYPE:
        width = parse_unsigned_integer("width", query.get("width", ""))
        height = parse_unsigned_integer("height", query.get("height", ""))
        rpc_request.raw.CopyFrom(api.RawImage(width=width, height=height, format=query.get("format", ""), data=body))
    else:
        rpc_request.image = body
    return await _execute_rpc(request, rpc_request, grant)


@routes.get(f"{STREAM_PATH}/events", allow_head=False)
async def stream_events(request: web.Request) -> web.StreamResponse:
    """Handle `Subscribe` as Server-Sent Events."""
    token = request.query.get("access_token")  # EventSource cannot set a header.
    grant = authenticate_header(request.app[SECRET_KEY], f"Bearer {token}") if token else authenticate_request(request)
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-store"})
    with await request.app[SERVICE_KEY].open_subscription(_parse_subscribe_request(request), grant) as subscription:
        await response.prepare(request)
        keepalive_task = asyncio.create_task(_send_keepalives(response))
        try:
            # After an overflow the response just ends. EventSource then reconnects by itself, with Last-Event-ID.
            with suppress(SubscriptionOverflow, Unauthenticated, ConnectionError):
                async with grant.enforce_expiry():
                    async for entries in subscription:
                        await response.write(b"".join(entry.sse_bytes for entry in entries))
        finally:
            keepalive_task.cancel()
    return response


async def _execute_rpc(request: web.Request, rpc_request: UnaryRequest, grant: Grant) -> web.Response:
    async with grant.enforce_expiry():
        rpc_response = await request.app[SERVICE_KEY].handle_request(rpc_request, grant)
        return web.json_response(text=format_json(rpc_response))


def _parse_capture_ns(text: str) -> int:
    """Convert decimal seconds to nanoseconds exactly, which a float cannot do."""
    match = CAPTURE_TIME_PATTERN.fullmatch(text)
    if not match:
        raise InvalidInput("capture_time takes seconds, such as 1799071572.25")
    nanosecond_digits = (match["fraction"] or "").ljust(9, "0")[:9]
    return int(match["seconds"] + nanosecond_digits)


def _parse_flag(request: web.Request, name: str) -> bool:
    text = request.query.get(name, "false").lower()
    if text not in ("true", "false", "1", "0"):
        raise InvalidInput(f"{name} is true or false")
    return text in ("true", "1")


def _parse_subscribe_request(request: web.Request) -> api.SubscribeRequest:
    observations = _parse_flag(request, "observations")
    rpc_request = api.SubscribeRequest(stream=request.match_info["stream"], observations=observations)
    if after_sequence := request.headers.get("Last-Event-ID") or request.query.get("after_sequence"):
        rpc_request.after_sequence = parse_unsigned_integer("Last-Event-ID or after_sequence", after_sequence, 64)
    return rpc_request


async def _send_keepalives(response: web.StreamResponse) -> None:
    """Send empty comments, since proxies close an idle connection."""
    with suppress(ConnectionError):
        while True:
            await asyncio.sleep(KEEPALIVE_INTERVAL_SECONDS)
            await response.write(b":\n\n")
