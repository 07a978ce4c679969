"""Creates size-limited FFmpeg decoders, and decodes single images."""

from pathlib import Path

import av
import numpy as np

from statecast_engines.engine import Array
from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.errors import InvalidInput

MAX_PIXEL_COUNT = 8192 * 4352
# With these options, FFmpeg refuses a larger frame before allocating it.
SIZE_LIMIT_OPTIONS = {"max_pixels": str(MAX_PIXEL_COUNT)}
# Keyed by the first two bytes of the file.
IMAGE_CODECS_BY_SIGNATURE = {b"\xff\xd8": "mjpeg", b"\x89P": "png"}
# A client may send only those, but the user's own files may be in these formats too.
FILE_CODECS_BY_SIGNATURE = {
    **IMAGE_CODECS_BY_SIGNATURE,
    **dict.fromkeys((b"II", b"MM"), "tiff"),
    b"BM": "bmp",
    b"RI": "webp",
    b"P5": "pgm",
    b"P6": "ppm",
}
# Keyed by FFmpeg's name for the pixel format.
BITS_PER_PIXEL = {
    **dict.fromkeys(("rgb24", "bgr24"), 24),
    **dict.fromkeys(("rgba", "bgra"), 32),
    **dict.fromkeys(("nv12", "yuv420p"), 12),
    **dict.fromkeys(("yuyv422", "uyvy422"), 16),
    "gray": 8,
}
# Chroma subsampling makes these formats need an even width, or an even height.
EVEN_HEIGHT_FORMATS = frozenset(("nv12", "yuv420p"))
EVEN_WIDTH_FORMATS = EVEN_HEIGHT_FORMATS | {"yuyv422", "uyvy422"}


def create_decoder(codec: str, **options: str) -> av.VideoCodecContext:
    """Return a single-threaded decoder that refuses a frame of more than `MAX_PIXEL_COUNT` pixels."""
    decoder = av.CodecContext.create(codec, "r")
    assert isinstance(decoder, av.VideoCodecContext)
    decoder.thread_count = 1
    decoder.options = {**SIZE_LIMIT_OPTIONS, **options}
    return decoder


def is_damaged(frame: av.VideoFrame) -> bool:
    """Return whether the decoder reported or concealed an error in `frame`."""
    return frame.is_corrupt or bool(frame.decode_error_flags)


def decode_image(content: bytes) -> av.VideoFrame:
    """Decode a JPEG or PNG file. Raises `InvalidInput` if it is damaged, or if its header gives too many pixels."""
    codec = IMAGE_CODECS_BY_SIGNATURE.get(content[:2])
    if codec is None:
        raise InvalidInput("the image is neither JPEG nor PNG")
    return _decode_single_frame(codec, content)


def decode_image_file(path: Path) -> av.VideoFrame:
    """Decode an image file by its content, whatever its suffix. Raises `InvalidInput` if it cannot be read."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InvalidInput(f"the image cannot be opened ({error.strerror})") from error
    codec = FILE_CODECS_BY_SIGNATURE.get(content[:2])
    if codec is None:
        raise InvalidInput("the file is not JPEG, PNG, TIFF, BMP, WebP, PGM or PPM")
    return _decode_single_frame(codec, content)


def _decode_single_frame(codec: str, content: bytes) -> av.VideoFrame:
    decoder = create_decoder(codec, err_detect="explode")
    try:
        frames = decoder.decode(av.Packet(content))
        frames += decoder.decode()
        return frames[0]
    except (av.FFmpegError, IndexError) as error:
        raise InvalidInput(f"the image is damaged, or has more than {MAX_PIXEL_COUNT:,} pixels") from error


def decode_raw_image(raw: api.RawImage) -> av.VideoFrame:
    """Return a frame of uncompressed pixels. Raises `InvalidInput` unless their format, size and length agree."""
    if raw.format not in BITS_PER_PIXEL:
        raise InvalidInput(f"format is {raw.format[:20]!r}, not one of {', '.join(BITS_PER_PIXEL)}")
    size = f"{raw.width} x {raw.height}"
    pixel_count = raw.width * raw.height
    if not 0 < pixel_count <= MAX_PIXEL_COUNT:
        raise InvalidInput(f"a frame has 1 to {MAX_PIXEL_COUNT:,} pixels; got {size}")
    if (raw.format in EVEN_WIDTH_FORMATS and raw.width % 2) or (raw.format in EVEN_HEIGHT_FORMATS and raw.height % 2):
        raise InvalidInput(f"{raw.format} needs an even size; got {size}")
    pixels = np.frombuffer(raw.data, np.uint8)
    expected_length = pixel_count * BITS_PER_PIXEL[raw.format] // 8
    if len(pixels) != expected_length:
        raise InvalidInput(f"{size} of {raw.format} takes {expected_length} bytes, with no padding; got {len(pixels)}")
    return wrap_pixels(pixels, raw.width, raw.height, raw.format)


def wrap_pixels(pixels: Array, width: int, height: int, pixel_format: str) -> av.VideoFrame:
    """Return a frame of `pixels`: contiguous bytes in FFmpeg's `pixel_format`, with no padding."""
    decoder = av.CodecContext.create("rawvideo", "r")
    assert isinstance(decoder, av.VideoCodecContext)
    decoder.width = width
    decoder.height = height
    decoder.pix_fmt = pixel_format
    return decoder.decode(av.Packet(pixels.data))[0]
