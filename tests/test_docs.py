"""Runs the examples of the pages that are not about one client, as they are written."""

import asyncio
import json
import os
import re
import sys

import pytest
from rosbags.rosbag2 import StoragePlugin

from bags import write_bag
from statecast_client import Client
from statecast_proto.json_format import parse_json
from statecast_proto.v1.events_pb2 import Event
from statecast_streaming.server.security.access import authenticate_header
from statecast_streaming.server.security.credentials import Credentials
from statecast_streaming.settings import Settings
from statecast_streaming.storage.procedure_file import parse_procedure
from support.media import create_phase_image, encode_jpeg, write_scripted_video
from support.paths import FAKE_STATECAST_SCRIPT, REPOSITORY_ROOT
from support.rpc import push_script
from support.servers import start_test_server
from support.verifiers import add_scripted_verifier

PAGES = [
    REPOSITORY_ROOT / "CONTRIBUTING.md",
    REPOSITORY_ROOT / "CHANGELOG.md",
    REPOSITORY_ROOT / "README.md",
    *sorted((REPOSITORY_ROOT / "docs").glob("*.md")),
]
PHASE_SCRIPT = "iiiittttEEEE"


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (REPOSITORY_ROOT / "docs" / page).read_text(), re.DOTALL)


@pytest.fixture
def run_shell(tmp_path):
    write_scripted_video(tmp_path / "kitchen.mp4", PHASE_SCRIPT)
    command = f'statecast() {{ "{sys.executable}" "{FAKE_STATECAST_SCRIPT}" "$@"; }}\n'

    async def run_scripts(*scripts):
        options = {"cwd": tmp_path, "stdout": asyncio.subprocess.PIPE, "env": os.environ | {"no_proxy": "*"}}
        process = await asyncio.create_subprocess_exec("sh", "-ec", command + "".join(scripts), **options)
        output = (await process.communicate())[0].decode()
        assert process.returncode == 0, output
        return output

    return run_scripts


async def test_the_api_page(models, run_shell, tmp_path):
    (tmp_path / "frame.jpg").write_bytes(encode_jpeg(create_phase_image("i")))
    (tmp_path / "frame.rgb").write_bytes(create_phase_image("i", 640, 360).tobytes())
    async with start_test_server(models, ()) as server:
        output = await run_shell(
            *(block.replace(":8080", f":{server.url.port}") for block in read_code_blocks("api.md", "sh"))
        )
    watch, *frames = json.loads(f"[{output.replace('}{', '},{')}]")
    assert (watch["watchId"], [frame["analysed"] for frame in frames]) == ("open drawer", [True, True])
    assert parse_json(read_code_blocks("api.md", "json")[0], Event()).state_changed.witnessed


@pytest.mark.slow
async def test_the_procedures_page(run_shell, tmp_path):
    (tmp_path / "towel.yaml").write_text(read_code_blocks("procedures.md", "yaml")[0])
    assert "step fold towel: completed" in await run_shell(*read_code_blocks("procedures.md", "sh"))


@pytest.mark.slow
async def test_the_recording_page(models, run_shell, tmp_path):
    async with start_test_server(models, record=tmp_path / "recordings") as server:
        await push_script(server.rpc, PHASE_SCRIPT, "kitchen")
    write_bag(tmp_path / "robot-run", StoragePlugin.SQLITE3)
    output = await run_shell(*read_code_blocks("recording.md", "sh"))
    assert (output.count("open drawer: END"), output.count("close drawer: END")) == (3, 1)


@pytest.mark.slow
async def test_the_deployment_page(run_shell, tmp_path):
    (tmp_path / "statecast.toml").write_text(read_code_blocks("deployment.md", "toml")[0])
    secret = Credentials.from_settings(Settings.from_flags(tmp_path / "statecast.toml")).token
    grant = authenticate_header(secret, f"Bearer {await run_shell(*read_code_blocks('deployment.md', 'sh'))}")
    assert (grant.streams, grant.scopes, round(grant.remaining_seconds / 3600)) == (
        ("kitchen",),
        ("publish", "subscribe"),
        8,
    )


@pytest.mark.slow
async def test_the_replay_start_page(run_shell, tmp_path):
    output = await run_shell(*read_code_blocks("start-replay.md", "sh"))
    assert "completed" in output
    assert "open drawer" in (tmp_path / "report.html").read_text()


async def test_the_robot_start_page(models):
    namespace = {}
    exec(*read_code_blocks("start-robot.md", "python"), namespace)

    def run_skill():
        for index, letter in enumerate(PHASE_SCRIPT):
            yield create_phase_image(letter), 1000 + index / 4

    async with start_test_server(add_scripted_verifier(models), ()) as server:
        with Client(server.grpc_address) as client:
            assert await asyncio.to_thread(namespace["open_drawer"], client, run_skill) is True


def test_the_robot_start_page_counts_an_action_once_if_a_watch_saw_it_much_earlier(statecast):
    namespace = {}
    exec(*read_code_blocks("start-robot.md", "python"), namespace)
    statecast.script_change("open drawer", {2: "end"})
    statecast.client.add_watch("wrist", "open drawer")
    frames = [(create_phase_image("i"), seconds) for seconds in range(18)]
    assert namespace["open_drawer"](statecast.client, lambda: frames)
    assert len(statecast.client.get_state("wrist").history) == 1


def test_the_ar_start_page():
    (content,) = read_code_blocks("start-ar.md", "yaml")
    changes = [str(step.change) for step in parse_procedure(content.encode()).steps]
    assert changes == ["open drawer", "put towel in drawer", "close drawer"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_has_a_target(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall("^#+ (.+)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], path
