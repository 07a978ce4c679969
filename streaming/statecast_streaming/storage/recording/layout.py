"""The recording format: its MCAP topics and metadata records, and how a frame's features are stored."""

import numpy as np

from statecast_engines.engine import Float32Array, l2_normalize
from statecast_engines.pictures import Features, Grid
from statecast_proto.v1.storage_pb2 import AnalysedFrame
from statecast_streaming.storage.feature_codec import FeatureCodec, decompress_patches

FORMAT_VERSION = 2
FILE_SUFFIX = ".mcap"
# The `library` of the MCAP header, which distinguishes a recording from a ROS bag.
LIBRARY_NAME = "statecast"
START_METADATA_NAME = "statecast"
END_METADATA_NAME = "statecast.end"
# In the start record: the verifier's name, which is empty or absent if the server had none.
VERIFIER_KEY = "verifier"
# In the start record: "True" if the server accepted text that the parser refuses.
ANY_TEXT_KEY = "accepts_any_text"
# In the end record: why the recording stopped before its stream did, or the empty string.
STOP_CAUSE_KEY = "cut_short"

VIDEO_TOPIC = "/camera/video"
IMAGES_TOPIC = "/camera/images"
RAW_TOPIC = "/camera/raw"
# The frames that would be invalid on those three topics, whose schemas are Foxglove's.
SOURCE_TOPIC = "/statecast/source"
IMAGE_TOPICS = (VIDEO_TOPIC, IMAGES_TOPIC, RAW_TOPIC, SOURCE_TOPIC)
FRAMES_TOPIC = "/statecast/frames"
COMMANDS_TOPIC = "/statecast/commands"
EVENTS_TOPIC = "/statecast/events"

EMBEDDING_DTYPE = np.dtype("<f4")


def store_features(frame: AnalysedFrame, features: Features, codec: FeatureCodec | None) -> None:
    """Put `features` into `frame`. With no `codec` the patches are stored as int8, which is seven times larger."""
    frame.columns, frame.rows = features.grid
    frame.embedding = features.embedding.astype(EMBEDDING_DTYPE).tobytes()
    if codec:
        frame.compressed_features = codec.compress_patches(features.meaning, features.appearance)
    else:
        frame.meaning = _quantise_rows(features.meaning)
        frame.appearance = _quantise_rows(features.appearance)


def load_features(frame: AnalysedFrame) -> Features:
    """Read the features of a frame of any recording format. Raises `ValueError` if they are damaged."""
    patch_count = frame.columns * frame.rows
    if frame.compressed_features:
        meaning, appearance = decompress_patches(frame.compressed_features, patch_count)
    else:
        meaning = _dequantise_rows(frame.meaning, patch_count)
        appearance = _dequantise_rows(frame.appearance, patch_count)
    embedding = np.frombuffer(frame.embedding, EMBEDDING_DTYPE)
    return Features(embedding, meaning, appearance, Grid(frame.columns, frame.rows))


def _quantise_rows(rows: Float32Array) -> bytes:
    """Scale each row to the range of int8. The rows are unit vectors, so the scale need not be stored."""
    scale = 127 / np.maximum(abs(rows).max(1, keepdims=True), 1e-9)
    return bytes(np.rint(rows * scale).astype(np.int8).tobytes())


def _dequantise_rows(content: bytes, row_count: int) -> Float32Array:
    return l2_normalize(np.frombuffer(content, np.int8).reshape(row_count, -1).astype(np.float32))
