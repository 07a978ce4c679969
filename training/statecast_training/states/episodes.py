"""Samples training episodes. An episode is the model's input for one clip, one watch and one anchor.

An episode has `CLIP_FRAME_COUNT` frames of the clip in order of progress, and then `BACKGROUND_FRAME_COUNT` frames in
which the object is not in view. `sequences.py` draws many labelled sequences from each.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

import numpy as np

from statecast_engines.engine import Array, l2_normalize
from statecast_streaming.core.language import Change
from statecast_streaming.core.states.anchor import Anchor
from statecast_streaming.core.states.demonstrations import Demonstrations, DescriptorSequence
from statecast_streaming.core.states.frame_features import FrameFeatures, PatchProbes
from statecast_streaming.core.states.geometry import compute_patch_coverage
from statecast_streaming.core.states.model_input import StateModelInput, build_model_input
from statecast_streaming.core.states.query import WatchQuery
from statecast_training.states.augmented_clips import AugmentedClip
from statecast_training.states.clips import TIMED_CLIP_KINDS, Clip
from statecast_training.states.loading import QueryLookup

CLIP_FRAME_COUNT = 22
BACKGROUND_FRAME_COUNT = 2
FIRST_BACKGROUND_INDEX = CLIP_FRAME_COUNT
# The progress that a failed attempt is assumed to reach.
PARTIAL_PROGRESS = 0.55
# The progress that is assumed for a clip from the middle of a long change.
DURING_PROGRESS = 0.3
# Many rooms contain these whether or not a clip is about them, so their absence is never certain.
UBIQUITOUS_NOUNS = frozenset(
    {"drawer", "cabinet", "cupboard", "door", "lid", "container", "bin", "food", "contents", "water"}
)
# The watch of negative examples when the clips offer no unrelated change.
UNRELATED_CHANGE = Change("peel", "pineapple")
MIN_SAME_SCENE_BOX_SIMILARITY = 0.4
MIN_SAME_SCENE_APPEARANCE_SIMILARITY = 0.5


class ObjectPresence(Enum):
    """Whether the watched object is in the clip."""

    PRESENT = auto()
    ABSENT = auto()
    UNCERTAIN = auto()


@dataclass(frozen=True)
class Episode:
    """The model's input and the labels, for every frame of an episode."""

    change: Change
    model_input: StateModelInput
    """In float16, since thousands of episodes are in memory at once."""
    progress: Array
    """For each of the clip's frames: 0 until the change starts, and 1 once it has ended."""
    offsets: Array
    """For each of the clip's frames, in seconds."""
    object_coverage: Array
    """The fraction of each patch of each frame that lies in the labelled box. All zero where there is no box."""
    anchor_index: int
    presence: ObjectPresence
    is_reversible: bool


