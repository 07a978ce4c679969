"""The gRPC and HTTP status of each error."""

from typing import NamedTuple

from grpc import StatusCode

from statecast_engines.engine import EngineError
from statecast_streaming import errors, metrics

# What `Retry-After` says over HTTP, and the trailing metadata `retry-after` over gRPC.
RETRY_AFTER_SECONDS = 5


class ErrorStatus(NamedTuple):
    """How each transport reports an error."""

    grpc_code: StatusCode
    http_status: int

    @property
    def code_name(self) -> str:
        """The `code` of a JSON error and of the error metric, such as `not_found`."""
        return self.grpc_code.name.lower()


STATUSES_BY_ERROR_TYPE: dict[type[Exception], ErrorStatus] = {
    errors.InvalidInput: ErrorStatus(StatusCode.INVALID_ARGUMENT, 400),
    errors.Unauthenticated: ErrorStatus(StatusCode.UNAUTHENTICATED, 401),
    errors.PermissionDenied: ErrorStatus(StatusCode.PERMISSION_DENIED, 403),
    errors.NotFound: ErrorStatus(StatusCode.NOT_FOUND, 404),
    errors.AlreadyExists: ErrorStatus(StatusCode.ALREADY_EXISTS, 409),
    errors.Conflict: ErrorStatus(StatusCode.FAILED_PRECONDITION, 409),
    errors.SubscriptionOverflow: ErrorStatus(StatusCode.ABORTED, 409),
    errors.LimitReached: ErrorStatus(StatusCode.RESOURCE_EXHAUSTED, 503),
    errors.Unavailable: ErrorStatus(StatusCode.UNAVAILABLE, 503),
    EngineError: ErrorStatus(StatusCode.UNAVAILABLE, 503),
}
# The errors whose messages are sent to the caller. Any other exception is an internal error.
CLIENT_VISIBLE_ERRORS = tuple(STATUSES_BY_ERROR_TYPE)


def get_error_status(error: Exception) -> ErrorStatus:
    """Return the status of `error`, which must be one of `CLIENT_VISIBLE_ERRORS`."""
    return next(status for error_type, status in STATUSES_BY_ERROR_TYPE.items() if isinstance(error, error_type))


def count_call_error(status: ErrorStatus) -> None:
    """Count a failed call in the metrics."""
    metrics.CALL_ERRORS.labels(status.code_name).inc()
