"""Recordings that a live server writes: their replay, their failures, `replay --expect` and playback."""

import asyncio
import errno
import json
import stat
from datetime import timedelta

import pytest
from mcap.reader import make_reader
from mcap.writer import Writer
from mcap_protobuf.decoder import DecoderFactory
from typer.testing import CliRunner

from statecast.main import app
from statecast_proto.durations import create_timestamp
from statecast_proto.json_format import format_json
from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.errors import InvalidInput
from statecast_streaming.offline.replay import replay_file
from statecast_streaming.publish.whip_publisher import build_whip_url, publish_video
from statecast_streaming.runtime.models import Models
from statecast_streaming.server.playback.stored_events import load_stored_events
from statecast_streaming.server.startup import start_playback_server
from statecast_streaming.settings import Settings
from statecast_streaming.storage.recording import layout
from statecast_streaming.storage.recording.reader import RecordingReader, TruncatedRecordingError
from support.events import get_phase_names
from support.media import create_phase_image, write_scripted_video
from support.rpc import get_error_code, get_state, push_script
from support.servers import connect_to_server, start_test_server
from support.waiting import wait_until

# It has characters that are unsafe in a file name.
STREAM_NAME = "..\\Küche <1>"
SCRIPT = "iiiittttEEEEE"


async def record_session(models, directory, run_session, **flags):
    """Run `run_session(server)`. Return the first recording's path, and the live events from the stream's start."""
    async with start_test_server(models, record=directory, **flags) as server:
        call = server.rpc.Subscribe(api.SubscribeRequest(stream=STREAM_NAME, after_sequence=0, observations=True))
        await call.initial_metadata()
        await run_session(server)
        await server.rpc.DeleteStream(api.DeleteStreamRequest(stream=STREAM_NAME))
        events = [event async for event in call]
    return min(directory.iterdir(), key=lambda path: RecordingReader(path).initial_sequence), events


async def send_frames_and_commands(server):
    """Push JPEG frames, send several kinds of command, and then push raw portrait frames with a reset clock."""
    rpc = server.rpc
    await push_script(rpc, SCRIPT, STREAM_NAME)
    interval = {"start_offset": timedelta(seconds=0.9), "end_offset": timedelta(seconds=2)}
    for watch_id in ("fill jug", "open drawer"):
        await rpc.Teach(api.TeachRequest(stream=STREAM_NAME, watch_id=watch_id, **interval))
    await rpc.SetProcedure(api.SetProcedureRequest(stream=STREAM_NAME, procedure=b"[take fork, close drawer]"))
    await rpc.ReportAction(api.ReportActionRequest(stream=STREAM_NAME, verb="take", noun="fork"))
    assert await get_error_code(rpc.SetStep(api.SetStepRequest(stream=STREAM_NAME, step_id="none"))) == "NOT_FOUND"
    await rpc.RemoveWatch(api.RemoveWatchRequest(stream=STREAM_NAME, watch_id="fill jug"))
    for index, letter in enumerate(SCRIPT):
        raw = {"width": 18, "height": 34, "format": "rgb24", "data": create_phase_image(letter, 18, 34).tobytes()}
        capture_time = create_timestamp(index * 250_000_000)
        await rpc.PushFrame(api.PushFrameRequest(stream=STREAM_NAME, raw=raw, capture_time=capture_time))


def read_with_generic_reader(path):
    """Return each message with its schema's name, as any MCAP tool reads it: by the file's index and schemas."""
    with path.open("rb") as file:
        reader = make_reader(file, validate_crcs=True, decoder_factories=[DecoderFactory()])
        return [(schema.name, message) for schema, _, _, message in reader.iter_decoded_messages()]


def count_flushed_frames(directory):
    """Count the frames that have reached the files of recordings that are still being written."""
    frames = []
    for path in directory.iterdir():
        with pytest.raises(InvalidInput, match="damaged"):
            frames.extend(RecordingReader(path).read_messages(layout.FRAMES_TOPIC))
    return len(frames)


