"""Keeps a bounded number of episodes in memory. A large set of clips is split into shards, which are used in order."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from rich.progress import Progress

from statecast_streaming.core.language import Change
from statecast_streaming.core.states.frame_features import PatchProbes
from statecast_training.states.augmented_clips import AugmentedClip
from statecast_training.states.episodes import Episode, EpisodeSampler
from statecast_training.states.loading import QueryLookup

# There are enough shards for each augmented clip to get about this many episodes, or more.
MIN_EPISODES_PER_CLIP = 4
MIN_STEPS_PER_SHARD = 100


@dataclass
class EpisodePool:
    """Serves batches of episodes. Those of only one shard, about `capacity` of them, are in memory at a time."""

    clips: Sequence[AugmentedClip]
    get_query: QueryLookup
    get_patch_probes: Callable[[str], PatchProbes]
    """Returns the probes with which the clips of a location are projected."""
    capacity: int
    seed: int
    progress: Progress
    _shard_index: int | None = field(default=None, init=False)
    _episodes: list[Episode] = field(default_factory=list, init=False)

    @cached_property
    def changes(self) -> set[Change]:
        """The changes that an episode can show from start to end."""
        changes = {augmented.clip.change for augmented in self.clips if augmented.shows_whole_change}
        return changes | set(filter(None, map(Change.get_inverse, changes)))

    @property
    def min_step_count(self) -> int:
        """The fewest training steps in which every shard is used enough."""
        return MIN_STEPS_PER_SHARD * (len(self._shards) - 1)

    def sample_batch(self, training_fraction: float, batch_size: int, rng: np.random.Generator) -> list[Episode]:
        """Return episodes for the step at `training_fraction` of the run, which is at least 0 and less than 1."""
        shard_index = int(training_fraction * len(self._shards))
        if shard_index != self._shard_index:
            self._load_shard(shard_index)
        return [self._episodes[index] for index in rng.integers(len(self._episodes), size=batch_size)]

    @cached_property
    def _shards(self) -> list[list[AugmentedClip]]:
        """All augmentations of a clip are in the same shard."""
        source_clips = list(dict.fromkeys(augmented.clip for augmented in self.clips))
        shard_count = min(len(source_clips), math.ceil(MIN_EPISODES_PER_CLIP * len(self.clips) / self.capacity))
        shard_indices = np.random.default_rng(self.seed).permutation(len(source_clips)) % shard_count
        shard_index_by_clip = dict(zip(source_clips, shard_indices, strict=True))
        shards: list[list[AugmentedClip]] = [[] for _ in range(shard_count)]
        for augmented in self.clips:
            shards[shard_index_by_clip[augmented.clip]].append(augmented)
        return shards

    def _load_shard(self, shard_index: int) -> None:
        self._shard_index = None
        self._episodes.clear()
        shard = self._shards[shard_index]
        clips_by_location: dict[str, list[AugmentedClip]] = defaultdict(list)
        for augmented in shard:
            clips_by_location[augmented.clip.location_id].append(augmented)
        sampler = EpisodeSampler(shard, self.get_query, np.random.default_rng([self.seed, shard_index]))
        episodes_per_weight = self.capacity / sum(augmented.clip.sample_weight for augmented in shard)
        task_id = self.progress.add_task("Gathering evidence", total=len(shard))
        for location_id, location_clips in clips_by_location.items():
            patch_probes = self.get_patch_probes(location_id)
            for augmented in location_clips:
                episode_count = max(1, round(episodes_per_weight * augmented.clip.sample_weight))
                self._episodes += sampler.sample_episodes(augmented, patch_probes, episode_count)
                self.progress.advance(task_id)
        self.progress.remove_task(task_id)
        self._shard_index = shard_index
