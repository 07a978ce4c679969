"""Logs a fault that repeats with every image, without flooding the log."""

import time

from rclpy.node import Node

REPEAT_INTERVAL_SECONDS = 10


class WarningLog:
    """Logs each distinct message at most once in `REPEAT_INTERVAL_SECONDS`. rclpy throttles only by call site."""

    def __init__(self, node: Node) -> None:
        self._logger = node.get_logger()
        self._log_times: dict[str, float] = {}

    def log_warning(self, message: str) -> None:
        """Log `message`, unless it was logged recently."""
        now = time.monotonic()
        self._log_times = {
            text: log_time for text, log_time in self._log_times.items() if now - log_time < REPEAT_INTERVAL_SECONDS
        }
        if message not in self._log_times:
            self._log_times[message] = now
            self._logger.warning(message)
