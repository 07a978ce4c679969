"""Measures how different objects look while they undergo the same verb, as in figure 14 of VidOSC."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from rich.progress import Progress

from statecast_engines.engine import Array, l2_normalize
from statecast_engines.formats.state_file import PHASE_COUNT
from statecast_engines.networks.states import StateNetwork
from statecast_streaming.errors import InvalidInput
from statecast_streaming.runtime.models import Models
from statecast_training.data.footage.excerpts import Excerpt
from statecast_training.data.footage.features import encode_excerpts, iterate_chunk_frames
from statecast_training.states.loading import prepare_queries
from statecast_training.states.retrieval.moments import FrameEmbedder
from statecast_training.states.watch_runner import build_watch_spec


def compute_object_distances(
    excerpts: Sequence[Excerpt], phase: int, models: Models, hindsight_network: StateNetwork, progress: Progress
) -> dict[str, dict[str, object]]:
    """Return the cosine distances between the objects' mean vectors, by noun and noun.

    Each frame is weighted by its probability of `phase`. Raises `InvalidInput` with fewer than two nouns.
    """
    excerpts = [excerpt for excerpt in excerpts if excerpt.change]
    if len({excerpt.change.noun for excerpt in excerpts if excerpt.change}) < 2:
        raise InvalidInput("distances need videos of at least two objects")
    chunks_by_excerpt = encode_excerpts(excerpts, models.encoder, progress)
    get_query = prepare_queries(excerpts, models.encoder)
    sums_by_noun: dict[str, Array] = defaultdict(lambda: np.zeros(()))
    for excerpt, chunks in progress.track(chunks_by_excerpt.items(), description="Describing"):
        change = excerpt.change
        assert change
        embedder = FrameEmbedder(models, hindsight_network, build_watch_spec(change, get_query(change)))
        for frame in embedder.embed_frames(iterate_chunk_frames(chunks)):
            # The vector's phase channels are omitted, since all objects are compared in the same phase.
            weighted_vector = frame.phase_probabilities[phase] * frame.vector[:-PHASE_COUNT]
            sums_by_noun[change.noun] = sums_by_noun[change.noun] + weighted_vector
    vectors_by_noun = {noun: l2_normalize(sums_by_noun[noun]) for noun in sorted(sums_by_noun)}
    return {
        row_noun: {
            column_noun: round(max(0.0, 1 - float(row_vector @ column_vector)), 3)
            for column_noun, column_vector in vectors_by_noun.items()
        }
        for row_noun, row_vector in vectors_by_noun.items()
    }
