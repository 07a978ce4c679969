"""The default state directory of `statecast serve`, and the settings that it ignores or refuses."""

import socket
import stat
from pathlib import Path

import grpc
import psutil
import pytest

from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.errors import InvalidInput
from statecast_streaming.server.ignored_settings import find_ignored_settings
from statecast_streaming.server.startup import validate_server_settings
from statecast_streaming.settings import Settings
from statecast_streaming.storage.stream_store import SqliteStreamStore
from support.rpc import TRANSITION_INTERVAL, get_state, push_script
from support.servers import start_server_process
from support.waiting import wait_until


@pytest.fixture
def http_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


async def get_health_text(server):
    return await (await server.http.get("/healthz")).text()


async def is_healthy(server):
    return await get_health_text(server) == "ok\n"


@pytest.mark.slow
async def test_a_default_server_keeps_a_taught_watch_and_a_procedure_across_a_restart(state_home, http_port):
    async with start_server_process(http_port=http_port) as server:
        await server.rpc.SetProcedure(api.SetProcedureRequest(stream="bench", procedure=b"[take fork, put fork]"))
        await push_script(server.rpc, "iiiittttEEEE")
        response = await server.rpc.Teach(api.TeachRequest(stream="bench", watch_id="fill jug", **TRANSITION_INTERVAL))
        expected = await get_state(server.rpc)
    assert [path.name for path in (state_home / "statecast").iterdir()] == [f"port-{http_port}"]
    assert {stat.S_IMODE(path.stat().st_mode) for path in state_home.rglob("*")} == {0o600, 0o700}
    async with start_server_process(http_port=http_port) as server:
        actual = await get_state(server.rpc)
        assert actual.procedure == expected.procedure
        assert {watch.watch_id for watch in actual.watches} == {watch.watch_id for watch in expected.watches}
        await server.rpc.AddWatch(api.AddWatchRequest(stream="bench", watch={"taught": response.taught}))


@pytest.mark.slow
async def test_state_folder_none_writes_no_file(state_home, http_port, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with start_server_process("--state-folder", "none", "--record-features-only", http_port=http_port) as server:
        await server.rpc.AddWatch(api.AddWatchRequest(stream="bench", watch={"change": "cut bread"}))
        server.process.terminate()
        output, log = await server.process.communicate()
    assert b"State: in memory" in output
    assert b"--record-features-only is ignored" in log
    assert not state_home.exists()
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
async def test_a_write_to_a_full_disk_is_an_error_and_is_retried(http_port):
    """The limit on file size makes the process's writes fail as a full disk would."""
    request = api.AddWatchRequest(stream="bench", watch={"change": "cut bread"})
    async with start_server_process(http_port=http_port) as server:
        await push_script(server.rpc, "i")
        process = psutil.Process(server.process.pid)
        original_limits = process.rlimit(psutil.RLIMIT_FSIZE)
        process.rlimit(psutil.RLIMIT_FSIZE, (1, original_limits[1]))
        with pytest.raises(grpc.aio.AioRpcError, match="not saved: the state folder cannot be written"):
            await server.rpc.AddWatch(request)
        assert "state: the state folder cannot be written" in await get_health_text(server)
        process.rlimit(psutil.RLIMIT_FSIZE, original_limits)
        await wait_until(lambda: is_healthy(server))
    async with start_server_process(http_port=http_port) as server:
        state = await get_state(server.rpc)
        assert [watch.change for watch in state.watches] == ["cut bread"]


def test_each_port_has_a_state_directory_but_port_0_and_playback_have_none(state_home):
    assert Settings().state_directory == state_home / "statecast" / "port-8080"
    assert Settings(http_port=9000, workers=2).state_directory == state_home / "statecast" / "port-9000"
    assert Settings(http_port=0).state_directory is None
    assert Settings(play="events.jsonl").state_directory is None
    assert Settings(http_port=0, state_folder="state").state_directory == Path("state")


@pytest.mark.parametrize("value", ["none", "None", "NONE "])
def test_none_is_read_from_a_flag_a_variable_and_a_file(value, tmp_path, monkeypatch):
    config = tmp_path / "statecast.toml"
    config.write_text(f'state-folder = "{value}"')
    all_settings = [Settings.from_flags(state_folder=value), Settings.from_flags(config)]
    monkeypatch.setenv("STATECAST_STATE_FOLDER", value)
    all_settings.append(Settings.from_flags())
    monkeypatch.delenv("STATECAST_STATE_FOLDER")
    assert [settings.state_directory for settings in all_settings] == [None, None, None]
    assert {settings.credentials_directory for settings in all_settings} == {Settings().credentials_directory}


def test_a_state_directory_can_be_named_none_or_start_at_the_home_directory():
    assert Settings.from_flags(state_folder="./none").state_directory == Path("none")
    assert Settings.from_flags(state_folder="~/state").state_directory == Path.home() / "state"


@pytest.mark.parametrize("value", ["", False])
def test_a_state_directory_that_is_not_a_path_is_refused(value):
    with pytest.raises(InvalidInput, match=r"--state-folder .* give a directory, or `none`"):
        Settings.from_flags(state_folder=value)


def test_an_unusable_or_locked_state_directory_is_refused_before_models_load(state_home, http_port):
    settings = Settings(http_port=http_port, grpc_port=0)
    state_home.write_text("")
    with pytest.raises(InvalidInput, match=r"cannot save state in .*--state-folder none"):
        validate_server_settings(settings)
    state_home.unlink()
    store = SqliteStreamStore(settings.state_directory)
    with pytest.raises(InvalidInput, match="another server is using it; give another --state-folder"):
        validate_server_settings(settings)
    store.close()


@pytest.mark.parametrize(
    ("flags", "expected_flags"),
    [
        ({"record": "recordings", "record_limit_gb": 1, "record_features_only": True, "cores": 1}, []),
        ({"record_limit_gb": 1, "record_features_only": True}, ["--record-features-only", "--record-limit-gb"]),
        ({"cores": 1, "engine": "tensorrt"}, ["--cores"]),
        ({"play": "events.jsonl", "capacity": 1}, ["--capacity"]),
        ({"play": "events.jsonl", "rate": 2, "state_folder": "none"}, []),
        ({"play": "events.jsonl", "host": "0.0.0.0", "state_folder": "credentials"}, []),
        (
            {"play": "events.jsonl", "watch": "open box", "state_folder": "a", "record": "b", "workers": 2},
            ["--watch", "--state-folder", "--record", "--workers"],
        ),
    ],
)
def test_settings_that_have_no_effect_are_named(flags, expected_flags, monkeypatch):
    monkeypatch.delenv("STATECAST_CAPACITY")
    assert [message.split()[0] for message in find_ignored_settings(Settings(**flags))] == expected_flags


def test_a_misspelt_variable_is_named(monkeypatch):
    monkeypatch.setenv("STATECAST_STATE_FOLDR", "state")
    expected = "STATECAST_STATE_FOLDR is ignored: there is no such setting; did you mean 'STATE_FOLDER'?"
    assert list(find_ignored_settings(Settings())) == [expected]
