"""Protects the server from other pages in the user's browser: cross-origin requests and DNS rebinding."""

import ipaddress

from aiohttp import web
from aiohttp.typedefs import Handler
from yarl import URL

from statecast_streaming.errors import InvalidInput, PermissionDenied
from statecast_streaming.settings import Settings, is_loopback

CORS_HEADERS = {
    "Access-Control-Allow-Methods": "GET, POST, PATCH, DELETE, OPTIONS",
    "Access-Control-Allow-Headers": "Authorization, Content-Type, If-Match, Last-Event-ID, Connect-Protocol-Version",
    "Access-Control-Expose-Headers": "Location, ETag, Link, Retry-After",
    "Vary": "Origin",
}


def install_origin_checks(app: web.Application, settings: Settings, *, has_token: bool) -> None:
    """Make `app` refuse untrusted `Host` and `Origin` headers, and send CORS headers to `settings.allow_origin`."""

    @web.middleware
    async def check_request(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            host = request.url.host or ""
        except ValueError as error:
            raise InvalidInput("the Host header is malformed") from error
        # With DNS rebinding, a page resolves its own name to this server and passes as same-origin. It has no token.
        if not has_token and not _is_trusted_host(host, settings):
            raise PermissionDenied("with no token, ask for localhost or for the server's IP address")
        if not _is_allowed_origin(request, settings):
            raise PermissionDenied("pages from other origins need --allow-origin")
        return await handler(request)

    async def add_response_headers(request: web.Request, response: web.StreamResponse) -> None:
        response.headers["X-Content-Type-Options"] = "nosniff"
        origin = request.headers.get("Origin")
        if origin in settings.allow_origin:
            response.headers.update({"Access-Control-Allow-Origin": str(origin), **CORS_HEADERS})

    app.middlewares.append(check_request)
    app.on_response_prepare.append(add_response_headers)


def _is_trusted_host(host: str, settings: Settings) -> bool:
    if is_loopback(host):
        return True
    if is_loopback(settings.host):
        return False
    is_allowed_name = any(host == URL(origin).host for origin in settings.allow_origin)
    return is_allowed_name or "." not in host or _is_ip_address(host)


def _is_allowed_origin(request: web.Request, settings: Settings) -> bool:
    if origin := request.headers.get("Origin"):
        server_origins = (f"{request.scheme}://{request.host}", f"https://{request.host}")  # A proxy may end TLS.
        return origin in (*server_origins, *settings.allow_origin)
    # An <img> or <iframe> sends no Origin, but would still create a stream. A link to the console is harmless.
    return request.headers.get("Sec-Fetch-Site") not in ("cross-site", "same-site") or request.path == "/"


def _is_ip_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
