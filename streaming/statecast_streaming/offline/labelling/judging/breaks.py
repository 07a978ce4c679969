"""Looks for gaps and scene cuts by the core's rules, but encodes only the frames around the likeliest cuts."""

import heapq
from collections.abc import Sequence
from itertools import pairwise

from statecast_proto.v1.storage_pb2 import ImageAssessment
from statecast_streaming.core.states.continuity import (
    MAX_UNSEEN_SECONDS,
    compute_scene_similarity,
    get_required_similarity,
)
from statecast_streaming.ingest.sampling import Sample
from statecast_streaming.runtime.models import Models
from statecast_streaming.runtime.pipelining import encode_samples
from statecast_streaming.runtime.verification.frame_buffer import extract_usable_frame

MAX_CHECKED_PAIR_COUNT = 3


def has_break(models: Models, samples: Sequence[Sample]) -> bool:
    """Return whether the usable ones of these inspected samples may not be continuous video of one scene."""
    pairs = list(pairwise(filter(extract_usable_frame, samples)))
    has_gap = any(later.offset - earlier.offset > MAX_UNSEEN_SECONDS for earlier, later in pairs)
    if has_gap or any(sample.is_discontinuous for sample in samples):
        return True
    least_similar_pairs = heapq.nsmallest(
        MAX_CHECKED_PAIR_COUNT, pairs, key=lambda pair: _get_assessment(pair[1]).correlation
    )
    return any(_is_cut(models, earlier, later) for earlier, later in least_similar_pairs)


def _is_cut(models: Models, earlier: Sample, later: Sample) -> bool:
    thresholds = models.state_model.scene_thresholds
    required_similarity = get_required_similarity(_get_assessment(later), _get_assessment(earlier), thresholds)
    if required_similarity is None:
        return False
    descriptors = [
        models.state_model.project_features(features).patch_descriptors
        for _, features in encode_samples(models.encoder, (later, earlier))
    ]
    return compute_scene_similarity(*descriptors) < required_similarity


def _get_assessment(sample: Sample) -> ImageAssessment:
    assert sample.assessment is not None
    return sample.assessment
