"""Faulty video through the real encoder and the shipped state model."""

import asyncio
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest

from image_faults import CORRUPTIONS, LIGHTING_CHANGES, UNUSABLE_IMAGES, create_gain_transform, read_sample_images
from statecast_engines.encoder import Encoder
from statecast_engines.loading.validation import generate_test_images
from statecast_proto.durations import create_timestamp
from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.ingest.sampling import Sample
from statecast_streaming.offline.hindsight import replay_with_hindsight
from statecast_streaming.offline.replay import process_frames, read_frames, replay_file
from statecast_streaming.runtime.commands import build_initial_commands
from statecast_streaming.runtime.models import Models
from statecast_streaming.settings import Settings
from support.events import get_phase_names
from support.servers import start_test_server

pytestmark = pytest.mark.slow

HALF_OPEN_FRAME_INDEX = 16


class MemoizingEncoder(Encoder):
    """Encodes each distinct image once, because these tests repeat a few images many times."""

    def __init__(self, encoder):
        super().__init__(encoder.name, encoder.layouts, encoder.engine)
        self._features_by_content = {}

    def encode_images(self, images, *, use_all_cores=False):
        for image in images:
            if image.tobytes() not in self._features_by_content:
                self._features_by_content[image.tobytes()] = super().encode_images([image])[0]
        return [self._features_by_content[image.tobytes()] for image in images]


@pytest.fixture(scope="module")
def models():
    with (
        Models.load(Settings()) as real_models,
        replace(real_models, encoder=MemoizingEncoder(real_models.encoder)) as memoizing_models,
    ):
        yield memoizing_models


@pytest.fixture(scope="module")
def images():
    return read_sample_images()


@pytest.fixture(scope="module")
def unrelated_image(models):
    return generate_test_images(models.encoder.layouts)[2]


def process_images(models, images, watches=("open drawer",), start_offset=0.0):
    samples = [Sample(start_offset + index / 4, image) for index, image in enumerate(images)]
    initial_commands = build_initial_commands(models, models.build_specs_from_arguments(watches), None)
    return list(process_frames(models.create_stream("bench"), initial_commands, read_frames(models, samples)))


def get_phase_changes(events):
    changes = [event for event in events if event.state_changed.phase > pb.PHASE_UNKNOWN]
    return [(event.offset.ToMilliseconds(), event.state_changed.phase) for event in changes]


def get_actions(events):
    return [f"{event.action.verb} {event.action.noun}" for event in events if event.HasField("action")]


@pytest.mark.parametrize("name", UNUSABLE_IMAGES)
def test_unusable_first_frame_does_not_affect_events(models, images, name):
    clean_images = images[:HALF_OPEN_FRAME_INDEX] + [images[HALF_OPEN_FRAME_INDEX]] * 8
    expected = process_images(models, clean_images, start_offset=0.25)
    actual = process_images(models, [UNUSABLE_IMAGES[name][0](images[0]), *clean_images])
    assert get_phase_changes(actual) == get_phase_changes(expected)
    assert get_phase_names(actual) == ["UNKNOWN", "INITIAL", "TRANSITIONING"]


@pytest.mark.parametrize("name", [*LIGHTING_CHANGES, *CORRUPTIONS])
def test_lighting_changes_and_error_concealment_cause_no_phase_change(models, images, name):
    still_scene = [images[0]] * 12 + [(LIGHTING_CHANGES | CORRUPTIONS)[name](images[0])] * 12 + [images[0]] * 12
    assert get_phase_names(process_images(models, still_scene)) == ["UNKNOWN", "INITIAL"]
    assert get_phase_names(process_images(models, still_scene, watches=())) == []


def test_darkness_causes_no_phase_change_and_is_reported(models, images):
    events = process_images(models, [images[0]] * 12 + [create_gain_transform(1 / 7)(images[0])] * 12)
    assert get_phase_names(events) == ["UNKNOWN", "INITIAL"]
    assert [event.stream_changed.image_quality for event in events if event.stream_changed.image_quality] == [
        pb.IMAGE_QUALITY_TOO_DARK
    ]


def test_change_is_witnessed_across_a_lighting_change(models, images):
    dimmed_images = [LIGHTING_CHANGES["dimmed"](image) for image in images[8:30]]
    assert get_actions(process_images(models, images[:8] + dimmed_images)) == ["open drawer"]


def test_change_is_witnessed_across_a_short_interval_out_of_view(models, images, unrelated_image):
    assert get_actions(process_images(models, images[:14] + [unrelated_image] * 7 + images[21:])) == ["open drawer"]


def test_change_during_a_long_interval_out_of_view_is_unwitnessed(models, images, unrelated_image):
    events = process_images(models, images[:10] + [unrelated_image] * 24 + [images[-1]] * 24)
    assert (get_phase_names(events)[-1], get_actions(events)) == ("END", [])


