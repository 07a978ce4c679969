"""Ray must run only in a network namespace, so the test is `isolated`."""

import asyncio
import os
import sys
from datetime import timedelta
from functools import partial

import pytest

from statecast_proto.v1 import service_pb2 as api
from statecast_proto.v1.events_pb2 import VERIFICATION_STATUS_IDLE
from statecast_streaming.cluster.launch import start_cluster_server, start_worker_actors
from statecast_streaming.settings import Settings
from support.fakes import load_fake_models
from support.rpc import build_push_requests, get_error_code, push_script
from support.servers import connect_to_server, get_http_response
from support.waiting import wait_until


def call_verify(server, *streams):
    return server.rpc.Verify(
        api.VerifyRequest(streams=streams, instruction="open the drawer", max_frame_age=timedelta(minutes=5))
    )


async def count_queued_jobs(server):
    _, text = await get_http_response(server.http, "/metrics")
    lines = [line for line in text.splitlines() if line.startswith("statecast_verification_queue_depth")]
    return sum(float(line.split()[-1]) for line in lines)


async def assert_cancellation_empties_the_queues(server):
    async def has_queued_count(expected_count):
        return await count_queued_jobs(server) == expected_count

    actors = [worker.actor for worker in server.service.backend.workers]
    for actor in actors:
        await actor.__ray_call__.remote(lambda worker: worker._models.verifier.is_released.clear())
    calls = [call_verify(server, "head", "wrist") for _ in range(2)]
    await wait_until(lambda: has_queued_count(2))
    for call in calls:
        call.cancel()
    await wait_until(lambda: has_queued_count(0))
    for actor in actors:
        await actor.__ray_call__.remote(lambda worker: worker._models.verifier.is_released.set())


async def assert_lock_step_waits_for_verdicts(server):
    watch = api.Watch(change="open drawer")
    await server.rpc.AddWatch(api.AddWatchRequest(stream="bench", watch=watch))
    for request in build_push_requests("iiiiiiiittttEEEE"):
        request.lock_step = True
        (watch_state,) = (await server.rpc.PushFrame(request)).state.watches
        assert watch_state.verification == VERIFICATION_STATUS_IDLE
    assert watch_state.confirmed_by == "scripted"


@pytest.mark.isolated
async def test_cameras_on_different_workers_are_combined(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))  # The workers import `support`.
    settings = Settings(http_port=0, grpc_port=0, workers=2, verifier="local")
    load_models = partial(load_fake_models, needs_verifier=True)
    with start_worker_actors(settings) as actors:
        async with connect_to_server(start_cluster_server(settings, actors, load_models)) as server:
            await push_script(server.rpc, "iitE", "head")
            await push_script(server.rpc, "iitt", "wrist")
            assert [len(worker.replicas) for worker in server.service.backend.workers] == [1, 1]
            response = await call_verify(server, "head", "wrist")
            assert response.reason_code == api.REASON_CODE_CAMERAS_DISAGREE
            assert [result.outcome for result in response.streams] == [api.OUTCOME_DONE, api.OUTCOME_NOT_DONE]

            await assert_cancellation_empties_the_queues(server)
            for name in ("head", "wrist"):
                await push_script(server.rpc, "E", name, start_seconds=1001)
            response = await asyncio.wait_for(call_verify(server, "head", "wrist"), 10)
            assert (response.outcome, response.verifier) == (api.OUTCOME_DONE, "scripted")
            await assert_lock_step_waits_for_verdicts(server)
            # Last, because the work on `head` may outlast this call, and would add to the count of queued jobs.
            assert await get_error_code(call_verify(server, "head", "missing")) == "NOT_FOUND"
