"""Every unary RPC, with plain arguments. service.proto specifies each in full."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from google.protobuf.empty_pb2 import Empty

from statecast_client.arguments import (
    DurationLike,
    FileLike,
    TimestampLike,
    WatchLike,
    build_candidate,
    build_raw_image,
    build_region,
    build_watch,
    convert_duration,
    convert_timestamp,
    read_content,
)
from statecast_client.call import DEFAULT_TIMEOUT_SECONDS, Call, rpc_method
from statecast_client.errors import check_wait_outcome
from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1 import service_pb2 as api

# A call that encodes new text may have to wait while the server downloads its text encoder.
TEXT_ENCODING_TIMEOUT_SECONDS = 600
# A frame in lock-step may have to wait for several verdicts.
LOCK_STEP_TIMEOUT_SECONDS = 600


class RpcMethods:
    """The methods that `Client` and `AsyncClient` share. `stream` is always a stream's name."""

    @rpc_method
    def create_stream(self, stream: str, watches: Iterable[WatchLike] = ()) -> Call[api.Stream]:
        """Create `stream` with `watches`, and return it."""
        request = api.CreateStreamRequest(stream=stream, watches=map(build_watch, watches))
        return Call(request, TEXT_ENCODING_TIMEOUT_SECONDS)

    @rpc_method
    def get_stream(self, stream: str) -> Call[api.Stream]:
        """Return the status and the watches of `stream`."""
        return Call(api.GetStreamRequest(stream=stream))

    @rpc_method
    def list_streams(self) -> Call[api.ListStreamsResponse]:
        """Return every stream, in order of name, and the server's capacity and load."""
        return Call(api.ListStreamsRequest())

    @rpc_method
    def delete_stream(self, stream: str) -> Call[Empty]:
        """Delete `stream`, and end its subscriptions."""
        return Call(api.DeleteStreamRequest(stream=stream))

    @rpc_method
    def add_watch(
        self,
        stream: str,
        watch: WatchLike,
        *,
        id: str = "",
        region: tuple[float, float, float, float] | None = None,
        descriptions: tuple[str, str, str] | None = None,
    ) -> Call[pb.WatchState]:
        """Add a watch to `stream`, and return its state.

        `region` is (left, top, right, bottom), as fractions of the frame. `descriptions` are of the initial,
        transitioning and end states.
        """
        message = build_watch(watch)
        if id:
            message.id = id
        if region:
            message.region.CopyFrom(build_region(region))
        if descriptions:
            message.descriptions.initial, message.descriptions.transitioning, message.descriptions.end = descriptions
        return Call(api.AddWatchRequest(stream=stream, watch=message), TEXT_ENCODING_TIMEOUT_SECONDS)

    @rpc_method
    def reset_watch(self, stream: str, watch: str) -> Call[pb.WatchState]:
        """Start a new cycle of the watch whose id is `watch`, and return its state."""
        return Call(api.ResetWatchRequest(stream=stream, watch_id=watch))

    @rpc_method
    def remove_watch(self, stream: str, watch: str) -> Call[Empty]:
        """Remove the watch whose id is `watch`."""
        return Call(api.RemoveWatchRequest(stream=stream, watch_id=watch))

    @rpc_method
    def get_state(self, stream: str) -> Call[pb.StreamState]:
        """Return the current state of `stream`."""
        return Call(api.GetStateRequest(stream=stream))

    @rpc_method
    def wait_for(
        self,
        stream: str,
        watch: str = "",
        phase: pb.Phase.ValueType = pb.PHASE_END,
        *,
        timeout: float = 30,
        min_confidence: float = 0,
        after_sequence: int = 0,
        after_offset: DurationLike | None = None,
        after_capture_time: TimestampLike | None = None,
    ) -> Call[api.WaitForStateResponse]:
        """Return as soon as `watch` is in `phase`.

        Raises `TimedOut` after `timeout` seconds, or `StreamLost` if video stops. The `after_*` arguments exclude
        earlier evidence; `after_offset` is seconds of media time.
        """
        request = api.WaitForStateRequest(
            stream=stream,
            watch_id=watch,
            phase=phase,
            timeout=convert_duration(timeout),
            min_confidence=min_confidence,
            after_sequence=after_sequence,
            after_offset=convert_duration(after_offset),
            after_capture_time=convert_timestamp(after_capture_time),
        )
        return Call(request, timeout + DEFAULT_TIMEOUT_SECONDS, check_wait_outcome)

    @rpc_method
    def verify(
        self,
        streams: str | Iterable[str],
        instruction: str,
        *,
        look_back: DurationLike | None = None,
        region: tuple[float, float, float, float] | None = None,
        max_frame_age: DurationLike | None = None,
        timeout: float = TEXT_ENCODING_TIMEOUT_SECONDS,
    ) -> Call[api.VerifyResponse]:
        """Return whether `instruction` is done, as seen by one stream or by several on one scene.

        Compare the response's `outcome` with `Outcome`'s values: NOT_DONE and CANNOT_TELL raise nothing. `look_back`
        is the seconds of media time since the attempt began: 20 by default, or 0 for the last frame alone. `region`
        is as in `add_watch`. Video that stopped or froze over `max_frame_age` seconds ago gives CANNOT_TELL. Raises
        `TimedOut` after `timeout` seconds.
        """
        request = api.VerifyRequest(
            streams=[streams] if isinstance(streams, str) else streams,
            instruction=instruction,
            look_back=convert_duration(look_back),
            region=build_region(region) if region else None,
            max_frame_age=convert_duration(max_frame_age),
        )
        return Call(request, timeout)

    @rpc_method
    def anticipate(self, stream: str) -> Call[pb.Anticipation]:
        """Return the prediction of the next change."""
        return Call(api.AnticipateRequest(stream=stream))

    @rpc_method
    def report_action(
        self,
        stream: str,
        verb: str,
        noun: str = "",
        *,
        kind: pb.Kind.ValueType = pb.KIND_UNSPECIFIED,
        start: DurationLike | None = None,
    ) -> Call[pb.Anticipation]:
        """Add a finished action that began at `start` seconds of media time to the history; return the anticipation.

        With no `noun` and no `kind`, `verb` may be a whole instruction, as for a watch: "put the cup in the sink". The
        response's `interpretation` shows how the words were parsed.
        """
        request = api.ReportActionRequest(
            stream=stream, verb=verb, noun=noun, kind=kind, start_offset=convert_duration(start)
        )
        return Call(request, TEXT_ENCODING_TIMEOUT_SECONDS)

    @rpc_method
    def teach(
        self,
        stream: str,
        watch: str,
        start: DurationLike,
        end: DurationLike,
        *,
        correction: pb.Phase.ValueType = pb.PHASE_UNSPECIFIED,
    ) -> Call[api.TeachResponse]:
        """Teach `watch` from the video between `start` and `end` seconds of media time.

        With `correction`, the interval shows that phase throughout. The response contains the `.change` file.
        """
        request = api.TeachRequest(
            stream=stream,
            watch_id=watch,
            start_offset=convert_duration(start),
            end_offset=convert_duration(end),
            correction=correction,
        )
        return Call(request, TEXT_ENCODING_TIMEOUT_SECONDS)

    @rpc_method
    def push_frame(
        self,
        stream: str,
        picture: FileLike | Any,
        *,
        capture_time: TimestampLike | None = None,
        rotation: int = 0,
        format: str | None = None,
        size: tuple[int, int] | None = None,
        return_state: bool = False,
        lock_step: bool = False,
        timeout: float | None = None,
    ) -> Call[api.PushFrameResponse]:
        """Send one frame to `stream`.

        `picture` is a JPEG or PNG, an array of pixels, or raw bytes with their `format` and (width, height) `size`.
        `rotation` is the degrees clockwise that make it upright.

        With `return_state`, the response's `state` is the stream's state after this frame. `lock_step`, for a
        simulator, also waits for the frame's verdicts, so that the state depends only on the frames and their
        `capture_time`. Raises `TimedOut` after `timeout` seconds: 30 by default, or 600 with `lock_step`.

        If the server has no room for another stream, raises a `StatecastError` whose `retry_after` is set.
        """
        request = api.PushFrameRequest(
            stream=stream,
            capture_time=convert_timestamp(capture_time),
            rotation=rotation,
            return_state=return_state,
            lock_step=lock_step,
        )
        if isinstance(picture, bytes | Path) and not (format or size):
            request.image = read_content(picture)
        else:
            request.raw.CopyFrom(build_raw_image(read_content(picture), format, size))
        if timeout is None:
            timeout = LOCK_STEP_TIMEOUT_SECONDS if lock_step else DEFAULT_TIMEOUT_SECONDS
        return Call(request, timeout)

    @rpc_method
    def set_procedure(self, stream: str, procedure: str | FileLike) -> Call[pb.ProcedureState]:
        """Replace the procedure of `stream`. A string is the YAML text; pass a file as a `Path`."""
        content = procedure.encode() if isinstance(procedure, str) else read_content(procedure)
        return Call(api.SetProcedureRequest(stream=stream, procedure=content), TEXT_ENCODING_TIMEOUT_SECONDS)

    @rpc_method
    def remove_procedure(self, stream: str) -> Call[Empty]:
        """Remove the procedure of `stream`."""
        return Call(api.RemoveProcedureRequest(stream=stream))

    @rpc_method
    def set_step(self, stream: str, step: str, *, completed: bool = False) -> Call[pb.ProcedureState]:
        """Make the step whose id is `step` the current one, or with `completed`, mark it as completed."""
        return Call(api.SetStepRequest(stream=stream, step_id=step, completed=completed))

    @rpc_method
    def predict_next_state(self, stream: str, instruction: str) -> Call[api.Prediction]:
        """Predict the embedding of the scene after `instruction` is carried out."""
        request = api.PredictNextStateRequest(stream=stream, instruction=instruction)
        return Call(request, TEXT_ENCODING_TIMEOUT_SECONDS)

    @rpc_method
    def rank_candidates(
        self, stream: str, instruction: str, candidates: Mapping[str, FileLike | api.Embedding]
    ) -> Call[api.RankCandidatesResponse]:
        """Rank `candidates` as outcomes of `instruction`.

        Each key is an id that the caller chooses. Each value is an image, a clip, or an embedding from a response.
        """
        messages = [build_candidate(candidate_id, source) for candidate_id, source in candidates.items()]
        request = api.RankCandidatesRequest(stream=stream, instruction=instruction, candidates=messages)
        return Call(request, TEXT_ENCODING_TIMEOUT_SECONDS)

    @rpc_method
    def score_live_view(self, stream: str, prediction: api.Prediction) -> Call[api.ScoreLiveViewResponse]:
        """Compare the current view of `stream` with `prediction`, which `predict_next_state` returned."""
        return Call(api.ScoreLiveViewRequest(stream=stream, prediction=prediction))
