"""Limits how often a stream asks the verifier, in media time."""

MAX_REQUESTS_PER_MINUTE = 15
MAX_BURST_REQUEST_COUNT = 4
MIN_BACKOFF_SECONDS = 1.0
MAX_BACKOFF_SECONDS = 30.0


class RequestLimiter:
    """A token bucket, with exponential backoff after errors. Offsets are in seconds."""

    def __init__(self) -> None:
        self._token_count = float(MAX_BURST_REQUEST_COUNT)
        self._refill_offset = 0.0
        self._backoff_seconds = MIN_BACKOFF_SECONDS
        self._retry_offset = 0.0
        self._error_offset: float | None = None

    def acquire_token(self, offset: float, *, is_final: bool) -> bool:
        """Return whether a request may be made now, and count it if so.

        `is_final` means that media time has stopped, so that a delay would never end. It waives the rate and the
        backoff, until a request fails at that `offset`.
        """
        refill_count = max(0, offset - self._refill_offset) * MAX_REQUESTS_PER_MINUTE / 60
        self._token_count = min(MAX_BURST_REQUEST_COUNT, self._token_count + refill_count)
        self._refill_offset = offset
        is_delayed = offset < self._retry_offset or self._token_count < 1
        if offset == self._error_offset or (is_delayed and not is_final):
            return False
        self._token_count = max(0, self._token_count - 1)
        return True

    def record_error(self, offset: float) -> None:
        """Delay the next request, for twice as long as after the previous consecutive error."""
        self._error_offset = offset
        self._retry_offset = offset + self._backoff_seconds
        self._backoff_seconds = min(2 * self._backoff_seconds, MAX_BACKOFF_SECONDS)

    def record_success(self) -> None:
        """End the backoff."""
        self._error_offset = None
        self._retry_offset = 0.0
        self._backoff_seconds = MIN_BACKOFF_SECONDS
