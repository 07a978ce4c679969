"""Prints a finished file's phases as one bar for each watch."""

from collections import defaultdict
from collections.abc import Sequence

from rich.table import Table
from rich.text import Text

from statecast.printing import create_text, stdout_console
from statecast.printing.descriptions import PHASE_STYLES
from statecast.printing.events import EventPrinter
from statecast_proto.durations import seconds_of
from statecast_proto.v1 import events_pb2 as pb

BAR_CELL_COUNT = 48
PHASE_SYMBOLS = {
    pb.PHASE_UNKNOWN: "·",
    pb.PHASE_BACKGROUND: "_",
    pb.PHASE_INITIAL: "░",
    pb.PHASE_TRANSITIONING: "▒",
    pb.PHASE_END: "█",
}


def print_timeline(stream_name: str, events: Sequence[pb.Event], duration_seconds: float) -> None:
    """Print a bar for each watch over `duration_seconds`, how the words were parsed, and then `events`."""
    phase_events_by_watch: dict[str, list[pb.Event]] = defaultdict(list)
    for event in events:
        if event.HasField("state_changed"):
            phase_events_by_watch[event.state_changed.watch_id or event.state_changed.change].append(event)
    stdout_console.print()
    stdout_console.print(create_text(f"{stream_name} ({duration_seconds:.1f} s)", "bold"))
    if phase_events_by_watch:
        grid = Table.grid(padding=(0, 2))
        for watch_name, phase_events in phase_events_by_watch.items():
            grid.add_row(create_text(f"  {watch_name}"), _render_phase_bar(phase_events, duration_seconds))
        stdout_console.print(grid)
    else:
        stdout_console.print(Text("  no change was recognised; name one with --watch"))
    printer = EventPrinter(as_json=False)
    for event in events:
        if _is_omitted(event):
            printer.print_interpretations(event)
        else:
            printer.print_event(event)


def _is_omitted(event: pb.Event) -> bool:
    """Return True for a status change or a watch's first phase, which carry no information about the file."""
    if event.HasField("stream_changed"):
        stream_change = event.stream_changed
        return not (
            stream_change.discontinuity
            or stream_change.image_quality
            or stream_change.recording_error
            or stream_change.verification_changes
        )
    return seconds_of(event.offset) == 0 and event.state_changed.phase == pb.PHASE_UNKNOWN


def _render_phase_bar(phase_events: Sequence[pb.Event], duration_seconds: float) -> Text:
    """Return a bar in which each cell shows the phase at the end of its time interval."""
    bar = Text()
    for cell_index in range(BAR_CELL_COUNT):
        end_offset = duration_seconds * (cell_index + 1) / BAR_CELL_COUNT
        past_phases = [event.state_changed.phase for event in phase_events if seconds_of(event.offset) <= end_offset]
        phase = past_phases[-1] if past_phases else pb.PHASE_UNKNOWN
        bar.append(PHASE_SYMBOLS[phase], PHASE_STYLES[phase])
    return bar
