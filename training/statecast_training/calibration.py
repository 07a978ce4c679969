"""Measures how well a classifier's confidence matches its accuracy."""

import numpy as np

from statecast_engines.engine import Array


def compute_calibration_error(probabilities: Array, labels: Array, bin_count: int) -> float:
    """Return the expected calibration error, from 0 to 1, or 0 if there are no rows.

    `probabilities` has shape (rows, classes), and `labels` holds each row's class. Rows are grouped into `bin_count`
    equally wide bins by their highest probability. The error is the mean absolute difference between a bin's
    confidence and its accuracy, weighted by its number of rows.
    """
    confidences = probabilities.max(1)
    is_correct = probabilities.argmax(1) == labels
    bin_indices = (confidences * bin_count).astype(int).clip(max=bin_count - 1)
    bin_errors = np.bincount(bin_indices, weights=confidences - is_correct)
    return float(abs(bin_errors).sum() / max(1, len(labels)))
