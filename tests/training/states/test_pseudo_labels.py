import numpy as np
import pytest

from statecast_streaming.core.states.phases import BACKGROUND, END, INITIAL, TRANSITIONING
from statecast_training.states.pseudo_labels import (
    AMBIGUOUS,
    LabelThresholds,
    assign_labels,
    enforce_state_order,
    search_thresholds,
)


def test_label_rule_applies_both_thresholds():
    scores = np.array([[0.1, 0.0, 0.0], [0.5, 0.2, 0.2], [0.2, 0.5, 0.2], [0.2, 0.4, 0.45], [0.2, 0.2, 0.5]])
    labels = assign_labels(scores, LabelThresholds(tau=0.5, delta=0.1))
    assert labels.tolist() == [BACKGROUND, INITIAL, TRANSITIONING, AMBIGUOUS, END]


@pytest.mark.parametrize(
    ("input_labels", "expected_labels"),
    [("311213303", "?112?3303"), ("11133", "11133"), ("22211", "222??"), ("333", "333"), ("0?0", "0?0")],
)
def test_ordering_drops_the_fewest_labels(input_labels, expected_labels):
    labels = enforce_state_order(np.array([AMBIGUOUS if symbol == "?" else int(symbol) for symbol in input_labels]))
    assert "".join("?" if label == AMBIGUOUS else str(label) for label in labels) == expected_labels


def test_searched_thresholds_reject_noise_with_and_without_labels():
    phases = np.repeat([INITIAL, BACKGROUND, TRANSITIONING, END], 8)
    scores = 0.3 + 0.5 * np.eye(4)[phases, 1:]
    scores[phases == BACKGROUND] = [[0, 0, 0.9], [0.9, 0, 0]] * 4
    scores[[2, 4]] = (0.5, 0.5, 0.65)
    labels = assign_labels(scores, search_thresholds([scores]), enforce_order=False)
    assert labels.tolist() == [1, 1, -1, 1, -1, *phases[5:]]
    assert 0.9 < search_thresholds([scores], [(scores, phases)]).tau <= 1.4
