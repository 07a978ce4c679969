"""Assembles the HTTP application, and serves health, metrics and the console. Every error has one JSON form."""

from importlib.resources import files
from pathlib import PurePath

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST

from statecast_streaming.errors import NotFound, Unavailable
from statecast_streaming.server.service import StatecastService
from statecast_streaming.server.transports.http import calls, whip
from statecast_streaming.server.transports.http.origins import install_origin_checks
from statecast_streaming.server.transports.http.request_context import (
    SECRET_KEY,
    SERVICE_KEY,
    SETTINGS_KEY,
    authenticate_request,
)
from statecast_streaming.server.transports.statuses import (
    CLIENT_VISIBLE_ERRORS,
    RETRY_AFTER_SECONDS,
    count_call_error,
    get_error_status,
)
from statecast_streaming.settings import Settings

ERROR_HEADERS_BY_STATUS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": str(RETRY_AFTER_SECONDS)}}
# The `code` of aiohttp's own errors. Any other 4xx status has `invalid_argument`.
ERROR_CODES_BY_STATUS = {404: "not_found", 405: "unimplemented", 413: "resource_exhausted"}
CONSOLE_CONTENT_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
CONSOLE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data: blob:; media-src 'self' blob:; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-cache",
}
# A much longer name makes the file system raise an error instead of reporting a missing file.
MAX_FILE_NAME_LENGTH = 99

routes = web.RouteTableDef()


def create_app(service: StatecastService, settings: Settings, secret: str | None) -> web.Application:
    """Return the application with all routes. `secret` is the server's token, or None if it requires none."""
    app = web.Application(middlewares=[_convert_errors_to_json])
    install_origin_checks(app, settings, has_token=secret is not None)
    app[SERVICE_KEY] = service
    app[SETTINGS_KEY] = settings
    app[SECRET_KEY] = secret
    for route_table in (calls.routes, whip.routes, routes):
        app.add_routes(route_table)
    return app


@routes.get("/healthz")
async def get_health(request: web.Request) -> web.Response:
    """Respond with 503 if no engine works. Storage errors give 200 and `degraded`, or 503 with `?strict`."""
    service = request.app[SERVICE_KEY]
    if not service.backend.is_healthy:
        raise Unavailable("no engine is working; see the server's log")
    error_lines = [f"{subsystem}: {error}\n" for subsystem, error in service.get_storage_errors().items() if error]
    if not error_lines:
        return web.Response(text="ok\n")
    # An orchestrator answers 503 with a restart, which frees no disk space and would discard the unsaved state.
    status = 503 if "strict" in request.query else 200
    return web.Response(status=status, text="".join(["degraded\n", *error_lines]))


@routes.get("/metrics")
async def get_metrics(request: web.Request) -> web.Response:
    """Respond with Prometheus metrics. The token must cover every stream."""
    authenticate_request(request).check_permission("Metrics", "")
    body = await request.app[SERVICE_KEY].render_metrics()
    return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})


@routes.get("/")
@routes.get(r"/console/{file:[\w-]+\.\w+}")
async def get_console_file(request: web.Request) -> web.Response:
    """Respond with a static file of the web console. It needs no token."""
    name = request.match_info.get("file", "index.html")
    file = files("statecast_web") / name
    content_type = CONSOLE_CONTENT_TYPES.get(PurePath(name).suffix)
    if not (content_type and len(name) <= MAX_FILE_NAME_LENGTH and file.is_file()):
        raise NotFound("the console has no such file")
    return web.Response(body=file.read_bytes(), content_type=content_type, charset="utf-8", headers=CONSOLE_HEADERS)


@routes.options("/v1/{rest:.*}")
@routes.options("/statecast.v1.StatecastService/{rpc}")
async def answer_preflight(request: web.Request) -> web.Response:
    """Answer a CORS preflight. `install_origin_checks` adds the headers."""
    return web.Response(status=204)


@web.middleware
async def _convert_errors_to_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except CLIENT_VISIBLE_ERRORS as error:
        status = get_error_status(error)
        count_call_error(status)
        return _create_error_response(status.http_status, status.code_name, str(error))
    except web.HTTPClientError as error:
        code = ERROR_CODES_BY_STATUS.get(error.status, "invalid_argument")
        return _create_error_response(error.status, code, error.text or error.reason)


def _create_error_response(http_status: int, code: str, message: str) -> web.Response:
    headers = ERROR_HEADERS_BY_STATUS.get(http_status)
    return web.json_response({"code": code, "message": message}, status=http_status, headers=headers)
