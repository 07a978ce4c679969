"""Encodes the frames and the phrases that a set of clips needs."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from rich.progress import Progress

from statecast_engines.encoder import Encoder
from statecast_streaming.core.language import Change
from statecast_streaming.core.states.query import WatchQuery, get_query_phrases
from statecast_streaming.errors import InvalidInput
from statecast_training.data.footage.excerpts import Excerpt
from statecast_training.states.augmentation import FIRST_CLOSE_UP_INDEX
from statecast_training.states.augmented_clips import AugmentedClip, load_augmented_clip
from statecast_training.states.clips import Clip

type QueryLookup = Callable[[Change], WatchQuery]

log = logging.getLogger(__name__)


def load_augmented_clips(
    clips: Sequence[Clip], augmentation_count: int, encoder: Encoder, progress: Progress
) -> list[AugmentedClip]:
    """Return each clip's first `augmentation_count` augmentations, of which the first is the original.

    Only a filmed clip with a labelled box gets close-ups. A clip that cannot be read is logged and skipped.
    Raises `InvalidInput` if none can be read.
    """

    def load_if_readable(job: tuple[Clip, int]) -> AugmentedClip | None:
        clip, augmentation_index = job
        try:
            return load_augmented_clip(clip, augmentation_index, encoder)
        except InvalidInput as error:
            if augmentation_index == 0:
                log.warning("Left out: %s", error)
            return None

    jobs = [
        (clip, index)
        for clip in clips
        for index in range(augmentation_count)
        if index < FIRST_CLOSE_UP_INDEX or (clip.box and not clip.is_synthetic)
    ]
    with ThreadPoolExecutor(encoder.engine.worker_count) as executor:
        results = progress.track(executor.map(load_if_readable, jobs), total=len(jobs), description="Encoding clips")
        augmented_clips = list(filter(None, results))
    readable_clips = {augmented.clip for augmented in augmented_clips if augmented.is_original}
    if clips and not readable_clips:
        raise InvalidInput(f"none of the {len(clips)} clips could be read")
    return [augmented for augmented in augmented_clips if augmented.clip in readable_clips]


def prepare_queries(clips: Sequence[Clip | Excerpt], encoder: Encoder, *extra_changes: Change) -> QueryLookup:
    """Return a memoized function from a change to its query.

    The phrases of the clips' changes, of their inverses and of `extra_changes` are encoded now, in one batch.
    """

    @cache
    def get_query(change: Change) -> WatchQuery:
        return WatchQuery.from_descriptions(change, change.build_descriptions(), encoder.embed_text)

    changes = {clip.change for clip in clips if clip.change}
    changes |= set(filter(None, map(Change.get_inverse, changes)))
    descriptions = [change.build_descriptions() for change in (*changes, *extra_changes)]
    encoder.embed_text([phrase for description in descriptions for phrase in get_query_phrases(description)])
    return get_query
