"""The object that the `statecast` fixture gives a test."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from statecast_client import Client, StatecastError, seconds_of
from statecast_client.arguments import convert_duration
from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1 import playback_pb2 as control
from statecast_proto.v1 import service_pb2 as api
from statecast_pytest.process import PlaybackProcess

ValueT = TypeVar("ValueT")
PhaseName = Literal["background", "initial", "transitioning", "end"]
CameraStateName = Literal["live", "dark", "stalled", "disconnected"]
PHASES_BY_NAME = {
    "background": pb.PHASE_BACKGROUND,
    "initial": pb.PHASE_INITIAL,
    "transitioning": pb.PHASE_TRANSITIONING,
    "end": pb.PHASE_END,
}
CAMERA_STATES_BY_NAME = {
    "live": control.CAMERA_STATE_LIVE,
    "dark": control.CAMERA_STATE_DARK,
    "stalled": control.CAMERA_STATE_STALLED,
    "disconnected": control.CAMERA_STATE_DISCONNECTED,
}


@dataclass(frozen=True)
class Call:
    """One call that the server received."""

    method: str
    """The RPC's name, such as "AddWatch"."""
    request: Any
    """Its message from service.proto. A pushed frame's picture is left out."""
    time: float
    """The virtual time at which it arrived, in seconds."""


class Playback:
    """A test's own server. Times are in virtual seconds. An invalid argument raises `StatecastError`."""

    def __init__(self, process: PlaybackProcess, address: str, client: Client) -> None:
        self.address = address
        """HOST:PORT, for code that makes its own `Client` or `AsyncClient`."""
        self.client = client
        self._process = process

    @property
    def elapsed_seconds(self) -> float:
        """The time since the test started."""
        return seconds_of(self._process.send_request(control.GetTimeRequest()))

    def script_change(
        self, change: str, phases: Mapping[float, PhaseName | pb.Phase.ValueType], *, stream: str = ""
    ) -> None:
        """Replace the future of `change`. Each key of `phases` is the time from now at which its phase starts.

        Every camera shows it, or only that of `stream`.
        """
        keys = [
            control.PhaseKey(delay=convert_duration(delay), phase=_convert_name(phase, PHASES_BY_NAME))
            for delay, phase in phases.items()
        ]
        self._process.send_request(control.ScriptChangeRequest(change=change, keys=keys, stream=stream))

    def script_camera(self, stream: str, states: Mapping[float, CameraStateName]) -> None:
        """Replace the future of a camera, as `script_change` does. Like a real camera, it creates `stream`."""
        keys = [
            control.CameraKey(delay=convert_duration(delay), state=_convert_name(state, CAMERA_STATES_BY_NAME))
            for delay, state in states.items()
        ]
        self._process.send_request(control.ScriptCameraRequest(stream=stream, keys=keys))

    def play_file(self, path: str | os.PathLike[str]) -> None:
        """Make each stream play a recording or an events file from its creation. Call it before any stream exists."""
        self._process.send_request(control.PlayFileRequest(path=str(Path(path).resolve())))

    def advance_time(self, seconds: float) -> None:
        """Play the next `seconds` on every stream."""
        self._process.send_request(control.AdvanceTimeRequest(duration=convert_duration(seconds)))

    def get_calls(self, method: str = "") -> list[Call]:
        """Return the calls of every client, oldest first: all, or those of one RPC, such as "Verify"."""
        if method and not hasattr(api, f"{method}Request"):
            raise StatecastError(f"there is no RPC {method!r}; give a name from service.proto, such as 'AddWatch'")
        return [
            Call(call.method, getattr(api, f"{call.method}Request").FromString(call.request), seconds_of(call.time))
            for call in self._process.send_request(control.ListCallsRequest()).calls
            if method in ("", call.method)
        ]


@contextmanager
def start_playback(process: PlaybackProcess, *, accepts_any_text: bool = False) -> Iterator[Playback]:
    """Run a session on a new port until the block ends, so that no client of an earlier one can reach it."""
    address = process.send_request(control.StartSessionRequest(accepts_any_text=accepts_any_text)).address
    try:
        with Client(address, token="", certificate="") as client:
            yield Playback(process, address, client)
    finally:
        process.send_request(control.StopSessionRequest())


def _convert_name(name: object, values_by_name: Mapping[str, ValueT]) -> ValueT:
    """Return the enum value that `name` is, or names in any case."""
    for known_name, value in values_by_name.items():
        if name == value or str(name).lower() == known_name:
            return value
    raise StatecastError(f"{name!r} is not one of {', '.join(values_by_name)}")
