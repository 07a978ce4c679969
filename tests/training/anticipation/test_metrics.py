import numpy as np

from statecast_training.anticipation.metrics import compute_metrics
from statecast_training.anticipation.predictions import ActionPredictions


def test_metrics_match_hand_computed_values():
    predictions = ActionPredictions(
        kind_probabilities=np.tile([0.6, 0.3] + [0.1 / 7] * 7, (4, 1)),
        expected_kinds=np.array([0, 0, 0, 8]),
        action_ranks=np.array([0, 3, np.inf, 0]),
        gap_percentiles=np.tile([1, 2, 3], (4, 1)),
        expected_gaps=np.array([np.nan, 2, 2, 13]),
    )
    assert compute_metrics(predictions) == {
        "top1": 75,
        "macro_f1": 42.9,
        "log_loss": 1.445,
        "calibration_error": 15,
        "top1_mean_accuracy": 50,
        "top5_mean_accuracy": 50,
        "interval_coverage": 66.7,
        "pinball_loss": 1.789,
        "action_top1": 50,
        "action_top5": 75,
        "actions": 4,
    }
