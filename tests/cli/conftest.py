import subprocess
import sys

import pytest


def build_command(arguments, python_flags=()):
    return [sys.executable, *python_flags, "-m", "statecast", *map(str, arguments)]


@pytest.fixture(scope="session")
def run_statecast():
    """A function that runs a command in a subprocess, and asserts its exit status and that it has no traceback."""

    def run_command(*arguments, expected_status=0, python_flags=()):
        result = subprocess.run(build_command(arguments, python_flags), capture_output=True, text=True, timeout=560)
        assert result.returncode == expected_status, result.stderr
        assert "Traceback" not in result.stderr
        return result

    return run_command


@pytest.fixture
def start_statecast():
    """A function that starts a command in the background. The process is killed at the end of the test."""
    processes = []

    def start_command(*arguments):
        process = subprocess.Popen(build_command(arguments), stdout=subprocess.PIPE, text=True)
        processes.append(process)
        return process

    yield start_command
    for process in processes:
        process.kill()
        process.communicate()
