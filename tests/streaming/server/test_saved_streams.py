"""Saved streams as clients see them. tests/streaming/cluster runs these tests through the gateway too."""

import shutil
import sqlite3
from contextlib import closing

import grpc
import pytest

from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1 import service_pb2 as api
from statecast_proto.v1.storage_pb2 import SavedStream, Setup
from statecast_streaming.storage.state_database import FILE_NAME
from statecast_streaming.storage.stream_store import SqliteStreamStore
from support.rpc import TRANSITION_INTERVAL, get_error_code, get_state, get_watch_ids, list_streams, push_script
from support.servers import get_http_response


async def add_watch(server, stream, change="cut bread"):
    await server.rpc.AddWatch(api.AddWatchRequest(stream=stream, watch={"id": change, "change": change}))


def summarize_watches(stream):
    return {watch.watch_id: (watch.change, watch.phase, watch.cycle) for watch in stream.watches}


def execute_sql(directory, statement, *parameters):
    with closing(sqlite3.connect(directory / FILE_NAME)) as connection, connection:
        connection.execute(statement, parameters)


@pytest.mark.parametrize("is_on_disk", [False, True], ids=["memory", "disk"])
async def test_expiry_keeps_a_taught_watch_and_a_procedure(start_server, tmp_path, clock, is_on_disk):
    async with start_server((), state_folder=tmp_path if is_on_disk else "none", idle_seconds=1) as server:
        subscription = server.rpc.Subscribe(api.SubscribeRequest(stream="bench"))
        await subscription.read()
        await server.rpc.SetProcedure(api.SetProcedureRequest(stream="bench", procedure=b"[take fork, put fork]"))
        await server.rpc.ReportAction(api.ReportActionRequest(stream="bench", verb="take", noun="fork"))
        await push_script(server.rpc, "iiiittttEEEE")
        response = await server.rpc.Teach(api.TeachRequest(stream="bench", watch_id="fill jug", **TRANSITION_INTERVAL))
        expected = await get_state(server.rpc)
        subscription.cancel()
        await clock.wait_until(lambda: not server.registry.by_name)
        actual = await get_state(server.rpc)
        assert (actual.procedure, actual.history) == (expected.procedure, expected.history)
        assert "fill jug" in await get_watch_ids(server.rpc, "bench")
        # A watch with other demonstrations, or with none, would be refused as ALREADY_EXISTS.
        await server.rpc.AddWatch(api.AddWatchRequest(stream="bench", watch={"taught": response.taught}))


async def test_saved_streams_do_not_count_towards_max_streams(start_server, tmp_path, clock):
    names = [f"robot-{index}" for index in range(4)]
    async with start_server(state_folder=tmp_path, max_streams=1, idle_seconds=0.5) as server:
        for name in names:
            await add_watch(server, name)
            await clock.wait_until(lambda: not server.registry.by_name)
        assert await get_watch_ids(server.rpc, names[0]) == ["open drawer", "cut bread"]
        assert list(await list_streams(server.rpc)) == names


async def test_listing_shows_the_watches_that_loading_gives_and_loads_nothing(start_server, tmp_path):
    async with start_server(["open drawer", "close door"], state_folder=tmp_path) as server:
        await add_watch(server, "bench")
        await push_script(server.rpc, "iiiittttEEEE")
        await add_watch(server, "bench", "peel banana")
        await server.rpc.SetProcedure(api.SetProcedureRequest(stream="bench", procedure=b"[take fork, put fork]"))
        await push_script(server.rpc, "ii", start_seconds=1003)
    async with start_server(["open drawer", "open box"], state_folder=tmp_path) as server:
        listed_stream = (await list_streams(server.rpc))["bench"]
        assert not server.registry.by_name
        loaded_stream = await server.rpc.GetStream(api.GetStreamRequest(stream="bench"))
    listed_watches = summarize_watches(listed_stream)
    assert listed_watches == summarize_watches(loaded_stream)
    assert {"open drawer", "open box", "cut bread", "peel banana", "take fork"} <= listed_watches.keys()
    assert "close door" not in listed_watches


