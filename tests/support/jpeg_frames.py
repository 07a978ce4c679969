"""Synthetic frames for verifiers."""

import io

import numpy as np
from PIL import Image

from statecast_streaming.runtime.verification.verifier import BufferedFrame


def render_frames(positions, noise_levels=0):
    """Return a frame for each x of a white square on a grey 320x240 background, four to the second."""
    rng = np.random.default_rng(0)
    frames = []
    for index, x in enumerate(positions):
        pixels = rng.normal(100, noise_levels, (240, 320, 3)).clip(0, 255).astype(np.uint8)
        pixels[20:60, x : x + 40] = 255
        buffer = io.BytesIO()
        Image.fromarray(pixels).save(buffer, "JPEG", quality=85)
        frames.append(BufferedFrame(index / 4, buffer.getvalue()))
    return frames
