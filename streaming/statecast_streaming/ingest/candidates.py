"""Computes embeddings of the images, clips and vectors that a client submits for ranking. All are untrusted input."""

import io
from collections.abc import Iterator, Sequence
from itertools import islice

import av
import numpy as np

from statecast_engines.encoder import Encoder
from statecast_engines.engine import Array, Float32Array, l2_normalize
from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.decoding import MAX_PIXEL_COUNT, SIZE_LIMIT_OPTIONS, decode_image
from statecast_streaming.ingest.files import get_pixel_aspect
from statecast_streaming.ingest.scaling import Scaler

MAX_CANDIDATE_COUNT = 1024
MAX_ENCODED_CANDIDATE_COUNT = 32
MAX_CLIP_FRAME_COUNT = 9000
MAX_DECODED_PIXEL_COUNT = 8 * 10**9
# A clip is represented by the middle frame of each of its thirds.
CLIP_SAMPLE_FRACTIONS = (1 / 6, 1 / 2, 5 / 6)
# Formats such as playlists name other files. These formats do not, and with no protocol none could be opened.
CONTAINER_OPTIONS = {"format_whitelist": "mov,matroska", "protocol_whitelist": "none", "max_streams": "16"}
DECODER_OPTIONS = {"codec_whitelist": "h264,hevc,vp8,vp9,libdav1d,mpeg4,mjpeg,prores", **SIZE_LIMIT_OPTIONS}
NO_FRAME_MESSAGE = "the clip holds no frame that can be decoded"

type VideoPacket = av.Packet[av.VideoStream]


def parse_embedding(values: Sequence[float], channel_count: int, name: str) -> Float32Array:
    """Return `values` as a unit vector. Raises `InvalidInput`, whose message calls them `name`."""
    if len(values) != channel_count:
        raise InvalidInput(f"{name} has {len(values)} numbers, but this encoder's have {channel_count}")
    vector = np.array(values, np.float64)
    if not (np.isfinite(vector).all() and vector.any()):
        raise InvalidInput(f"{name} must be finite, and not all zero")
    # Scaling first keeps the norm from overflowing or underflowing.
    return l2_normalize(vector / np.abs(vector).max())


class CandidateEncoder:
    """Encodes the candidates of one request, whose clips share a budget of `MAX_DECODED_PIXEL_COUNT`."""

    def __init__(self, encoder: Encoder, channel_count: int, max_id_length: int) -> None:
        self._encoder = encoder
        self._channel_count = channel_count
        self._max_id_length = max_id_length
        self._decoded_pixel_count = 0

    def compute_embeddings(self, candidates: Sequence[api.Candidate]) -> Float32Array:
        """Return unit vectors with the axes (candidate, channel). Raises `InvalidInput` with the candidate's index."""
        if not 0 < len(candidates) <= MAX_CANDIDATE_COUNT:
            raise InvalidInput(f"give 1 to {MAX_CANDIDATE_COUNT} candidates; got {len(candidates)}")
        encoded_count = sum(candidate.WhichOneof("content") in ("image", "clip") for candidate in candidates)
        if encoded_count > MAX_ENCODED_CANDIDATE_COUNT:
            raise InvalidInput(
                f"give at most {MAX_ENCODED_CANDIDATE_COUNT} images and clips; send the rest as embeddings"
            )
        embeddings = []
        for index, candidate in enumerate(candidates):
            try:
                embeddings.append(self._compute_embedding(candidate))
            except InvalidInput as error:
                raise InvalidInput(f"candidate {index}: {error}") from error
        return np.stack(embeddings)

    def _compute_embedding(self, candidate: api.Candidate) -> Float32Array:
        if len(candidate.id) > self._max_id_length:
            raise InvalidInput(f"an id takes at most {self._max_id_length} characters")
        match candidate.WhichOneof("content"):
            case "embedding":
                return parse_embedding(candidate.embedding.values, self._channel_count, "the embedding")
            case "image":
                images = [Scaler(self._encoder.layouts).convert_frame(decode_image(candidate.image))]
            case "clip":
                try:
                    images = list(self._sample_clip(candidate.clip))
                except (av.FFmpegError, OSError, ValueError) as error:
                    expected = f"MP4, QuickTime, WebM or Matroska video of at most {MAX_PIXEL_COUNT:,} pixels a frame"
                    raise InvalidInput(f"the clip is damaged, or is not {expected}") from error
            case _:
                raise InvalidInput("give an image, a clip or an embedding")
        return l2_normalize(np.mean([self._encoder.encode_images([image])[0].embedding for image in images], axis=0))

    def _sample_clip(self, content: bytes) -> Iterator[Array]:
        """Yield the image at each of `CLIP_SAMPLE_FRACTIONS`, decoding only from the keyframe before it."""
        # Opening a container decodes its first frames, so the decoder's limits apply here too.
        with av.open(io.BytesIO(content), "r", options=CONTAINER_OPTIONS | DECODER_OPTIONS) as container:
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream):
                raise InvalidInput("the clip holds no video")
            # The demuxer ends with an empty packet, and one more reveals that the clip is too long.
            packets = list(islice(container.demux(stream), MAX_CLIP_FRAME_COUNT + 2))[:-1]
            if len(packets) > MAX_CLIP_FRAME_COUNT:
                raise InvalidInput(f"a clip has at most {MAX_CLIP_FRAME_COUNT} frames")
            display_order = [index for index, packet in enumerate(packets) if not packet.is_discard]
            display_order.sort(key=lambda index: packets[index].pts or 0)
            decoder = stream.cctx
            if not display_order or decoder is None:
                raise InvalidInput(NO_FRAME_MESSAGE)
            decoder.thread_count = 1
            decoder.options = dict(DECODER_OPTIONS)
            scaler = Scaler(self._encoder.layouts, get_pixel_aspect(container))
            for fraction in CLIP_SAMPLE_FRACTIONS:
                end_index = display_order[int(fraction * len(display_order))] + 1
                keyframe_index = max((index for index in range(end_index) if packets[index].is_keyframe), default=0)
                yield scaler.convert_frame(self._decode_last_packet(decoder, packets[keyframe_index:end_index]))

    def _decode_last_packet(self, decoder: av.VideoCodecContext, packets: Sequence[VideoPacket]) -> av.VideoFrame:
        """Decode `packets` and return the last one's frame, which need not be the last to leave the decoder."""
        target_pts = packets[-1].pts or 0
        closest_frame: av.VideoFrame | None = None
        for index, packet in enumerate([*packets, None]):  # None drains the decoder.
            # The frame size can change in mid-stream, so the remaining cost is estimated again for each packet.
            frame_pixel_count = decoder.width * decoder.height
            if self._decoded_pixel_count + frame_pixel_count * (len(packets) - index) > MAX_DECODED_PIXEL_COUNT:
                raise InvalidInput(f"the clips need over {MAX_DECODED_PIXEL_COUNT:,} pixels decoded; send smaller ones")
            frames = decoder.decode(packet)
            if closest_frame is not None:
                frames.insert(0, closest_frame)
            closest_frame = min(frames, key=lambda frame: abs((frame.pts or 0) - target_pts), default=None)
            self._decoded_pixel_count += frame_pixel_count
        decoder.flush_buffers()
        if closest_frame is None:
            raise InvalidInput(NO_FRAME_MESSAGE)
        return closest_frame
