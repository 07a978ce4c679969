"""What a local server saves, and how it stops."""

import asyncio
import signal
import sqlite3
from contextlib import closing, suppress

import pytest

from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1 import service_pb2 as api
from statecast_proto.v1.storage_pb2 import Command
from statecast_streaming.errors import InvalidInput, NotFound
from statecast_streaming.offline.replay import replay_file
from statecast_streaming.runtime.commands import prepare_command
from statecast_streaming.storage.recording.layout import COMMANDS_TOPIC
from statecast_streaming.storage.recording.reader import RecordingReader, TruncatedRecordingError
from statecast_streaming.storage.state_database import FILE_NAME
from statecast_streaming.storage.stream_store import SqliteStreamStore
from support.events import get_phase_names
from support.rpc import TRANSITION_INTERVAL, get_error_code, get_state, list_streams, push_script
from support.servers import start_server_process, start_test_server
from support.waiting import wait_until


def summarize_watches(state):
    return {(watch.watch_id, watch.phase, watch.cycle) for watch in state.watches}


def has_flushed_teach_command(recording_directory):
    """Return whether the recording that is being written in `recording_directory` holds a Teach command yet."""
    with suppress(InvalidInput, TruncatedRecordingError):
        for path in recording_directory.glob("*.mcap"):
            commands = RecordingReader(path).read_messages(COMMANDS_TOPIC)
            return any(command.HasField("teach_new") for command in commands)
    return False


async def read_first_snapshot(server, after_sequence):
    subscription = server.rpc.Subscribe(api.SubscribeRequest(stream="bench", after_sequence=after_sequence))
    return (await subscription.read()).snapshot


@pytest.mark.slow
async def test_the_state_and_the_recording_survive_sigkill_and_a_resume_is_reset(models, tmp_path):
    async with start_server_process(f"--state-folder={tmp_path}", f"--record={tmp_path}") as server:
        await server.rpc.SetProcedure(api.SetProcedureRequest(stream="bench", procedure=b"- open drawer"))
        await push_script(server.rpc, "iiiittttEEEEE")
        first_teaching = await server.rpc.Teach(
            api.TeachRequest(stream="bench", watch_id="fill jug", **TRANSITION_INTERVAL)
        )
        await wait_until(lambda: has_flushed_teach_command(tmp_path))
        await server.rpc.ReportAction(api.ReportActionRequest(stream="bench", verb="take", noun="fork"))
        expected = await get_state(server.rpc)

    async with start_test_server(models, (), state_folder=tmp_path) as server:
        assert list(await list_streams(server.rpc)) == ["bench"]
        snapshot = await read_first_snapshot(server, expected.sequence)
        assert snapshot.reset
        actual = snapshot.state
        assert (actual.history, actual.procedure) == (expected.history, expected.procedure)
        assert actual.anticipation.kinds == expected.anticipation.kinds
        assert summarize_watches(actual) == summarize_watches(expected)

        resumed_offset = (await push_script(server.rpc, "EEEEEEEEEEEE"))[0].offset
        assert resumed_offset.ToNanoseconds() > expected.offset.ToNanoseconds()
        assert (await get_state(server.rpc)).history == expected.history
        interval = {name: resumed_offset.ToTimedelta() + offset for name, offset in TRANSITION_INTERVAL.items()}
        second_teaching = await server.rpc.Teach(api.TeachRequest(stream="bench", watch_id="fill jug", **interval))
        assert len(second_teaching.taught) > len(first_teaching.taught)

    events = []
    with pytest.raises(TruncatedRecordingError, match="stops after"):
        events.extend(replay_file(next(tmp_path.glob("*.mcap")), models, [], 4))
    assert get_phase_names(events) == ["UNKNOWN", "INITIAL", "TRANSITIONING", "END", "UNKNOWN"]


@pytest.mark.slow
async def test_sigterm_notifies_subscribers_closes_recordings_and_exits_with_0(models, tmp_path):
    async with start_server_process(f"--record={tmp_path}", "--watch=open drawer") as server:
        subscription = server.rpc.Subscribe(api.SubscribeRequest(stream="bench", after_sequence=0))
        await push_script(server.rpc, "iiiiEEEE")
        server.process.send_signal(signal.SIGTERM)
        events = [event async for event in subscription]
        assert await asyncio.wait_for(server.process.wait(), 20) == 0
    assert events[-1].stream_changed == pb.StreamChange(status=pb.STREAM_STATUS_CLOSED, server_stopping=True)
    assert [event for event in replay_file(next(tmp_path.iterdir()), models, [], 4) if event.sequence] == events


