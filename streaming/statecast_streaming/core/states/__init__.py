"""Object states: frame features, the estimator, watches and recognition."""
