"""The `statecast` command with the fake models, for tests that need the server in a separate process."""

from statecast.main import run
from statecast_streaming.runtime.models import Models
from support.fakes import load_fake_models

if __name__ == "__main__":
    Models.load = load_fake_models
    run()
