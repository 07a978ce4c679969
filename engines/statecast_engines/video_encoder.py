"""Encodes short clips with the video model, on whichever engine was selected."""

import numpy as np

from statecast_engines.clips import PATCH_SIZE, TUBELET_FRAME_COUNT, VideoFeatures
from statecast_engines.engine import Array, Engine, EngineError
from statecast_engines.loading.engine_selection import EngineName
from statecast_engines.loading.video_selection import select_and_load_video_engine

__all__ = ["VideoEncoder", "VideoFeatures", "open_video_encoder"]


class VideoEncoder:
    """V-JEPA 2 on `engine`, for clips of `frame_count` square frames of `image_size` pixels. Thread-safe."""

    def __init__(self, frame_count: int, image_size: int, engine: Engine, reason: str = "") -> None:
        self.frame_count = frame_count
        self.image_size = image_size
        self.engine = engine
        self.reason = reason
        """Why this engine was selected."""

    def encode_clip(self, clip: Array, *, low_priority: bool = True) -> VideoFeatures:
        """Encode uint8 RGB of shape (frame, row, column, 3). Another shape or a failed engine raises `EngineError`.

        With `low_priority`, OpenVINO yields the CPU to all other work, in this call and in every later one.
        """
        expected_shape = (self.frame_count, self.image_size, self.image_size, 3)
        if clip.shape != expected_shape or clip.dtype != np.uint8:
            raise EngineError(f"a clip must be uint8 of shape {expected_shape}; got {clip.dtype} of shape {clip.shape}")
        outputs = self.engine.run_batch([np.ascontiguousarray(clip[None])], use_all_cores=not low_priority)
        return VideoFeatures(*(output[0] for output in outputs))

    def close(self) -> None:
        """Release the device."""
        self.engine.close()


def open_video_encoder(
    frame_count: int,
    image_size: int,
    engine_name: EngineName = "auto",
    *,
    exact: bool = False,
    max_core_count: int | None = None,
) -> VideoEncoder:
    """Return the video model on a validated engine, after any download, export and build that it needs.

    `exact` selects fp32. `engine_name`, `max_core_count` and the errors are those of `open_encoder`.
    """
    if frame_count <= 0 or frame_count % TUBELET_FRAME_COUNT:
        raise EngineError(f"frame_count must be a positive multiple of {TUBELET_FRAME_COUNT}; got {frame_count}")
    if image_size <= 0 or image_size % PATCH_SIZE:
        raise EngineError(f"image_size must be a positive multiple of {PATCH_SIZE}; got {image_size}")
    selection, engine = select_and_load_video_engine(
        frame_count, image_size, engine_name, exact=exact, max_core_count=max_core_count
    )
    return VideoEncoder(frame_count, image_size, engine, selection.reason)
