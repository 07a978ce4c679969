import os
import uuid
from pathlib import Path

import pytest

INHERITED_VARIABLES = {"STATECAST_DATA", "STATECAST_CACHE_DIR"}


def pytest_configure(config):
    for name in ("support.isolation", "pytester", "statecast_pytest"):
        config.pluginmanager.import_plugin(name)


@pytest.fixture(scope="session", autouse=True)
def default_settings(tmp_path_factory):
    """Hides the developer's `STATECAST_*` variables, saved streams and credentials from the tests.

    The local verifier is large, so only a test that asks for it loads it. A measured capacity depends on the
    machine's load, so only a test that asks for one has it.
    """
    with pytest.MonkeyPatch.context() as patch:
        for name in set(os.environ) - INHERITED_VARIABLES:
            if name.startswith("STATECAST_"):
                patch.delenv(name)
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state-home")))
        patch.setenv("STATECAST_VERIFIER", "none")
        patch.setenv("STATECAST_CAPACITY", "256")
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config-home")))
        yield


@pytest.fixture(autouse=True)
def state_home(tmp_path_factory, monkeypatch):
    """A new default state directory for each test, so that a reused port restores no earlier test's streams."""
    directory = tmp_path_factory.getbasetemp() / f"state-home-{uuid.uuid4().hex}"
    monkeypatch.setenv("XDG_STATE_HOME", str(directory))
    return directory


@pytest.fixture(scope="session")
def models():
    """The fake encoder and state model, with the shipped anticipator."""
    from support.fakes import create_fake_models  # Tests that need no models do not pay for this import.

    return create_fake_models()


@pytest.fixture(scope="session")
def data_directory():
    """The directory of real clips. Tests that need it skip without it."""
    if "STATECAST_DATA" not in os.environ:
        pytest.skip("STATECAST_DATA is not set to a directory of real clips")
    return Path(os.environ["STATECAST_DATA"])
