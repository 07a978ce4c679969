"""What every handler reads from a request: the application's objects, the caller's grant, parameters and the body."""

from aiohttp import web

from statecast_streaming.errors import InvalidInput
from statecast_streaming.server.security.access import Grant, authenticate_header
from statecast_streaming.server.service import StatecastService
from statecast_streaming.settings import Settings

SERVICE_KEY: web.AppKey[StatecastService] = web.AppKey("service")
SETTINGS_KEY: web.AppKey[Settings] = web.AppKey("settings")
SECRET_KEY: web.AppKey[str | None] = web.AppKey("secret")
STREAM_PATH = "/v1/streams/{stream:[^/]+}"
# The length of 2**64 in decimal. Longer texts are refused before conversion.
MAX_DIGIT_COUNT = 20


def authenticate_request(request: web.Request) -> Grant:
    """Return the grant of the request's `Authorization` header. Raises `Unauthenticated`."""
    return authenticate_header(request.app[SECRET_KEY], request.headers.get("Authorization", ""))


def parse_unsigned_integer(name: str, text: str, bit_count: int = 32) -> int:
    """Parse the value of the parameter `name`, which must be below `2**bit_count`. Raises `InvalidInput`."""
    if not (text.isascii() and text.isdecimal() and len(text) <= MAX_DIGIT_COUNT and int(text) < 2**bit_count):
        raise InvalidInput(f"{name} takes a whole number; got {text[:24]!r}")
    return int(text)


async def read_body(request: web.Request, content_types: tuple[str, ...], max_bytes: int) -> bytes:
    """Return the body. The response is 415 unless it has one of `content_types`, and 413 if it exceeds `max_bytes`."""
    if request.content_type not in content_types:
        raise web.HTTPUnsupportedMediaType(text=f"send the body as {' or '.join(content_types)}")
    declared_bytes = request.content_length or 0
    if declared_bytes > max_bytes:
        raise web.HTTPRequestEntityTooLarge(max_bytes, declared_bytes)
    return await request.clone(client_max_size=max_bytes).read()
