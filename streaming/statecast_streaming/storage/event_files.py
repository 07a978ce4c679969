"""Reads stored events from a recording, or from JSON Lines as `--json` prints them."""

import logging
from collections.abc import Iterator
from pathlib import Path

from statecast_proto.json_format import parse_json
from statecast_proto.v1.events_pb2 import PHASE_END, Event, WatchState
from statecast_streaming.core.language import get_plain_form
from statecast_streaming.errors import InvalidInput
from statecast_streaming.storage.recording import layout
from statecast_streaming.storage.recording.reader import RecordingReader, TruncatedRecordingError, is_recording

log = logging.getLogger(__name__)


def read_events(path: Path) -> Iterator[Event]:
    """Yield a file's events in order. Raises `InvalidInput`, except that a truncated recording is only logged."""
    try:
        if is_recording(path):
            yield from _read_recorded_events(path)
        else:
            yield from _read_json_lines(path)
    except TruncatedRecordingError as error:
        log.warning("%s", error)
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InvalidInput(f"{path} is not UTF-8 text; save it as UTF-8") from error


def _read_recorded_events(path: Path) -> Iterator[Event]:
    for message in RecordingReader(path).read_messages(layout.EVENTS_TOPIC):
        if isinstance(message, Event):
            yield message


def _read_json_lines(path: Path) -> Iterator[Event]:
    with path.open(encoding="utf-8-sig") as lines:
        for line_number, line in enumerate(lines, start=1):
            if line.strip():
                yield _parse_event(line, f"{path}, line {line_number}")


def _parse_event(line: str, location: str) -> Event:
    try:
        event = parse_json(line.strip(), Event())
    except ValueError as error:
        raise InvalidInput(f"{location} is not an event: {error}") from error
    if not (event.WhichOneof("payload") and event.HasField("offset")):
        raise InvalidInput(f"{location}: an event needs an `offset`, and something such as `stateChanged`")
    # Cycles count from 1, so an event with none was written by hand.
    if event.HasField("state_changed") and not event.state_changed.cycle:
        _fill_in_defaults(event.state_changed, location, has_witnessed_key='"witnessed"' in line)
    return event


def _fill_in_defaults(watch: WatchState, location: str, *, has_witnessed_key: bool) -> None:
    if not (watch.change and watch.phase):
        raise InvalidInput(f"{location}: `stateChanged` needs a `change` and a `phase`")
    watch.change = get_plain_form(watch.change)
    watch.watch_id = watch.watch_id or watch.change
    watch.cycle = 1
    if watch.phase == PHASE_END and not has_witnessed_key:
        watch.witnessed = True
