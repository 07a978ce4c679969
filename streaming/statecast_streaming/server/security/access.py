"""Authentication and authorization. The server's token allows everything, and signs limited tokens (JWT, HS256).

`claims` is imported on use: its libraries load slowly, and the pytest fixture's server takes no token.
"""

import asyncio
import math
import secrets
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from statecast_streaming.errors import PermissionDenied, Unauthenticated

SCOPES = ("publish", "subscribe", "control")
# By operation: an RPC's name, "WHIP" or "Metrics". An operation that is not listed requires `control`.
REQUIRED_SCOPES = {
    **dict.fromkeys(("WHIP", "PushFrame"), "publish"),
    **dict.fromkeys(("Subscribe", "GetStream", "ListStreams", "GetState", "WaitForState", "Anticipate"), "subscribe"),
    "Metrics": "subscribe",
}


@dataclass(frozen=True)
class Grant:
    """What an authenticated caller may do. The defaults allow everything."""

    streams: tuple[str, ...] = ()
    """Empty for every stream."""
    scopes: tuple[str, ...] = SCOPES
    expiry_time: float | None = None
    """In seconds since 1970, or None for no expiry."""

    @property
    def remaining_seconds(self) -> float | None:
        """The time until the token expires, or None if it never does."""
        return None if self.expiry_time is None else self.expiry_time - time.time()

    def check_permission(self, operation: str, stream_name: str) -> None:
        """Raise `PermissionDenied` unless the token allows `operation` on the stream."""
        self.check_scope(operation)
        if not self.covers_stream(stream_name):
            noun = "stream" if len(self.streams) == 1 else "streams"
            raise PermissionDenied(f"the token is only for the {noun} {', '.join(map(repr, self.streams)):.300}")

    def check_scope(self, operation: str) -> None:
        """Raise `PermissionDenied` unless the token has the scope that `operation` requires."""
        required_scope = REQUIRED_SCOPES.get(operation, "control")
        if required_scope not in self.scopes:
            raise PermissionDenied(f"{operation} needs a token that allows `{required_scope}`")

    def covers_stream(self, name: str) -> bool:
        """Return whether the token is valid for the stream `name`."""
        return not self.streams or name in self.streams

    @asynccontextmanager
    async def enforce_expiry(self) -> AsyncIterator[None]:
        """Cancel the block and raise `Unauthenticated` when the token expires."""
        try:
            async with asyncio.timeout(self.remaining_seconds) as timeout:
                yield
        except TimeoutError as error:
            if not timeout.expired():
                raise
            raise Unauthenticated("the token has expired") from error


def create_limited_token(
    secret: str, stream: str | Sequence[str], scopes: Iterable[str], lifetime_seconds: float | None
) -> str:
    """Sign a token for one stream, several, or all if `stream` is "". A `lifetime_seconds` of None means no expiry."""
    from statecast_streaming.server.security.claims import encode_claims

    expiry_claim = {} if lifetime_seconds is None else {"exp": round(time.time() + lifetime_seconds)}
    return encode_claims({"stream": stream, "scope": " ".join(scopes), **expiry_claim}, secret)


def authenticate_header(secret: str | None, authorization: str) -> Grant:
    """Return the grant of an `Authorization` header, or raise `Unauthenticated`. With no `secret`, it allows all."""
    if secret is None:
        return Grant()
    scheme, _, token = authorization.strip().partition(" ")
    if scheme.lower() != "bearer" or not token.isascii():
        raise Unauthenticated("this server needs a token, as `Authorization: Bearer TOKEN`")
    token = token.strip()
    if secrets.compare_digest(token, secret):
        return Grant()
    from statecast_streaming.server.security.claims import decode_claims

    claims = decode_claims(token, secret)
    if claims.exp <= time.time():
        raise Unauthenticated("the token has expired")
    if max(claims.nbf, claims.iat) > time.time():
        raise Unauthenticated("the token is not valid yet: its claim `nbf` or `iat` is in the future")
    streams = filter(None, [claims.stream]) if isinstance(claims.stream, str) else claims.stream
    return Grant(tuple(streams), tuple(claims.scope.split()), claims.exp if math.isfinite(claims.exp) else None)
