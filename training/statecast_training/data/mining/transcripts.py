"""Reads SRT and WebVTT files as sentences.

The parser accepts hand-edited files. pysubs2 1.9, webvtt-py 1.0 and srt 3.5 each read some of them wrongly, without
an error: they return notes, cue numbers or timing lines as speech, or drop cues.
"""

import html
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from statecast_streaming.errors import InvalidInput
from statecast_streaming.storage.tables import read_text

_TIME = r"(?:(\d+):)?(\d{1,2}):(\d{2})(?:[.,](\d{1,3}))?"
# Word processors replace the hyphens of an arrow with a dash, or all of it with one character.
_ARROW = r"(?:[-\u2013\u2014] ?>|\u2192)"
TIMING_PATTERN = re.compile(rf"{_TIME}\s*-?{_ARROW}\s*{_TIME}(?:\s|$)")
# A line that is meant as a timing, even if it is malformed. It must never be read as speech.
TIMING_CANDIDATE_PATTERN = re.compile(rf"\d.*-->|-?\d+:\d\d[\d:.,]*\s*-?{_ARROW}")
# Terminal colour codes, control characters, tags, SubStation overrides, and sounds such as [Music].
MARKUP_PATTERN = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1b]|<[^<>]*>|\{\\[^{}]*\}|\[[^\[\]]*\]")
# Automatic captions have no full stops, so a sentence also ends at a pause or at a word limit.
MIN_PAUSE_SECONDS = 1.5
MAX_SENTENCE_WORD_COUNT = 20


class Sentence(NamedTuple):
    """Spoken text, with its offsets in seconds from the start of the video."""

    start_offset: float
    end_offset: float
    text: str


def find_transcripts(videos: Sequence[Path]) -> dict[Path, Path]:
    """Return the transcript beside each video that has one, preferring NAME.srt to NAME.en.vtt to NAME.de.vtt."""
    candidates = []  # The lowest rank is preferred.
    for directory in {video.parent for video in videos}:
        for path in directory.iterdir():
            if path.suffix.lower() not in (".srt", ".vtt"):
                continue
            candidates.append((0, directory, path.stem.lower(), path))
            if match := re.fullmatch(r"(?P<stem>.+)\.(?P<language>[a-z]{2,3})(-\w+)?", path.stem.lower()):
                rank = 1 if match["language"] in ("en", "eng") else 2
                candidates.append((rank, directory, match["stem"], path))
    best_paths = {(directory, stem): path for _, directory, stem, path in sorted(candidates, reverse=True)}
    keys = {video: (video.parent, video.stem.lower()) for video in videos}
    return {video: best_paths[key] for video, key in keys.items() if key in best_paths}


def read_sentences(path: Path) -> list[Sentence]:
    """Return the file's cues in order, joined into sentences. Raises `InvalidInput` for an invalid file."""
    sentences: list[Sentence] = []
    for cue in sorted(_read_cues(path), key=lambda cue: cue.start_offset):
        if sentences and _is_continued_by(sentences[-1], cue):
            previous = sentences[-1]
            sentences[-1] = Sentence(previous.start_offset, cue.end_offset, f"{previous.text} {cue.text}")
        else:
            sentences.append(cue)
    return sentences


def _is_continued_by(sentence: Sentence, cue: Sentence) -> bool:
    return (
        sentence.text[-1] not in ".!?"
        and cue.start_offset - sentence.end_offset < MIN_PAUSE_SECONDS
        and sentence.text.count(" ") < MAX_SENTENCE_WORD_COUNT
    )


def _read_cues(path: Path) -> Iterator[Sentence]:
    lines = [line.strip() for line in read_text(path).split("\n")]
    timing_indices = [index for index, line in enumerate(lines) if TIMING_CANDIDATE_PATTERN.match(line)]
    if not timing_indices:
        raise InvalidInput(f"{path} is not SRT or WebVTT: it has no line such as 00:01:02,500 --> 00:01:04,000")
    previous_line = ""
    previous_end_offset = 0.0
    for index, next_index in pairwise([*timing_indices, len(lines)]):
        timing = TIMING_PATTERN.match(lines[index])
        if not timing:
            raise InvalidInput(f"{path}, line {index + 1}: {lines[index][:60]!r} is not a pair of times")
        start_offset = _parse_timestamp(*timing.groups()[:4])
        end_offset = _parse_timestamp(*timing.groups()[4:])
        if end_offset < start_offset:
            raise InvalidInput(f"{path}, line {index + 1}: the caption ends before it starts")
        speech_lines = _extract_speech_lines(lines[index + 1 : next_index], is_last_cue=next_index == len(lines))
        # Rolling captions show each line again above the next. After a pause, the same line was spoken again.
        is_rolling = speech_lines[:1] == [previous_line] and start_offset - previous_end_offset < MIN_PAUSE_SECONDS
        new_lines = speech_lines[1:] if is_rolling else speech_lines
        if new_lines:
            yield Sentence(start_offset, end_offset, " ".join(new_lines))
            previous_line = new_lines[-1]
        previous_end_offset = end_offset


def _extract_speech_lines(lines: list[str], *, is_last_cue: bool) -> list[str]:
    """Return the `lines` between two timings without markup, WebVTT notes, and the next cue's number or identifier."""
    blocks = [block.split("\n") for block in re.split(r"\n\n+", "\n".join(lines).strip())]
    ends_with_number = blocks[-1][-1].isdecimal()
    ends_with_identifier = len(blocks) > 1 and lines[-1] != ""
    if not is_last_cue and (ends_with_number or ends_with_identifier):
        blocks[-1].pop()
    cue_lines = (line for block in blocks if block and not re.match(r"(NOTE|STYLE)\b", block[0]) for line in block)
    plain_lines = (" ".join(html.unescape(MARKUP_PATTERN.sub("", line)).split()) for line in cue_lines)
    return [line for line in plain_lines if line]


def _parse_timestamp(hours: str | None, minutes: str, seconds: str, fraction: str | None) -> float:
    return 3600 * int(hours or 0) + 60 * int(minutes) + float(f"{seconds}.{fraction or 0}")
