"""A labeller that reads no video, and the sources that it labels.

A "video" is a text file that holds its outcome, or `failure`, `raise` or `crash`. Beside it, each character of
`NAME.signals` is a signal that one attempt to label it sends to its own process: `K` for SIGKILL and `I` for SIGINT.
"""

import os
import signal
from contextlib import contextmanager
from pathlib import Path

from statecast_streaming.errors import InvalidInput
from statecast_streaming.offline.labelling.labels import Label
from support.media import create_phase_image, encode_jpeg

# The file to which every process appends its calls, one on each line.
CALL_LOG_VARIABLE = "FAKE_LABELLER_CALL_LOG"
SIGNALS = {"K": signal.SIGKILL, "I": signal.SIGINT}


def create_label(**fields):
    return Label(**{"file": "a.mp4", "watch": "open drawer", "outcome": "done", "reason": "it opened"} | fields)


def write_fake_videos(directory, outcomes):
    """Write `0.mp4`, `1.mp4` and so on, and return `directory`."""
    directory.mkdir(exist_ok=True)
    for index, outcome in enumerate(outcomes):
        (directory / f"{index}.mp4").write_text(outcome)
    return directory


class FakeLabeller:
    def __init__(self, options):
        self._options = options

    def prepare_episodes(self, episodes):
        _log_call(f"prepare {len(episodes)}")

    def label_episode(self, episode):
        _log_call(f"label {episode.file}")
        path = episode.videos[0].path
        _send_next_signal(path.with_suffix(".signals"))
        outcome = path.read_text() if path.exists() else "missing"
        if outcome == "raise":
            raise InvalidInput(f"{episode.file} raised")
        if outcome == "crash":
            raise ValueError("the shapes differ")
        fields = {"outcome": outcome, "confidence": 0.75, "offset": 1.5 if outcome == "done" else None}
        if outcome in ("missing", "failure"):
            fields = {"outcome": "cannot_tell", "is_transient": True, "is_failure": outcome == "failure"}
        if self._options.includes_progress:
            fields["progress"] = ((0, 0), (1.5, 1))
        if self._options.includes_images:
            fields["before_jpeg"] = encode_jpeg(create_phase_image("i"))
            fields["after_jpeg"] = encode_jpeg(create_phase_image("E"))
        return [create_label(file=episode.file, watch=watch, **fields) for watch in episode.watches]


@contextmanager
def open_fake_labeller(settings, options):
    """A replacement for `open_labeller`."""
    _log_call(f"load {settings.cores}")
    yield FakeLabeller(options)


def _log_call(line):
    with Path(os.environ[CALL_LOG_VARIABLE]).open("a") as file:
        file.write(f"{line}\n")


def _send_next_signal(path):
    letters = path.read_text() if path.exists() else ""
    if letters:
        path.write_text(letters[1:])
        signal.raise_signal(SIGNALS[letters[0]])
