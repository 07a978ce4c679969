"""Turns a window of frames into the images that the networks see, and encodes them."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image

from statecast_engines.clips import VideoFeatures
from statecast_engines.engine import Array
from statecast_engines.pictures import Features, Layouts
from statecast_streaming.core.states.frame_features import FrameFeatures, PatchProbes
from statecast_streaming.core.states.geometry import Box
from statecast_streaming.runtime.verification.boxes import WHOLE_FRAME, scale_box
from statecast_streaming.runtime.verification.keyframes import (
    compute_changed_region,
    compute_keyframe_indices,
    compute_thumbnails,
)
from statecast_streaming.runtime.verification.verifier import BufferedFrame

CLIP_FRAME_COUNT = 8
CLIP_IMAGE_SIZE = 160


@dataclass(frozen=True)
class WindowEncoders:
    """The networks that see a window. Training wraps `encode_clip` in a cache."""

    encode_clip: Callable[[Array], VideoFeatures]
    encode_image: Callable[[Array], Features]
    layouts: Layouts
    patch_probes: PatchProbes


class Window:
    """The features of `region` in `frames`. Each is computed when it is first read, and serves every question."""

    def __init__(self, encoders: WindowEncoders, frames: Sequence[BufferedFrame], region: Box | None = None) -> None:
        self._encoders = encoders
        self._region = region or WHOLE_FRAME
        thumbnails = compute_thumbnails(frames, self._region)
        indices = compute_keyframe_indices(thumbnails, CLIP_FRAME_COUNT)
        self.is_still = bool(indices[0] == indices[-1])
        self._changed_region = compute_changed_region(thumbnails[indices])
        self._keyframes = [frames[index] for index in indices]

    @cached_property
    def video_features(self) -> VideoFeatures:
        """The video model's outputs for the keyframes, cropped to where they differ."""
        size = (CLIP_IMAGE_SIZE, CLIP_IMAGE_SIZE)
        clip = [_resize_box(self._decode_frame(frame), self._changed_region, size) for frame in self._keyframes]
        return self._encoders.encode_clip(np.stack(clip))

    @cached_property
    def first_features(self) -> FrameFeatures:
        """The image encoder's features of the first frame."""
        return self.last_features if self.is_still else self._encode_frame(self._keyframes[0])

    @cached_property
    def last_features(self) -> FrameFeatures:
        """The image encoder's features of the last frame."""
        return self._encode_frame(self._keyframes[-1])

    def _decode_frame(self, frame: BufferedFrame) -> Image.Image:
        image = Image.open(io.BytesIO(frame.jpeg))
        return image.crop(scale_box(self._region, image.size))

    def _encode_frame(self, frame: BufferedFrame) -> FrameFeatures:
        image = self._decode_frame(frame)
        size = self._encoders.layouts.select_image_size(image.width / image.height)
        features = self._encoders.encode_image(_resize_box(image, WHOLE_FRAME, size))
        return self._encoders.patch_probes.project_features(features)


def _resize_box(image: Image.Image, box: Box, size: tuple[int, int]) -> Array:
    return np.asarray(image.resize(size, Image.Resampling.BICUBIC, scale_box(box, image.size)))
