"""Edits an episode into the windows that the head learns from: finished, cut short, abandoned and reversed."""

from collections.abc import Sequence
from enum import StrEnum, auto
from functools import lru_cache
from pathlib import Path

import numpy as np

from statecast_engines.caching.artifact_cache import compute_digest
from statecast_engines.pictures import Layouts
from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.files import read_samples
from statecast_streaming.runtime.verification.verifier import BufferedFrame
from statecast_training.verifier.episodes import Episode

# Twice the serving rate, because many data sets play faster than life.
SAMPLE_RATE = 8
# Labels are rounded to a tenth of a second.
LABEL_TOLERANCE_SECONDS = 0.06
# With no labelled time, this fraction of a successful episode is taken to be unfinished.
DEFAULT_UNFINISHED_FRACTION = 0.45
MIN_FRAME_COUNT = 3
# In the order of `Variant`. A reversed opening is a realistic closing, which is less true of other actions.
VARIANT_PROBABILITIES = (1, 1, 0.15, 0.2, 0)
OPENING_VARIANT_PROBABILITIES = (1, 1, 0.25, 1, 0.4)


class Variant(StrEnum):
    """An edit of an episode."""

    WHOLE = auto()
    """Up to a time at which a success is finished, or to the end of a failure."""
    STOPPED = auto()
    """Up to a time at which it is unfinished."""
    WITHDRAWN = auto()
    """Up to such a time, and then backwards: the arm withdraws, and leaves the scene as it was."""
    REVERSED = auto()
    """Backwards, which carries out the inverse action."""
    REVERSED_STOPPED = auto()
    """Backwards, up to a time at which the inverse action is unfinished."""


def select_variants(episode: Episode) -> list[Variant]:
    """Return the variants to encode. Each costs a run of the video model, so the rarer ones are sampled."""
    if not episode.is_success:
        return [Variant.WHOLE]
    rng = np.random.default_rng(int(compute_digest(episode.path.name, episode.start_offset), 16))
    probabilities = (
        OPENING_VARIANT_PROBABILITIES if episode.change.entry.axis.endswith("open") else VARIANT_PROBABILITIES
    )
    return [variant for variant, probability in zip(Variant, probabilities, strict=True) if rng.random() < probability]


def select_frames(episode: Episode, variant: Variant, layouts: Layouts) -> list[BufferedFrame]:
    """Return the frames of one variant, whose random times depend only on the episode. Raises InvalidInput."""
    frames = _select_interval(_read_frames(episode.path, layouts), episode.start_offset, episode.end_offset)
    if len(frames) < MIN_FRAME_COUNT:
        raise InvalidInput(f"{episode.path} has fewer than {MIN_FRAME_COUNT} frames from {episode.start_offset:g} s on")
    if not episode.is_success:
        return frames
    unfinished_count = round(DEFAULT_UNFINISHED_FRACTION * len(frames))
    if episode.unfinished_offset is not None:
        unfinished_count = len(_select_interval(frames, 0, episode.unfinished_offset))
    done_count = len(frames)
    if episode.done_offset is not None:
        done_count = len(_select_interval(frames, 0, episode.done_offset))
    rng = np.random.default_rng(int(compute_digest(episode.path.name, episode.start_offset, variant.value), 16))
    # Half of the windows end at the labelled time itself, which for a stop is the hardest case.
    fraction = min(1, rng.uniform(0, 2))
    match variant:
        case Variant.WHOLE:
            return frames[: round(done_count + fraction * (len(frames) - done_count))]
        case Variant.STOPPED:
            return frames[: max(1, round((1 + fraction) / 2 * unfinished_count))]
        case Variant.WITHDRAWN:
            approach = frames[: max(1, round(0.8 * unfinished_count))]
            return approach + approach[len(approach) // 4 : -1][::-1]
        case Variant.REVERSED:
            return frames[round((1 - fraction) * unfinished_count / 4) :][::-1]
        case Variant.REVERSED_STOPPED:
            return frames[min(len(frames) - 1, (unfinished_count + done_count) // 2) :][::-1]


def _select_interval(frames: Sequence[BufferedFrame], start_offset: float, end_offset: float) -> list[BufferedFrame]:
    start_offset -= LABEL_TOLERANCE_SECONDS
    end_offset += LABEL_TOLERANCE_SECONDS
    return [frame for frame in frames if start_offset <= frame.offset <= end_offset]


@lru_cache(maxsize=1)
def _read_frames(path: Path, layouts: Layouts) -> list[BufferedFrame]:
    samples = read_samples(path, layouts, SAMPLE_RATE, includes_jpeg=True)
    return [BufferedFrame(sample.offset, sample.jpeg) for sample in samples]
