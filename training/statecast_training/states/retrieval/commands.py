"""The workflows of `statecast search` and `statecast distances`."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from rich.progress import Progress

from statecast_engines.engine import Array
from statecast_streaming.core.states.phases import END, INITIAL, TRANSITIONING
from statecast_streaming.offline.hindsight import require_hindsight_network
from statecast_streaming.runtime.models import Models
from statecast_streaming.settings import Settings
from statecast_training.data.footage.excerpts import Excerpt
from statecast_training.data.footage.features import encode_excerpts
from statecast_training.data.footage.sources import read_sources
from statecast_training.reports import MetricsTable
from statecast_training.states.retrieval.distances import compute_object_distances
from statecast_training.states.retrieval.moments import FrameEmbedder, Moment, embed_reference_frame, find_best_moments

PHASE_INDICES = {"initial": INITIAL, "transitioning": TRANSITIONING, "end": END}


class ReferenceFrame(NamedTuple):
    """A photograph, or the frame at `offset` seconds of a video."""

    path: Path
    offset: float


def search_videos(
    video_paths: Iterable[Path],
    target: ReferenceFrame | int,
    watch_argument: str | None,
    max_count: int,
    settings: Settings,
    progress: Progress,
) -> list[Moment]:
    """Return up to `max_count` moments of the videos, best first.

    `target` is a frame to resemble, or the watch's phase from `PHASE_INDICES`. `watch_argument` is a `--watch` value.
    """
    with Models.load(settings) as models:
        spec = models.build_specs_from_arguments([watch_argument])[0] if watch_argument else None
        embedder = FrameEmbedder(models, require_hindsight_network(models.state_model), spec)
        query: Array | int
        if isinstance(target, ReferenceFrame):
            query = embed_reference_frame(target.path, target.offset, embedder, models, progress)
        else:
            query = target
        chunks_by_excerpt = encode_excerpts([Excerpt(path, None) for path in video_paths], models.encoder, progress)
        videos = progress.track(chunks_by_excerpt.values(), description="Searching")
        return find_best_moments(videos, embedder, query, max_count)


def compute_distance_matrix(
    data_path: Path, verb: str, phase_index: int, settings: Settings, progress: Progress
) -> MetricsTable:
    """Return the cosine distance between each pair of the objects that undergo `verb`, in one phase."""
    sources = read_sources(data_path, None, progress).select_verb(verb)
    clip_excerpts = [Excerpt(clip.path, clip.change, *clip.span) for clip in sources.clips if clip.kind != "absent"]
    with Models.load(settings) as models:
        network = require_hindsight_network(models.state_model)
        return compute_object_distances([*sources.excerpts, *clip_excerpts], phase_index, models, network, progress)
