"""Validates a publisher's SDP before aiortc reads it, and extends the answer that aiortc writes."""

import ipaddress
import re

from aiortc import RTCIceCandidate
from aiortc.sdp import candidate_from_sdp

from statecast_streaming.errors import InvalidInput
from statecast_streaming.settings import is_loopback

MAX_MEDIA_SECTION_COUNT = 8
CANDIDATE_LINE_PATTERN = re.compile(r"^a=(?:candidate:(.*)|end-of-candidates.*)\n?", re.MULTILINE)
DIRECTION_PATTERN = re.compile(r"^a=(sendonly|sendrecv|recvonly|inactive)\r?$", re.MULTILINE)
# In kbit/s. Chromium's default is 300, at which it scales down its first half minute of video.
START_BITRATE_HINT = "x-google-start-bitrate=1500"


def sanitize_offer(offer: str) -> str:
    """Return `offer` with no candidates and with a direction in each media section. Raises `InvalidInput`.

    aiortc would resolve and contact whatever host a candidate names.
    """
    if not offer.startswith("v=0"):
        raise InvalidInput("the offer is not SDP: it must start with v=0")
    without_candidates = CANDIDATE_LINE_PATTERN.sub("", offer)
    session_section, *media_sections = re.split(r"^(?=m=)", without_candidates, flags=re.MULTILINE)
    if len(media_sections) > MAX_MEDIA_SECTION_COUNT:
        raise InvalidInput(f"the offer has more than {MAX_MEDIA_SECTION_COUNT} media sections")
    if "\na=fingerprint:" not in offer:
        raise InvalidInput("the offer is malformed: it has no DTLS fingerprint")
    # RFC 8866 section 6.7: a media section with no direction takes the session's, or else sendrecv.
    session_direction = DIRECTION_PATTERN.search(session_section)
    default_direction = session_direction[1] if session_direction else "sendrecv"
    return session_section + "".join(_add_missing_direction(section, default_direction) for section in media_sections)


def add_bitrate_hint(answer: str) -> str:
    """Return `answer` with `START_BITRATE_HINT` in the format parameters of VP8 and H.264."""
    answer = re.sub(
        r"^a=rtpmap:(\d+) VP8[^\r\n]*", rf"\g<0>\r\na=fmtp:\1 {START_BITRATE_HINT}", answer, flags=re.MULTILINE
    )
    return re.sub(r"^a=fmtp:.*profile-level-id[^\r\n]*", rf"\g<0>;{START_BITRATE_HINT}", answer, flags=re.MULTILINE)


def parse_contactable_candidate(line: str, local_address: str) -> RTCIceCandidate | None:
    """Return the candidate if it is a literal UDP address that a publisher could have. No name is ever resolved.

    `line` is the value of an `a=candidate:` attribute. Loopback is accepted only if `local_address` is loopback too.
    """
    try:
        candidate = candidate_from_sdp(line)
        address = ipaddress.ip_address(candidate.ip)
    except AssertionError, ValueError, IndexError:
        return None
    address = getattr(address, "ipv4_mapped", None) or address
    if address.is_multicast or address.is_link_local or address.is_unspecified:
        return None
    if address.is_loopback and not is_loopback(local_address):
        return None
    is_usable = candidate.protocol.lower() == "udp" and candidate.component == 1 and 0 < candidate.port < 2**16
    return candidate if is_usable else None


def _add_missing_direction(media_section: str, direction: str) -> str:
    if DIRECTION_PATTERN.search(media_section):
        return media_section
    return media_section.replace("\n", f"\na={direction}\r\n", 1)
