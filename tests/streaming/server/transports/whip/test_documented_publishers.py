"""Runs the commands in docs/publishing.md, changing only the port."""

import asyncio
import os
import re
import subprocess

import pytest

from statecast_proto.v1 import events_pb2 as pb
from support.events import get_phase_names, read_until_status
from support.media import write_scripted_video
from support.paths import REPOSITORY_ROOT
from support.programs import require_program, start_program

pytestmark = pytest.mark.slow

CHECK_WEBRTCBIN_PROGRAM = """
import gi
gi.require_version("GstWebRTC", "1.0")
from gi.repository import Gst, GstWebRTC
Gst.init(None)
assert all(map(Gst.ElementFactory.find, ["webrtcbin", "nicesink", "vp8enc", "openh264dec"]))
"""


def read_documented_command(program):
    page = (REPOSITORY_ROOT / "docs" / "publishing.md").read_text()
    (command,) = [block for block in re.findall(r"```sh\n(.*?)```", page, re.DOTALL) if block.startswith(program)]
    return command


async def assert_command_publishes(program, server, subscribe, working_directory):
    port = str(server.url.port)
    command = read_documented_command(program).replace("8080", port)
    write_scripted_video(working_directory / "clip.mp4", "i" * 10 + "ttttEEEEEEEE")
    (working_directory / "examples").symlink_to(REPOSITORY_ROOT / "examples")
    subscription = await subscribe("kitchen")
    environment = os.environ | {"STATECAST_HTTP_PORT": port}
    async with start_program("sh", "-c", command, cwd=working_directory, env=environment) as shell:
        assert await asyncio.wait_for(shell.wait(), 60) == 0
    events = await read_until_status(subscription, pb.STREAM_STATUS_DISCONNECTED)
    assert get_phase_names(events) == ["INITIAL", "TRANSITIONING", "END"]


async def test_statecast_publishes(server, subscribe, tmp_path):
    require_program("statecast")
    await assert_command_publishes("statecast", server, subscribe, tmp_path)


@pytest.mark.isolated
async def test_ffmpeg_publishes(server, subscribe, tmp_path):
    if b" whip " not in subprocess.run([require_program("ffmpeg"), "-muxers"], capture_output=True).stdout:
        pytest.skip("this FFmpeg has no WHIP muxer")
    await assert_command_publishes("ffmpeg", server, subscribe, tmp_path)


@pytest.mark.isolated
async def test_gstreamer_publishes(server, subscribe, tmp_path):
    system_python = require_program("/usr/bin/python3")
    if subprocess.run([system_python, "-c", CHECK_WEBRTCBIN_PROGRAM], capture_output=True).returncode != 0:
        pytest.skip("GStreamer's webrtcbin or its Python bindings are not installed")
    await assert_command_publishes("examples/gstreamer", server, subscribe, tmp_path)