@pytest.mark.parametrize("from_video", [False, True])
async def test_replay_gives_the_live_events(models, tmp_path, from_video):
    path, live_events = await record_session(models, tmp_path, send_frames_and_commands)
    replayed_events = list(replay_file(path, models, [], 4, from_video=from_video))
    assert get_phase_names(live_events).count("END") == 4
    if from_video:
        assert get_phase_names(replayed_events) == get_phase_names(live_events)
    else:
        assert replayed_events == live_events
    assert path.name.startswith("Küche_1-")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    schema_names = {name for name, _ in read_with_generic_reader(path)}
    assert {"foxglove.CompressedImage", "foxglove.RawImage", "statecast.v1.Event"} < schema_names


@pytest.mark.slow
@pytest.mark.parametrize(
    ("codec", "schema"), [("h264", "foxglove.CompressedVideo"), ("vp8", "statecast.v1.SourceFrame")]
)
async def test_webrtc_video_is_recorded_as_received(models, tmp_path, codec, schema):
    clip_path = write_scripted_video(tmp_path / "clip.mp4", SCRIPT)

    async def publish_clip(server):
        await publish_video(str(clip_path), build_whip_url(server.url, STREAM_NAME), codec)

    path, live_events = await record_session(models, tmp_path / "recordings", publish_clip)
    assert list(replay_file(path, models, [], 4)) == live_events
    assert get_phase_names(replay_file(path, models, [], 4, from_video=True)) == get_phase_names(live_events)
    video_messages = [message for name, message in read_with_generic_reader(path) if name == schema]
    assert len(video_messages) > 3 * len(SCRIPT)
    assert {message.format for message in video_messages} == {codec}


async def test_a_features_only_recording_has_no_image_and_replays_with_new_watches(models, tmp_path):
    path, live_events = await record_session(models, tmp_path, send_frames_and_commands, record_features_only=True)
    assert not [name for name, _ in read_with_generic_reader(path) if name.startswith("foxglove")]
    assert list(replay_file(path, models, [], 4)) == live_events
    events = replay_file(path, models, models.build_specs_from_arguments(["cut bread"]), 4)
    assert "END" in get_phase_names(event for event in events if event.state_changed.change == "cut bread")
    with pytest.raises(InvalidInput, match="only its features"):
        list(replay_file(path, models, [], 4, from_video=True))


@pytest.mark.parametrize("cause", ["limit", "No space"])
@pytest.mark.slow
async def test_the_size_limit_or_a_full_disk_stops_the_recording_and_not_the_stream(
    models, tmp_path, monkeypatch, caplog, cause
):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    async def push_past_failure(server):
        await push_script(server.rpc, "iiii", STREAM_NAME)
        await wait_until(lambda: count_flushed_frames(tmp_path) == 4)
        if cause == "No space":
            monkeypatch.setattr(Writer, "add_message", raise_disk_full)
        await push_script(server.rpc, "i" * 40, STREAM_NAME, 1001)
        await wait_until(lambda: "has stopped" in caplog.text)
        await push_script(server.rpc, "EEEE", STREAM_NAME, 1011)

    limit_gb = 6e-5 if cause == "limit" else 1
    path, live_events = await record_session(models, tmp_path, push_past_failure, record_limit_gb=limit_gb)
    assert get_phase_names(live_events)[-1] == "END"
    assert cause in caplog.text
    assert path.stat().st_size < 60_000
    replayed_events = []
    with pytest.raises(TruncatedRecordingError):
        replayed_events.extend(replay_file(path, models, [], 4))
    assert len(replayed_events) >= 8
    assert replayed_events == live_events[: len(replayed_events)]


async def test_a_stream_with_no_frame_leaves_no_file(models, tmp_path):
    async with start_test_server(models, record=tmp_path) as server:
        await server.rpc.CreateStream(api.CreateStreamRequest(stream="empty"))
        invalid_request = api.PushFrameRequest(stream=STREAM_NAME, image=b"junk")
        assert await get_error_code(server.rpc.PushFrame(invalid_request)) == "INVALID_ARGUMENT"
    assert list(tmp_path.iterdir()) == []


async def test_a_damaged_recording_gives_a_prefix_of_the_live_events_and_an_error(models, tmp_path):
    path, live_events = await record_session(
        models, tmp_path, lambda server: push_script(server.rpc, SCRIPT, STREAM_NAME)
    )
    content = path.read_bytes()
    for damaged_content in (content[:40], content[:400], content[:1500] + b"\xff" * 8 + content[1508:]):
        path.write_bytes(damaged_content)
        replayed_events = []
        with pytest.raises(InvalidInput, match=r"damaged"):
            replayed_events.extend(replay_file(path, models, [], 4))
        assert replayed_events == live_events[: len(replayed_events)]


