import asyncio
import contextlib
import itertools
import re
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from statecast_client import AsyncClient
from statecast_streaming.ice_servers import IceServer
from statecast_streaming.server.startup import start_local_server
from statecast_streaming.settings import Settings
from support.media import SAMPLES_PER_SECOND, create_phase_image, encode_png
from support.paths import REPOSITORY_ROOT
from support.tcp_relay import TcpRelay
from support.verifiers import add_scripted_verifier

NEWTONSOFT_PATH = "/usr/lib/cli/Newtonsoft.Json-5.0/Newtonsoft.Json.dll"  # Debian's libnewtonsoft-json5.0-cil
COMPILE_CSHARP_COMMAND = [
    "mcs",
    "-langversion:7.2",
    "-warnaserror",
    "-r:System.Runtime.Serialization",
    f"-r:{NEWTONSOFT_PATH}",
]
CSHARP_EXAMPLE_TEMPLATE = """using System; using System.Threading.Tasks; using Statecast;
static partial class Scenarios { static async Task Example(string url) { %s } }"""
PROGRAM_TIMEOUT_SECONDS = 90


class RestartableServer:
    """A real server with the fake models, which keeps its ports, and no stream, when it restarts."""

    def __init__(self, models, flags):
        self.models = models
        # Without `none`, the first restart would turn on the default state directory, which port 0 does not have.
        self.flags = {"http_port": 0, "grpc_port": 0, "state_folder": "none", **flags}
        self._stack = contextlib.AsyncExitStack()

    async def start(self):
        server = await self._stack.enter_async_context(start_local_server(Settings(**self.flags), self.models, []))
        self.running_server = server
        self.url = str(server.http_url)
        self.grpc_address = server.grpc_target
        self.flags["http_port"] = server.http_url.port
        self.flags["grpc_port"] = int(server.grpc_target.rpartition(":")[2])

    async def stop(self):
        await self._stack.aclose()


@pytest.fixture
def server_flags():
    """Fields of Settings for `server`. Tests override it."""
    return {}


@pytest.fixture
async def server(models, server_flags, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))  # A server off loopback keeps its credentials there.
    server = RestartableServer(models, server_flags)
    await server.start()
    yield server
    await server.stop()


@pytest.fixture
async def verifier(server):
    """Restarts `server` with a ScriptedVerifier, and returns that."""
    await server.stop()
    server.models = add_scripted_verifier(server.models)
    await server.start()
    return server.models.verifier


@pytest.fixture
async def client(server):
    async with AsyncClient(server.grpc_address) as client:
        yield client


@pytest.fixture
async def tcp_relay():
    """The test must start it."""
    with contextlib.closing(TcpRelay()) as relay:
        yield relay


@pytest.fixture
def push_frames(client):
    """Pushes a script's frames faster than real time. Capture times continue from one call to the next."""
    frame_indices = itertools.count()

    async def push_frames(script, stream="kitchen"):
        for letter in script:
            capture_time = next(frame_indices) / SAMPLES_PER_SECOND
            response = await client.push_frame(stream, create_phase_image(letter), capture_time=capture_time)
            assert response.analysed

    return push_frames


@pytest.fixture
async def cycling_drawer(push_frames):
    """Video in the stream `kitchen` of a drawer that opens and closes about once a second."""

    async def push_forever():
        for letter in itertools.cycle("i" * 10 + "tttt" + "E" * 6):
            await push_frames(letter)
            await asyncio.sleep(0.04)

    task = asyncio.create_task(push_forever())
    yield
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await task


@pytest.fixture(scope="session")
def repository_root():
    return REPOSITORY_ROOT


@pytest.fixture(scope="session")
def create_phase_png():
    return lambda letter: encode_png(create_phase_image(letter))


@pytest.fixture(scope="session")
def ice_links():
    """`header` is a Link header with an unrelated link and the ICE `servers`: (url, username, credential) tuples."""
    servers = [("stun:a.invalid",), ("turn:c.invalid?transport=udp", "1:a,b", 'x;"y=')]
    links = ["<https://b.invalid>; rel=next"]
    for values in servers:
        fields = dict(zip(("url", "username", "credential"), values, strict=False))
        links.append(IceServer(**fields).link_header)
    return SimpleNamespace(header=", ".join(links), servers=servers)


@pytest.fixture(scope="session")
def read_doc_examples():
    """Returns the code blocks of one language from a page in docs/."""

    def read_doc_examples(page, language):
        return re.findall(f"```{language}\n(.*?)```", (REPOSITORY_ROOT / "docs" / page).read_text(), re.DOTALL)

    return read_doc_examples


@pytest.fixture
def run_program():
    """Runs a program without blocking the server, requires exit status 0, and returns its stdout and stderr."""

    async def run_program(*command, **options):
        process = await asyncio.create_subprocess_exec(
            *command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options
        )
        try:
            output, _ = await asyncio.wait_for(process.communicate(), PROGRAM_TIMEOUT_SECONDS)
        finally:
            if process.returncode is None:
                process.kill()
        assert process.returncode == 0, output.decode()
        return output.decode()

    return run_program


@pytest.fixture(scope="session")
def unity_command(read_doc_examples, tmp_path_factory):
    """The command that runs a scenario of unity/Scenarios.cs, or the documented example, against the Unity package."""
    build_directory = tmp_path_factory.mktemp("unity")
    package_directory = REPOSITORY_ROOT / "clients" / "unity"

    # Compiled alone, to check that the core does not depend on UnityEngine.
    core_sources = (package_directory / "Runtime" / "Core").glob("*.cs")
    library_options = ["-target:library", f"-out:{build_directory}/Core.dll"]
    subprocess.run([*COMPILE_CSHARP_COMMAND, *library_options, *core_sources], check=True)

    (example,) = read_doc_examples("unity.md", "csharp")
    example_path = build_directory / "Example.cs"
    example_path.write_text(CSHARP_EXAMPLE_TEMPLATE % example.replace('"http://127.0.0.1:8080"', "url"))
    sources = [*package_directory.rglob("*.cs"), *Path(__file__).parent.glob("unity/*.cs"), example_path]
    executable_path = build_directory / "Scenarios.exe"
    subprocess.run([*COMPILE_CSHARP_COMMAND, f"-out:{executable_path}", *sources], check=True)
    return "mono", executable_path
