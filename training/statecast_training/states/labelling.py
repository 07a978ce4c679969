"""Turns encoded videos into training clips, with manual labels where there are any and pseudo-labels elsewhere."""

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from rich.progress import Progress

from statecast_engines.engine import Array
from statecast_streaming.core.language import Change
from statecast_streaming.core.states.phases import BACKGROUND, END, INITIAL
from statecast_training.data.footage.excerpts import Excerpt
from statecast_training.data.footage.features import FeatureChunk
from statecast_training.states.augmented_clips import FULL_FRAME_BOX, AugmentedClip, FrameIndices
from statecast_training.states.clips import Clip
from statecast_training.states.cues import CueScorer
from statecast_training.states.episodes import UNRELATED_CHANGE
from statecast_training.states.loading import QueryLookup
from statecast_training.states.pseudo_labels import (
    AMBIGUOUS,
    LabelledScores,
    LabelThresholds,
    assign_labels,
    search_thresholds,
)
from statecast_training.states.watch_runner import build_watch_spec

# A longer excerpt is subsampled. It is never divided, since its label names one change.
MAX_LABELLED_FRAME_COUNT = 64
MAX_SCORED_FRAME_COUNT = 128
# A verb with fewer videos uses the thresholds of `ANY_VERB`, which are searched on all videos.
MIN_VERB_VIDEO_COUNT = 10
ANY_VERB = "*"

log = logging.getLogger(__name__)


class _ScoredVideo(NamedTuple):
    clip: Clip
    chunks: Sequence[FeatureChunk]
    frame_indices: Array
    """The frames that were scored, as indices into the concatenated `chunks`."""
    scores: Array


