"""The evaluation of recognition with no watch, with the real encoder on the demo clip."""

import numpy as np
import pytest

from statecast.sample import SAMPLE_VIDEO_PATH
from statecast_streaming.core.language import Change
from statecast_streaming.ingest.files import read_samples
from statecast_streaming.runtime.models import Models
from statecast_streaming.settings import Settings
from statecast_training.anticipation.recognition import RecognitionEvaluation
from statecast_training.states.trials import Trial

pytestmark = pytest.mark.slow


def test_an_opening_is_recognised_and_a_still_scene_is_not():
    evaluation = RecognitionEvaluation()
    change = Change.parse("open drawer")
    with Models.load(Settings()) as models:
        samples = read_samples(SAMPLE_VIDEO_PATH, models.encoder.layouts, 4)
        encoder_features = [models.encoder.encode_images([sample.image])[0] for sample in samples]
        frame_features = [models.state_model.project_features(features) for features in encoder_features]
        evaluation.run_trial(models, frame_features, Trial("change", change, np.arange(len(frame_features))))
        evaluation.run_trial(models, frame_features, Trial("stalled", change, np.zeros(24, int)))
    metrics = evaluation.compute_metrics()
    assert (metrics["changes"], metrics["verb_named"], metrics["false_actions"]) == (1, 1, 0)
