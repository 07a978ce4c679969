"""Ray must run only in a network namespace, so every test that starts it is `isolated`."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import grpc
import psutil
import pytest

from statecast_engines.caching.artifact_cache import get_cache_root
from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.cluster.launch import (
    _compute_resource_request,
    start_cluster_server,
    start_worker_actors,
    use_private_environment,
)
from statecast_streaming.publish.whip_publisher import build_whip_url, publish_video
from statecast_streaming.settings import Settings
from support.child_pytest import run_pytest
from support.fakes import load_fake_models
from support.media import write_scripted_video
from support.paths import FAKE_STATECAST_SCRIPT, REPOSITORY_ROOT, TESTS_DIRECTORY
from support.rpc import TRANSITION_INTERVAL, get_error_code, push_script
from support.servers import GRPC_CHANNEL_OPTIONS, connect_to_server
from support.waiting import wait_until

# For `ip -batch`: a default route into a veth pair, whose other end only the test's packet socket reads.
CAPTURED_ROUTE_COMMANDS = """
link add outbound type veth peer name capture
address add 192.0.2.1/24 dev outbound
link set outbound up
link set capture up
neighbour add 192.0.2.2 lladdr 02:00:00:00:00:02 dev outbound
route add default via 192.0.2.2
"""
IPV4_ETHER_TYPE = 0x0800
# How long Ray runs after startup, so that its periodic tasks have time to send a packet.
CAPTURE_SECONDS = 5
# Files in tests/streaming/server that also run against a cluster.
SERVER_TEST_GROUPS = {
    "api": [
        "transports/test_grpc.py",
        "transports/test_http.py",
        "transports/test_pushed_frames.py",
        "security/test_access.py",
        "test_lock_step.py",
        "test_reports.py",
        "test_waiting.py",
        "transports/whip/test_signalling.py",
    ],
    "storage": ["test_saved_streams.py", "local/test_recording_monitor.py"],
}


def receive_destination_address(capture_socket):
    """Return the destination of the next IPv4 packet."""
    return socket.inet_ntoa(capture_socket.recv(64)[16:20])


def capture_probe_packet(probe, capture_socket):
    """Return the destination of a probe. A new link drops packets until the kernel activates it, so this retries."""
    for _ in range(5):
        probe.sendto(b"", ("198.51.100.1", 9))
        with suppress(TimeoutError):
            return receive_destination_address(capture_socket)
    return None


def assert_ray_needs_loopback_and_a_token(child_processes):
    listeners = [connection for connection in psutil.net_connections() if connection.status == psutil.CONN_LISTEN]
    assert len(listeners) > 4
    assert {listener.laddr.ip.removeprefix("::ffff:") for listener in listeners} == {"127.0.0.1"}
    gcs_process = next(process for process in child_processes if process.name() == "gcs_server")
    gcs_port = next(listener.laddr.port for listener in listeners if listener.pid == gcs_process.pid)
    with grpc.insecure_channel(f"127.0.0.1:{gcs_port}", GRPC_CHANNEL_OPTIONS) as channel:
        call = channel.unary_unary("/ray.rpc.NodeInfoGcsService/GetAllNodeInfo").future(b"", timeout=10)
        assert call.code() == grpc.StatusCode.UNAUTHENTICATED


@pytest.mark.isolated
def test_a_private_ray_sends_no_packet_listens_on_loopback_and_requires_a_token():
    subprocess.run(["ip", "-batch", "-"], input=CAPTURED_ROUTE_COMMANDS.strip(), text=True, check=True)
    with (
        socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM) as capture_socket,
        socket.socket(type=socket.SOCK_DGRAM) as probe,
    ):
        capture_socket.bind(("capture", IPV4_ETHER_TYPE))
        capture_socket.settimeout(1)
        assert capture_probe_packet(probe, capture_socket) == "198.51.100.1"

        command = [sys.executable, FAKE_STATECAST_SCRIPT, "serve", "--workers=2", "--http-port=0", "--grpc-port=0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout.readline().startswith("Serving")
                child_processes = psutil.Process(server.pid).children(recursive=True)
                assert_ray_needs_loopback_and_a_token(child_processes)
                time.sleep(CAPTURE_SECONDS)
            finally:
                server.send_signal(signal.SIGTERM)
            assert server.wait(30) == 0
        _, remaining_processes = psutil.wait_procs(child_processes, timeout=10)
        assert not [process for process in remaining_processes if process.status() != psutil.STATUS_ZOMBIE]
        with pytest.raises(TimeoutError):
            print("a packet was sent to", receive_destination_address(capture_socket))


@pytest.mark.isolated
async def test_streams_fail_over_when_a_node_dies(tmp_path):
    cache_directory = get_cache_root()
    with use_private_environment():
        os.environ.update(PYTHONPATH=os.pathsep.join(sys.path), STATECAST_CACHE_DIR=str(cache_directory))
        from ray.cluster_utils import Cluster  # Ray reads its environment variables on import.

        node_resources = {"num_cpus": 1, "object_store_memory": 80 << 20}
        cluster = Cluster(initialize_head=True, head_node_args={**node_resources, "include_dashboard": False})
        try:
            failing_node = cluster.add_node(**node_resources)
            settings = Settings(http_port=0, grpc_port=0, workers=2, cluster=cluster.address, max_streams=2)
            with start_worker_actors(settings) as actors:
                async with connect_to_server(start_cluster_server(settings, actors, load_fake_models)) as server:
                    name = await create_stream_on_node(server, failing_node.node_id)
                    await assert_stream_fails_over(
                        server, name, lambda: cluster.remove_node(failing_node, allow_graceful=False), tmp_path
                    )
        finally:
            cluster.shutdown()


async def create_stream_on_node(server, node_id):
    """Fill both workers, then delete one stream from each. Return the name of the one left on the node `node_id`."""
    import ray

    workers = server.service.backend.workers
    for name in "abcd":
        await server.rpc.AddWatch(api.AddWatchRequest(stream=name, watch={"change": "open drawer"}))
    assert [len(worker.replicas) for worker in workers] == [2, 2]
    assert (await server.http.get("/v1/streams/e/events")).status == 503

    workers_by_node_id = {
        await worker.actor.__ray_call__.remote(lambda _: ray.get_runtime_context().get_node_id()): worker
        for worker in workers
    }
    assert len(workers_by_node_id) == 2
    for worker in workers:
        _, second_name = worker.replicas
        await server.rpc.DeleteStream(api.DeleteStreamRequest(stream=second_name))
    (name,) = workers_by_node_id[node_id].replicas
    return name


async def read_resets_until_video_resumes(subscription):
    """Return the reset snapshots up to the first observation that follows two of them."""
    resets = []
    while True:
        event = await subscription.read()
        if event.snapshot.reset:
            resets.append(event.snapshot)
        elif event.HasField("observation") and len(resets) >= 2:
            return resets


async def assert_stream_fails_over(server, name, kill_node, scratch_directory):
    await push_script(server.rpc, "iiiittttEEEE", name)
    await server.rpc.Teach(api.TeachRequest(stream=name, watch_id="fill jug", **TRANSITION_INTERVAL))
    await server.rpc.SetProcedure(api.SetProcedureRequest(stream=name, procedure=b"[take fork, put fork]"))
    await server.rpc.ReportAction(api.ReportActionRequest(stream=name, verb="take", noun="fork"))
    cache = server.get_cache(name)
    await wait_until(lambda: cache.state.status == pb.STREAM_STATUS_STALLED)
    clip_path = write_scripted_video(scratch_directory / "clip.mp4", "E" * 240)
    publish_task = asyncio.create_task(publish_video(str(clip_path), build_whip_url(server.url, name)))
    await wait_until(lambda: cache.state.status == pb.STREAM_STATUS_LIVE)
    subscription = server.rpc.Subscribe(api.SubscribeRequest(stream=name, observations=True), timeout=60)
    expected = (await subscription.read()).snapshot.state

    await asyncio.to_thread(kill_node)
    failure_time = time.monotonic()
    resets = await read_resets_until_video_resumes(subscription)
    print(f"events resumed after {time.monotonic() - failure_time:.1f} s")
    assert [reset.state.status for reset in resets] == [pb.STREAM_STATUS_DISCONNECTED, pb.STREAM_STATUS_WAITING]
    actual = resets[1].state
    assert (actual.history, actual.procedure) == (expected.history, expected.procedure)
    assert {watch.watch_id for watch in actual.watches} == {watch.watch_id for watch in expected.watches}
    assert await get_error_code(server.rpc.CreateStream(api.CreateStreamRequest(stream="e"))) == "RESOURCE_EXHAUSTED"
    assert (await server.http.get("/healthz")).status == 200
    publish_task.cancel()
    await asyncio.gather(publish_task, return_exceptions=True)


@pytest.mark.isolated
@pytest.mark.parametrize("group", SERVER_TEST_GROUPS)
def test_the_server_tests_pass_through_the_gateway(group):
    paths = [TESTS_DIRECTORY / "streaming" / "server" / name for name in SERVER_TEST_GROUPS[group]]
    result = run_pytest(
        ["-x", "-m", "not in_process and not isolated", *paths],
        directory=REPOSITORY_ROOT,
        environment=os.environ | {"TEST_WORKER_COUNT": "2", "PYTHONPATH": os.pathsep.join(sys.path)},
    )
    result.require_success()
    # None of these tests needs an optional program, so a skip would hide a defect.
    assert [case for case in result.cases if case.outcome != "passed"] == []


@pytest.mark.parametrize(
    ("worker_count", "node_resources", "expected_request"),
    [
        (3, [{"CPU": 8}, {"CPU": 4}], {"num_cpus": 4}),
        (3, [{"CPU": 1}, {"CPU": 1}], {"num_cpus": 0.5}),
        (5, [{"CPU": 8, "GPU": 1}, {"CPU": 8, "GPU": 1}], {"num_cpus": 0, "num_gpus": 0.333}),
    ],
)
def test_the_resource_request_fits_every_worker_on_the_nodes(worker_count, node_resources, expected_request):
    assert _compute_resource_request(Settings(workers=worker_count), node_resources) == expected_request
