"""A live server with a verifier: its verdicts and failures over gRPC, and the replay of its recordings."""

import asyncio
from contextlib import closing
from datetime import timedelta

import pytest

from statecast_client import AsyncClient
from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.launcher.demo import run_demo_session
from statecast_streaming.offline.replay import replay_file
from statecast_streaming.runtime.models import Models
from statecast_streaming.runtime.verification.loading import load_verifier
from statecast_streaming.runtime.verification.verifier import VerifierError
from statecast_streaming.settings import Settings
from statecast_streaming.storage.recording import layout
from statecast_streaming.storage.recording.reader import RecordingReader
from support.chat_server import create_error, start_chat_server
from support.events import get_phase_names
from support.media import write_scripted_video
from support.rpc import TRANSITION_INTERVAL, delete_and_read_events, get_state, push_script
from support.servers import start_test_server
from support.verifiers import add_scripted_verifier, read_phase_letter
from support.waiting import VirtualClock, wait_until

AWAITING_STATUSES = (pb.VERIFICATION_STATUS_PENDING, pb.VERIFICATION_STATUS_LATE)
INITIAL_SCRIPT = "iiiiiiii"
CHANGE_SCRIPT = "ttttEEEEEEEE"


@pytest.fixture
def verified_models(models):
    verified_models = add_scripted_verifier(models)
    yield verified_models
    verified_models.verifier.is_released.set()


def get_watch(server):
    return server.get_cache().state.watches[0]


async def push_frames(server, script, *, awaits_verdicts=True):
    """Continue the stream's video. With `awaits_verdicts`, each verdict is applied before the next frame."""
    cache = (await server.registry.open_stream("bench")).cache
    for letter in script:
        await push_script(server.rpc, letter, start_seconds=1000 + cache.analysed_frame_count / 4)
        if awaits_verdicts:
            await wait_until(lambda: get_watch(server).verification not in AWAITING_STATUSES)


async def push_change_to_blocked_verifier(server, verifier):
    await push_frames(server, INITIAL_SCRIPT)
    verifier.is_released.clear()
    call_count = len(verifier.calls)
    await push_frames(server, CHANGE_SCRIPT, awaits_verdicts=False)
    await wait_until(lambda: len(verifier.calls) > call_count)


async def subscribe_from_start(server):
    subscription = server.rpc.Subscribe(api.SubscribeRequest(stream="bench", after_sequence=0, observations=True))
    await subscription.initial_metadata()
    return subscription


async def test_a_slow_verifier_delays_only_the_completion(verified_models, monkeypatch):
    clock = VirtualClock(monkeypatch)
    verifier = verified_models.verifier
    async with start_test_server(verified_models, ["Open the drawer"]) as server:
        await push_change_to_blocked_verifier(server, verifier)
        await push_frames(server, "E" * 24, awaits_verdicts=False)
        assert server.get_cache().analysed_frame_count == len(INITIAL_SCRIPT + CHANGE_SCRIPT) + 24
        assert get_watch(server).verification == pb.VERIFICATION_STATUS_LATE
        assert get_watch(server).phase != pb.PHASE_END

        await clock.wait_until(lambda: server.get_cache().state.status == pb.STREAM_STATUS_STALLED)
        wait_call = server.rpc.WaitForState(api.WaitForStateRequest(stream="bench", timeout=timedelta(seconds=20)))
        await wait_until(lambda: server.get_cache().listeners or wait_call.done())
        verifier.is_released.set()
        response = await wait_call
    assert response.outcome == api.WAIT_OUTCOME_REACHED
    assert (response.watch.witnessed, response.watch.confirmed_by) == (True, "scripted")
    letters = "".join(read_phase_letter(frame.jpeg) for frame in verifier.calls[-1].frames)
    assert letters[0] + letters[-1] == "iE"
    assert verifier.calls[-1].questions[0].instruction == "Open the drawer"


async def test_a_verdict_that_arrives_after_a_reset_completes_nothing(verified_models):
    verifier = verified_models.verifier
    async with start_test_server(verified_models) as server:
        subscription = await subscribe_from_start(server)
        await push_change_to_blocked_verifier(server, verifier)
        await server.rpc.ResetWatch(api.ResetWatchRequest(stream="bench"))
        verifier.is_released.set()
        await push_frames(server, INITIAL_SCRIPT)
        await push_frames(server, CHANGE_SCRIPT)
        events = await delete_and_read_events(server.rpc, subscription)
    phases = get_phase_names(events)
    assert phases[-4:] == ["UNKNOWN", "INITIAL", "TRANSITIONING", "END"]
    assert phases.count("END") == 1


async def test_a_failing_verifier_confirms_nothing_until_it_recovers_and_the_replay_is_exact(
    verified_models, models, tmp_path
):
    verifier = verified_models.verifier
    verifier.error = VerifierError("connection refused")
    async with start_test_server(verified_models, record=tmp_path) as server:
        subscription = await subscribe_from_start(server)
        await push_frames(server, INITIAL_SCRIPT + CHANGE_SCRIPT)
        (watch,) = (await get_state(server.rpc)).watches
        assert watch.verification == pb.VERIFICATION_STATUS_UNAVAILABLE
        assert watch.verification_error == "connection refused"
        assert watch.phase != pb.PHASE_END
        verifier.error = None

        async def push_until_confirmed():
            await push_frames(server, "EEEE", awaits_verdicts=False)
            return get_watch(server).confirmed_by

        await wait_until(push_until_confirmed)
        live_events = await delete_and_read_events(server.rpc, subscription)
    (path,) = tmp_path.iterdir()
    assert list(replay_file(path, models, [], 4)) == live_events


