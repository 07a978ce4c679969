"""STUN and TURN servers, as the `ice_server` setting names them and as WHIP advertises them in `Link` headers."""

import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote

from pydantic import BaseModel, Field, model_validator

URL_PATTERN = re.compile(
    r"(?P<scheme>stun|turns?):[\w.-]+(?::(?P<port>\d{1,5}))?(?:\?transport=(?:udp|tcp))?", re.ASCII
)
SETTING_PATTERN = re.compile(r"(?P<scheme>\w+):(?://)?(?:(?P<username>[^:@]+):(?P<credential>.+)@)?(?P<address>[^@]+)")
LINK_PARAMETER_PATTERN = re.compile(r'\s*;\s*([\w-]+)=("(?:[^"\\]|\\.)*"|[^\s;,]*)')
LINK_PATTERN = re.compile(rf"<(?P<url>[^<>]*)>(?P<parameters>(?:{LINK_PARAMETER_PATTERN.pattern})*)")
# The message does not quote the rejected value, which may hold a password.
SETTING_USAGE = "give stun:HOST[:PORT] or turn:USER:PASSWORD@HOST[:PORT][?transport=tcp]"


class IceServer(BaseModel, frozen=True):
    """A STUN server, or a TURN server with its login. Pydantic also accepts the text form in `SETTING_USAGE`."""

    url: str
    username: str = ""
    credential: str = Field(default="", repr=False)

    @model_validator(mode="before")
    @classmethod
    def _parse_setting(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        parts = SETTING_PATTERN.fullmatch(value.strip())
        if not parts or not unquote(value).isprintable():
            raise ValueError(SETTING_USAGE)
        url = f"{parts['scheme']}:{parts['address']}"
        needs_login = parts["scheme"] != "stun"
        if not _is_supported_url(url) or bool(parts["username"]) != needs_login:
            raise ValueError(SETTING_USAGE)
        return {
            "url": url,
            "username": unquote(parts["username"] or ""),
            "credential": unquote(parts["credential"] or ""),
        }

    @property
    def link_header(self) -> str:
        """The value of the `Link` header that advertises this server (RFC 9725 section 4.6)."""
        link = f'<{self.url}>; rel="ice-server"'
        if not self.username:
            return link
        return f"{link}; username={_quote_parameter(self.username)}; credential={_quote_parameter(self.credential)}"


def parse_link_headers(header_values: Iterable[str]) -> list[IceServer]:
    """Return the ICE servers that `Link` headers advertise. Other links and unsupported URLs are ignored."""
    servers = []
    for link in LINK_PATTERN.finditer(",".join(header_values)):
        parameters = {
            name.lower(): _unquote_parameter(value)
            for name, value in LINK_PARAMETER_PATTERN.findall(link["parameters"])
        }
        if parameters.get("rel") == "ice-server" and _is_supported_url(link["url"]):
            username = parameters.get("username", "")
            credential = parameters.get("credential", "")
            servers.append(IceServer(url=link["url"], username=username, credential=credential))
    return servers


def _is_supported_url(url: str) -> bool:
    parts = URL_PATTERN.fullmatch(url)
    if parts is None:
        return False
    is_stun_with_transport = parts["scheme"] == "stun" and "?" in url
    return int(parts["port"] or 0) < 2**16 and not is_stun_with_transport


def _unquote_parameter(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text[1:-1]) if text.startswith('"') else text


def _quote_parameter(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'
