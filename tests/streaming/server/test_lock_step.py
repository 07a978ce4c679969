"""`PushFrame` with `return_state` and `lock_step`. Those not marked `in_process` also run against a cluster."""

import asyncio
import threading

import pytest

from statecast_client import AsyncClient, NotFound, Outcome, ReasonCode, StatecastError, TimedOut, seconds_of
from statecast_proto.v1 import events_pb2 as pb
from statecast_streaming.offline.replay import replay_file
from statecast_streaming.runtime.verification.verifier import VerifierError
from statecast_streaming.server.local import publishers, stream_host, stream_verifier
from support.media import SAMPLES_PER_SECOND, create_phase_image, encode_jpeg, write_scripted_video
from support.rpc import delete_and_read_events
from support.verifiers import TIMEOUT_SECONDS, add_scripted_verifier
from support.waiting import wait_until

SCRIPT = "i" * 8 + "tttt" + "E" * 12


@pytest.fixture
def models(models):
    verified_models = add_scripted_verifier(models)
    yield verified_models
    verified_models.verifier.is_released.set()


@pytest.fixture
async def client(server):
    async with AsyncClient(server.grpc_address) as client:
        yield client


@pytest.fixture
def encoder_gate(server, models, monkeypatch):
    """An event that the encoder waits for. `entry_count` is the number of batches that have reached it."""
    gate = threading.Event()
    gate.entry_count = 0
    run_batch = models.encoder.engine.run_batch

    def run_gated_batch(*arguments, **options):
        gate.entry_count += 1
        assert gate.wait(TIMEOUT_SECONDS)
        return run_batch(*arguments, **options)

    monkeypatch.setattr(models.encoder.engine, "run_batch", run_gated_batch)
    yield gate
    gate.set()


async def push_frame(client, letter, capture_time, **options):
    options = {"lock_step": True, **options}
    return await client.push_frame("bench", create_phase_image(letter), capture_time=capture_time, **options)


async def push_script(client, script):
    return [await push_frame(client, letter, index / SAMPLES_PER_SECOND) for index, letter in enumerate(script)]


def list_phase_changes(events):
    return [
        (seconds_of(event.offset), event.state_changed.phase) for event in events if event.HasField("state_changed")
    ]


@pytest.mark.in_process
async def test_lock_step_gives_each_phase_at_the_frame_where_replay_does(server, client, models, subscribe, tmp_path):
    video_path = write_scripted_video(tmp_path / "drawer.mp4", SCRIPT)
    replayed_events = replay_file(video_path, models, models.build_specs_from_arguments(["open drawer"]), rate=4)
    expected_changes = [change for change in list_phase_changes(replayed_events) if change[1] != pb.PHASE_UNKNOWN]
    assert [phase for _, phase in expected_changes] == [pb.PHASE_INITIAL, pb.PHASE_TRANSITIONING, pb.PHASE_END]

    subscription = await subscribe()
    responses = await push_script(client, SCRIPT)
    assert all(response.analysed for response in responses)
    phases_by_offset = {seconds_of(response.offset): response.state.watches[0].phase for response in responses}
    assert [(offset, phases_by_offset[offset]) for offset, _ in expected_changes] == expected_changes
    assert list_phase_changes(await delete_and_read_events(server.rpc, subscription)) == expected_changes


@pytest.mark.parametrize("option", ["return_state", "lock_step"])
async def test_a_skipped_frame_returns_the_state_of_the_last_analysed_one(client, option):
    assert not (await push_frame(client, "i", 5, lock_step=False)).HasField("state")
    response = await client.push_frame("bench", create_phase_image("i"), capture_time=5.1, **{option: True})
    assert not response.analysed
    assert not response.dropped
    assert seconds_of(response.state.capture_time) == 5
    assert response.state.sequence == response.sequence


@pytest.mark.parametrize("option", ["return_state", "lock_step"])
async def test_http_takes_the_options_in_the_query(server, option):
    async def post_frame(value):
        body = encode_jpeg(create_phase_image("i"))
        query = {"capture_time": "7", option: value}
        headers = {"Content-Type": "image/jpeg"}
        response = await server.http.post("/v1/streams/bench/frames", params=query, data=body, headers=headers)
        return await response.json()

    assert (await post_frame("true"))["state"]["captureTime"] == "1970-01-01T00:00:07Z"
    assert (await post_frame("maybe"))["message"] == f"{option} is true or false"


async def test_lock_step_needs_a_capture_time(server, client):
    with pytest.raises(StatecastError, match="lock_step needs capture_time"):
        await push_frame(client, "i", None)
    assert server.registry.by_name == {}


