import numpy as np
import pytest

from statecast_streaming.core.language import Change
from statecast_streaming.core.states.phases import END, INITIAL, TRANSITIONING
from statecast_training.states.trial_metrics import compute_phase_calibration_error, compute_trial_metrics
from statecast_training.states.trials import Trial

OPEN_DRAWER = Change("open", "drawer")
CHANGE_TRIAL = Trial("change", OPEN_DRAWER, np.arange(48), start_offset=4, end_offset=8)
CHANGE_PHASES = [INITIAL] * 16 + [TRANSITIONING] * 16 + [END] * 16


def test_correct_phases_get_full_scores():
    assert compute_trial_metrics([(CHANGE_TRIAL, CHANGE_PHASES)]) == {"caught": 100, "f1": 100, "changes": 1}


def test_early_end_is_not_caught():
    early_phases = CHANGE_PHASES[12:] + [END] * 12
    assert compute_trial_metrics([(CHANGE_TRIAL, early_phases)])["caught"] == 0


def test_end_in_a_stalled_trial_is_a_false_completion():
    trial = Trial("stalled", OPEN_DRAWER, np.arange(48))
    metrics = compute_trial_metrics([(trial, CHANGE_PHASES), (trial, [INITIAL] * 48)])
    assert (metrics["false_completed"], metrics["stalled"]) == (50, "1/2")


@pytest.mark.parametrize(("end_probability", "expected_error"), [(0.75, 0), (0.95, 20)])
def test_calibration_error_is_the_difference_between_confidence_and_accuracy(end_probability, expected_error):
    trials = [Trial(kind, OPEN_DRAWER, np.arange(4)) for kind in ["done"] * 3 + ["stalled"]]
    probabilities = np.tile([0, 1 - end_probability, 0, end_probability], (4, 1))
    assert compute_phase_calibration_error([(trial, probabilities) for trial in trials]) == expected_error
