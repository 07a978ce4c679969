"""The step model: state networks on precomputed features, whose classes are the steps of a task."""
