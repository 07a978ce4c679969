"""The reference frame of a watch."""

from typing import NamedTuple

from statecast_engines.engine import Float32Array, l2_normalize
from statecast_engines.pictures import Grid
from statecast_streaming.core.states.frame_features import FrameFeatures
from statecast_streaming.core.states.query import QueryScores, WatchQuery, compute_query_scores


class Anchor(NamedTuple):
    """The frame that later frames are compared with, scored against one query."""

    grid: Grid
    embedding: Float32Array
    patch_descriptors: Float32Array
    query_scores: QueryScores
    is_known_initial: bool
    """Whether the frame is known to show the object in its initial state."""

    @classmethod
    def from_frame_features(
        cls, frame_features: FrameFeatures, query: WatchQuery, *, is_known_initial: bool = False
    ) -> Anchor:
        """Return the anchor for `query` at a single frame."""
        return cls(
            frame_features.grid,
            frame_features.embedding,
            frame_features.patch_descriptors,
            compute_query_scores(frame_features, query),
            is_known_initial,
        )

    def compensate_lighting(self, before: FrameFeatures, after: FrameFeatures, query: WatchQuery) -> Anchor:
        """Return the anchor under new lighting, given one view just `before` and `after` the lighting changed."""
        nearest_indices = (self.patch_descriptors @ before.patch_descriptors.T).argmax(-1)
        scores_before = compute_query_scores(before, query)
        scores_after = compute_query_scores(after, query)
        descriptor_deltas = after.patch_descriptors - before.patch_descriptors
        return self._replace(
            embedding=l2_normalize(self.embedding + after.embedding - before.embedding),
            patch_descriptors=l2_normalize(self.patch_descriptors + descriptor_deltas[nearest_indices]),
            query_scores=QueryScores(
                self.query_scores.patches + (scores_after.patches - scores_before.patches)[nearest_indices],
                self.query_scores.frame + scores_after.frame - scores_before.frame,
            ),
        )
