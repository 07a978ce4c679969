"""The TLS policy of the Python client and the command line: when to use TLS, and which certificates to trust."""

import ipaddress
import re
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import grpc

from statecast_client.errors import StatecastError

# The certificate that a server generates contains this DNS name, whatever the server's address.
GENERATED_SERVER_NAME = "statecast"
# In DER, a DNS name follows its tag (0x82) and its length.
GENERATED_SERVER_NAME_DER = b"\x82\x09statecast"


class GrpcTlsConfig(NamedTuple):
    """The credentials of a secure gRPC channel, and the channel options that they need."""

    credentials: grpc.ChannelCredentials
    options: list[tuple[str, str]]


@dataclass(frozen=True)
class TlsPolicy:
    """How to secure a connection to `host`.

    `certificate_path` is a PEM file to trust in place of the public authorities. `insecure` disables TLS.
    """

    host: str
    certificate_path: Path | None
    insecure: bool

    @property
    def uses_tls(self) -> bool:
        """True with a certificate or off loopback, unless `insecure` is set."""
        return not self.insecure and (self.certificate_path is not None or not _is_loopback(self.host))

    @property
    def allows_token(self) -> bool:
        """False if a token would leave this machine unencrypted."""
        return self.uses_tls or _is_loopback(self.host)

    def create_grpc_config(self) -> GrpcTlsConfig | None:
        """Return the TLS configuration for gRPC, or None for plaintext. Raises `StatecastError` for a bad PEM file.

        A server's generated certificate is valid at any address. gRPC cannot skip the host name check, so it checks
        `GENERATED_SERVER_NAME` instead.
        """
        if not self.uses_tls:
            return None
        if self.certificate_path is None:
            return GrpcTlsConfig(grpc.ssl_channel_credentials(), [])
        certificates = _read_der_certificates(self.certificate_path)
        options = []
        if len(certificates) == 1 and GENERATED_SERVER_NAME_DER in certificates[0]:
            options.append(("grpc.ssl_target_name_override", GENERATED_SERVER_NAME))
        pem_text = "".join(map(ssl.DER_cert_to_PEM_cert, certificates))
        return GrpcTlsConfig(grpc.ssl_channel_credentials(pem_text.encode()), options)

    def create_ssl_context(self) -> ssl.SSLContext | None:
        """Return the TLS configuration for HTTP, or None for plaintext. Raises `OSError` for a bad PEM file.

        If the only trusted certificate is not an authority's, it identifies the server at any address, so the host
        name is not checked.
        """
        if not self.uses_tls:
            return None
        context = ssl.create_default_context(cafile=self.certificate_path)
        if self.certificate_path and context.cert_store_stats() == {"x509": 1, "crl": 0, "x509_ca": 0}:
            context.check_hostname = False
        return context


def _read_der_certificates(path: Path) -> list[bytes]:
    try:
        pem_blocks = re.findall(f"{ssl.PEM_HEADER}.+?{ssl.PEM_FOOTER}", path.read_text("latin-1"), re.DOTALL)
        certificates = [ssl.PEM_cert_to_DER_cert(pem_block) for pem_block in pem_blocks]
        # This validates the certificates. Empty `cadata` would select the default authorities instead of failing.
        ssl.create_default_context(cadata=b"".join(certificates) or "none")
    except (ValueError, ssl.SSLError) as error:
        raise StatecastError(f"{path} holds no certificate in PEM form") from error
    except OSError as error:
        raise StatecastError(f"cannot read the certificate {path}: {error.strerror}") from error
    return certificates


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
