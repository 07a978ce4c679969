"""The entry point of `statecast-playback`, the light distribution of the pytest fixture's server."""

import sys
from pathlib import Path

# The wheel keeps its copies of the server's packages here, so that it shares no file with `statecast` or its client.
BUNDLE_DIRECTORY = Path(__file__).parent / "bundle"


def run_program() -> None:
    """Run the bundled playback program."""
    sys.path.insert(0, str(BUNDLE_DIRECTORY))
    from statecast_streaming.launcher.playback import run_playback_program

    run_playback_program()
