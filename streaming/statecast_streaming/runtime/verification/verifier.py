"""The interface between streams and the model that confirms their completions."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from statecast_streaming.core.language import Change
from statecast_streaming.core.verification.messages import Question, Verdict


class BufferedFrame(NamedTuple):
    """A whole upright frame, with the source's aspect ratio. `offset` is media time in seconds."""

    offset: float
    jpeg: bytes


class VerifierError(Exception):
    """The verifier gave no usable answer. The message names the cause, and is shown to clients."""


class Verifier(Protocol):
    """Judges instructions from a window of frames. All streams share one, so it keeps no state about a stream."""

    @property
    def name(self) -> str:
        """What events show as having confirmed a completion. It contains no secret."""

    @property
    def accepts_any_text(self) -> bool:
        """Whether it can judge text that the parser refuses."""

    @property
    def worker_count(self) -> int:
        """The number of concurrent `verify` calls that saturates it."""

    def prepare_changes(self, changes: Sequence[Change]) -> None:
        """Do the slow work that new words need, so that `verify` does not have to. Blocks."""

    def verify(self, frames: Sequence[BufferedFrame], questions: Sequence[Question]) -> list[Verdict]:
        """Return a verdict for each question about the last of `frames`. Blocks, and is thread-safe.

        `frames` is the whole window, oldest first, and has at least one frame. Raises VerifierError. A verifier that
        judges one question at a time may stop early to stay within a timeout, and return the first verdicts only.
        """

    def close(self) -> None:
        """Release its device or connections."""
