"""Reads the NAL unit headers of H.264 and H.265 in the byte stream format of Annex B."""

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

START_CODE = b"\0\0\1"
# VPS, SPS, PPS, the access unit delimiter and prefix SEI (H.265, table 7-1).
HEVC_HEADER_TYPES = frozenset((32, 33, 34, 35, 39))
# Enough for the fields that are read here, which come first in their NAL units.
MAX_HEADER_BYTES = 16
MAX_PARAMETER_SET_ID = 255
MAX_PARAMETER_SET_BYTES = 4096
# `slice_type` modulo 5 (H.264, table 7-6).
B_SLICE_TYPE = 1


class NalType(IntEnum):
    """Values of `nal_unit_type` (H.264, table 7-1)."""

    SLICE = 1
    IDR_SLICE = 5
    SEI = 6
    SPS = 7
    PPS = 8
    DELIMITER = 9


H264_HEADER_TYPES = frozenset((NalType.SEI, NalType.SPS, NalType.PPS, NalType.DELIMITER))
# Bytes before the id, with the NAL unit header. An SPS starts with its profile, constraints and level.
PARAMETER_SET_ID_OFFSETS: dict[int, int] = {NalType.SPS: 4, NalType.PPS: 1}


def has_only_headers(codec: str, data: bytes) -> bool:
    """Return whether `data` is parameter sets or SEI with no picture. `codec` is FFmpeg's name for the decoder."""
    if codec == "h264":
        nal_types = {_get_nal_type(nal_unit) for nal_unit in _split_nal_units(data)}
        return bool(nal_types) and nal_types <= H264_HEADER_TYPES
    if codec == "hevc":
        nal_types = {nal_unit[0] >> 1 for nal_unit in _split_nal_units(data)}
        return bool(nal_types) and nal_types <= HEVC_HEADER_TYPES
    return False


class AccessUnit(NamedTuple):
    """One frame of H.264."""

    data: bytes
    is_playable: bool
    """A player that starts at any keyframe, and has no lookahead, can decode it from the playable frames alone."""
    is_keyframe: bool = False


class H264Normalizer:
    """Gives each keyframe of one H.264 stream its SPS and PPS, and finds the frames that depend on reordering."""

    def __init__(self) -> None:
        self._parameter_sets: dict[tuple[int, int], bytes] = {}
        self._is_playable = False

    def normalize_frame(self, data: bytes) -> AccessUnit:
        """Return the next frame, which decodes as `data` does. Call it for every frame, in decoding order.

        A frame is not playable before the first complete keyframe, or from a B-frame until the next keyframe.
        """
        nal_units = _split_nal_units(data)
        nal_types = set(map(_get_nal_type, nal_units))
        for nal_unit in nal_units:
            self._store_parameter_set(nal_unit)
        if NalType.IDR_SLICE in nal_types:
            self._is_playable = {nal_type for nal_type, _ in self._parameter_sets} == {NalType.SPS, NalType.PPS}
            if self._is_playable and not {NalType.SPS, NalType.PPS} <= nal_types:
                data = self._insert_parameter_sets(nal_units)
        elif NalType.SLICE not in nal_types:
            return AccessUnit(data, is_playable=False)
        elif any(map(_is_b_slice, nal_units)):
            self._is_playable = False
        return AccessUnit(data, self._is_playable, is_keyframe=NalType.IDR_SLICE in nal_types)

    def _store_parameter_set(self, nal_unit: bytes) -> None:
        nal_type = _get_nal_type(nal_unit)
        if nal_type in PARAMETER_SET_ID_OFFSETS:
            set_id = next(_read_golomb_codes(nal_unit, PARAMETER_SET_ID_OFFSETS[nal_type]), None)
            if set_id is not None and set_id <= MAX_PARAMETER_SET_ID and len(nal_unit) <= MAX_PARAMETER_SET_BYTES:
                self._parameter_sets[nal_type, set_id] = nal_unit

    def _insert_parameter_sets(self, nal_units: list[bytes]) -> bytes:
        """A delimiter must stay first, and an SPS must precede the PPS and SEI that refer to it."""
        delimiters = [nal_unit for nal_unit in nal_units if _get_nal_type(nal_unit) == NalType.DELIMITER]
        parameter_sets = [nal_unit for _, nal_unit in sorted(self._parameter_sets.items())]
        others = [nal_unit for nal_unit in nal_units if nal_unit not in delimiters + parameter_sets]
        return b"".join(b"\0" + START_CODE + nal_unit for nal_unit in delimiters + parameter_sets + others)


def _split_nal_units(data: bytes) -> list[bytes]:
    """No NAL unit ends in a zero byte, so those belong to the next start code."""
    nal_units = (part.rstrip(b"\0") for part in data.split(START_CODE)[1:])
    return [nal_unit for nal_unit in nal_units if nal_unit]


def _get_nal_type(nal_unit: bytes) -> int:
    return nal_unit[0] & 0x1F


def _is_b_slice(nal_unit: bytes) -> bool:
    if _get_nal_type(nal_unit) != NalType.SLICE:
        return False
    codes = _read_golomb_codes(nal_unit, 1)
    next(codes, None)  # first_mb_in_slice
    return next(codes, 0) % 5 == B_SLICE_TYPE


def _read_golomb_codes(nal_unit: bytes, byte_offset: int) -> Iterator[int]:
    """Yield the unsigned Exp-Golomb codes (H.264, 9.1) from `byte_offset` on."""
    payload = nal_unit[:MAX_HEADER_BYTES].replace(b"\0\0\3", b"\0\0")[byte_offset:]
    bits = "".join(f"{byte:08b}" for byte in payload)
    while (zero_count := bits.find("1")) >= 0:
        code_length = 2 * zero_count + 1
        yield int(bits[:code_length], 2) - 1
        bits = bits[code_length:]
