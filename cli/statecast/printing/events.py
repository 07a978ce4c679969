"""Prints events, as text or as JSON."""

from rich.text import Text

from statecast.printing import create_text, stderr_console, stdout_console
from statecast.printing.descriptions import describe_event, describe_interpretation, is_routine_verification
from statecast_proto.durations import seconds_of
from statecast_proto.json_format import format_json
from statecast_proto.v1 import events_pb2 as pb


class EventPrinter:
    """Prints one stream's events. As text, each watch's or step's interpretation follows its first mention."""

    def __init__(self, *, as_json: bool) -> None:
        self._as_json = as_json
        self._printed_interpretations: dict[str, str] = {}

    def print_event(self, event: pb.Event) -> None:
        """Print `event` on standard output: one line, and any interpretations that have not been printed."""
        if self._as_json:
            print(format_json(event), flush=True)
            return
        if is_routine_verification(event):
            return
        stdout_console.print(Text.assemble((f"{seconds_of(event.offset):8.2f} s  ", "dim"), describe_event(event)))
        self.print_interpretations(event)

    def print_interpretations(self, event: pb.Event) -> None:
        """Print how the words of each watch and step in `event` were parsed, unless that has been printed."""
        self._printed_interpretations.pop(event.stream_changed.removed_watch_id, None)
        for name, interpretation in _list_interpretations(event):
            description = describe_interpretation(interpretation)
            if description and self._printed_interpretations.get(name) != description:
                self._printed_interpretations[name] = description
                style = "red" if interpretation.error else "dim"
                stdout_console.print(create_text(f"{'':12}{name}: {description}", style))


def print_difference(label: str, event: pb.Event) -> None:
    """Print on standard error an event that `--expect` did not match, after a `label` such as "missing"."""
    location = create_text(f"{event.stream} {seconds_of(event.offset):.2f} s  ")
    stderr_console.print(Text.assemble((f"{label:<10} ", "red"), location, describe_event(event)))


def _list_interpretations(event: pb.Event) -> list[tuple[str, pb.Interpretation]]:
    state = event.snapshot.state
    steps = [*event.procedure.steps, *state.procedure.steps, event.step.step]
    watches = [event.state_changed, *state.watches]
    return [
        *((step.id, step.interpretation) for step in steps if step.id),
        *((watch.watch_id, watch.interpretation) for watch in watches if watch.watch_id),
    ]
