"""The Unity package, compiled by Mono and run against a real server. The scenarios are in Scenarios.cs."""

import asyncio
import base64
import contextlib
import json
import runpy
import subprocess

import aiohttp
import pytest
from google.protobuf.json_format import Parse

from statecast_client import Event
from statecast_proto.v1 import events_pb2 as pb
from support.paths import REPOSITORY_ROOT
from support.waiting import wait_until
from support.webrtc import SDP_HEADERS

OFFER = f"""v=0
o=- 1 1 IN IP4 127.0.0.1
s=-
t=0 0
a=group:BUNDLE 0
m=video 9 UDP/TLS/RTP/SAVPF 96
c=IN IP4 0.0.0.0
a=mid:0
a=sendonly
a=rtcp-mux
a=rtpmap:96 VP8/90000
a=ice-ufrag:test
a=ice-pwd:{"x" * 22}
a=fingerprint:sha-256 {":".join(["AB"] * 32)}
a=setup:actpass
""".replace("\n", "\r\n")
# Mono occasionally takes up to a minute to exit.
EXIT_TIMEOUT_SECONDS = 90


@pytest.fixture
def start_scenario(unity_command):
    @contextlib.asynccontextmanager
    async def start_scenario(*arguments):
        """Yield a list that receives the scenario's output lines. On exit, wait for exit status 0."""
        process = await asyncio.create_subprocess_exec(*unity_command, *arguments, stdout=subprocess.PIPE)
        lines = []

        async def read_lines():
            async for line in process.stdout:
                lines.append(line.decode().strip())

        read_task = asyncio.create_task(read_lines())
        try:
            yield lines
            assert await asyncio.wait_for(process.wait(), EXIT_TIMEOUT_SECONDS) == 0
        finally:
            if process.returncode is None:
                process.kill()
            await read_task

    return start_scenario


def test_the_generated_files_are_current():
    generator = runpy.run_path(REPOSITORY_ROOT / "clients/unity/Tools~/generate.py")
    for path, expected_text in generator["generate_files"]().items():
        assert path.read_text() == expected_text, "run `python clients/unity/Tools~/generate.py`"


@pytest.mark.slow
async def test_the_example_in_the_docs_runs(server, cycling_drawer, unity_command, run_program):
    assert (await run_program(*unity_command, "Example", server.url)).startswith("open drawer: End; next: ")


@pytest.mark.slow
async def test_calls_and_frames_give_the_same_state_as_over_grpc(
    server, client, unity_command, run_program, create_phase_png
):
    name = "<b>é 台所?#%41&\\"
    output = await run_program(*unity_command, "Calls", server.url, name, base64.b64encode(create_phase_png("t")))
    *errors, state_json = output.splitlines()
    assert len(errors) == 4
    assert errors[:2] == ["not_found", "deadline_exceeded"]
    assert all(error.endswith("CanceledException") for error in errors[2:])
    actual = Parse(state_json, pb.StreamState())
    expected = await client.get_state(name)
    assert actual.watches == expected.watches
    assert actual.history == expected.history
    assert actual.procedure == expected.procedure
    assert actual.watches[0].witnessed
    assert actual.procedure.name == "Thé"
    assert actual.history[-1].kind == pb.KIND_NONE
    assert actual.capture_time.ToJsonString() == "2030-01-01T00:00:04.625Z"
    assert actual.offset.ToJsonString() == "4.250s"


@pytest.mark.slow
async def test_verify_takes_one_stream_or_several(server, verifier, client, push_frames, unity_command, run_program):
    await client.create_stream("empty")
    await push_frames("iitE")
    output = await run_program(*unity_command, "Verify", server.url)
    assert output.splitlines() == ["Done True Witnessed", "AlreadyDone True NoVideo"]


@pytest.mark.slow
async def test_the_component_survives_a_late_server_a_disconnection_and_a_restart(
    server, client, tcp_relay, push_frames, start_scenario
):
    def get_events():
        return [Parse(line, Event()) for line in lines if line.startswith("{")]

    def has_added_watch_after_reset():
        *_, previous_event, last_event = get_events()
        return previous_event.snapshot.reset and last_event.state_changed.change == "open drawer"

    await tcp_relay.start(server.flags["http_port"])
    await server.stop()
    async with start_scenario("Component", f"http://{tcp_relay.address}") as lines:
        await wait_until(lambda: lines == ["warning"])
        await server.start()
        await wait_until(lambda: len(get_events()) == 2)
        await push_frames("iiii")
        tcp_relay.close_connections()
        await push_frames("tttEEEE")
        await wait_until(lambda: "completed open drawer" in lines)
        await server.stop()
        await server.start()
        await wait_until(has_added_watch_after_reset)
        await asyncio.sleep(0.2)  # The response to AddWatch follows its event, and the scenario does not print it.
        await client.delete_stream("kitchen")
    sequences = [event.sequence for event in get_events()[:-3]]
    assert sequences == list(range(sequences[0], sequences[-1] + 1))
    assert [line for line in lines if not line.startswith("{")] == ["warning", "completed open drawer"]


@pytest.mark.slow
async def test_whip_offers_again_after_a_restart_and_stops_when_it_is_replaced(server, start_scenario):
    async with start_scenario("Publish", server.url, OFFER) as lines, aiohttp.ClientSession(server.url) as http:
        await wait_until(lambda: lines == ["answered"])
        await server.stop()
        await server.start()
        await wait_until(lambda: lines.count("answered") == 2)
        await http.post("/v1/streams/kitchen/whip", data=OFFER, headers=SDP_HEADERS)
        await wait_until(lambda: lines[-1] not in ("answered", "disposed"), timeout_seconds=60)
    assert lines.count("answered") == 2
    assert lines[-2:] == ["disposed", "failed_precondition"]


@pytest.mark.slow
async def test_ice_servers_are_parsed_from_a_link_header(unity_command, run_program, ice_links):
    ice_servers = json.loads(await run_program(*unity_command, "Links", ice_links.header))
    assert [tuple(ice_server.values()) for ice_server in ice_servers] == ice_links.servers
