"""The anticipator's training examples: windows, noise and batches."""

from random import Random

import numpy as np
import pytest
import torch

from drawers import DISABLED_PROGRESS
from statecast_engines.formats.anticipator_file import MAX_HISTORY_LENGTH, AnticipatorFile
from statecast_engines.networks.anticipator import load_anticipator
from statecast_streaming.core.anticipation.actions import Action, ActionRecord
from statecast_streaming.settings import Settings
from statecast_training.anticipation.augmentation import add_uniform_noise
from statecast_training.anticipation.batches import BatchBuilder, forecast_batch
from statecast_training.anticipation.examples import TrainingExample, split_into_windows
from statecast_training.anticipation.predictions import predict_videos

ACTIONS = [Action.parse(text) for text in ("take cup", "cut leek", "mix soup", "pour soup", "zorch widget")]


def create_video(action_count):
    rng = Random(0)
    return [
        ActionRecord(rng.choice(ACTIONS), 3 * index + rng.random(), 3 * index + 2, "reported")
        for index in range(action_count)
    ]


@pytest.mark.parametrize(("action_count", "shift"), [(1, 9), (128, 9), (129, 0), (300, 127)])
def test_each_action_is_the_target_of_one_window(action_count, shift):
    video = create_video(action_count)
    windows = list(split_into_windows(video, shift))
    assert [record for window in windows for record in window[1:]] == video
    assert max(map(len, windows)) <= MAX_HISTORY_LENGTH + 1


def test_batched_forecast_equals_the_stepwise_forecast_of_serving(models):
    file = AnticipatorFile.from_bytes(Settings().anticipator_model.read_bytes())
    (window,) = split_into_windows(create_video(40))
    batch_builder = BatchBuilder(models.anticipator.featurizer, file.vocabulary)
    batch = batch_builder.build_batch([TrainingExample(window[:-1], window)])
    with torch.no_grad():
        forecasts = [forecast_batch(member, batch) for member in load_anticipator(file).members]
    expected = np.mean([forecast.kind_probabilities[0].numpy() for forecast in forecasts], axis=0)
    predictions = predict_videos(models.anticipator, [window[1:]], DISABLED_PROGRESS)
    np.testing.assert_allclose(predictions.kind_probabilities, expected, atol=3e-3)


def test_uniform_noise_has_the_requested_error_rate():
    video = create_video(2000)
    noisy_video = add_uniform_noise(video, 0.25, ACTIONS, Random(1))
    is_wrong = np.array([record.action for record in noisy_video]) != [record.action for record in video]
    verb_error_rate, _, kind_error_rate = is_wrong.mean(0)
    assert [verb_error_rate, kind_error_rate] == pytest.approx([0.25, 0.25], abs=0.03)