async def test_offsets_follow_long_steps_and_ignore_the_wall_clock(server, client, clock):
    await push_frame(client, "i", 0)
    await clock.sleep(2)
    assert (await client.get_state("bench")).status == pb.STREAM_STATUS_LIVE
    responses = [await push_frame(client, "i", capture_time) for capture_time in (0, 9, 9.25, 30)]
    assert [seconds_of(response.offset) for response in responses] == [0, 9, 9.25, 30]


@pytest.mark.in_process
async def test_a_pause_is_neither_a_stall_nor_stale_video_until_its_limit(server, client, clock, monkeypatch):
    await push_script(client, "iitE")
    await clock.sleep(11)
    assert (await client.verify("bench", "open the drawer")).outcome == Outcome.OUTCOME_DONE
    for module in (stream_host, stream_verifier):
        monkeypatch.setattr(module, "LOCK_STEP_STALL_SECONDS", 10)
    await clock.wait_until(lambda: server.get_cache().state.status == pb.STREAM_STATUS_STALLED)
    assert (await client.verify("bench", "open the drawer")).reason_code == ReasonCode.REASON_CODE_VIDEO_STALE


@pytest.mark.in_process
async def test_return_state_does_not_wait_for_a_verdict(client, models):
    models.verifier.is_released.clear()
    for index in range(8):
        response = await push_frame(client, "i", index / 4, lock_step=False, return_state=True)
    assert response.state.watches[0].verification == pb.VERIFICATION_STATUS_PENDING
    models.verifier.is_released.set()


@pytest.mark.in_process
async def test_a_failed_verifier_shows_in_the_state(client, models):
    models.verifier.error = VerifierError("connection refused")
    responses = await push_script(client, "i" * 8)
    assert responses[-1].state.watches[0].verification_error == "connection refused"


@pytest.mark.in_process
@pytest.mark.parametrize(("lock_step", "expected_drops"), [(False, [False, True, False]), (True, [False] * 3)])
async def test_concurrent_frames_are_dropped_only_without_lock_step(
    server, client, encoder_gate, lock_step, expected_drops
):
    await client.create_stream("bench")
    cache = server.get_cache()
    tasks = []
    for index in range(3):
        expected_call_count = cache.call_count + 1
        tasks.append(asyncio.create_task(push_frame(client, "i", index, lock_step=lock_step, return_state=True)))
        await wait_until(lambda count=expected_call_count: cache.call_count == count and encoder_gate.entry_count)
        if index and not lock_step:
            await wait_until(lambda: server.service.backend.scheduler._queued_jobs)
    if not lock_step:
        await tasks[1]
    encoder_gate.set()
    responses = await asyncio.gather(*tasks)
    assert [response.dropped for response in responses] == expected_drops
    assert [not response.analysed for response in responses] == expected_drops


@pytest.mark.in_process
async def test_a_frame_finishes_after_its_deadline_and_a_retry_returns_its_state(server, client, encoder_gate):
    first_call = asyncio.create_task(push_frame(client, "i", 0))
    await wait_until(lambda: encoder_gate.entry_count)
    first_call.cancel()
    with pytest.raises(TimedOut):
        await push_frame(client, "i", 0, timeout=0.05)
    retry = asyncio.create_task(push_frame(client, "i", 0))
    await wait_until(lambda: server.get_cache().call_count >= 2)
    encoder_gate.set()
    response = await retry
    assert not response.analysed
    assert response.state.status == pb.STREAM_STATUS_LIVE
    assert server.get_cache().analysed_frame_count == 1


@pytest.mark.in_process
async def test_a_frame_is_refused_if_too_many_are_waiting(client, encoder_gate, monkeypatch):
    monkeypatch.setattr(publishers, "MAX_LOCK_STEP_WAITER_COUNT", 1)
    tasks = [asyncio.create_task(push_frame(client, "i", 0)) for _ in range(3)]
    (refused_task,), accepted_tasks = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    assert "await each reply" in str(refused_task.exception())
    encoder_gate.set()
    await asyncio.gather(*accepted_tasks)


@pytest.mark.in_process
async def test_deleting_the_stream_fails_a_call_that_waits_for_a_verdict(client, models):
    models.verifier.is_released.clear()
    pushing = asyncio.create_task(push_script(client, "i" * 8))
    await wait_until(lambda: models.verifier.calls)
    await client.delete_stream("bench")
    with pytest.raises(NotFound, match="'bench' has been closed"):
        await pushing
    models.verifier.is_released.set()
