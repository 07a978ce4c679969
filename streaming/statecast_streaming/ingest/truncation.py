"""Detects from a container's framing that its file is truncated. FFmpeg reports most truncations as a normal end."""

import io
import mmap
import re
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import BinaryIO

# The position of the sync byte in each size of transport stream packet.
TS_SYNC_POSITIONS_BY_PACKET_SIZE = {188: 0, 192: 4, 204: 0}
TS_SYNC_BYTE = 0x47
TS_PROBE_BYTES = 2048
VIDEO_PES_START_CODE = re.compile(rb"\x00\x00\x01[\xe0-\xef]")
# An interlaced frame may take two PES packets.
MAX_PES_COUNT_PER_FRAME = 2
# The length in the header of an AVI file that was written to a pipe.
RIFF_UNKNOWN_LENGTH = 2**32 - 1
FLV_TAG_HEADER_BYTES = 11
MP4_BOX_HEADER_BYTES = 8
MP4_MEDIA_BOX_TYPES = (b"mdat", b"moof")
MATROSKA_SEGMENT_ID = 0x18538067
# Cluster, BlockGroup and SimpleBlock.
MATROSKA_MEDIA_IDS = (0x1F43B675, 0xA0, 0xA3)


def has_video_after(path: Path, position: int) -> bool:
    """Return whether a transport stream holds video beyond the frame that starts at the byte `position`.

    FFmpeg drops the packets of a program that first appears after the file was opened, and reports nothing.
    """
    if not position or not path.is_file():
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        excess_start_codes = islice(VIDEO_PES_START_CODE.finditer(content, position), MAX_PES_COUNT_PER_FRAME, None)
        has_video = any(excess_start_codes)
        del excess_start_codes  # The mapping cannot be closed while an iterator refers to it.
    return has_video


def is_truncated(path: Path, container_format: str) -> bool:
    """Return whether the file ends inside a packet or element. False unless `TRUNCATION_CHECKS` has its format."""
    check_file = TRUNCATION_CHECKS.get(container_format)
    if check_file is None or not path.is_file():
        return False
    with path.open("rb") as file:
        file_size = file.seek(0, io.SEEK_END)
        file.seek(0)
        return check_file(file, file_size)


def _is_transport_stream_truncated(file: BinaryIO, file_size: int) -> bool:
    """The file is a sequence of packets of one size, which the spacing of the sync bytes reveals."""
    head = file.read(TS_PROBE_BYTES)
    return any(
        file_size % packet_size != 0
        for packet_size, sync_position in TS_SYNC_POSITIONS_BY_PACKET_SIZE.items()
        if set(head[sync_position::packet_size]) == {TS_SYNC_BYTE}
    )


def _is_avi_truncated(file: BinaryIO, file_size: int) -> bool:
    """The file is a sequence of RIFF chunks, each of which starts with its length."""
    while (header := file.read(8)).startswith(b"RIFF"):
        length = int.from_bytes(header[4:], "little")
        if length != RIFF_UNKNOWN_LENGTH:
            chunk_end = file.seek(length, io.SEEK_CUR)
            if chunk_end > file_size:
                return True
    return False


def _is_flv_truncated(file: BinaryIO, file_size: int) -> bool:
    """Each tag is followed by its size, so the last four bytes must lead back to a tag header that agrees."""
    file.seek(file_size - 4)
    tag_size = int.from_bytes(file.read(4))
    file.seek(max(0, file_size - 4 - tag_size))
    payload_size = int.from_bytes(file.read(4)[1:])
    return payload_size != tag_size - FLV_TAG_HEADER_BYTES


def _is_mp4_truncated(file: BinaryIO, file_size: int) -> bool:
    """The file is a sequence of boxes. Only a media box counts, as cameras append data that is in no box."""
    while len(header := file.read(MP4_BOX_HEADER_BYTES)) == MP4_BOX_HEADER_BYTES:
        box_start = file.tell() - MP4_BOX_HEADER_BYTES
        box_size = int.from_bytes(header[:4])
        if box_size == 1:  # A 64-bit size follows.
            box_size = int.from_bytes(file.read(8))
        if box_size < MP4_BOX_HEADER_BYTES:
            return False
        if box_start + box_size > file_size:
            return header[4:] in MP4_MEDIA_BOX_TYPES
        file.seek(box_start + box_size)
    return False


def _is_matroska_truncated(file: BinaryIO, file_size: int) -> bool:
    """The file is a tree of EBML elements, each of which starts with its id and its length."""
    while element_id := _read_variable_integer(file):
        encoded_length = _read_variable_integer(file)
        if not encoded_length:
            return element_id in MATROSKA_MEDIA_IDS
        length_marker = 1 << (encoded_length.bit_length() - 1)
        length = encoded_length - length_marker
        # All ones is an unknown length, which browsers write. The element's children are then read next.
        if length == length_marker - 1:
            continue
        element_end = file.seek(min(length, file_size), io.SEEK_CUR)
        if element_end > file_size:
            return element_id == MATROSKA_SEGMENT_ID or element_id in MATROSKA_MEDIA_IDS
    return False


def _read_variable_integer(file: BinaryIO) -> int:
    """Return an EBML integer with its length marker (RFC 8794 section 4), or 0 if it is invalid or incomplete."""
    first_byte = file.read(1)
    remaining_count = 8 - int.from_bytes(first_byte).bit_length()
    if remaining_count == 8:
        return 0
    remaining_bytes = file.read(remaining_count)
    return int.from_bytes(first_byte + remaining_bytes) if len(remaining_bytes) == remaining_count else 0


# Keyed by the name of FFmpeg's demuxer.
TRUNCATION_CHECKS: dict[str, Callable[[BinaryIO, int], bool]] = {
    "mpegts": _is_transport_stream_truncated,
    "avi": _is_avi_truncated,
    "flv": _is_flv_truncated,
    "mov,mp4,m4a,3gp,3g2,mj2": _is_mp4_truncated,
    "matroska,webm": _is_matroska_truncated,
}
