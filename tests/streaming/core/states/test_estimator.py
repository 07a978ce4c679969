"""A stream needs only the `StateEstimator` protocol, and an anchor selector reports when its anchors change."""

import numpy as np
import pytest

from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.core.states.anchor_selector import AnchorSelector
from statecast_streaming.core.states.estimator import StatePrediction
from statecast_streaming.core.states.frames import EvidenceFrame, Frame
from statecast_streaming.core.states.phases import END, INITIAL
from statecast_streaming.core.stream import Stream
from support.events import get_phase_names
from support.fakes import ANY_SCENE_THRESHOLDS
from support.scripted_stream import encode_phase_letter


class FrameCountEstimator:
    """Predicts INITIAL for the first four frames of a context, and END after them."""

    def __init__(self, project_features):
        self.project_features = project_features
        self.vocabulary = {}
        self.scene_thresholds = ANY_SCENE_THRESHOLDS

    def create_context(self, change=None):
        return []

    def predict_states(self, offset, model_inputs, contexts):
        predictions = []
        for model_input, offsets in zip(model_inputs, contexts, strict=True):
            offsets.append(offset)
            probabilities = np.eye(4)[INITIAL if len(offsets) <= 4 else END]
            predictions.append(StatePrediction(probabilities, 0, 0, np.ones(len(model_input.patches))))
        return predictions


@pytest.fixture
def spec(models):
    return models.build_watch_specs([api.Watch(change="open drawer")])[0]


def test_a_stream_runs_with_another_estimator_and_no_anticipator(models, spec):
    stream = Stream("bench", FrameCountEstimator(models.state_model.project_features))
    stream.add_watch(spec)
    encoder_features = encode_phase_letter(models, "?")
    events = [event for index in range(8) for event in stream.process_encoder_features(index / 4, encoder_features)]
    assert get_phase_names(events) == ["INITIAL", "END"]
    assert [action.verb for action in stream.get_state().history] == ["open"]


def test_the_anchor_number_increments_on_the_frame_after_a_new_cycle_begins(models, spec):
    selector = AnchorSelector(models.state_model, [spec])
    anchor_numbers = []
    for index, letter in enumerate("iiiiEEEE" + "iiiii" + "iii"):
        frame = Frame(index / 4, models.state_model.project_features(encode_phase_letter(models, letter)))
        (anchored_input,) = selector.process_frame(EvidenceFrame(frame))
        anchor_numbers.append(anchored_input.anchor_number)
    assert anchor_numbers == [1] * 13 + [2] * 3
