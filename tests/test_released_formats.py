"""Files that release 4d63af4 wrote still open, and give the values that it gave. See fixtures/4d63af4/README.md."""

import json
import lzma
import shutil
from collections import defaultdict
from dataclasses import replace
from operator import methodcaller
from pathlib import Path

import numpy as np
import pytest
from google.protobuf.json_format import ParseDict

from statecast.sample import SAMPLE_VIDEO_PATH
from statecast_engines.engine import l2_normalize
from statecast_engines.formats.anticipator_file import AnticipatorFile
from statecast_engines.formats.next_state_file import NextStateFile
from statecast_engines.formats.state_file import StateFile
from statecast_engines.loading.export_config import DEFAULT_ENCODER
from statecast_engines.pictures import Features, Grid
from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.core.anticipation.actions import Action, ActionRecord
from statecast_streaming.core.states.frame_features import PatchProbes
from statecast_streaming.offline.hindsight import load_hindsight_network, predict_bidirectional
from statecast_streaming.offline.replay import replay_file
from statecast_streaming.runtime.compilation import compile_anticipator, compile_state_model
from statecast_streaming.runtime.models import Models
from statecast_streaming.runtime.next_state_service import compile_adapter
from statecast_streaming.settings import Settings
from statecast_streaming.storage.change_file import parse_change_file
from statecast_streaming.storage.procedure_file import parse_procedure
from statecast_streaming.storage.recording import layout
from statecast_streaming.storage.recording.reader import RecordingReader
from support.fakes import FAKE_ENCODER_NAME
from support.rpc import push_script
from support.servers import start_test_server

FIXTURES = Path(__file__).parent / "fixtures" / "4d63af4"
EXPECTED = json.loads((FIXTURES / "expected.json").read_bytes())
STREAM_NAME = "Küche 1"
REFUSED_IDS = {"do not open drawer", "keep drawer closed"}
REWORDED_ID = "please open drawer"


def assert_watch_matches(expected, descriptions, region, demonstrations):
    assert {name: list(phrases) for name, phrases in descriptions._asdict().items()} == expected["descriptions"]
    assert (region and list(region)) == expected["region"]
    stages = demonstrations.stages if demonstrations else ()
    assert [list(stage.shape) for stage in stages] == expected["stage_shapes"]
    np.testing.assert_allclose([stage.mean(0) for stage in stages], expected["stage_means"], atol=1e-5)


def get_phase_changes(events):
    """For each watch id: the offset in milliseconds, phase, cycle and `witnessed` of each phase but UNKNOWN."""
    changes = defaultdict(list)
    for event in events:
        state = event.state_changed
        if event.HasField("state_changed") and state.phase != pb.PHASE_UNKNOWN and state.watch_id not in REFUSED_IDS:
            changes[state.watch_id].append((event.offset.ToMilliseconds(), state.phase, state.cycle, state.witnessed))
    return changes


def get_step_fields(step):
    return step.id, step.title, step.status, list(step.after_step_ids)


def get_procedure_fields(procedure):
    return procedure.name, procedure.round, procedure.current_step_id, list(map(get_step_fields, procedure.steps))


def get_payloads(events, field):
    return [getattr(event, field) for event in events if event.HasField(field)]


def test_change_file_keeps_its_words_region_and_patches():
    patch_probes = PatchProbes(np.eye(768, 8, dtype=np.float32), *[np.float32(0)] * 4)
    draft = parse_change_file((FIXTURES / "open-drawer.change").read_bytes(), DEFAULT_ENCODER, patch_probes)
    assert str(draft.change) == "open drawer"
    assert_watch_matches(EXPECTED["change"], draft.descriptions, draft.region, draft.demonstrations)


@pytest.mark.slow
def test_change_file_gives_the_released_phases_with_the_real_encoder():
    with Models.load(Settings()) as models:
        watches = models.build_specs_from_arguments([str(FIXTURES / "open-drawer.change")])
        actual = get_phase_changes(replay_file(SAMPLE_VIDEO_PATH, models, watches, 4))["open drawer"]
    expected = get_phase_changes(ParseDict(event, pb.Event()) for event in EXPECTED["change"]["events"])["open drawer"]
    assert [change[1:] for change in actual] == [change[1:] for change in expected]
    # Engines differ in precision, which can move a phase by two samples.
    assert [change[0] for change in actual] == pytest.approx([change[0] for change in expected], abs=550)


