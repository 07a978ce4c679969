"""`Verify` from Python and from the command line."""

import asyncio
import json
import shlex
import sys

import pytest
from typer.testing import CliRunner

from statecast.main import app
from statecast_client import Client, Outcome, ReasonCode, TimedOut


@pytest.fixture
async def open_drawer(verifier, client, push_frames):
    """The stream `kitchen` has just shown a drawer being opened, and `empty` has no video."""
    await client.create_stream("empty")
    await push_frames("iitE")


async def test_verify_takes_a_name_or_a_list(server, verifier, client, open_drawer):
    with Client(server.grpc_address) as blocking_client:
        reply = await asyncio.to_thread(blocking_client.verify, "kitchen", "open the drawer", region=(0, 0, 0.5, 1))
    assert (reply.outcome, reply.confidence) == (Outcome.OUTCOME_DONE, pytest.approx(0.97))
    assert verifier.calls[0].questions[0].region == (0, 0, 0.5, 1)
    reply = await client.verify(["empty", "kitchen"], "is the drawer open?", look_back=0)
    assert reply.outcome == Outcome.OUTCOME_ALREADY_DONE
    assert reply.streams[0].reason_code == ReasonCode.REASON_CODE_NO_VIDEO
    reply = await client.verify("kitchen", "open the drawer", max_frame_age=1e-6)
    assert reply.reason_code == ReasonCode.REASON_CODE_VIDEO_STALE
    verifier.is_released.clear()
    with pytest.raises(TimedOut):
        await client.verify("kitchen", "open the drawer", timeout=0.1)
    verifier.is_released.set()


async def test_the_command_gives_the_outcome_in_its_exit_status(server, verifier, open_drawer, read_doc_examples):
    async def run_command(*arguments):
        port_flag = f"--grpc-port={server.flags['grpc_port']}"
        result = await asyncio.to_thread(CliRunner().invoke, app, [*arguments, port_flag], catch_exceptions=False)
        return result.exit_code, result.stdout.splitlines()

    (example,) = read_doc_examples("verify.md", "sh")
    _, *arguments = shlex.split(example)
    assert await run_command(*arguments) == (0, ["done (97%): the change was seen, and is complete"])
    verifier.letter = "t"
    status, lines = await run_command(*arguments, "--stream=empty")
    assert (status, lines[2]) == (3, "  empty: cannot_tell: the stream has no video")
    verifier.letter = "_"
    status, (line,) = await run_command(*arguments, "--json")
    assert (status, json.loads(line)["reasonCode"]) == (4, "REASON_CODE_NOT_IN_VIEW")


@pytest.mark.slow
async def test_the_example_in_the_docs_runs(server, open_drawer, read_doc_examples, run_program):
    (example,) = read_doc_examples("verify.md", "python")
    output = await run_program(sys.executable, "-c", example.replace("Client()", f"Client({server.grpc_address!r})"))
    assert output == "OUTCOME_DONE 0.97 the change was seen, and is complete\nthe drawer is open\n"