async def test_a_resume_is_reset_after_a_restart_with_no_state_directory(models):
    async with start_test_server(models) as server:
        last_sequence = (await push_script(server.rpc, "iiii"))[-1].sequence
    async with start_test_server(models) as server:
        await push_script(server.rpc, "iiiittttEEEE")
        assert (await read_first_snapshot(server, last_sequence)).reset


async def test_default_watches_follow_the_flags_and_a_deleted_stream_stays_deleted(models, tmp_path):
    async with start_test_server(models, ["open drawer"], state_folder=tmp_path) as server:
        for name in ("bench", "deleted"):
            await server.rpc.AddWatch(api.AddWatchRequest(stream=name, watch={"change": "cut bread"}))
        await server.rpc.DeleteStream(api.DeleteStreamRequest(stream="deleted"))
    async with start_test_server(models, ["open door"], state_folder=tmp_path) as server:
        assert [watch.change for watch in (await get_state(server.rpc)).watches] == ["open door", "cut bread"]
        assert await get_error_code(get_state(server.rpc, "deleted")) == "NOT_FOUND"


async def test_an_idle_stream_expires_and_is_restored_if_it_was_saved(models, tmp_path, clock):
    async with start_test_server(models, state_folder=tmp_path, idle_seconds=0.5) as server:
        subscription = server.rpc.Subscribe(api.SubscribeRequest(stream="subscribed"))
        await subscription.read()
        await server.rpc.AddWatch(api.AddWatchRequest(stream="bench", watch={"change": "cut bread"}))
        await push_script(server.rpc, "i", "empty")
        await clock.wait_until(lambda: list(server.registry.by_name) == ["subscribed"])
        assert len((await get_state(server.rpc)).watches) == 2
        assert await get_error_code(get_state(server.rpc, "empty")) == "NOT_FOUND"


async def test_a_failed_save_is_reported_and_retried(models, tmp_path):
    async with start_test_server(models, state_folder=tmp_path) as server:
        await push_script(server.rpc, "i")
        connection = server.registry.store._database._connection
        connection.execute("PRAGMA query_only = ON")
        request = api.AddWatchRequest(stream="bench", watch={"change": "cut bread"})
        assert await get_error_code(server.rpc.AddWatch(request)) == "UNAVAILABLE"
        assert all(response.analysed for response in await push_script(server.rpc, "iiii", start_seconds=1001))
        connection.execute("PRAGMA query_only = OFF")
    async with start_test_server(models, state_folder=tmp_path) as server:
        assert len((await get_state(server.rpc)).watches) == 2


async def test_an_end_from_before_a_restart_keeps_its_sequence(models, tmp_path, clock):
    async with start_test_server(models, state_folder=tmp_path) as server:
        responses = await push_script(server.rpc, "iiiiEEEE")
        await push_script(server.rpc, "i", "mistyped")
    async with start_test_server(models, state_folder=tmp_path) as server:
        assert (await read_first_snapshot(server, 0)).reset
        calls = [
            server.rpc.WaitForState(
                api.WaitForStateRequest(stream="bench", after_sequence=response.sequence, timeout={"seconds": 1})
            )
            for response in (responses[0], responses[-1])
        ]
        await wait_until(lambda: len(server.get_cache().listeners) == 2)
        await push_script(server.rpc, "EE")
        await clock.sleep(1)
        assert [(await call).outcome for call in calls] == [api.WAIT_OUTCOME_REACHED, api.WAIT_OUTCOME_TIMED_OUT]
        assert [stream.name for stream in server.registry.describe_streams()] == ["bench"]


async def test_a_command_that_loses_a_race_with_a_deletion_saves_nothing(models, tmp_path):
    async with start_test_server(models, state_folder=tmp_path) as server:
        stream = await server.registry.open_stream("bench")
        await server.registry.delete_stream("bench")
        with pytest.raises(NotFound):
            await stream.apply_command(prepare_command(models, Command(report_action={"verb": "cut"})))
        assert "bench" not in server.registry


def test_a_state_directory_that_is_locked_corrupt_or_from_a_later_release_is_refused(tmp_path):
    with closing(SqliteStreamStore(tmp_path)), pytest.raises(InvalidInput, match="another server"):
        SqliteStreamStore(tmp_path)
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as connection:
        connection.execute("PRAGMA user_version = 2")
    with pytest.raises(InvalidInput, match="state format 2"):
        SqliteStreamStore(tmp_path)
    (tmp_path / FILE_NAME).write_bytes(b"junk" * 100)
    with pytest.raises(InvalidInput, match="not a database"):
        SqliteStreamStore(tmp_path)
