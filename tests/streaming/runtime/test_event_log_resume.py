import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from statecast_proto.v1 import events_pb2 as pb
from statecast_streaming.runtime import event_log


async def read_events(subscription):
    return [entry.event async for entries in subscription for entry in entries]


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.lists(st.booleans(), max_size=30), st.integers(95, 135), st.integers(0, 5))
def test_a_resume_gives_every_later_event_once_or_else_a_reset(numbered_flags, after_sequence, live_event_count):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(event_log, "REPLAY_BUFFER_SIZE", 8)
        log = event_log.EventLog(100)
    last_sequence = 100
    for is_numbered in numbered_flags:
        if is_numbered:
            last_sequence += 1
            log.append_event(pb.Event(sequence=last_sequence, action={}))
        else:
            log.append_event(pb.Event(observation={}))

    state = pb.StreamState(sequence=last_sequence)
    end_sequence = last_sequence + 1 + live_event_count
    with log.open_subscription(state, after_sequence, include_observations=True) as subscription:
        for sequence in range(last_sequence + 1, end_sequence):
            log.append_event(pb.Event(sequence=sequence, action={}))
        log.close()
        events = asyncio.run(read_events(subscription))

    can_resume = max(100, last_sequence - 8) <= after_sequence <= last_sequence
    if events:
        assert events[0].snapshot.reset == (not can_resume)
    first_sequence = after_sequence + 1 if can_resume else last_sequence
    assert [event.sequence for event in events] == list(range(first_sequence, end_sequence))