@dataclass
class PseudoLabeller:
    """Labels the frames of videos whose change is known, but not when it happens."""

    scorer: CueScorer
    enforce_order: bool = True
    thresholds: dict[str, LabelThresholds] = field(default_factory=dict)
    """By verb, or `ANY_VERB`. If it is empty, `build_clips` fills it by a search."""

    def label_frames(self, scores: Array, change: Change) -> Array:
        """Return a phase or `AMBIGUOUS` for each row of the scorer's `scores`."""
        thresholds = self.thresholds.get(change.verb) or self.thresholds[ANY_VERB]
        return assign_labels(scores, thresholds, enforce_order=self.enforce_order)

    def build_clips(
        self,
        chunks_by_excerpt: Mapping[Excerpt, Sequence[FeatureChunk]],
        reference_clips: Sequence[AugmentedClip],
        get_query: QueryLookup,
        progress: Progress,
    ) -> list[AugmentedClip]:
        """Return a clip for each excerpt, except those in which no whole change is found.

        The manually labelled `reference_clips` are used only in the search for thresholds.
        """
        labelled_clips = []
        scored_videos = []
        for excerpt, all_chunks in progress.track(chunks_by_excerpt.items(), description="Pseudo-labelling"):
            chunks = [chunk for chunk in all_chunks if chunk.grid == all_chunks[0].grid]
            if excerpt.change and not excerpt.labelled_clip:
                clip = _create_untimed_clip(excerpt, excerpt.change, "change")
                frame_indices = _sample_frame_indices(chunks, MAX_SCORED_FRAME_COUNT)
                scores = self._score_clip(_assemble_clip(clip, chunks, frame_indices), get_query)
                scored_videos.append(_ScoredVideo(clip, chunks, frame_indices, scores))
            else:
                clip = excerpt.labelled_clip or _create_untimed_clip(excerpt, UNRELATED_CHANGE, "absent")
                frame_indices = _sample_frame_indices(chunks, MAX_LABELLED_FRAME_COUNT)
                labelled_clips.append(_assemble_clip(clip, chunks, frame_indices))
        if scored_videos and not self.thresholds:
            self._search_thresholds(scored_videos, [*reference_clips, *labelled_clips], get_query)
        pseudo_labelled_clips = [self._build_pseudo_labelled_clip(video) for video in scored_videos]
        if skipped_count := pseudo_labelled_clips.count(None):
            message = "In %d of %d clips no change from start to end was found; they are left out"
            log.info(message, skipped_count, len(pseudo_labelled_clips))
        return [*labelled_clips, *filter(None, pseudo_labelled_clips)]

    def _score_clip(self, augmented: AugmentedClip, get_query: QueryLookup) -> Array:
        change = augmented.clip.change
        spec = build_watch_spec(change, get_query(change))
        return self.scorer.score_frames(spec, augmented.offsets, augmented.load_features())

    def _search_thresholds(
        self, videos: Sequence[_ScoredVideo], reference_clips: Sequence[AugmentedClip], get_query: QueryLookup
    ) -> None:
        references_by_verb: dict[str, list[LabelledScores]] = defaultdict(list)
        for reference in reference_clips:
            if reference.is_original and reference.shows_whole_change:
                clip = reference.clip
                scores = self._score_clip(reference, get_query)
                phases = INITIAL + np.digitize(reference.offsets, (clip.start_offset, clip.end_offset))
                for verb in (clip.change.verb, ANY_VERB):
                    references_by_verb[verb].append((scores, phases))
        video_counts = Counter(video.clip.change.verb for video in videos)
        frequent_verbs = [verb for verb, count in video_counts.items() if count >= MIN_VERB_VIDEO_COUNT]
        for verb in (ANY_VERB, *frequent_verbs):
            scores_by_video = [video.scores for video in videos if verb in (video.clip.change.verb, ANY_VERB)]
            self.thresholds[verb] = search_thresholds(scores_by_video, references_by_verb[verb])

    def _build_pseudo_labelled_clip(self, video: _ScoredVideo) -> AugmentedClip | None:
        """Return the frames that have a state, ordered by state, or None if no frame is INITIAL or none is END.

        Ambiguous frames take no part in the loss, and are omitted.
        """
        labels = self.label_frames(video.scores, video.clip.change)
        if self.scorer.teacher_model:
            # END is often labelled too early. So that the teacher does not learn that error, its first half is dropped.
            end_indices = np.flatnonzero(labels == END)
            labels[end_indices[: len(end_indices) // 2]] = AMBIGUOUS
        if not {INITIAL, END} <= set(labels.tolist()):
            return None
        state_labels = labels[labels > BACKGROUND]
        state_indices = video.frame_indices[labels > BACKGROUND]
        order = np.argsort(state_labels, kind="stable")
        offsets = np.concatenate([chunk.offsets for chunk in video.chunks])[state_indices]
        start_offset = float(offsets[state_labels[order] == INITIAL][-1])
        end_offset = float(offsets[state_labels[order] == END][0])
        clip = replace(video.clip, start_offset=start_offset, end_offset=end_offset)
        augmented = _assemble_clip(clip, video.chunks, state_indices[order])
        background_indices = video.frame_indices[labels == BACKGROUND]
        if not len(background_indices):
            return augmented
        background_clip = _assemble_clip(replace(clip, kind="absent"), video.chunks, background_indices)
        return replace(augmented, background_clip=background_clip)


def _create_untimed_clip(excerpt: Excerpt, change: Change, kind: str) -> Clip:
    location_id = excerpt.location_id or str(excerpt.path)
    return Clip(excerpt.path, change, kind, 0, 0, box=None, location_id=location_id, folds=frozenset(), scene="")


def _sample_frame_indices(chunks: Sequence[FeatureChunk], max_count: int) -> Array:
    """Return at most `max_count` evenly spaced indices into the concatenated frames of `chunks`."""
    frame_count = sum(len(chunk.offsets) for chunk in chunks)
    return np.unique(np.linspace(0, frame_count - 1, max_count).round().astype(int))


def _assemble_clip(clip: Clip, chunks: Sequence[FeatureChunk], frame_indices: Array) -> AugmentedClip:
    """Return these frames of the concatenated `chunks`, in this order, with ascending offsets that start at zero."""
    all_addresses = [(index, row) for index, chunk in enumerate(chunks) for row in range(len(chunk.offsets))]
    addresses = np.array(all_addresses)[frame_indices].astype(np.int16)
    offsets = np.sort(np.concatenate([chunk.offsets for chunk in chunks])[frame_indices])

    def read_rows(array_name: str, requested_indices: FrameIndices) -> Array:
        chunk_indices, rows = addresses[requested_indices].T
        rows_by_chunk = [
            chunks[index].read_part(array_name, rows[chunk_indices == index]) for index in np.unique(chunk_indices)
        ]
        requested_order = np.argsort(np.argsort(chunk_indices, kind="stable"))
        return np.take(np.concatenate(rows_by_chunk), requested_order, axis=0)

    if clip.end_offset:
        start_offset = max(0, clip.start_offset - offsets[0])
        clip = replace(clip, start_offset=start_offset, end_offset=clip.end_offset - offsets[0])
    boxes = np.broadcast_to(clip.box or FULL_FRAME_BOX, (len(frame_indices), 4))
    return AugmentedClip(clip, 0, chunks[0].grid, offsets - offsets[0], boxes, read_rows)
