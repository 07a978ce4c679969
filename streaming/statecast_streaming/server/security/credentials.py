"""The server's token and certificate. Off loopback, it generates and stores whichever the settings do not provide."""

import ipaddress
import secrets
import socket
import ssl
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

import psutil
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID
from filelock import FileLock

from statecast_engines.caching.atomic_write import write_atomically
from statecast_streaming.errors import InvalidInput
from statecast_streaming.settings import Settings, is_loopback

# Clients that pin the certificate verify this name, so the certificate stays valid when the address changes.
CERTIFICATE_NAME = "statecast"
# Apple's devices refuse a certificate with a longer lifetime.
CERTIFICATE_LIFETIME = timedelta(days=825)
CERTIFICATE_RENEWAL_MARGIN = timedelta(days=30)
CLOCK_SKEW_MARGIN = timedelta(days=1)
TOKEN_ENTROPY_BYTES = 32


@dataclass(frozen=True)
class TlsFiles:
    """The paths of a certificate and its unencrypted private key, both in PEM."""

    certificate: Path
    private_key: Path

    @property
    def fingerprint(self) -> str:
        """The certificate's SHA-256 digest, as hexadecimal bytes with colons between them."""
        return x509.load_pem_x509_certificate(self.certificate.read_bytes()).fingerprint(hashes.SHA256()).hex(":")

    def create_ssl_context(self) -> ssl.SSLContext:
        """Return a server-side context. Raises `InvalidInput` if the files are unreadable or do not match."""
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(self.certificate, self.private_key, password="")
        except OSError as error:
            is_bad_content = isinstance(error, ssl.SSLError)
            cause = "they are not a matching, unencrypted PEM pair" if is_bad_content else error.strerror
            raise InvalidInput(f"cannot use {self.certificate} with {self.private_key}: {cause}") from error
        return context


@dataclass(frozen=True, repr=False)
class Credentials:
    """What a server authenticates with. None for `token` allows every caller, and for `tls` means plain text."""

    token: str | None
    tls: TlsFiles | None
    token_file: Path | None = None
    """Where the token is stored, if the server generated it."""

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        """Return the provided credentials. Off loopback and without `insecure`, missing ones are generated."""
        token = settings.read_secret() if settings.token else None
        tls = _get_provided_tls_files(settings)
        if is_loopback(settings.host) or settings.insecure:
            return cls(token, tls)
        settings.credentials_directory.mkdir(0o700, parents=True, exist_ok=True)
        with FileLock(settings.credentials_directory / "credentials.lock"):
            if not token and not settings.generated_token_path.exists():
                _write_private_file(settings.generated_token_path, secrets.token_urlsafe(TOKEN_ENTROPY_BYTES).encode())
            tls = tls or _get_or_generate_certificate(settings)
        if token:
            return cls(token, tls)
        return cls(settings.read_secret(), tls, settings.generated_token_path)


def list_server_addresses(settings: Settings) -> list[str]:
    """Return the addresses at which clients may reach the server: the advertised one first, and loopback last."""
    advertised_addresses = [settings.advertise] if settings.advertise else []
    if settings.host not in ("0.0.0.0", "::"):
        return [*advertised_addresses, settings.host]
    interface_addresses = [
        entry.address
        for entries in psutil.net_if_addrs().values()
        for entry in entries
        if entry.family == socket.AF_INET
    ]
    return [*advertised_addresses, *sorted(interface_addresses, key=is_loopback)]


def _get_provided_tls_files(settings: Settings) -> TlsFiles | None:
    if settings.certificate and settings.private_key:
        return TlsFiles(settings.certificate, settings.private_key)
    # A client on the server's machine may have STATECAST_CERTIFICATE set to the generated certificate.
    if settings.private_key or settings.certificate not in (None, settings.generated_certificate_path):
        raise InvalidInput("give both --certificate and --private-key, or neither")
    return None


def _get_or_generate_certificate(settings: Settings) -> TlsFiles:
    tls = TlsFiles(settings.generated_certificate_path, settings.credentials_directory / "key.pem")
    with suppress(FileNotFoundError, ValueError, InvalidInput):  # A missing or damaged pair is generated again.
        tls.create_ssl_context()
        existing_certificate = x509.load_pem_x509_certificate(tls.certificate.read_bytes())
        if existing_certificate.not_valid_after_utc > datetime.now(UTC) + CERTIFICATE_RENEWAL_MARGIN:
            return tls
    hosts = [CERTIFICATE_NAME, "localhost", "127.0.0.1", "::1", socket.gethostname(), *list_server_addresses(settings)]
    _generate_certificate(tls, hosts)
    return tls


def _generate_certificate(tls: TlsFiles, hosts: list[str]) -> None:
    """Write a new key, and a self-signed certificate for `hosts`."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name.from_rfc4514_string(f"CN={CERTIFICATE_NAME}")
    alternative_names = [_create_alternative_name(host) for host in dict.fromkeys(hosts) if host.isascii()]
    start_time = datetime.now(UTC) - CLOCK_SKEW_MARGIN
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(start_time)
        .not_valid_after(start_time + CERTIFICATE_LIFETIME)
        .add_extension(x509.SubjectAlternativeName(alternative_names), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    encoding = serialization.Encoding.PEM
    key_content = key.private_bytes(encoding, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    _write_private_file(tls.private_key, key_content)
    _write_private_file(tls.certificate, certificate.public_bytes(encoding))


def _create_alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _write_private_file(path: Path, content: bytes) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.touch(0o600)
        temporary_path.write_bytes(content)
