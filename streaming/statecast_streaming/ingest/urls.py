"""Keeps the passwords in camera URLs out of messages, request lines and proxies."""

import ipaddress
import os
import re
import socket
from pathlib import Path

from statecast_streaming.errors import InvalidInput

# FFmpeg ends the authority at the first `/`, `?` or `#`, and the user information at the last `@` before that.
URL_PATTERN = re.compile(
    r"(?P<scheme>[\w+.-]+://)(?:(?P<login>[^/?#]*)@)?(?P<host>\[[\w:.%]+\]|[\w.-]*)(?P<port>:\d*)?(?P<path>[/?#].*)?"
)
# `Path` reduces a URL's two slashes to one. A login may also have been typed with no scheme.
MISTAKEN_URL_PATTERN = re.compile(r"[\w+.-]{2,}:/|[^/]+:.*@", re.DOTALL)
LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")


def format_source_name(source: Path | str) -> str:
    """Return what messages call a file, device or URL. Cameras take passwords in the login, path and query."""
    if _is_mistaken_url(source):
        return "the URL"
    if isinstance(source, Path) or "://" not in source:
        return str(source)
    parts = URL_PATTERN.fullmatch(source)
    if not parts or "@" in (parts["path"] or ""):
        return "the camera"
    return parts["scheme"] + parts["host"] + (parts["port"] or "")


def refuse_mistaken_url(source: Path | str) -> None:
    """Raise `InvalidInput`, without quoting `source`, if it is a URL or a login that was taken for a path."""
    if _is_mistaken_url(source):
        raise InvalidInput("the URL or login is no file; `statecast publish SCHEME://...` reads cameras")


def _is_mistaken_url(source: Path | str) -> bool:
    """Return whether `source` is the path of no file, and looks like a URL or a login."""
    return isinstance(source, Path) and bool(MISTAKEN_URL_PATTERN.match(str(source))) and not source.exists()


def prepare_url(url: str) -> None:
    """Check `url` before FFmpeg opens it, and exempt its host from `http_proxy` if it is loopback or needs a login.

    Raises `InvalidInput`, without quoting `url`, if part of a password could be taken for the host or the path.
    """
    parts = URL_PATTERN.fullmatch(url)
    before_last_at_sign = url.partition("://")[2].rpartition("@")[0]
    if not parts or ("@" in (parts["path"] or "") and ":" in before_last_at_sign):
        raise InvalidInput(
            "the camera's URL is not SCHEME://USER:PASSWORD@HOST:PORT/PATH; percent-encode special characters in "
            "the user name and password (# as %23, / as %2F, ? as %3F, % as %25), and any @ after the host as %40"
        )
    host = parts["host"].strip("[]")
    if os.environ.get("http_proxy"):  # FFmpeg reads only the lower-case names.
        _exempt_from_proxy([*LOOPBACK_HOSTS, host] if parts["login"] or _is_loopback(host) else [*LOOPBACK_HOSTS])


def _is_loopback(host: str) -> bool:
    if f".{host}".lower().rstrip(".").endswith(".localhost"):
        return True
    try:  # The resolver also accepts short forms such as 127.1.
        address = ipaddress.ip_address(socket.getaddrinfo(host, None, flags=socket.AI_NUMERICHOST)[0][4][0])
    except OSError, ValueError:
        return False
    return address.is_loopback or address.is_unspecified


def _exempt_from_proxy(hosts: list[str]) -> None:
    # Unlike FFmpeg's `http_proxy` option, the variable also covers RTSP over TLS, redirects and playlist entries.
    existing = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    missing_hosts = [host for host in dict.fromkeys(hosts) if host not in existing.split(",")]
    if existing == "*":
        os.environ.setdefault("no_proxy", existing)
    elif missing_hosts or "no_proxy" not in os.environ:
        os.environ["no_proxy"] = ",".join(filter(None, [existing, *missing_hosts]))
