"""Prints the output of `statecast replay`."""

from collections.abc import Iterator
from dataclasses import dataclass

from rich.markup import escape

from statecast.printing import create_progress_bars, print_error
from statecast.printing.events import EventPrinter, print_difference
from statecast.printing.timeline import print_timeline
from statecast_proto.durations import seconds_of
from statecast_proto.v1 import events_pb2 as pb
from statecast_streaming.logs import escape_control_characters
from statecast_streaming.offline.expectation import Difference
from statecast_streaming.offline.replay_runner import ReplayInput


@dataclass(frozen=True, kw_only=True)
class ReplayPrinter:
    """The `ReplayListener` that prints to the terminal."""

    as_json: bool
    include_observations: bool
    frame_interval_seconds: float

    def handle_events(self, replay_input: ReplayInput, events: Iterator[pb.Event]) -> None:
        """Print each event as JSON when it occurs, or else show progress and print a timeline at the end."""
        if self.as_json:
            printer = EventPrinter(as_json=True)
            for event in filter(self._is_printed, events):
                printer.print_event(event)
        else:
            self._print_timeline(replay_input, events)

    def handle_error(self, message: str) -> None:
        """Print `message` on standard error."""
        print_error(message)

    def handle_difference(self, difference: Difference) -> None:
        """Print `difference` on standard error."""
        print_difference("missing" if difference.is_missing else "unexpected", difference.event)

    def _print_timeline(self, replay_input: ReplayInput, events: Iterator[pb.Event]) -> None:
        timeline_events = []
        last_offset = None
        try:
            with create_progress_bars() as progress:
                description = escape(escape_control_characters(replay_input.stream_name))
                task_id = progress.add_task(description, total=replay_input.duration_seconds)
                for event in events:
                    last_offset = seconds_of(event.offset)
                    progress.update(task_id, completed=last_offset)
                    if self._is_printed(event):
                        timeline_events.append(event)
        finally:  # After a read error or an interrupt, the timeline covers the frames that were processed.
            if last_offset is not None:
                print_timeline(replay_input.stream_name, timeline_events, last_offset + self.frame_interval_seconds)

    def _is_printed(self, event: pb.Event) -> bool:
        return self.include_observations or not event.HasField("observation")
