"""Finds and runs the playback program, and sends it the calls of playback.proto."""

import os
import shutil
import subprocess
import sys
import sysconfig
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.util import find_spec
from typing import Any

import grpc
import pytest
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from statecast_client.connection import Connection
from statecast_client.errors import convert_rpc_error
from statecast_proto.v1 import playback_pb2 as control

PROGRAM_NAME = "statecast-playback"
MISSING_PROGRAM_MESSAGE = (
    f"the statecast fixture needs the program {PROGRAM_NAME}, which is not on PATH. It has no model and needs no "
    "torch. Install it from the Statecast repository with:\n"
    '    uv tool install "git+URL#subdirectory=streaming/playback"\n'
    "or, from a checkout, with `uv tool install ./streaming/playback`. See docs/testing.md."
)
SERVICE_DESCRIPTOR = control.DESCRIPTOR.services_by_name["PlaybackService"]
START_TIMEOUT_SECONDS = 60
CALL_TIMEOUT_SECONDS = 600
EXIT_TIMEOUT_SECONDS = 5


class PlaybackProcess:
    """A connection to the playback program's control service."""

    def __init__(self, address: str, token: str) -> None:
        self.address = address
        self._connection = Connection(address, token, certificate="", insecure=False)
        self._channel = self._connection.open_channel(grpc.insecure_channel, grpc.secure_channel)

    def send_request(self, request: Message) -> Any:
        """Call the method that the type of `request` selects, and return its response. Raises `StatecastError`."""
        method = SERVICE_DESCRIPTOR.methods_by_name[request.DESCRIPTOR.name.removesuffix("Request")]
        call_method: Any = self._channel.unary_unary(f"/{SERVICE_DESCRIPTOR.full_name}/{method.name}")
        try:
            content = call_method(request.SerializeToString(), CALL_TIMEOUT_SECONDS, self._connection.metadata)
        except grpc.RpcError as error:
            raise convert_rpc_error(error, self.address) from None
        return GetMessageClass(method.output_type).FromString(content)

    def close(self) -> None:
        """Close the channel."""
        self._channel.close()


@contextmanager
def start_playback_process() -> Iterator[PlaybackProcess]:
    """Run the program until the block ends. It also exits if this process dies, because its input then closes."""
    command, environment = _build_command()
    # In its own session, the program does not receive the terminal's Ctrl-C.
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, text=True, start_new_session=True
    ) as process:
        assert process.stdin and process.stdout
        try:
            with _kill_on_timeout(process, START_TIMEOUT_SECONDS):
                words = process.stdout.readline().split()
            if len(words) != 2:
                pytest.fail(f"`{' '.join(command)}` did not start; its error is in the captured stderr", pytrace=False)
            with closing(PlaybackProcess(*words)) as playback_process:
                yield playback_process
        finally:
            process.stdin.close()
            with _kill_on_timeout(process, EXIT_TIMEOUT_SECONDS):
                process.wait()


def _build_command() -> tuple[list[str], dict[str, str]]:
    """Return the arguments and the environment of the program. A server in this environment has it built in."""
    environment = {name: value for name, value in os.environ.items() if not name.upper().startswith("STATECAST_")}
    environment["OPENBLAS_NUM_THREADS"] = "1"
    if find_spec("statecast_streaming"):
        return [sys.executable, "-P", "-m", "statecast_streaming.launcher.playback"], environment
    search_path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    program_path = shutil.which(PROGRAM_NAME, path=search_path)
    if program_path is None:
        pytest.fail(MISSING_PROGRAM_MESSAGE, pytrace=False)
    # The program may have another Python, which cannot load the packages that ROS, for example, puts here.
    environment.pop("PYTHONPATH", None)
    return [program_path], environment


@contextmanager
def _kill_on_timeout(process: "subprocess.Popen[str]", timeout_seconds: float) -> Iterator[None]:
    timer = threading.Timer(timeout_seconds, process.kill)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
