"""Admission control across workers, whose time for it stands still."""

import os
import sys

import pytest

from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.cluster.launch import start_cluster_server, start_worker_actors
from statecast_streaming.settings import Settings
from support.fakes import load_fake_models
from support.manual_clock import ManualClock
from support.rpc import delete_and_read_events, get_error_code, get_watch_ids, list_streams, push_script
from support.servers import connect_to_server, get_http_response
from support.webrtc import create_sender, post_offer


async def assert_streams_move_until_every_worker_is_full(server):
    workers = server.service.backend.workers
    for name in "abc":
        await server.rpc.AddWatch(api.AddWatchRequest(stream=name, watch={"change": "open drawer"}))
    assert [list(worker.replicas) for worker in workers] == [["a", "c"], ["b"]]
    subscription = server.rpc.Subscribe(api.SubscribeRequest(stream="c"), timeout=60)
    await subscription.initial_metadata()

    for name in "ac":
        (response,) = await push_script(server.rpc, "i", name)
        assert response.analysed
    assert [list(worker.replicas) for worker in workers] == [["a"], ["b", "c"]]
    assert await get_watch_ids(server.rpc, "c") == ["open drawer"]

    for name in "bd":
        assert await get_error_code(push_script(server.rpc, "i", name)) == "RESOURCE_EXHAUSTED"
    async with create_sender() as peer:
        response = await post_offer(server, peer.localDescription.sdp, "d")
    assert (response.status, response.headers["Retry-After"]) == (503, "5")
    message = (await response.json())["message"]
    assert message.startswith("the cluster has no room for another stream: its capacity is 2.0 and its load is 2.0")
    assert list(await list_streams(server.rpc)) == ["a", "b", "c"]
    _, metrics_text = await get_http_response(server.http, "/metrics")
    assert 'statecast_load{worker="2"} 1.0' in metrics_text

    events = await delete_and_read_events(server.rpc, subscription, "c")
    assert [event.snapshot.reset for event in events if event.HasField("snapshot")] == [False, True]
    assert [event.stream_changed.status for event in events].count(pb.STREAM_STATUS_CLOSED) == 1
    await push_script(server.rpc, "i", "e")
    assert list(workers[1].replicas) == ["b", "e"]


@pytest.mark.isolated
async def test_a_publisher_is_refused_only_when_no_worker_has_room(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))  # The workers import `support`.
    settings = Settings(http_port=0, grpc_port=0, workers=2, capacity=1)
    with start_worker_actors(settings) as actors:
        async with connect_to_server(start_cluster_server(settings, actors, load_fake_models)) as server:
            for actor in actors:
                await actor.__ray_call__.remote(lambda _: ManualClock(setattr))
            await assert_streams_move_until_every_worker_is_full(server)