@pytest.mark.slow
def test_state_model_gives_the_released_probabilities(models):
    expected = EXPECTED["state_model"]
    state_file = StateFile.from_bytes((FIXTURES / "states.safetensors").read_bytes())
    models = replace(models, state_model=compile_state_model(state_file))
    frames = [
        (index / 4, Features(l2_normalize(meaning.mean(0)), meaning, appearance, Grid(8, 4)))
        for index, (meaning, appearance) in enumerate(np.load(FIXTURES / "state-model-input.npy"))
    ]
    specs = models.build_specs_from_arguments(expected["watches"])
    stream = models.create_stream("fixture")
    for spec in specs:
        stream.add_watch(spec)
    observations = [stream.process_encoder_features(*frame)[-1].observation for frame in frames]
    probabilities = [
        [[watch.background, watch.initial, watch.transitioning, watch.end] for watch in observation.watches]
        for observation in observations
    ]
    np.testing.assert_allclose(probabilities, expected["probabilities"], atol=3e-4)
    hindsight_network = load_hindsight_network(models.state_model)
    hindsight_probabilities = [
        [prediction.phase_probabilities for prediction in frame_prediction.predictions]
        for frame_prediction in predict_bidirectional(models.state_model, hindsight_network, specs, frames)
    ]
    np.testing.assert_allclose(hindsight_probabilities, expected["hindsight"], atol=1e-4)


@pytest.mark.slow
def test_next_state_adapter_gives_the_released_prediction_and_scores():
    expected = EXPECTED["adapter"]
    adapter = compile_adapter(NextStateFile.from_bytes((FIXTURES / "next-state.safetensors").read_bytes()))
    inputs = {name: np.array(values, np.float32) for name, values in expected["inputs"].items()}
    predictions = adapter.predict_embeddings(inputs["texts"], inputs["anchors"], inputs["histories"])
    np.testing.assert_allclose(predictions, expected["predictions"], atol=1e-4)
    signals = adapter.compute_signals(inputs["texts"], inputs["anchors"], predictions, inputs["candidates"])
    np.testing.assert_allclose(adapter.compute_scores(signals), expected["scores"], atol=1e-4)


@pytest.mark.slow
def test_anticipator_gives_the_released_forecast():
    expected = EXPECTED["anticipator"]
    anticipator_file = AnticipatorFile.from_bytes(
        lzma.decompress((FIXTURES / "anticipator.safetensors.xz").read_bytes())
    )
    history = [
        ActionRecord(Action(*action), 3 * index, 3 * index + 2, "reported", np.array(embedding, np.float32))
        for index, (action, embedding) in enumerate(zip(expected["history"], expected["views"], strict=True))
    ]
    forecast = compile_anticipator(anticipator_file, FAKE_ENCODER_NAME).predict_next_action(history)
    assert forecast.used_video
    assert forecast.kind_probabilities == pytest.approx(expected["kinds"], abs=1e-4)
    assert forecast.gap_percentile_seconds == pytest.approx(expected["seconds"], abs=1e-3)
    assert dict(forecast.action_probabilities) == pytest.approx(
        {Action(*action): probability for action, probability in expected["actions"]}, abs=1e-4
    )


def test_procedure_gives_the_released_steps():
    procedure = parse_procedure((FIXTURES / "procedure.yaml").read_bytes())
    steps = [
        {"id": step.id, "title": step.title, "change": str(step.change), "optional": step.optional}
        | {"after": list(step.after_ids)}
        for step in procedure.steps
    ]
    assert {"name": procedure.name, "repeat": procedure.repeat, "steps": steps} == EXPECTED["procedure"]


