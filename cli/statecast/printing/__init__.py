"""Terminal output. All user-supplied text passes through `escape_control_characters`."""

import sys

from rich.console import Console
from rich.progress import Progress
from rich.text import Text

from statecast_streaming.logs import escape_control_characters

stdout_console = Console(highlight=False, soft_wrap=True)
stderr_console = Console(stderr=True, highlight=False, soft_wrap=True)


def create_text(text: str, style: str = "") -> Text:
    """Return `text` with control characters escaped. Rich does not interpret markup in the result."""
    return Text(escape_control_characters(text), style)


def print_line(text: str) -> None:
    """Print `text` on standard output, as one line."""
    print(escape_control_characters(text))


def print_error(error: Exception | str) -> None:
    """Print `error` on standard error, as one line."""
    print(f"statecast: {escape_control_characters(str(error))}", file=sys.stderr)


def create_progress_bars() -> Progress:
    """Return a transient progress display on standard error, which is disabled unless that is a terminal."""
    return Progress(
        console=stderr_console, transient=True, redirect_stdout=False, disable=not stderr_console.is_terminal
    )
