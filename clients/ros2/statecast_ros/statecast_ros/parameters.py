"""Declares and validates the node's parameters, which are all read-only."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rcl_interfaces.msg import ParameterDescriptor
from rclpy.exceptions import ParameterException
from rclpy.node import Node

from statecast_client import StatecastError
from statecast_client.connection import DEFAULT_ADDRESS

MAX_RATE_HZ = 60


@dataclass(frozen=True)
class CameraConfig:
    """One image topic, and the name of its stream on the server."""

    topic: str
    stream: str
    is_compressed: bool


@dataclass(frozen=True)
class NodeConfig:
    """The validated parameters."""

    cameras: list[CameraConfig]
    watches: dict[str, str | bytes]
    """The words or the file's content, for each value of the parameter `watch` or `watches`."""
    rate_hz: float
    server: str
    token: str | None = field(repr=False)
    certificate: Path | None
    insecure: bool


def read_config(node: Node) -> NodeConfig:
    """Declare the parameters of `node`, and read the files that they name. Raises `StatecastError`."""
    watches = _declare_strings(node, "watch", "watches", "", "A change to track: words, or the path of a .change file")
    server = _declare_parameter(node, "server", DEFAULT_ADDRESS, "The server's gRPC address, as HOST:PORT")
    token_file = _declare_parameter(node, "token_file", "", "A file with the access token; by default STATECAST_TOKEN")
    certificate = _declare_parameter(node, "certificate", "", "A PEM file to trust; by default STATECAST_CERTIFICATE")
    return NodeConfig(
        cameras=_read_cameras(node),
        watches={watch: _read_file(watch) if watch.lower().endswith(".change") else watch for watch in watches},
        rate_hz=_read_rate(node),
        server=server,
        token=_read_file(token_file).decode("utf-8-sig", "replace") if token_file else None,
        certificate=Path(certificate).expanduser() if certificate else None,
        insecure=_declare_parameter(node, "insecure", False, "Use no TLS, even off loopback"),
    )


def _read_cameras(node: Node) -> list[CameraConfig]:
    topics = _declare_strings(node, "image", "images", "image", "The camera's topic")
    streams = _declare_strings(node, "stream", "streams", "", "The stream's name; by default the topic, with dots")
    is_compressed = _declare_parameter(
        node, "compressed", False, "Every topic is a CompressedImage, and not only those that end in /compressed"
    )
    if not topics:
        raise StatecastError("the parameter image must name a topic")
    try:
        resolved_topics = [node.resolve_topic_name(topic) for topic in topics]
    except RuntimeError as error:
        raise StatecastError(f"the parameter image or images must hold valid topic names; got {topics}") from error
    streams = streams or [topic.lstrip("/").replace("/", ".") for topic in resolved_topics]
    if not len(topics) == len(streams) == len(set(streams)):
        raise StatecastError(f"each topic needs a distinct stream name; got {topics} and {streams}")
    return [
        CameraConfig(topic, stream, is_compressed or topic.endswith(("/compressed", "/compressedDepth")))
        for topic, stream in zip(resolved_topics, streams, strict=True)
    ]


def _read_rate(node: Node) -> float:
    rate_hz = _declare_parameter(node, "rate", 4.0, "Images to send per second: the server's --rate", is_dynamic=True)
    if type(rate_hz) not in (int, float) or not 0 < rate_hz <= MAX_RATE_HZ:
        raise StatecastError(f"the parameter rate must be a number over 0 and at most {MAX_RATE_HZ}; got {rate_hz!r}")
    return float(rate_hz)


def _declare_strings(node: Node, name: str, list_name: str, default: str, description: str) -> list[str]:
    """Declare a string parameter and a list parameter that replaces it, and return the values that are not blank.

    One parameter cannot be both: rcl keeps a launch argument's string when a later file gives a list.
    """
    value = _declare_parameter(node, name, default, description)
    values = _declare_parameter(node, list_name, [""], f"A list that replaces the parameter {name}")
    return _strip_strings(values) or _strip_strings([value])


def _strip_strings(values: list[str]) -> list[str]:
    return [value.strip() for value in values if value.strip()]


def _declare_parameter(node: Node, name: str, default: object, description: str, *, is_dynamic: bool = False) -> Any:
    descriptor = ParameterDescriptor(description=description, read_only=True, dynamic_typing=is_dynamic)
    try:
        return node.declare_parameter(name, default, descriptor).value
    except ParameterException as error:
        raise StatecastError(str(error)) from error


def _read_file(path: str) -> bytes:
    try:
        content = Path(path).expanduser().read_bytes()
    except OSError as error:
        raise StatecastError(f"cannot read {path}: {error.strerror}") from error
    if not content.strip():
        raise StatecastError(f"{path} is empty")
    return content
