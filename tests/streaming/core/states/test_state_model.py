"""The shipped network as the server runs it: exported, and one frame at a time with a key-value cache."""

import numpy as np
import pytest
import torch

from statecast_engines.formats.state_file import PHASE_COUNT, StateFile
from statecast_engines.networks.states import load_state_network
from statecast_streaming.core.states.model_input import PatchChannel, StateModelInput
from statecast_streaming.runtime.compilation import compile_state_model
from statecast_streaming.settings import Settings
from statecast_streaming.storage.model_files import read_model_file

FRAME_COUNT = 70


@pytest.fixture(scope="module")
def state_file():
    return read_model_file(Settings().state_model, StateFile.from_bytes)


@pytest.fixture(scope="module")
def model(state_file):
    return compile_state_model(state_file)


@pytest.fixture
def offsets():
    return np.cumsum(np.random.default_rng(0).uniform(0.1, 0.6, FRAME_COUNT))


def create_random_input(state_file, seed):
    """Return `FRAME_COUNT` frames of input, with each channel's mean and deviation in training."""
    generator = np.random.default_rng(seed)

    def sample_channels(standardizer_name, shape):
        mean = state_file.arrays[f"network.{standardizer_name}.mean"]
        deviation = state_file.arrays[f"network.{standardizer_name}.deviation"]
        return generator.normal(mean, deviation, shape).astype(np.float32)

    patches = sample_channels("patch_scale", (FRAME_COUNT, 144, state_file.shape.patch_channels))
    frames = sample_channels("frame_scale", (FRAME_COUNT, state_file.shape.frame_channels))
    patches[..., PatchChannel.OUTSIDE_REGION] = 0
    return StateModelInput(patches, frames)


def splice_inputs(head, tail, frame_index):
    """Return the frames of `head` before `frame_index`, followed by those of `tail` from it on."""
    return StateModelInput(
        np.concatenate([head.patches[:frame_index], tail.patches[frame_index:]]),
        np.concatenate([head.frame[:frame_index], tail.frame[frame_index:]]),
    )


def predict_incrementally(model, offsets, *watch_inputs):
    """Return the phase probabilities of the first of `watch_inputs`, which all run in one batch."""
    contexts = [model.create_context() for _ in watch_inputs]
    probabilities = []
    for index, offset in enumerate(offsets):
        model_inputs = [StateModelInput(patches[index], frames[index]) for patches, frames in watch_inputs]
        probabilities.append(model.predict_states(offset, model_inputs, contexts)[0].phase_probabilities)
    return np.array(probabilities)


def predict_whole_sequence(state_file, offsets, model_input):
    network = load_state_network(state_file)
    with torch.no_grad():
        tokens, _ = network.pool_patches(*map(torch.from_numpy, model_input))
        logits = network.predict_sequences(tokens[None], torch.from_numpy(offsets)[None])
    return logits[0, :, :PHASE_COUNT].softmax(-1).numpy()


def test_incremental_prediction_equals_the_whole_sequence_pass(state_file, model, offsets):
    model_input = create_random_input(state_file, 1)
    expected = predict_whole_sequence(state_file, offsets, model_input)
    assert 3 * model.shape.window < FRAME_COUNT
    assert expected.std(0).max() > 0.05
    np.testing.assert_allclose(predict_incrementally(model, offsets, model_input), expected, atol=1e-4)


def test_no_output_depends_on_a_later_frame(state_file, offsets):
    original_input = create_random_input(state_file, 1)
    spliced_input = splice_inputs(original_input, create_random_input(state_file, 2), 40)
    original_output = predict_whole_sequence(state_file, offsets, original_input)
    spliced_output = predict_whole_sequence(state_file, offsets, spliced_input)
    differences = abs(original_output - spliced_output).max(1)
    assert differences[:40].max() == 0
    assert differences[40:].max() > 0.05


def test_earlier_frames_affect_the_output_until_they_leave_the_window(state_file, model, offsets):
    original_input = create_random_input(state_file, 1)
    spliced_input = splice_inputs(create_random_input(state_file, 2), original_input, 10)
    original_output = predict_incrementally(model, offsets, original_input)
    spliced_output = predict_incrementally(model, offsets, spliced_input)
    differences = abs(original_output - spliced_output).max(1)
    assert differences[10] > 1e-3
    assert differences[10 + model.shape.layers * model.shape.window :].max() < 1e-6


def test_no_output_depends_on_the_rest_of_the_batch(state_file, model, offsets):
    watch_inputs = [create_random_input(state_file, seed) for seed in range(4)]
    expected = predict_incrementally(model, offsets, watch_inputs[0])
    np.testing.assert_allclose(predict_incrementally(model, offsets, *watch_inputs), expected, atol=1e-5)


def test_an_offset_of_one_year_does_not_change_the_output(state_file, model, offsets):
    model_input = create_random_input(state_file, 1)
    actual = predict_incrementally(model, offsets + 365 * 86400, model_input)
    np.testing.assert_allclose(actual, predict_incrementally(model, offsets, model_input), atol=1e-5)
