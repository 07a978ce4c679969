"""HTTP for the chat client: one destination, only the credentials given for it, and bounded responses."""

import base64
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

import httpx2

from statecast_streaming.errors import InvalidInput

MAX_RESPONSE_BYTES = 4 << 20
URL_REQUIREMENT = (
    "the endpoint must be an http or https URL such as http://localhost:11434/v1, "
    "with any of / ? # @ in a password percent-encoded"
)


@dataclass(frozen=True)
class ChatEndpoint:
    """A validated API address. `base_url` has no credentials and no query, so messages may show it."""

    base_url: str
    query: dict[str, str] = field(repr=False)
    authorization: str = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)

    @classmethod
    def from_url(cls, url: str, api_key: str) -> Self:
        """Raise `InvalidInput`, which quotes neither argument, for a malformed `url` or `api_key`."""
        try:
            parsed = httpx2.URL(url.strip())
        except httpx2.InvalidURL:
            raise InvalidInput(URL_REQUIREMENT) from None
        # An @ after the host means that an unescaped delimiter in the password ended the authority early.
        has_unescaped_password = b"@" in parsed.raw_path or "#" in url
        is_valid_port = parsed.port is None or 0 < parsed.port < 1 << 16
        if parsed.scheme not in ("http", "https") or not parsed.host or not is_valid_port or has_unescaped_password:
            raise InvalidInput(URL_REQUIREMENT)
        token = api_key.strip()
        if not (token.isascii() and token.isprintable()):
            raise InvalidInput("the API key must be one line of printable ASCII characters")
        if token and parsed.userinfo:
            raise InvalidInput("give either an API key or a user and password in the endpoint's URL, not both")
        authorization = f"Bearer {token}" if token else ""
        if parsed.userinfo:
            token = base64.b64encode(f"{parsed.username}:{parsed.password}".encode()).decode()
            authorization = f"Basic {token}"
        base_url = str(parsed.copy_with(userinfo=b"", query=None)).rstrip("/").removesuffix("/chat/completions")
        query = dict(parsed.params)
        return cls(base_url, query, authorization, tuple(filter(None, (token, parsed.password, *query.values()))))

    def redact_secrets(self, text: str) -> str:
        """Return `text` without the key, the password and the query's values, which a server's error may quote."""
        for secret in self.secrets:
            text = text.replace(secret, "***")
        return text


class ChatTransport(httpx2.HTTPTransport):
    """Connects directly: httpx2 ignores the proxy variables when it is given a transport."""

    def __init__(self, endpoint: ChatEndpoint, timeout_seconds: float) -> None:
        super().__init__()
        self._authorization = endpoint.authorization
        self._timeout_seconds = timeout_seconds

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        """Send `request` with only this endpoint's headers, and bound the response's size and duration."""
        # The openai package adds headers from OPENAI_* variables, which were not set for this endpoint.
        request.headers = httpx2.Headers(
            {
                "Host": request.url.netloc.decode(),
                "User-Agent": "statecast",
                "Accept": "application/json",
                "Accept-Encoding": "identity",
                "Content-Type": "application/json",
                "Content-Length": request.headers.get("Content-Length", "0"),
            }
        )
        if self._authorization:
            request.headers["Authorization"] = self._authorization
        deadline = time.monotonic() + self._timeout_seconds
        response = super().handle_request(request)
        assert isinstance(response.stream, httpx2.SyncByteStream)
        response.stream = _BoundedStream(response.stream, deadline)
        return response


class _BoundedStream(httpx2.SyncByteStream):
    """Limits a whole response body in size and time. httpx2's own timeout applies to each read separately."""

    def __init__(self, stream: httpx2.SyncByteStream, deadline: float) -> None:
        self._stream = stream
        self._deadline = deadline

    def __iter__(self) -> Iterator[bytes]:
        byte_count = 0
        for chunk in self._stream:
            byte_count += len(chunk)
            if byte_count > MAX_RESPONSE_BYTES:
                raise httpx2.ReadError(f"the response exceeds {MAX_RESPONSE_BYTES} bytes")
            if time.monotonic() > self._deadline:
                raise httpx2.ReadTimeout("timed out")
            yield chunk

    def close(self) -> None:
        self._stream.close()
