"""The exceptions that a call can raise. Each message is one line that names the cause."""

from typing import Any

import grpc
from grpc import StatusCode

from statecast_proto.v1 import service_pb2 as api


class StatecastError(Exception):
    """The base class of every failure of a call. `code` is the gRPC status code of the cause.

    `retry_after` is the seconds to wait if the server has no room for a new stream's video, and otherwise None.
    """

    def __init__(
        self, message: str, code: StatusCode = StatusCode.INVALID_ARGUMENT, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.code = code
        self.retry_after = retry_after


class NotFound(StatecastError):
    """There is no such stream, watch or step."""


class Unavailable(StatecastError):
    """The server cannot be reached, or cannot serve this call now."""


class TimedOut(StatecastError, TimeoutError):
    """A wait's timeout or a call's deadline expired."""


class StreamLost(StatecastError):
    """Video stalled or stopped during a wait."""


ERROR_CLASSES_BY_CODE = {
    StatusCode.NOT_FOUND: NotFound,
    StatusCode.UNAVAILABLE: Unavailable,
    StatusCode.DEADLINE_EXCEEDED: TimedOut,
}


def convert_rpc_error(error: grpc.RpcError, address: str) -> StatecastError:
    """Return the exception for a failed call to `address`. A connection failure's message suggests a remedy."""
    message = error.details() or error.code().name
    if "CERTIFICATE_VERIFY_FAILED" in message:
        message = f"the certificate of {address} is not trusted; name the server's PEM file in STATECAST_CERTIFICATE"
    elif message.startswith("failed to connect"):
        cause = message.partition("last error: ")[2]
        hint = "is `statecast serve` running?" if "refused" in cause else cause
        message = f"no Statecast server answers at {address}; {hint}"
    error_class = ERROR_CLASSES_BY_CODE.get(error.code(), StatecastError)
    return error_class(message, error.code(), _parse_retry_after(error))


def _parse_retry_after(error: grpc.RpcError) -> float | None:
    metadata: Any = error.trailing_metadata()  # Both gRPC APIs give pairs, which the type stubs do not say.
    for key, value in metadata or ():
        if key == "retry-after" and value.isdigit():
            return float(value)
    return None


def check_wait_outcome(response: api.WaitForStateResponse) -> None:
    """Raise unless the phase was reached, so that a caller cannot mistake a failed wait for a success."""
    watch_id = response.watch.watch_id
    if response.outcome == api.WAIT_OUTCOME_TIMED_OUT:
        raise TimedOut(f"timed out waiting for {watch_id!r}", StatusCode.DEADLINE_EXCEEDED)
    if response.outcome != api.WAIT_OUTCOME_REACHED:
        raise StreamLost(f"video stopped while waiting for {watch_id!r}", StatusCode.ABORTED)
