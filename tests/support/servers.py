"""Real servers on loopback, with clients that are connected to them."""

import asyncio
import sys
from contextlib import asynccontextmanager
from dataclasses import dataclass
from subprocess import PIPE

import aiohttp
import grpc
from yarl import URL

from statecast_proto.v1.service_pb2_grpc import StatecastServiceStub
from statecast_streaming.server.service import StatecastService
from statecast_streaming.server.startup import start_local_server
from statecast_streaming.settings import Settings
from support.paths import FAKE_STATECAST_SCRIPT

GRPC_CHANNEL_OPTIONS = [("grpc.enable_http_proxy", 0)]
# Followed by a method's name, the path of an RPC over HTTP.
RPC_PATH_PREFIX = "/statecast.v1.StatecastService/"


@dataclass(frozen=True)
class ConnectedServer:
    """A server in this process."""

    url: URL
    grpc_address: str
    service: StatecastService
    channel: grpc.aio.Channel
    rpc: StatecastServiceStub
    http: aiohttp.ClientSession

    @property
    def registry(self):
        return self.service.streams

    def get_cache(self, stream="bench"):
        """Return the StreamStateCache of a loaded stream."""
        return self.registry.by_name[stream].cache


@dataclass(frozen=True)
class ServerProcess:
    """`statecast serve` in a child process."""

    process: asyncio.subprocess.Process
    rpc: StatecastServiceStub
    http: aiohttp.ClientSession


@asynccontextmanager
async def connect_to_server(server_context):
    """Enter the context manager that starts a server, and yield a ConnectedServer."""
    async with (
        server_context as server,
        grpc.aio.insecure_channel(server.grpc_target, GRPC_CHANNEL_OPTIONS) as channel,
        aiohttp.ClientSession(server.http_url) as http,
    ):
        rpc = StatecastServiceStub(channel)
        yield ConnectedServer(server.http_url, server.grpc_target, server.service, channel, rpc, http)


def start_test_server(models, watches=("open drawer",), **flags):
    """Return the context manager of a ConnectedServer on free ports. `flags` are fields of Settings."""
    settings = Settings(http_port=0, grpc_port=0, **flags)
    return connect_to_server(start_local_server(settings, models, models.build_specs_from_arguments(watches)))


def parse_server_addresses(first_output_line):
    """Return the HTTP URL and the gRPC address that `statecast serve` prints."""
    words = first_output_line.decode().split()
    return URL(words[3]), words[-1]


@asynccontextmanager
async def start_server_process(*arguments, http_port=0):
    """Run `statecast serve` with the fake models, and yield a ServerProcess. It gets SIGKILL on exit."""
    command = [sys.executable, FAKE_STATECAST_SCRIPT, "serve", f"--http-port={http_port}", "--grpc-port=0", *arguments]
    process = await asyncio.create_subprocess_exec(*command, stdout=PIPE, stderr=PIPE)
    try:
        first_line = await process.stdout.readline()
        assert first_line, await process.stderr.read()
        url, grpc_address = parse_server_addresses(first_line)
        async with (
            grpc.aio.insecure_channel(grpc_address, GRPC_CHANNEL_OPTIONS) as channel,
            aiohttp.ClientSession(url) as http,
        ):
            yield ServerProcess(process, StatecastServiceStub(channel), http)
    finally:
        if process.returncode is None:
            process.kill()
        await process.communicate()


async def get_http_response(http, path):
    """Return the status and the text of the response to a GET request."""
    async with http.get(path) as response:
        return response.status, await response.text()