@pytest.fixture
def run_replay(models, monkeypatch):
    """A function that runs `statecast replay` with the fake models and a watch for "open drawer"."""
    monkeypatch.setattr(Models, "load", lambda settings, **_: models)
    return lambda *arguments: CliRunner().invoke(app, ["replay", *map(str, arguments), "--watch", "open drawer"])


def test_expect_passes_within_the_tolerance_and_prints_the_differences(run_replay, tmp_path):
    expected_path = tmp_path / "events.jsonl"
    clip_path = write_scripted_video(tmp_path / "clip.mp4", SCRIPT)
    json_lines = run_replay(clip_path, "--json").stdout
    expected_path.write_text("\ufeff" + json_lines.replace("\n", "\r\n\r\n"), newline="")
    assert run_replay(clip_path, "--expect", expected_path).exit_code == 0

    delayed_clip_path = write_scripted_video(tmp_path / "other.mp4", "iiiittttttttEEEEE")
    assert run_replay(delayed_clip_path, "--expect", expected_path, "--tolerance", 1).exit_code == 0
    result = run_replay(delayed_clip_path, "--expect", expected_path)
    assert result.exit_code == 1
    assert "missing    clip 2.25 s  open drawer: END" in result.stderr
    assert "unexpected other 3.25 s  open drawer: END" in result.stderr

    expected_path.write_text("")
    assert run_replay(clip_path, "--expect", expected_path).exit_code == 1


def test_expected_events_can_be_handwritten_and_an_invalid_line_is_named(run_replay, tmp_path):
    expected_path = tmp_path / "events.jsonl"
    clip_path = write_scripted_video(tmp_path / "clip.mp4", "iiiiEEEE")
    handwritten_events = [
        {"offset": offset, "stateChanged": {"change": "Open the drawer", "phase": phase}}
        for offset, phase in (("0s", "PHASE_INITIAL"), ("1s", "PHASE_END"))
    ]
    expected_path.write_text("\n".join(map(json.dumps, handwritten_events)))
    assert run_replay(clip_path, "--expect", expected_path).exit_code == 0

    unwitnessed_clip_path = write_scripted_video(tmp_path / "found.mp4", "EEEEEEEE")
    expected_path.write_text(json.dumps(handwritten_events[1]))
    assert run_replay(unwitnessed_clip_path, "--expect", expected_path).exit_code == 1

    expected_path.write_text("\n" + expected_path.read_text().replace("PHASE_END", "DONE"))
    assert "line 2" in str(run_replay(clip_path, "--expect", expected_path).exception)


@pytest.mark.slow
@pytest.mark.parametrize("uses_json_lines", [False, True])
async def test_a_playback_server_serves_stored_events_with_no_model(models, tmp_path, uses_json_lines):
    path, live_events = await record_session(
        models, tmp_path, lambda server: push_script(server.rpc, "iiiiEEEE", STREAM_NAME)
    )
    if uses_json_lines:
        path = tmp_path / "events.jsonl"
        path.write_text("\n".join(format_json(event) for event in live_events if event.sequence))
    settings = Settings(http_port=0, grpc_port=0)
    async with connect_to_server(start_playback_server(settings, load_stored_events(path, 4))) as server:
        start_time = asyncio.get_running_loop().time()
        await server.rpc.AddWatch(api.AddWatchRequest(stream="app", watch={"change": "opening the drawer"}))
        result = await server.rpc.WaitForState(api.WaitForStateRequest(stream="app"))
        assert result.outcome == api.WAIT_OUTCOME_REACHED
        assert result.watch.witnessed
        assert asyncio.get_running_loop().time() - start_time >= 1.25
        await wait_until(lambda: server.registry.by_name["app"].cache.state.status == pb.STREAM_STATUS_DISCONNECTED)
        assert (await server.rpc.Anticipate(api.AnticipateRequest(stream="app"))).history_length == 1
        await push_script(server.rpc, "i", "app")
        assert (await get_state(server.rpc, "app")).watches[0].phase == pb.PHASE_END
