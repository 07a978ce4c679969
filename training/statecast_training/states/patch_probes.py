"""Fits `PatchProbes`: a whitened projection for matching patches, and linear probes for arms and each state axis.

A patch vector is a patch's appearance channels followed by its embedding channels. Each probe is a linear discriminant
between the mean patch vectors of a positive and a negative class.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from statecast_engines.engine import Array, l2_normalize
from statecast_streaming.core.states.frame_features import PROBE_NAMES, PatchProbes
from statecast_streaming.core.states.geometry import compute_patch_coverage
from statecast_training.states.augmented_clips import AugmentedClip, FrameIndices

DESCRIPTOR_WIDTH = 96
POSITION_DIRECTION_COUNT = 12
RIDGE_PENALTY = 0.5
# The fraction of a clip's patches that is assumed to show an arm.
ARM_PATCH_FRACTION = 0.03
# With more locations than this, several share a group, so that memory use is bounded.
MAX_LOCATION_GROUP_COUNT = 192


@dataclass(frozen=True)
class ProbeStatistics:
    """Sufficient statistics from which probes can be solved with any one location excluded."""

    descriptor_basis: Array
    descriptor_origin: Array
    covariance: Array
    regularized_precision: Array
    group_by_location: dict[str, int]
    class_sums_by_group: dict[int, Array]
    """The axes are probe, class (positive, negative) and channel. The last channel is the total weight."""

    def solve_probes(self, excluded_location_id: str | None = None) -> PatchProbes:
        """Return the probes, fitted without the group of `excluded_location_id`.

        The network must learn how reliable the probes are in an unseen location, so in training each clip is projected
        with probes that exclude its location.
        """
        excluded_group = None if excluded_location_id is None else self.group_by_location.get(excluded_location_id)
        class_sums = np.sum(
            [
                np.zeros_like(sums) if group == excluded_group else sums
                for group, sums in self.class_sums_by_group.items()
            ],
            axis=0,
        )
        class_means = class_sums[..., :-1] / np.maximum(class_sums[..., -1:], 1e-6)
        positive_means, negative_means = np.moveaxis(class_means, 1, 0)
        weights = self.regularized_precision @ (positive_means - negative_means).T
        weights /= np.sqrt(np.einsum("ip,ip->p", weights, self.covariance @ weights)) + 1e-9
        bias = -np.einsum("pi,ip->p", (positive_means + negative_means) / 2, weights)
        appearance_weights, embedding_weights = np.split(weights, [len(self.descriptor_basis)])
        arrays = (self.descriptor_basis, self.descriptor_origin, appearance_weights, embedding_weights, bias)
        return PatchProbes(*(np.ascontiguousarray(array, np.float32) for array in arrays))


class _ClassMeans(NamedTuple):
    probe_name: str
    positive: Array
    negative: Array


def compute_probe_statistics(clips: Sequence[AugmentedClip]) -> ProbeStatistics:
    """Fit the descriptor projection, and accumulate each probe's class means by location."""
    mean, covariance, means_by_position = _compute_patch_moments(clips)
    deviation = np.sqrt(covariance.diagonal().clip(0)) + 1e-6
    scale = np.outer(deviation, deviation)
    correlation = covariance / scale
    precision = np.linalg.inv(correlation + RIDGE_PENALTY * np.eye(len(mean))) / scale

    appearance = slice(clips[0].read_rows("appearance", [0]).shape[-1])
    position_effects = (means_by_position - mean) / deviation
    whitening = _compute_whitening(correlation[appearance, appearance], position_effects[:, appearance])
    basis = (whitening / deviation[appearance, None]).astype(np.float32)
    origin = (mean[appearance] @ basis).astype(np.float32)

    clip_counts = Counter(augmented.clip.location_id for augmented in clips)
    group_by_location = {location_id: index % MAX_LOCATION_GROUP_COUNT for index, location_id in enumerate(clip_counts)}
    class_sums_by_group: dict[int, Array] = defaultdict(lambda: np.zeros((len(PROBE_NAMES), 2, len(mean) + 1)))
    for augmented in clips:
        location_id = augmented.clip.location_id
        class_sums = class_sums_by_group[group_by_location[location_id]]
        weight = augmented.clip.sample_weight / clip_counts[location_id] ** 0.5
        for probe_name, positive, negative in _compute_class_means(augmented, basis, origin):
            rows = np.array([np.append(positive, 1), np.append(negative, 1)])
            class_sums[PROBE_NAMES.index(probe_name)] += weight * rows
    return ProbeStatistics(basis, origin, covariance, precision, group_by_location, class_sums_by_group)


