"""Describes the response of `Verify`."""

from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.runtime.verification.outcomes import format_outcome


def describe_outcomes(response: api.VerifyResponse) -> list[str]:
    """Return a line for the outcome, and one for each stream if there are several. They are not escaped."""
    lines = [_describe_outcome(response)]
    if len(response.streams) > 1:
        lines += [f"  {result.stream}: {_describe_outcome(result)}" for result in response.streams]
    return lines


def _describe_outcome(result: api.VerifyResponse | api.StreamOutcome) -> str:
    confidence = f" ({result.confidence:.0%})" if result.confidence else ""
    return f"{format_outcome(result.outcome)}{confidence}: {result.reason}"
