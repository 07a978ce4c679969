"""Reading a stream's events."""

from statecast_proto.v1 import events_pb2 as pb


def get_phase_names(events):
    """Return the name of each phase that was entered, such as `INITIAL`."""
    changes = [event.state_changed for event in events if event.HasField("state_changed")]
    return [pb.Phase.Name(change.phase).removeprefix("PHASE_") for change in changes]


async def read_until_status(subscription, status):
    """Return a gRPC subscription's next events, up to and including the one that announces the stream `status`."""
    events = [await subscription.read()]
    while events[-1].stream_changed.status != status:
        events.append(await subscription.read())
    return events