def test_scene_cut_is_not_a_completion(models, data_directory):
    cupboard = read_sample_images(data_directory / "episodes/hands/d880edcc5d.mp4")[-1]
    fridge = read_sample_images(data_directory / "episodes/hands/e7cfb26a41.mp4")[-1]
    events = process_images(models, [cupboard] * 12 + [fridge] * 20, ("open cabinet", "open fridge"))
    assert pb.DISCONTINUITY_SCENE_CUT in [event.stream_changed.discontinuity for event in events]
    assert get_actions(events) == []


@pytest.mark.parametrize("stem", ["2c595e3fb3", "ba0166c22f", "8761fc4649"])
@pytest.mark.parametrize("replay_function", [replay_file, replay_with_hindsight])
def test_episode_that_ends_at_its_completion_completes(models, data_directory, stem, replay_function):
    watches = models.build_specs_from_arguments(["close the drawer"])
    events = replay_function(data_directory / f"episodes/hands/{stem}.mp4", models, watches, 4)
    assert get_actions(events) == ["close drawer"]


def test_clip_that_ends_at_its_completion_is_recognised_without_a_watch(models, images):
    events = process_images(models, images[:21], watches=())
    assert get_actions(events) == ["open drawer"]
    assert events[-1].offset.ToMilliseconds() == 5000
    assert not events[-1].HasField("observation")


def test_clip_that_ends_during_the_transition_does_not_complete(models, images):
    assert get_phase_names(process_images(models, images[: HALF_OPEN_FRAME_INDEX + 1]))[-1] == "TRANSITIONING"


def test_compound_instruction_does_not_complete_with_its_first_part(models, data_directory):
    watches = models.build_specs_from_arguments(["Open the drawer and put the toys in it"])
    events = list(replay_file(data_directory / "episodes/hands/0c0f8c186f.mp4", models, watches, 4))
    assert "END" not in get_phase_names(events)
    assert get_actions(events) == ["open drawer"]


async def push_images(server, images, start_seconds):
    for index, image in enumerate(images):
        raw = api.RawImage(width=image.shape[1], height=image.shape[0], format="rgb24", data=image.tobytes())
        capture_time = create_timestamp(round((start_seconds + index / 4) * 1e9))
        await server.rpc.PushFrame(api.PushFrameRequest(stream="bench", raw=raw, capture_time=capture_time))
    return await server.rpc.GetState(api.GetStateRequest(stream="bench"))


async def test_change_across_a_long_capture_time_gap_is_unwitnessed(models, images):
    async with start_test_server(models) as server:
        await push_images(server, [images[0]] * 8, 1000)
        state = await push_images(server, [images[-1]] * 12, 1300)
    assert (state.watches[0].phase, state.watches[0].witnessed, list(state.history)) == (pb.PHASE_END, False, [])


async def test_wait_after_a_capture_time_ignores_frames_of_another_scene(models, images, unrelated_image):
    request = api.WaitForStateRequest(
        stream="bench", min_confidence=0.6, after_capture_time=create_timestamp(1009 * 10**9), timeout=timedelta(0)
    )
    async with start_test_server(models) as server:
        assert (await push_images(server, images, 1000)).watches[0].witnessed
        await push_images(server, [unrelated_image] * 8, 1009)
        assert (await server.rpc.WaitForState(request)).outcome != api.WAIT_OUTCOME_REACHED
        await push_images(server, images[-2:], 1011)
        assert (await server.rpc.WaitForState(request)).outcome == api.WAIT_OUTCOME_REACHED


async def test_state_reports_the_frozen_duration(models, images):
    async with start_test_server(models) as server:
        frozen_state = await push_images(server, images[14:16] + [images[16]] * 9, 1000)
        moving_state = await push_images(server, [images[17]], 1002.75)
    assert (frozen_state.status, frozen_state.frozen_duration.ToMilliseconds()) == (pb.STREAM_STATUS_LIVE, 2000)
    assert not moving_state.HasField("frozen_duration")


async def test_recording_of_faulty_video_replays_exactly(models, images, unrelated_image, tmp_path):
    faulty_images = [
        np.zeros_like(images[0]),
        *images[:4],
        create_gain_transform(0.5)(images[4]),
        *[unrelated_image] * 16,
        *images[12:],
    ]
    async with start_test_server(models, record=tmp_path, record_features_only=True) as server:
        subscription = server.rpc.Subscribe(api.SubscribeRequest(stream="bench", after_sequence=0))
        await subscription.initial_metadata()
        state = await push_images(server, faulty_images, 1000)
        live_events = [await subscription.read()]
        while live_events[-1].sequence < state.sequence:
            live_events.append(await subscription.read())
    replayed_events = await asyncio.to_thread(list, replay_file(next(tmp_path.glob("*.mcap")), models, [], 4))
    assert pb.DISCONTINUITY_SCENE_CUT in [event.stream_changed.discontinuity for event in live_events]
    assert [event for event in replayed_events if event.sequence][: len(live_events)] == live_events