@pytest.mark.parametrize(
    "corrupting_sql",
    [
        ("UPDATE streams SET content = x'ffffff' WHERE name = 'bad'",),
        ("UPDATE setups SET content = x'ffffff' WHERE name = 'bad'",),
        ("UPDATE streams SET content = x'' WHERE name = 'bad'",),
        ("UPDATE setups SET content = CAST(x'fffe' AS TEXT) WHERE name = 'bad'",),
        ("UPDATE streams SET content = 7 WHERE name = 'bad'",),
        ("DELETE FROM setups WHERE name = 'bad'",),
        ("DELETE FROM streams WHERE name = 'bad'",),
        ("UPDATE setups SET content = ? WHERE name = 'bad'", Setup(watches=[{"taught": b"junk"}]).SerializeToString()),
        ("UPDATE setups SET content = ? WHERE name = 'bad'", Setup(procedure=b"{[").SerializeToString()),
        (
            "UPDATE streams SET content = ? WHERE name = 'bad'",
            SavedStream(stream="bad", history=[{"verb": "cut", "kind": "junk"}]).SerializeToString(),
        ),
    ],
    ids=["progress", "setup", "empty", "text", "number", "no-setup", "no-progress", "taught", "procedure", "history"],
)
async def test_a_corrupt_stream_affects_no_other_is_kept_and_can_be_deleted(
    start_server, tmp_path, corrupting_sql, caplog
):
    async with start_server(state_folder=tmp_path) as server:
        for name in ("bad", "good"):
            await add_watch(server, name)
    execute_sql(tmp_path, *corrupting_sql)
    async with start_server(state_folder=tmp_path) as server:
        assert await get_watch_ids(server.rpc, "good") == ["open drawer", "cut bread"]
        with pytest.raises(grpc.aio.AioRpcError, match="the saved stream 'bad' cannot be loaded") as failure:
            await add_watch(server, "bad", "peel banana")
        assert failure.value.code() == grpc.StatusCode.FAILED_PRECONDITION
        streams = await list_streams(server.rpc)
        assert (streams["bad"].load_error, streams["good"].load_error) == (failure.value.details(), "")
        assert await server.rpc.GetStream(api.GetStreamRequest(stream="bad")) == streams["bad"]
        assert (await server.http.get("/v1/streams/bad/events")).status == 409
    assert "the saved stream 'bad' cannot be loaded" in caplog.text
    assert "Traceback" not in caplog.text
    async with start_server(state_folder=tmp_path) as server:
        await server.rpc.DeleteStream(api.DeleteStreamRequest(stream="bad"))
        assert list(await list_streams(server.rpc)) == ["good"]
        await add_watch(server, "bad", "peel banana")
        assert await get_watch_ids(server.rpc, "bad") == ["open drawer", "peel banana"]


async def test_a_deleted_state_directory_fails_writes_until_it_is_created_again(start_server, tmp_path, clock):
    directory = tmp_path / "state"
    async with start_server(state_folder=directory) as server:
        await add_watch(server, "bench")
        assert await get_http_response(server.http, "/healthz?strict") == (200, "ok\n")
        shutil.rmtree(directory)
        await clock.wait_until(lambda: server.registry.store.error)
        status, text = await get_http_response(server.http, "/healthz")
        assert status == 200
        assert text.startswith("degraded\nstate: the state folder or its files were deleted")
        assert await get_http_response(server.http, "/healthz?strict") == (503, text)
        assert 'statecast_storage_degraded{of="state"} 1' in await (await server.http.get("/metrics")).text()
        with pytest.raises(grpc.aio.AioRpcError, match=r"not saved: .* deleted"):
            await add_watch(server, "bench", "peel banana")
        request = api.CreateStreamRequest(stream="new", watches=[{"change": "cut bread"}])
        assert await get_error_code(server.rpc.CreateStream(request)) == "UNAVAILABLE"
        assert all(response.analysed for response in await push_script(server.rpc, "iiii"))
        directory.mkdir()
        await clock.wait_until(lambda: not server.registry.store.error)
        assert await get_http_response(server.http, "/healthz") == (200, "ok\n")
    async with start_server(state_folder=directory) as server:
        assert list(await list_streams(server.rpc)) == ["bench"]
        assert await get_watch_ids(server.rpc, "bench") == ["open drawer", "cut bread", "peel banana"]


async def test_a_replaced_state_directory_fails_writes_and_is_not_modified(start_server, tmp_path):
    directory = tmp_path / "state"
    async with start_server(state_folder=tmp_path / "backup") as server:
        await add_watch(server, "restored")
    async with start_server(state_folder=directory) as server:
        await add_watch(server, "bench")
        directory.rename(tmp_path / "old")
        (tmp_path / "backup").rename(directory)
        with pytest.raises(grpc.aio.AioRpcError, match="not saved: the state folder was replaced"):
            await add_watch(server, "bench", "peel banana")
        assert "state: the state folder was replaced" in (await get_http_response(server.http, "/healthz"))[1]
    async with start_server(state_folder=directory) as server:
        assert list(await list_streams(server.rpc)) == ["restored"]
    async with start_server(state_folder=tmp_path / "old") as server:
        assert await get_watch_ids(server.rpc, "bench") == ["open drawer", "cut bread"]


async def test_listing_omits_a_default_watch_that_a_client_removed(start_server, tmp_path):
    store = SqliteStreamStore(tmp_path)
    store.save(SavedStream(stream="bench", setup=Setup(removed_watch_ids=["open drawer"])))
    store.close()
    async with start_server(["open drawer", "open box"], state_folder=tmp_path) as server:
        assert [watch.watch_id for watch in (await list_streams(server.rpc))["bench"].watches] == ["open box"]


async def test_a_stream_that_only_had_video_keeps_its_completion_across_a_restart(start_server, tmp_path):
    async with start_server(state_folder=tmp_path) as server:
        await push_script(server.rpc, "iiiittttEEEE")
        await push_script(server.rpc, "ii", "mistyped")
    async with start_server(state_folder=tmp_path) as server:
        streams = await list_streams(server.rpc)
    assert list(streams) == ["bench"]
    assert [(watch.watch_id, watch.phase) for watch in streams["bench"].watches] == [("open drawer", pb.PHASE_END)]
