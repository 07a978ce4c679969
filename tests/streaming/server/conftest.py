import asyncio
import contextlib
import os
import socket

import pytest

from statecast_proto.durations import create_timestamp
from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.cluster.launch import start_cluster_server, start_worker_actors
from statecast_streaming.settings import Settings
from support.fakes import load_fake_models
from support.media import SAMPLES_PER_SECOND, create_phase_image
from support.servers import connect_to_server, start_test_server
from support.waiting import RealClock, VirtualClock, wait_until


@pytest.fixture
def server_flags():
    """Fields of Settings for `server`. Tests override it."""
    return {}


@pytest.fixture(scope="session")
def worker_actors():
    """None, except when tests/streaming/cluster runs these tests again, in a network namespace."""
    if "TEST_WORKER_COUNT" not in os.environ:
        yield None
        return
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    with start_worker_actors(Settings(workers=os.environ["TEST_WORKER_COUNT"])) as actors:
        yield actors


@pytest.fixture
def clock(worker_actors, monkeypatch):
    """Lets the server's time pass: virtual time for a local server, and real time for a cluster."""
    return RealClock() if worker_actors else VirtualClock(monkeypatch)


@pytest.fixture
def start_server(models, worker_actors):
    """Starts a server with the fake models, whose streams run in this process or on the workers."""

    def start_server(watches=("open drawer",), **flags):
        if not worker_actors:
            return start_test_server(models, watches, **flags)
        settings = Settings(http_port=0, grpc_port=0, watch=watches, **flags)
        return connect_to_server(start_cluster_server(settings, worker_actors, load_fake_models))

    return start_server


@pytest.fixture
async def server(start_server, server_flags):
    """A real server on loopback with the fake models. The test fails if it leaks a task."""
    initial_tasks = asyncio.all_tasks()

    def get_leaked_tasks():
        return asyncio.all_tasks() - initial_tasks - {asyncio.current_task()}

    async with start_server(**server_flags) as server:
        yield server
    with contextlib.suppress(TimeoutError):
        await wait_until(lambda: not get_leaked_tasks(), timeout_seconds=2)
    assert not get_leaked_tasks()


@pytest.fixture
def push_frames(server):
    """Pushes a script's frames faster than real time. A stream's capture times continue from one call to the next."""

    async def push_frames(script, stream="bench"):
        cache = (await server.registry.open_stream(stream)).cache
        for letter in script:
            raw = {"width": 32, "height": 16, "format": "rgb24", "data": create_phase_image(letter).tobytes()}
            capture_time = create_timestamp(cache.analysed_frame_count * 10**9 // SAMPLES_PER_SECOND)
            await server.rpc.PushFrame(api.PushFrameRequest(stream=stream, raw=raw, capture_time=capture_time))

    return push_frames


@pytest.fixture
def subscribe(server):
    """Returns a gRPC subscription, once the server has registered it."""

    async def subscribe(stream="bench", **fields):
        subscription = server.rpc.Subscribe(api.SubscribeRequest(stream=stream, **fields), timeout=60)
        await subscription.initial_metadata()
        return subscription

    return subscribe
