import pytest

from statecast_proto.durations import seconds_of
from statecast_proto.v1 import events_pb2 as pb
from statecast_streaming.core.anticipation.actions import Action, ActionRecord, ActionSource
from statecast_streaming.core.anticipation.history import ActionHistory


@pytest.fixture
def history(models):
    return ActionHistory(models.anticipator)


def create_recognised_record(start_offset, offset):
    return ActionRecord(Action.parse("open door"), start_offset, offset, ActionSource.RECOGNISED)


def create_report(text, start_offset, offset):
    return ActionRecord(Action.parse(text), start_offset, offset, ActionSource.REPORTED)


def test_a_report_replaces_a_recognised_action_and_keeps_its_start(history):
    history.add_record(create_recognised_record(20, 24))
    first_message = history.add_record(create_report("open fridge", 26, 26))
    second_message = history.add_record(create_report("take milk", 27, 27))
    assert first_message.replaces_recognised
    assert seconds_of(first_message.start_offset) == 20
    assert not second_message.replaces_recognised
    expected = [("fridge", "reported"), ("milk", "reported")]
    assert [(record.action.noun, record.source) for record in history.records] == expected


def test_a_reported_action_is_not_recognised_again(history):
    history.add_record(create_report("open fridge", 19, 19))
    assert history.add_record(create_recognised_record(20, 24)) is None
    assert history.add_record(create_recognised_record(26, 29)).kind == pb.KIND_OTHER


@pytest.mark.parametrize(("start_offset", "offset"), [(60, 60), (26, 28), (1, 25)])
def test_a_report_of_another_interval_replaces_nothing(history, start_offset, offset):
    history.add_record(create_recognised_record(20, 24))
    assert not history.add_record(create_report("take milk", start_offset, offset)).replaces_recognised
    assert history.build_anticipation().history_length == 2
