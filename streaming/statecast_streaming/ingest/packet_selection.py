"""Drops the packets that no sample depends on, before they are decoded."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, pairwise
from typing import Any, NamedTuple

import av

from statecast_streaming.ingest.sampling import Sampler
from statecast_streaming.ingest.skipped_frames import SkippedFrames

MAX_BUFFERED_PACKET_COUNT = 300
# Cutting a longer group saves little, and the keyframes of an intra-refresh stream do need the frames before them.
MAX_CUT_GROUP_LENGTH = 16

type Packet = av.Packet[Any]


class Span(NamedTuple):
    """Seconds from the start of a stream. The end is exclusive."""

    start_offset: float
    end_offset: float

    def contains_offset(self, offset: float) -> bool:
        """Return whether `offset` is in the span."""
        return self.start_offset <= offset < self.end_offset


class SelectedPacket(NamedTuple):
    """A packet to send to the decoder."""

    packet: Packet
    is_only_reference: bool = False
    """Its frame is needed only if another frame is predicted from it."""


def select_packets(
    packets: Iterable[Packet],
    span: Span,
    rate: float,
    get_offset: Callable[[Packet], float | None],
    skipped_frames: SkippedFrames,
) -> Iterator[SelectedPacket]:
    """Yield the packets that are needed to decode the frames of `span` that are due at `rate`, and its last frame.

    A short group of pictures is cut after its last such frame. Every packet is yielded from the first group that is
    incomplete or out of order, and once the decoder has added to `skipped_frames`, so that the next readable frame
    replaces a damaged one. `get_offset` returns a packet's presentation time.
    """
    sampler = Sampler(rate)
    previous_offset = -math.inf
    remainder: list[Packet] = []  # The rest of the latest group, which is needed only if it ends the span.
    groups = _split_groups(packets)
    for group in groups:
        offsets = [offset for offset in map(get_offset, group) if offset is not None]
        is_complete = group[0].is_keyframe and len(group) < MAX_BUFFERED_PACKET_COUNT
        is_ordered = len(set(offsets)) == len(group) and min(offsets) > previous_offset
        if not is_complete or not is_ordered or skipped_frames.count:
            yield from map(SelectedPacket, chain(remainder, group, chain.from_iterable(groups)))
            return
        previous_offset = max(offsets)
        # The indices of the span's frames, in presentation order. An edit list discards the frames that it trims.
        indices = sorted(range(len(group)), key=offsets.__getitem__)
        indices = [index for index in indices if span.contains_offset(offsets[index]) and not group[index].is_discard]
        if not indices:
            continue
        due_indices = {index for index in indices if sampler.accept_if_due(offsets[index]) is not None}
        cut_index = max(due_indices, default=-1) + 1 if len(group) <= MAX_CUT_GROUP_LENGTH else len(group)
        for index, packet in enumerate(group[:cut_index]):
            yield SelectedPacket(packet, is_only_reference=index not in due_indices and index != indices[-1])
        remainder = group[cut_index:]
    yield from map(SelectedPacket, remainder)


def _split_groups(packets: Iterable[Packet]) -> Iterator[list[Packet]]:
    """Yield closed groups of pictures. One that reaches `MAX_BUFFERED_PACKET_COUNT` is yielded in parts."""
    group: list[Packet] = []
    for packet, next_packet in pairwise(chain(packets, [None])):
        assert packet is not None
        # A frame that is decoded after a keyframe but shown before it may refer to the previous group.
        is_closed = packet.is_keyframe and (next_packet is None or (next_packet.pts or 0) > (packet.pts or 0))
        if group and (is_closed or len(group) == MAX_BUFFERED_PACKET_COUNT):
            yield group
            group = []
        group.append(packet)
    if group:
        yield group