@pytest.mark.slow
async def test_a_chat_servers_error_discloses_no_password_in_events_logs_or_recordings(models, tmp_path, caplog):
    with start_chat_server(lambda _: create_error(401, "hunter2 is incorrect")) as chat_server:
        settings = Settings(verifier=chat_server.url.replace("//", "//me:hunter2@"), verifier_model="tiny")
        with closing(load_verifier(settings, models.encoder, models.state_model)) as verifier:
            async with start_test_server(models.replace_verifier(verifier), record=tmp_path) as server:
                await push_frames(server, INITIAL_SCRIPT + CHANGE_SCRIPT)
    reader = RecordingReader(next(tmp_path.iterdir()))
    recorded_messages = list(reader.read_messages(layout.COMMANDS_TOPIC, layout.EVENTS_TOPIC))
    for text in (f"{reader.metadata} {recorded_messages}", caplog.text):
        assert "is incorrect" in text
        assert "hunter2" not in text


async def test_text_that_only_the_verifier_accepts_replays_with_no_verifier(models, tmp_path):
    verified_models = add_scripted_verifier(models, accepts_any_text=True)
    async with start_test_server(verified_models, ["打开抽屉"], record=tmp_path) as server:
        subscription = await subscribe_from_start(server)
        await push_frames(server, INITIAL_SCRIPT + CHANGE_SCRIPT)
        await server.rpc.SetProcedure(api.SetProcedureRequest(stream="bench", procedure="[关上抽屉]".encode()))
        live_events = await delete_and_read_events(server.rpc, subscription)
    assert "END" in get_phase_names(live_events)
    assert list(replay_file(next(tmp_path.iterdir()), models, [], 4)) == live_events


async def test_a_restart_keeps_what_confirmed_a_completion_and_no_file_holds_an_image(verified_models, tmp_path):
    flags = {"state_folder": tmp_path / "state", "record": tmp_path / "recordings", "record_features_only": True}
    async with start_test_server(verified_models, **flags) as server:
        await push_frames(server, INITIAL_SCRIPT + CHANGE_SCRIPT)
    async with start_test_server(verified_models, **flags) as server:
        state = await get_state(server.rpc)
    assert [state.watches[0].confirmed_by, state.history[0].confirmed_by] == ["scripted"] * 2
    contents = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert len(contents) >= 2
    assert b"JFIF" in verified_models.verifier.calls[-1].frames[-1].jpeg
    assert not any(b"JFIF" in content for content in contents)


async def test_a_taught_watch_keeps_its_text_word_for_word_in_its_file(verified_models):
    async with start_test_server(verified_models, ["Please open the drawer."]) as server:
        await push_script(server.rpc, "iiiittttEEEEE")
        response = await server.rpc.Teach(api.TeachRequest(stream="bench", **TRANSITION_INTERVAL))
    (spec,) = verified_models.build_watch_specs([api.Watch(taught=response.taught)])
    assert (spec.id, spec.instruction) == ("open drawer", "Please open the drawer.")


async def test_deleting_a_stream_with_a_request_in_flight_frees_it_and_spares_its_successor(verified_models, caplog):
    verifier = verified_models.verifier
    async with start_test_server(verified_models) as server:
        await push_change_to_blocked_verifier(server, verifier)
        frame_buffer = server.registry.by_name["bench"]._frame_buffer
        await server.rpc.DeleteStream(api.DeleteStreamRequest(stream="bench"))
        assert not frame_buffer.get_frames()
        await push_frames(server, "ii", awaits_verdicts=False)
        verifier.is_released.set()
        await push_frames(server, INITIAL_SCRIPT)
        assert get_watch(server).phase == pb.PHASE_INITIAL
    assert not [record for record in caplog.records if record.levelname in ("WARNING", "ERROR")]


async def test_buffered_video_starts_a_new_scene_after_a_clock_reset(verified_models):
    async with start_test_server(verified_models, ()) as server:
        await push_script(server.rpc, "iiii")
        await push_script(server.rpc, "EEEE", start_seconds=10)
        video = await server.registry.by_name["bench"].read_buffered_video()
    continuous_frames = [frame for frame in video.frames if frame.offset >= video.continuous_since_offset]
    assert read_phase_letter(video.frames[0].jpeg) == "i"
    assert {read_phase_letter(frame.jpeg) for frame in continuous_frames} == {"E"}


@pytest.mark.slow
def test_the_demo_waits_for_a_verdict_that_arrives_after_the_last_frame(verified_models, monkeypatch, tmp_path):
    verifier = verified_models.verifier
    monkeypatch.setattr(Models, "load", lambda *_, **__: verified_models)
    events = []

    async def collect_events(grpc_address, stream_name, on_event):
        async with AsyncClient(grpc_address, token="", insecure=True) as client:
            async for event in client.events(stream_name):
                on_event()
                events.append(event)
                if event.state_changed.phase == pb.PHASE_INITIAL:
                    verifier.is_released.clear()
                if event.stream_changed.status == pb.STREAM_STATUS_DISCONNECTED:
                    asyncio.get_running_loop().call_later(0.2, verifier.is_released.set)

    clip_path = write_scripted_video(tmp_path / "clip.mp4", "iiiiii" + CHANGE_SCRIPT)
    run_demo_session(Settings(watch=["open drawer"]), str(clip_path), collect_events)
    assert [event.state_changed.confirmed_by for event in events if event.state_changed.witnessed] == ["scripted"]
