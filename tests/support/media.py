"""Images and videos for the fake models.

The fake state model reads a frame's grey level as its phase, so a test describes a video with a script: a string with
one letter for each sample. `_` is background, `i` initial, `t` transitioning, `E` end and `?` undecided.
"""

import io
from fractions import Fraction

import av
import numpy as np
from PIL import Image

PHASE_LETTERS = "_itE?"
GREY_LEVEL_STEP = 50
SAMPLES_PER_SECOND = 4


def create_phase_image(letter, width=32, height=16):
    """Return a uniform RGB image that the fake state model reads as the phase `letter`."""
    grey_level = GREY_LEVEL_STEP * PHASE_LETTERS.index(letter) + GREY_LEVEL_STEP // 2
    return np.full((height, width, 3), grey_level, np.uint8)


def encode_jpeg(image):
    frame = av.VideoFrame.from_ndarray(image, format="rgb24")
    encoder = av.CodecContext.create("mjpeg", "w")
    encoder.width = frame.width
    encoder.height = frame.height
    encoder.pix_fmt = "yuvj420p"
    encoder.time_base = Fraction(1)
    return bytes(encoder.encode(frame.reformat(format="yuvj420p"))[0])


def encode_png(image):
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "png")
    return buffer.getvalue()


def encode_h264(images, fps=20, **options):
    """Return the packets in decoding order. `options` are libx264's."""
    encoder = av.CodecContext.create("libx264", "w")
    encoder.height, encoder.width = images[0].shape[:2]
    encoder.pix_fmt = "yuv420p"
    encoder.time_base = Fraction(1, fps)
    encoder.thread_count = 1
    encoder.options = options
    packets = []
    for index, image in enumerate(images):
        frame = av.VideoFrame.from_ndarray(image, format="rgb24")
        frame.pts = index
        packets += encoder.encode(frame)
    return packets + encoder.encode(None)


def write_video(path, images, fps, codec="libx264", rotation=0):
    """Write one frame for each image, and return `path`. `rotation` is the display rotation in degrees."""
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate=fps)
        stream.cctx.height, stream.cctx.width = images[0].shape[:2]
        stream.cctx.pix_fmt = "yuv420p"
        if rotation:
            stream.set_display_rotation(rotation)
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), format="rgb24")
            frame.pts = index
            frame.time_base = Fraction(1, fps)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_scripted_video(path, script, fps=20, codec="libx264"):
    """Write a video in which each letter of `script` lasts one sample, and return `path`."""
    frame_count = len(script) * fps // SAMPLES_PER_SECOND
    letters = [script[index * SAMPLES_PER_SECOND // fps] for index in range(frame_count)]
    return write_video(path, [create_phase_image(letter, 128, 64) for letter in letters], fps, codec)
