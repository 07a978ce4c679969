"""Parses the numbers and times in table cells, in the notations that spreadsheets write."""

import math
import re

from statecast_streaming.errors import InvalidInput

DECIMAL_PATTERN = re.compile(r"[+-]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][+-]?\d+)?")
# One separator before exactly three digits is either a decimal mark or a thousands separator.
AMBIGUOUS_PATTERN = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
GROUPED_PATTERN = re.compile(r"[+-]?[1-9]\d{0,2}(?P<separator>[.,'\s])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
CLOCK_TIME_PATTERN = re.compile(r"(?:(\d{1,6}):(?=[0-5]\d:))?(\d{1,6}):([0-5]\d(?:[.,]\d+)?)")
SECONDS_SUFFIX_PATTERN = re.compile(r"(?<=\d) ?(?:s|secs?|seconds?)$", re.IGNORECASE)


def has_decimal_comma(text: str) -> bool:
    """Return whether `text` is a number whose comma can only be a decimal mark."""
    return "," in text and bool(DECIMAL_PATTERN.fullmatch(text)) and not AMBIGUOUS_PATTERN.fullmatch(text)


def parse_number(text: str, uses_decimal_comma: bool) -> float:
    """Parse a finite number. `uses_decimal_comma` is true if another cell of the table has a decimal comma.

    Raises `InvalidInput` with a phrase that completes "COLUMN is VALUE, ".
    """
    match = AMBIGUOUS_PATTERN.fullmatch(text)
    if match and (match[1] == ",") != uses_decimal_comma:
        integer = text.replace(match[1], "")
        fraction = text + "0"
        raise InvalidInput(f"which is ambiguous; write {integer} or {fraction}")
    if not match and (grouped := GROUPED_PATTERN.fullmatch(text)):
        text = text.replace(grouped["separator"], "")
    value = float(text.replace(",", ".")) if DECIMAL_PATTERN.fullmatch(text) else math.nan
    if not math.isfinite(value):
        raise InvalidInput("not a number such as 12.5")
    return value


def parse_seconds(text: str, uses_decimal_comma: bool) -> float:
    """Parse a non-negative time in seconds, given as a number, M:SS or H:MM:SS. Raises as `parse_number` does."""
    if match := CLOCK_TIME_PATTERN.fullmatch(text):
        return 3600 * int(match[1] or 0) + 60 * int(match[2]) + float(match[3].replace(",", "."))
    if ":" in text:
        raise InvalidInput("not a time such as 65.5, 1:05.5 or 0:01:05.5")
    seconds = parse_number(SECONDS_SUFFIX_PATTERN.sub("", text), uses_decimal_comma)
    if seconds < 0:
        raise InvalidInput("but a time must be at least 0")
    return seconds
