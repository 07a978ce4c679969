"""Locations in the repository."""

from pathlib import Path

TESTS_DIRECTORY = Path(__file__).parents[1]
REPOSITORY_ROOT = TESTS_DIRECTORY.parent
FAKE_STATECAST_SCRIPT = TESTS_DIRECTORY / "fake_statecast.py"
