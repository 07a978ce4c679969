"""Derives from the settings how a command connects to a server."""

import ssl
from dataclasses import dataclass, field
from typing import Self

from yarl import URL

from statecast_client import AsyncClient
from statecast_client.tls import TlsPolicy
from statecast_streaming.errors import InvalidInput
from statecast_streaming.settings import Settings, format_grpc_target

LOOPBACK_HOSTS_BY_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


@dataclass(frozen=True)
class ConnectionConfig:
    """A server's addresses, with the token and the TLS policy to use for both."""

    http_url: URL
    grpc_address: str
    token: str | None = field(repr=False)
    tls_policy: TlsPolicy

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        """Return the configuration for `settings`. Raises `InvalidInput` if it would expose the token.

        A wildcard host means that these are the settings of a server on this machine. The connection then uses
        loopback, and the token and certificate default to those that the server generated.
        """
        host = LOOPBACK_HOSTS_BY_WILDCARD.get(settings.host, settings.host)
        token = settings.provided_token
        certificate_path = settings.certificate
        if settings.host in LOOPBACK_HOSTS_BY_WILDCARD and not settings.insecure:
            token = settings.read_secret()
            certificate_path = certificate_path or settings.generated_certificate_path
        tls_policy = TlsPolicy(host, certificate_path, settings.insecure)
        if token and not tls_policy.allows_token:
            raise InvalidInput(f"the token would travel to {host} in the clear; leave out --insecure, or the token")
        http_url = URL.build(scheme="https" if tls_policy.uses_tls else "http", host=host, port=settings.http_port)
        return cls(http_url, format_grpc_target(host, settings.grpc_port), token, tls_policy)

    def create_client(self) -> AsyncClient:
        """Return a gRPC client. Call this inside the event loop that will use it."""
        return AsyncClient(
            self.grpc_address,
            token=self.token or "",
            certificate=self.tls_policy.certificate_path,
            insecure=not self.tls_policy.uses_tls,
        )

    def create_ssl_context(self) -> ssl.SSLContext | None:
        """Return the context for HTTPS requests, or None if the connection does not use TLS."""
        try:
            return self.tls_policy.create_ssl_context()
        except OSError as error:
            raise InvalidInput(f"cannot read {self.tls_policy.certificate_path} as a PEM certificate") from error
