"""Validates a client's connection arguments, and opens its gRPC channel."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

from statecast_client.errors import StatecastError
from statecast_client.tls import TlsPolicy

ChannelT = TypeVar("ChannelT")
DEFAULT_ADDRESS = "127.0.0.1:50051"
# A server permits one ping per second. A connection that drops all traffic is detected within twice this interval.
KEEPALIVE_MILLISECONDS = 5_000


class Connection:
    """The address, call metadata and TLS configuration of one client. Invalid arguments raise `StatecastError`.

    If `token` or `certificate` is None, it is read from STATECAST_TOKEN or STATECAST_CERTIFICATE.
    """

    def __init__(self, address: str, token: str | None, certificate: str | Path | None, insecure: bool) -> None:
        if token is None:
            token = os.environ.get("STATECAST_TOKEN", "")
        token = token.strip()
        if certificate is None:
            certificate = os.environ.get("STATECAST_CERTIFICATE")
        tls_policy = TlsPolicy(_parse_host(address), Path(certificate) if certificate else None, insecure)
        if not re.fullmatch("[ -~]*", token):
            raise StatecastError("a token is printable ASCII, on one line")
        if token and not tls_policy.allows_token:
            raise StatecastError(f"the token would travel to {address} in the clear; use TLS, or give no token")
        self.address = address
        self.metadata = (("authorization", f"Bearer {token}"),) if token else ()
        self._tls_config = tls_policy.create_grpc_config()

    def open_channel(
        self, create_insecure_channel: Callable[..., ChannelT], create_secure_channel: Callable[..., ChannelT]
    ) -> ChannelT:
        """Return a channel from whichever of gRPC's two factory functions the TLS policy selects."""
        target = f"dns:///{self.address}"
        options = [
            ("grpc.enable_http_proxy", 0),
            ("grpc.keepalive_time_ms", KEEPALIVE_MILLISECONDS),
            ("grpc.keepalive_timeout_ms", KEEPALIVE_MILLISECONDS),
            ("grpc.http2.ping_timeout_ms", KEEPALIVE_MILLISECONDS),
            ("grpc.http2.max_pings_without_data", 0),
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 2_000),
            ("grpc.max_receive_message_length", 64 << 20),
        ]
        if self._tls_config is None:
            return create_insecure_channel(target, options)
        return create_secure_channel(target, self._tls_config.credentials, [*options, *self._tls_config.options])


def _parse_host(address: str) -> str:
    """Return the host of `address`, which must be exactly HOST:PORT."""
    with suppress(ValueError):
        url_parts = urlsplit(f"//{address}")
        if url_parts.hostname and url_parts.port and url_parts.netloc == address and "@" not in address:
            return url_parts.hostname
    raise StatecastError(f"{address!r} is not an address such as 127.0.0.1:50051")
