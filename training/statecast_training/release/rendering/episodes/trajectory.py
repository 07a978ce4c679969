"""Human-like motion, modelled as a sum of minimum-jerk submovements (Flash and Hogan, 1985)."""

import numpy as np

from ..shapes import Float64Array, Vector


def compute_minimum_jerk(time: float, start: float, end: float) -> float:
    """Return the completed fraction, at `time`, of a minimum-jerk movement that lasts from `start` to `end`."""
    fraction = min(1.0, max(0.0, (time - start) / (end - start)))
    return fraction**3 * (10 - 15 * fraction + 6 * fraction**2)


class Trajectory:
    """A position as a function of time. Submovements that overlap in time blend into a curve."""

    def __init__(self, initial_position: Vector) -> None:
        self._initial_position = np.asarray(initial_position, np.float64)
        self._submovements: list[tuple[Float64Array, float, float]] = []

    def add_move(self, position: Vector, start: float, end: float, arc_height: float = 0.0) -> None:
        """Add a move from the current final position to `position`, raised by `arc_height` at its midpoint."""
        displacement = np.subtract(position, self.compute_position(np.inf))
        lift = np.array((0, 0, arc_height))
        midpoint = (start + end) / 2
        # The vertical movement starts first and ends last, so that a carried object clears a container's rim.
        margin = 0.12 * (end - start) if arc_height else 0
        self._submovements.append((displacement, start + margin, end - margin))
        self._submovements.append((lift, start, midpoint))
        self._submovements.append((-lift, midpoint, end))

    def compute_position(self, time: float) -> Float64Array:
        """Return the position at `time`."""
        position = self._initial_position.copy()
        for displacement, start, end in self._submovements:
            position += displacement * compute_minimum_jerk(time, start, end)
        return position
