"""Encodes episodes. The video model's outputs are cached by their clip, so an interrupted run resumes."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
from rich.progress import Progress

from statecast_engines.caching.artifact_cache import compute_digest, get_or_build_entry
from statecast_engines.clips import VideoFeatures
from statecast_engines.encoder import Encoder
from statecast_engines.engine import Array
from statecast_engines.video_encoder import VideoEncoder
from statecast_streaming.runtime.verification.local.evidence import EvidenceExtractor
from statecast_streaming.runtime.verification.local.verifier import (
    create_window_encoders,
    load_shipped_state_model,
    load_video_encoder,
)
from statecast_streaming.runtime.verification.local.windows import Window, WindowEncoders
from statecast_streaming.settings import Settings
from statecast_training.verifier.episodes import Episode
from statecast_training.verifier.examples import EpisodeExamples, build_examples
from statecast_training.verifier.variants import select_frames, select_variants

FEATURES_FILE = "clip.npz"


def encode_episodes(
    episodes: Sequence[Episode], encoder: Encoder, settings: Settings, progress: Progress
) -> list[EpisodeExamples]:
    """Return the examples of each episode. Raises InvalidInput for an unreadable video."""
    state_model = load_shipped_state_model()
    extractor = EvidenceExtractor(state_model, encoder.embed_text, {})
    extractor.prepare_changes([episode.change.parts[-1] for episode in episodes])
    with closing(load_video_encoder(settings)) as video_encoder:
        encoders = create_window_encoders(partial(_encode_cached_clip, video_encoder), encoder, state_model)
        tracked_episodes = progress.track(episodes, description="Encoding")
        return [encode_episode(episode, encoders, extractor) for episode in tracked_episodes]


def encode_episode(episode: Episode, encoders: WindowEncoders, extractor: EvidenceExtractor) -> EpisodeExamples:
    """Return the examples of one episode."""
    windows = {
        variant: Window(encoders, select_frames(episode, variant, encoders.layouts))
        for variant in select_variants(episode)
    }
    return build_examples(episode, windows, extractor)


def _encode_cached_clip(video_encoder: VideoEncoder, clip: Array) -> VideoFeatures:
    def write_features(directory: Path) -> None:
        np.savez(directory / FEATURES_FILE, **asdict(video_encoder.encode_clip(clip, low_priority=False)))

    key = compute_digest(video_encoder.engine.description, clip.tobytes())
    with np.load(get_or_build_entry("features", key, write_features) / FEATURES_FILE) as arrays:
        return VideoFeatures(**arrays)