@dataclass(frozen=True)
class EpisodeSampler:
    """Samples episodes. Their background frames, unrelated watches and demonstrations come from `clips`."""

    clips: Sequence[AugmentedClip]
    get_query: QueryLookup
    rng: np.random.Generator

    def sample_episodes(self, augmented: AugmentedClip, patch_probes: PatchProbes, count: int) -> Iterator[Episode]:
        """Yield `count` episodes of one clip, which share their background frames."""
        clip_features = patch_probes.project_features(augmented.load_features())
        background_clip = self._sample_background_clip(augmented)
        background_features = patch_probes.project_features(background_clip.load_features([0, -1]))
        background_features = replace(background_features, grid=augmented.grid)
        for _ in range(count):
            yield self._sample_episode(augmented, clip_features, background_features, patch_probes)

    def _sample_episode(
        self,
        augmented: AugmentedClip,
        clip_features: FrameFeatures,
        background_features: FrameFeatures,
        patch_probes: PatchProbes,
    ) -> Episode:
        change, progress, presence = self._sample_watched_change(augmented)
        is_present = presence is ObjectPresence.PRESENT
        query = self._sample_query(change, augmented, patch_probes, is_present=is_present)

        frame_indices = _select_balanced_frames(progress)
        if change != augmented.clip.change:
            frame_indices = frame_indices[::-1]
        progress = progress[frame_indices]
        anchor_index = self._sample_anchor_index(progress, is_present=is_present)
        if anchor_index == FIRST_BACKGROUND_INDEX:
            anchor = Anchor.from_frame_features(background_features[0], query)
        else:
            is_known_initial = is_present and progress[anchor_index] == 0 and self.rng.random() < 0.15
            anchor_features = clip_features[frame_indices[anchor_index]]
            anchor = Anchor.from_frame_features(anchor_features, query, is_known_initial=is_known_initial)

        clip_input = build_model_input(clip_features[frame_indices], query, anchor)
        background_input = build_model_input(background_features, query, anchor)
        model_input = StateModelInput(
            patches=np.concatenate([clip_input.patches, background_input.patches], dtype=np.float16),
            frame=np.concatenate([clip_input.frame, background_input.frame], dtype=np.float16),
        )
        object_coverage = np.zeros(model_input.patches.shape[:2], np.float16)
        if is_present and augmented.clip.box:
            object_coverage[:CLIP_FRAME_COUNT] = compute_patch_coverage(augmented.grid, augmented.boxes[frame_indices])
        offsets = augmented.offsets[frame_indices]
        return Episode(
            change, model_input, progress, offsets, object_coverage, anchor_index, presence, query.is_reversible
        )

    def _sample_background_clip(self, augmented: AugmentedClip) -> AugmentedClip:
        """Return a clip of another location, or the frames of the same video that lack the object."""
        location_id = augmented.clip.location_id
        candidates = [candidate for candidate in self.clips if candidate.clip.location_id != location_id] or [augmented]
        candidate = candidates[self.rng.integers(len(candidates))]
        if augmented.background_clip and self.rng.random() < 0.5:
            return augmented.background_clip
        return candidate

    def _sample_watched_change(self, augmented: AugmentedClip) -> tuple[Change, Array, ObjectPresence]:
        """Return the clip's change, its inverse or an unrelated one, with that change's progress at each frame."""
        clip = augmented.clip
        progress = _compute_progress(augmented)
        unrelated_probability = 0.6 if clip.kind == "during" else 0.17
        if clip.kind == "absent" or self.rng.random() < unrelated_probability:
            change = clip.change if clip.kind == "absent" else self._sample_unrelated_change(clip.change)
            presence = ObjectPresence.UNCERTAIN if change.noun in UBIQUITOUS_NOUNS else ObjectPresence.ABSENT
            return change, np.zeros_like(progress), presence
        inverse_change = clip.change.get_inverse()
        if inverse_change and augmented.shows_whole_change and self.rng.random() < 0.5:
            return inverse_change, 1 - progress, ObjectPresence.PRESENT
        return clip.change, progress, ObjectPresence.PRESENT

    def _sample_unrelated_change(self, change: Change) -> Change:
        # An object of the same verb family, such as a cabinet for a drawer, could reasonably match the watch.
        candidates = [
            candidate
            for candidate in {augmented.clip.change for augmented in self.clips}
            if candidate.noun != change.noun and _get_verb_family(candidate) != _get_verb_family(change)
        ]
        if not candidates:
            return UNRELATED_CHANGE
        return sorted(candidates, key=str)[self.rng.integers(len(candidates))]

    def _sample_query(
        self, change: Change, augmented: AugmentedClip, patch_probes: PatchProbes, *, is_present: bool
    ) -> WatchQuery:
        """Return the change's query, at random without its state axis, with a region, or with a demonstration."""
        rng = self.rng
        query = self.get_query(change)
        # In use, most verbs have no state axis, and most of those are not reversible.
        if rng.random() < 0.25:
            query = replace(query, axis="", is_reversible=query.is_reversible and rng.random() < 0.3)
        if is_present and augmented.clip.box and rng.random() < 0.08:
            padding = np.array([-1, -1, 1, 1]) * rng.uniform(0, 0.08, 4)
            query = replace(query, region=tuple(augmented.boxes.mean(0) + padding))
        if candidates := self._sample_demonstration_candidates(change, augmented, is_present=is_present):
            source = candidates[rng.integers(len(candidates))]
            demonstrations = build_demonstrations(source, patch_probes, is_reversed=source.clip.change != change)
            query = replace(query, demonstrations=demonstrations)
        return query

    def _sample_demonstration_candidates(
        self, change: Change, augmented: AugmentedClip, *, is_present: bool
    ) -> list[AugmentedClip]:
        """Return the clips that may be this episode's demonstration. For most episodes there are none."""
        draw = self.rng.random()
        candidates = [
            candidate
            for candidate in self.clips
            if candidate.shows_whole_change and change in (candidate.clip.change, candidate.clip.change.get_inverse())
        ]
        if not is_present:
            return candidates if draw < 0.2 else []
        # Another augmentation of the same clip has the arm in the same pose, which is too easy to be frequent.
        if draw < 0.08:
            return [
                candidate for candidate in candidates if candidate.clip == augmented.clip and candidate is not augmented
            ]
        if draw < (0.75 if augmented.is_original else 0.45):
            return [
                candidate
                for candidate in candidates
                if candidate.augmentation_index == augmented.augmentation_index
                and self._are_same_scene(augmented.clip, candidate.clip)
            ]
        return []

    def _are_same_scene(self, first_clip: Clip, second_clip: Clip) -> bool:
        """Return whether two different clips show the same object from about the same camera position."""
        if first_clip == second_clip or first_clip.location_id != second_clip.location_id:
            return False
        originals = [self._originals_by_clip[first_clip], self._originals_by_clip[second_clip]]
        first_coverage, second_coverage = (
            l2_normalize(compute_patch_coverage(original.grid, original.boxes[0])) for original in originals
        )
        first_appearance, second_appearance = (original.read_rows("appearance", [0]) for original in originals)
        appearance_similarity = np.mean(np.sum(first_appearance * second_appearance, axis=-1, dtype=np.float32))
        return bool(
            first_coverage @ second_coverage > MIN_SAME_SCENE_BOX_SIMILARITY
            and appearance_similarity > MIN_SAME_SCENE_APPEARANCE_SIMILARITY
        )

    @cached_property
    def _originals_by_clip(self) -> dict[Clip, AugmentedClip]:
        return {augmented.clip: augmented for augmented in self.clips if augmented.is_original}

    def _sample_anchor_index(self, progress: Array, *, is_present: bool) -> int:
        """Return a frame in the initial state or, less often, in the end state, the background or the transition."""
        draw = self.rng.random()
        if draw < 0.07 and is_present:
            return FIRST_BACKGROUND_INDEX
        if draw < 0.68:
            is_candidate = progress == 0
        elif draw < 0.94:
            is_candidate = progress == 1
        else:
            is_candidate = (progress > 0) & (progress < 1)
        if not is_candidate.any():
            is_candidate = progress == progress.min()
        candidates = np.flatnonzero(is_candidate)
        if self.rng.random() < 0.3:
            return int(candidates[0])
        return int(self.rng.choice(candidates))


