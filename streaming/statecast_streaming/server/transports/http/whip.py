"""WHIP's endpoint and session URLs (RFC 9725)."""

import asyncio
from contextlib import suppress
from urllib.parse import quote

from aiohttp import web
from multidict import CIMultiDict

from statecast_streaming.errors import Conflict, PermissionDenied, Unauthenticated
from statecast_streaming.ingest.scaling import check_rotation
from statecast_streaming.ingest.webrtc.whip_session import WhipOffer
from statecast_streaming.server.security.access import Grant
from statecast_streaming.server.transports.http.request_context import (
    SERVICE_KEY,
    SETTINGS_KEY,
    STREAM_PATH,
    authenticate_request,
    parse_unsigned_integer,
    read_body,
)

SDP_CONTENT_TYPE = "application/sdp"
FRAGMENT_CONTENT_TYPE = "application/trickle-ice-sdpfrag"
MAX_SDP_BYTES = 128 << 10
ENDPOINT_PATH = f"{STREAM_PATH}/whip"
SESSION_PATH = f"{ENDPOINT_PATH}/{{session}}"

routes = web.RouteTableDef()


@routes.post(ENDPOINT_PATH)
async def create_session(request: web.Request) -> web.Response:
    """Answer an SDP offer. The session lasts until the token expires, at most."""
    grant = _authorize_publisher(request)
    stream_name = request.match_info["stream"]
    rotation = parse_unsigned_integer("rotation", request.query.get("rotation", "0"))
    check_rotation(rotation)
    local_address = request.get_extra_info("sockname")[0]
    sdp = await _read_sdp(request, SDP_CONTENT_TYPE)
    offer = WhipOffer(stream_name, sdp, local_address, rotation, grant.remaining_seconds)
    answer = await asyncio.shield(request.app[SERVICE_KEY].open_whip_session(offer))
    headers = _build_ice_server_links(request)
    headers["Location"] = f"/v1/streams/{quote(stream_name, safe='')}/whip/{answer.session_id}"
    headers["ETag"] = f'"{answer.session_id}"'
    return web.Response(status=201, body=answer.sdp.encode(), content_type=SDP_CONTENT_TYPE, headers=headers)


@routes.get(ENDPOINT_PATH)
@routes.options(ENDPOINT_PATH)
async def describe_endpoint(request: web.Request) -> web.Response:
    """List the ICE servers to a caller who may publish. A CORS preflight has no token, and gets no TURN password."""
    headers: CIMultiDict[str] = CIMultiDict({"Accept-Post": SDP_CONTENT_TYPE})
    with suppress(Unauthenticated, PermissionDenied):
        _authorize_publisher(request)
        headers.extend(_build_ice_server_links(request))
    return web.Response(status=204, headers=headers)


@routes.get(SESSION_PATH)
async def check_session(request: web.Request) -> web.Response:
    """Respond with 204 if the session is active, 409 if it was revoked, and 404 if it has otherwise ended."""
    stream_name, session_id = _authorize_session(request)
    await request.app[SERVICE_KEY].backend.update_whip_session(stream_name, session_id, "")
    return web.Response(status=204)


@routes.patch(SESSION_PATH)
async def add_ice_candidates(request: web.Request) -> web.Response:
    """Handle trickle ICE. An ICE restart (section 4.3.3) is refused."""
    stream_name, session_id = _authorize_session(request)
    if request.headers.get("If-Match", "").strip('"') == "*":
        raise web.HTTPUnprocessableEntity(text="ICE restarts are not supported; POST a new offer")
    sdp_fragment = await _read_sdp(request, FRAGMENT_CONTENT_TYPE)
    await request.app[SERVICE_KEY].backend.update_whip_session(stream_name, session_id, sdp_fragment)
    return web.Response(status=204)


@routes.delete(SESSION_PATH)
async def delete_session(request: web.Request) -> web.Response:
    """End the session. The stream stays."""
    stream_name, session_id = _authorize_session(request)
    await asyncio.shield(request.app[SERVICE_KEY].backend.close_whip_session(stream_name, session_id))
    return web.Response()


def _authorize_publisher(request: web.Request) -> Grant:
    grant = authenticate_request(request)
    grant.check_permission("WHIP", request.match_info["stream"])
    return grant


def _authorize_session(request: web.Request) -> tuple[str, str]:
    """Return the stream's name and the session's id."""
    _authorize_publisher(request)
    session_id = request.match_info["session"]
    if session_id in request.app[SERVICE_KEY].streams.revoked_session_ids:
        raise Conflict("another publisher has taken the stream, or it was deleted")
    return request.match_info["stream"], session_id


async def _read_sdp(request: web.Request, content_type: str) -> str:
    body = await read_body(request, (content_type,), MAX_SDP_BYTES)
    return body.decode(errors="replace")


def _build_ice_server_links(request: web.Request) -> CIMultiDict[str]:
    return CIMultiDict(("Link", server.link_header) for server in request.app[SETTINGS_KEY].ice_server)