def _read_patch_vectors(augmented: AugmentedClip, frame_indices: FrameIndices) -> Array:
    """The axes are frame, patch and channel."""
    arrays = [augmented.read_rows("appearance", frame_indices), augmented.read_rows("meaning", frame_indices)]
    return np.concatenate(arrays, axis=-1, dtype=np.float32)


def _compute_patch_moments(clips: Sequence[AugmentedClip]) -> tuple[Array, Array, Array]:
    """Return the mean and covariance of each clip's middle frame, and the mean at each patch of the commonest grid."""
    ((common_grid, common_grid_count),) = Counter(augmented.grid for augmented in clips).most_common(1)
    first_moment_sum = np.zeros(())
    second_moment_sum = np.zeros(())
    sums_by_position = np.zeros(())
    for augmented in clips:
        (patches,) = _read_patch_vectors(augmented, [len(augmented) // 2])
        first_moment_sum = first_moment_sum + patches.mean(0)
        second_moment_sum = second_moment_sum + patches.T @ patches / len(patches)
        if augmented.grid == common_grid:
            sums_by_position = sums_by_position + patches
    mean = first_moment_sum / len(clips)
    covariance = second_moment_sum / len(clips) - np.outer(mean, mean)
    return mean, covariance, sums_by_position / common_grid_count


def _compute_whitening(correlation: Array, position_effects: Array) -> Array:
    """Return a partly whitening projection that omits the directions which encode a patch's position.

    Without those directions, a patch can be matched after the camera has moved.
    """
    direction_count = min(POSITION_DIRECTION_COUNT, len(position_effects) - 1)
    position_directions = np.linalg.svd(position_effects, full_matrices=False).Vh[:direction_count]
    projection = np.eye(len(correlation)) - position_directions.T @ position_directions
    variances, directions = np.linalg.eigh(projection @ correlation @ projection)
    return np.asarray(directions[:, -DESCRIPTOR_WIDTH:] * np.maximum(variances[-DESCRIPTOR_WIDTH:], 1e-3) ** -0.25)


def _compute_class_means(augmented: AugmentedClip, basis: Array, origin: Array) -> Iterator[_ClassMeans]:
    """Yield the mean positive and negative patch vector for each probe of which the clip has examples."""
    clip = augmented.clip
    is_before = augmented.offsets <= clip.start_offset
    is_after = augmented.offsets >= min(clip.end_offset, augmented.offsets[-1])
    if not augmented.shows_whole_change or not is_before.any():
        return
    patches = _read_patch_vectors(augmented, np.arange(len(augmented)))
    descriptors = l2_normalize(patches[..., : len(basis)] @ basis - origin)
    initial_patches = patches[is_before].mean(0)
    end_patches = patches[is_after].mean(0)
    box_coverage = compute_patch_coverage(augmented.grid, augmented.boxes).mean(0)

    if not augmented.has_camera_motion:
        # A patch that differs from both the first and the last frame at its position is assumed to show an arm.
        first_similarities = np.einsum("tpi,pi->tp", descriptors, descriptors[0])
        last_similarities = np.einsum("tpi,pi->tp", descriptors, descriptors[-1])
        transience = (1 - np.maximum(first_similarities, last_similarities)) * (1 - box_coverage / 2)
        frame_indices, patch_indices = np.nonzero(transience >= np.quantile(transience, 1 - ARM_PATCH_FRACTION))
        unoccluded_patches = ((initial_patches + end_patches) / 2)[patch_indices]
        yield _ClassMeans("arm", patches[frame_indices, patch_indices].mean(0), unoccluded_patches.mean(0))

    if signed_axis := clip.change.entry.axis:
        initial_descriptors = l2_normalize(descriptors[is_before].mean(0))
        end_descriptors = l2_normalize(descriptors[is_after].mean(0))
        change_weights = box_coverage * (1 - np.einsum("pi,pi->p", initial_descriptors, end_descriptors) + 1e-3)
        initial_object = change_weights @ initial_patches / change_weights.sum()
        end_object = change_weights @ end_patches / change_weights.sum()
        axis = signed_axis[1:]
        if signed_axis.startswith("+"):
            yield _ClassMeans(f"{axis} state", end_object, initial_object)
        else:
            yield _ClassMeans(f"{axis} state", initial_object, end_object)
        scene_mean = (initial_patches + end_patches).mean(0) / 2
        yield _ClassMeans(f"{axis} place", (initial_object + end_object) / 2, scene_mean)
