"""The parts of `PushFrame` that are the same for every backend."""

from enum import Enum, auto

from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.errors import InvalidInput, NotFound
from statecast_streaming.runtime.stream_state_cache import StreamStateCache

# The wall time after which a client that pushes in lock-step is presumed dead, so that its video is stalled and stale.
LOCK_STEP_STALL_SECONDS = 600


class PushResult(Enum):
    """What became of a pushed frame."""

    ANALYSED = auto()
    SKIPPED = auto()
    """No sample was due at its capture time."""
    DROPPED = auto()
    """It was due, but a newer frame or publisher replaced it."""


def validate_push_request(request: api.PushFrameRequest) -> None:
    """Raise `InvalidInput` if the options of `request` conflict. Its image is validated when it is sampled."""
    if request.lock_step and not request.HasField("capture_time"):
        raise InvalidInput("lock_step needs capture_time, such as the simulator's time in seconds")


def build_push_response(
    request: api.PushFrameRequest, cache: StreamStateCache, result: PushResult
) -> api.PushFrameResponse:
    """Return the response as of now. Raises `NotFound` if `request` asks for the state of a closed stream."""
    includes_state = request.return_state or request.lock_step
    if includes_state and cache.state.status == pb.STREAM_STATUS_CLOSED:
        raise NotFound(f"the stream {request.stream!r} has been closed")
    return api.PushFrameResponse(
        analysed=result is PushResult.ANALYSED,
        dropped=result is PushResult.DROPPED,
        sequence=cache.state.sequence,
        offset=cache.state.offset,
        state=cache.get_state_with_age() if includes_state else None,
    )