@pytest.mark.parametrize(
    ("file_name", "from_video", "action_count"),
    [("recording.mcap", False, 4), ("recording.mcap", True, 4), ("restored.mcap", False, 1)],
)
def test_recording_replays_to_its_recorded_events(models, file_name, from_video, action_count):
    recorded = list(RecordingReader(FIXTURES / file_name).read_messages(layout.EVENTS_TOPIC))
    replayed = list(replay_file(FIXTURES / file_name, models, [], 4, from_video=from_video))
    assert get_phase_changes(replayed) == get_phase_changes(recorded)
    assert get_payloads(replayed, "action") == get_payloads(recorded, "action")
    assert len(get_payloads(replayed, "action")) == action_count
    assert [(get_step_fields(change.step), change.by_hand) for change in get_payloads(replayed, "step")] == [
        (get_step_fields(change.step), change.by_hand) for change in get_payloads(recorded, "step")
    ]
    assert list(map(get_procedure_fields, get_payloads(replayed, "procedure"))) == list(
        map(get_procedure_fields, get_payloads(recorded, "procedure"))
    )
    assert [(event.offset, event.capture_time) for event in replayed if event.HasField("observation")] == [
        (event.offset, event.capture_time) for event in recorded if event.HasField("observation")
    ]


@pytest.fixture
async def restored_server(models, tmp_path):
    state_directory = shutil.copytree(FIXTURES / "state", tmp_path / "state")
    async with start_test_server(models, ["cut bread"], state_folder=state_directory) as server:
        yield server


async def get_state(server):
    return await server.rpc.GetState(api.GetStateRequest(stream=STREAM_NAME))


async def test_state_directory_restores_watches_steps_and_history(restored_server):
    expected = EXPECTED["state_folder"]
    expected_state = ParseDict(expected["state"], pb.StreamState())
    state = await get_state(restored_server)
    assert {watch.watch_id: (watch.phase, watch.cycle) for watch in state.watches} == {
        watch.watch_id: (watch.phase, watch.cycle) for watch in expected_state.watches
    }
    # The offset includes the time for which no server ran.
    assert state.offset.ToNanoseconds() >= expected_state.offset.ToNanoseconds()
    assert state.history == expected_state.history
    assert state.anticipation.kinds == expected_state.anticipation.kinds
    assert get_procedure_fields(state.procedure) == get_procedure_fields(expected_state.procedure)
    stream = restored_server.registry.by_name[STREAM_NAME]
    for watch_id in ("desk lamp", "fill jug"):
        spec = await stream.read_core(methodcaller("get_watch_spec", watch_id))
        assert_watch_matches(
            expected["specs"][watch_id], spec.descriptions, spec.query.region, spec.query.demonstrations
        )

    await restored_server.rpc.ReportAction(api.ReportActionRequest(stream=STREAM_NAME, verb="fold", noun="towel"))
    expected_procedure = ParseDict(expected["procedure_after_report"], pb.ProcedureState())
    state = await get_state(restored_server)
    assert get_procedure_fields(state.procedure) == get_procedure_fields(expected_procedure)


def assert_stored_words_are_reinterpreted(items_by_id):
    """`items_by_id` holds watches or steps, under the ids that the release gave them."""
    assert {name for name, item in items_by_id.items() if item.interpretation.error} == REFUSED_IDS
    assert [(part.verb, part.noun) for part in items_by_id[REWORDED_ID].interpretation.parts] == [("open", "drawer")]


@pytest.mark.parametrize("file_name", ["recording.mcap", "restored.mcap"])
def test_recording_keeps_the_ids_of_words_that_are_now_refused_or_reworded(models, file_name):
    replayed = list(replay_file(FIXTURES / file_name, models, [], 4))
    states = get_payloads(replayed, "state_changed")
    assert_stored_words_are_reinterpreted({state.watch_id: state for state in states})
    assert_stored_words_are_reinterpreted({step.id: step for step in get_payloads(replayed, "procedure")[-1].steps})
    assert {state.phase for state in states if state.watch_id in REFUSED_IDS} == {pb.PHASE_UNKNOWN}


async def test_state_directory_keeps_the_ids_of_words_that_are_now_refused_or_reworded(restored_server):
    state = await get_state(restored_server)
    assert_stored_words_are_reinterpreted({watch.watch_id: watch for watch in state.watches})
    assert_stored_words_are_reinterpreted({step.id: step for step in state.procedure.steps})

    await push_script(restored_server.rpc, "iiiittttEEEEE", STREAM_NAME)
    watches = {watch.watch_id: watch for watch in (await get_state(restored_server)).watches}
    assert {watches[watch_id].phase for watch_id in REFUSED_IDS} == {pb.PHASE_UNKNOWN}
    assert [watches[watch_id].witnessed for watch_id in ("desk lamp", "fill jug")] == [True, True]
    assert ("open", "drawer") in [(action.verb, action.noun) for action in (await get_state(restored_server)).history]
