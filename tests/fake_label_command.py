"""The `statecast` command with the fake labeller, for tests that kill it or start workers."""

from statecast.main import run
from statecast_streaming.offline.labelling import labeller
from support.labellers import open_fake_labeller

if __name__ == "__main__":
    labeller.open_labeller = open_fake_labeller
    run()
