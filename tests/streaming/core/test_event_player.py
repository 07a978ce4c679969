from statecast_proto.v1 import events_pb2 as pb
from statecast_streaming.core.event_player import EventPlayer
from support.scripted_stream import ScriptedStream


def summarize_watches(state):
    return [(watch.watch_id, watch.phase, watch.cycle, watch.entered_sequence) for watch in state.watches]


def test_playing_a_streams_events_reproduces_them_and_its_state(models):
    scripted = ScriptedStream(models)
    events = scripted.apply_command(set_procedure=b"[open drawer, close drawer]")
    events += scripted.apply_command(add_watch={"change": "cut bread"})
    events += scripted.play_script("iiiittttEEEEE")
    events += scripted.apply_command(remove_watch="cut bread")

    player = EventPlayer("bench")
    assert [player.process_event(event) for event in events] == events
    actual = player.get_state()
    expected = scripted.state
    assert summarize_watches(actual) == summarize_watches(expected)
    actual.ClearField("watches")
    expected.ClearField("watches")
    assert actual == expected


def test_events_get_the_players_name_and_sequence_numbers():
    player = EventPlayer("kitchen", sequence=100)
    stored_event = pb.Event(stream="bench", sequence=7, state_changed={"watch_id": "open drawer"})
    event = player.process_event(stored_event)
    assert (event.stream, event.sequence, event.state_changed.entered_sequence) == ("kitchen", 101, 101)
    assert player.process_event(pb.Event(observation={})).sequence == 0
    assert player.get_state().sequence == 101
    assert stored_event.sequence == 7
