import pytest

from statecast_proto.v1 import events_pb2 as pb
from statecast_streaming.offline.expectation import Difference, find_differences


@pytest.mark.parametrize(
    "fields",
    [
        {"offset": {"seconds": 5}, "action": {"verb": "open", "noun": "drawer"}},
        {"offset": {"seconds": 2}, "action": {"verb": "cut", "noun": "bread", "reported": True}},
        {"offset": {"seconds": 2}, "step": {"step": {"change": "cut bread", "status": pb.STEP_STATUS_SKIPPED}}},
        {"offset": {"seconds": 2}, "step": {"step": {"change": "open drawer", "status": pb.STEP_STATUS_OUT_OF_ORDER}}},
    ],
)
def test_handwritten_completion_does_not_imply_unrelated_actions_or_steps(fields):
    watch = pb.WatchState(change="open drawer", phase=pb.PHASE_END, witnessed=True)
    completion = pb.Event(offset={"seconds": 2}, state_changed=watch)
    unrelated_event = pb.Event(**fields)
    differences = find_differences([completion], [completion, unrelated_event], 0.5)
    assert differences == [Difference(is_missing=False, event=unrelated_event)]