def build_demonstrations(
    augmented: AugmentedClip, patch_probes: PatchProbes, *, is_reversed: bool = False
) -> Demonstrations:
    """Return what teaching on the clip's change would store. Reversed in time, it demonstrates the inverse change."""
    features = patch_probes.project_features(augmented.load_features())
    direction = -1 if is_reversed else 1
    interval = np.clip([augmented.clip.start_offset, augmented.clip.end_offset], 0, augmented.offsets[-1])
    start_offset, end_offset = sorted(direction * interval)
    sequence = DescriptorSequence(
        augmented.grid,
        direction * augmented.offsets[::direction],
        features.patch_descriptors[::direction],
        features.arm_scores[::direction],
    )
    return Demonstrations.from_interval(sequence, start_offset, end_offset)


def _get_verb_family(change: Change) -> str:
    """Return the verb's state axis without its sign, or the verb if it has no axis."""
    return change.entry.axis[1:] or change.verb


def _compute_progress(augmented: AugmentedClip) -> Array:
    clip = augmented.clip
    if clip.kind not in TIMED_CLIP_KINDS:
        return np.full(len(augmented), DURING_PROGRESS if clip.kind == "during" else 0.0)
    interval = (clip.start_offset, min(clip.end_offset, augmented.offsets[-1]))
    final_progress = 1 if augmented.shows_whole_change else PARTIAL_PROGRESS
    return np.asarray(np.interp(augmented.offsets, interval, (0, final_progress)))


def _select_balanced_frames(progress: Array) -> Array:
    """Return `CLIP_FRAME_COUNT` ascending frame indices, in which a short phase is oversampled."""
    phase_indices = (progress > 0).astype(int) + (progress == 1)
    weights = np.bincount(phase_indices)[phase_indices] ** -0.6
    quantiles = (np.arange(CLIP_FRAME_COUNT) + 0.5) / CLIP_FRAME_COUNT
    return np.asarray(np.searchsorted(weights.cumsum(), quantiles * weights.sum()))
