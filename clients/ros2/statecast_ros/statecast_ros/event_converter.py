"""Converts a stream's events to ROS messages."""

from collections.abc import Callable, Iterable, Iterator

from builtin_interfaces.msg import Duration
from google.protobuf.timestamp_pb2 import Timestamp
from statecast_interfaces.msg import Anticipation, Completion, PredictedAction, WatchState
from std_msgs.msg import Header

from statecast_proto.v1 import events_pb2 as pb

FindHeader = Callable[[Timestamp], Header | None]


class EventConverter:
    """Converts the events of one subscription, in order. It keeps each watch's state, which an observation lacks.

    `watches` are the states before the first event. `find_header` returns the header of the image with a capture time.
    """

    def __init__(self, find_header: FindHeader, watches: Iterable[pb.WatchState] = ()) -> None:
        self._find_header = find_header
        self._watches_by_id = {watch.watch_id: watch for watch in watches}

    def convert_event(self, event: pb.Event) -> Iterator[WatchState | Completion | Anticipation]:
        """Yield the messages for `event`. There are none unless it is about an image that this node sent.

        So an END that a restarted server restores, which has no capture time, is no second completion.
        """
        self._update_watches(event)
        header = self._find_header(event.capture_time) if event.HasField("capture_time") else None
        if header is None:
            return
        match event.WhichOneof("payload"):
            case "state_changed":
                state = event.state_changed
                yield _convert_state(header, event.stream, state, state.progress)
                if state.phase == pb.PHASE_END and state.witnessed:
                    yield _convert_completion(header, event.stream, state)
            case "observation":
                for observed in event.observation.watches:
                    if watch := self._watches_by_id.get(observed.watch_id):
                        progress = observed.progress if watch.phase == pb.PHASE_TRANSITIONING else watch.progress
                        yield _convert_state(header, event.stream, watch, progress)
            case "anticipation":
                yield _convert_anticipation(header, event.stream, event.anticipation)

    def _update_watches(self, event: pb.Event) -> None:
        match event.WhichOneof("payload"):
            case "snapshot":
                self._watches_by_id = {watch.watch_id: watch for watch in event.snapshot.state.watches}
            case "state_changed":
                self._watches_by_id[event.state_changed.watch_id] = event.state_changed
            case "stream_changed":
                self._watches_by_id.pop(event.stream_changed.removed_watch_id, None)


def _convert_state(header: Header, stream: str, watch: pb.WatchState, progress: float) -> WatchState:
    return WatchState(
        header=header,
        stream=stream,
        watch_id=watch.watch_id,
        change=watch.change,
        phase=watch.phase,
        confidence=watch.confidence,
        progress=progress,
        cycle=watch.cycle,
        witnessed=watch.witnessed,
    )


def _convert_completion(header: Header, stream: str, watch: pb.WatchState) -> Completion:
    return Completion(
        header=header,
        stream=stream,
        watch_id=watch.watch_id,
        change=watch.change,
        confidence=watch.confidence,
        cycle=watch.cycle,
        confirmed_by=watch.confirmed_by,
    )


def _convert_anticipation(header: Header, stream: str, anticipation: pb.Anticipation) -> Anticipation:
    median_time = anticipation.time_to_next.p50
    return Anticipation(
        header=header,
        stream=stream,
        actions=[_convert_action(action) for action in anticipation.actions],
        time_to_next=Duration(sec=median_time.seconds, nanosec=median_time.nanos),
        is_prior=anticipation.is_prior,
    )


def _convert_action(action: pb.ActionProbability) -> PredictedAction:
    kind = pb.Kind.Name(action.kind).removeprefix("KIND_").lower()
    return PredictedAction(verb=action.verb, noun=action.noun, kind=kind, probability=action.probability)
