"""The pytest plugin that provides the `statecast` fixture. docs/testing.md describes it.

pytest imports this module in every run, so the client and gRPC are imported only when a test uses the fixture.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from statecast_pytest.playback import Playback
    from statecast_pytest.process import PlaybackProcess

ANY_TEXT_OPTION = "statecast_any_text"
# A client reads these, and would then use TLS or send a real server's token.
CLIENT_VARIABLES = ("STATECAST_TOKEN", "STATECAST_CERTIFICATE")


def pytest_addoption(parser: pytest.Parser) -> None:
    """Declare the plugin's setting."""
    description = "Make the statecast fixture accept the words that a server with --verifier URL accepts."
    parser.addini(ANY_TEXT_OPTION, description, type="bool", default=False)


@pytest.fixture(scope="session")
def _statecast_process() -> Iterator["PlaybackProcess"]:
    from statecast_pytest.process import start_playback_process

    with start_playback_process() as process:
        yield process


@pytest.fixture
def statecast(
    _statecast_process: "PlaybackProcess", pytestconfig: pytest.Config, monkeypatch: pytest.MonkeyPatch
) -> Iterator["Playback"]:
    """A Statecast server for this test alone, with no model. It follows a script or a file in virtual time."""
    from statecast_pytest.playback import start_playback

    for name in CLIENT_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    with start_playback(_statecast_process, accepts_any_text=pytestconfig.getini(ANY_TEXT_OPTION)) as playback:
        yield playback
