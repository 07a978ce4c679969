"""Conversions between numbers and protobuf's `Duration` and `Timestamp`."""

from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp


def create_duration(seconds: float) -> Duration:
    """Return `seconds` as a `Duration`, rounded to the nearest microsecond."""
    duration = Duration()
    duration.FromMicroseconds(round(seconds * 1e6))
    return duration


def create_timestamp(nanoseconds: int) -> Timestamp:
    """Return the `Timestamp` that is `nanoseconds` after the clock's epoch."""
    return Timestamp(seconds=nanoseconds // 10**9, nanos=nanoseconds % 10**9)


def seconds_of(span: Duration | Timestamp) -> float:
    """Return a duration in seconds, or a timestamp in seconds since the clock's epoch."""
    return span.seconds + span.nanos / 1e9
