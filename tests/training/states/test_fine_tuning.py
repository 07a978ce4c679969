"""Training on videos that have no labelled times, and the features that need a trained model."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from drawers import DISABLED_PROGRESS, write_drawer_dataset, write_drawer_video
from statecast_engines.formats.state_file import PHASE_COUNT, StateFile
from statecast_engines.networks.states import load_state_network
from statecast_proto.durations import seconds_of
from statecast_streaming.core.language import Change
from statecast_streaming.core.states.phases import END, TRANSITIONING
from statecast_streaming.core.states.state_model import get_head_index
from statecast_streaming.errors import InvalidInput
from statecast_streaming.offline import hindsight
from statecast_streaming.offline.hindsight import replay_with_hindsight, require_hindsight_network
from statecast_streaming.offline.replay import replay_file
from statecast_streaming.runtime.compilation import compile_state_model
from statecast_training.data.footage.excerpts import Excerpt
from statecast_training.data.footage.features import encode_excerpts
from statecast_training.data.footage.sources import read_sources
from statecast_training.states.cues import CueScorer
from statecast_training.states.episode_pool import EpisodePool
from statecast_training.states.evaluate import StateEvaluation
from statecast_training.states.fine_tuning import FineTuningConfig, restore_labeller, train_on_sources
from statecast_training.states.fit import expand_network
from statecast_training.states.labelling import PseudoLabeller
from statecast_training.states.loading import load_augmented_clips, prepare_queries
from statecast_training.states.protocols import how_to_change
from statecast_training.states.protocols.benchmark import run_benchmark
from statecast_training.states.protocols.metrics import compute_how_to_change_metrics
from statecast_training.states.retrieval.distances import compute_object_distances
from statecast_training.states.retrieval.moments import FrameEmbedder, embed_reference_frame, find_best_moments
from statecast_training.states.training_config import StateTrainingConfig
from support.events import get_phase_names
from support.media import write_video

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def video_directory(tmp_path_factory):
    """Ten videos in a subdirectory that names their change, which starts later in each."""
    directory = tmp_path_factory.mktemp("videos")
    for seed in range(10):
        path = directory / "Opening_the_drawer" / f"{seed}.mp4"
        write_drawer_video(path, seed, initial_frame_count=4 + seed, end_frame_count=14 - seed)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STATECAST_CACHE_DIR", str(directory / ".cache"))
        yield directory


@pytest.fixture(scope="module")
def state_file(video_directory, models):
    config = FineTuningConfig(StateTrainingConfig(episode_count=300, step_count=200, head_mode="verb"))
    sources = read_sources(video_directory, None, DISABLED_PROGRESS)
    result = train_on_sources(sources, config, models.encoder, None, DISABLED_PROGRESS)
    return StateFile.from_bytes(result.state_file.to_bytes())


@pytest.fixture(scope="module")
def trained_models(state_file, models):
    return replace(models, state_model=compile_state_model(state_file))


@pytest.fixture(scope="module")
def hindsight_network(trained_models):
    return require_hindsight_network(trained_models.state_model)


def test_model_trained_on_pseudo_labels_generalizes_to_new_clips(state_file, trained_models, tmp_path):
    labeller = restore_labeller(state_file, trained_models.encoder, state_file)
    evaluation = StateEvaluation()
    evaluation.add_clips(trained_models, write_drawer_dataset(tmp_path, range(20, 24)), DISABLED_PROGRESS, labeller)
    metrics = evaluation.compute_metrics()
    assert metrics["words"]["caught"] >= 75
    assert metrics["words"]["f1"] > metrics["clock"]["f1"] + 10
    assert metrics["words"]["stalled"] == "0/4"
    assert metrics["pseudo-labels"]["f1"] > 70
    assert state_file.shape.tasks == ("close", "open")


def test_model_that_is_worse_than_the_baseline_is_reported(state_file, tmp_path, models):
    for seed in range(40, 50):
        write_drawer_video(tmp_path / "open drawer" / f"{seed}.mp4", seed)
    undertraining_config = StateTrainingConfig(
        episode_count=40, step_count=10, learning_rate=1e-5, use_patch_features=False, use_temporal_attention=False
    )
    sources = read_sources(tmp_path, None, DISABLED_PROGRESS)
    config = FineTuningConfig(undertraining_config)
    result = train_on_sources(sources, config, models.encoder, state_file, DISABLED_PROGRESS)
    assert result.is_worse_than_baseline
    assert result.held_out_metrics["new"]["changes"] == result.held_out_metrics["before"]["changes"] == 2


@pytest.mark.parametrize("change", [Change("open", "drawer"), Change("fold", "towel")], ids=str)
def test_network_with_new_heads_and_lookahead_starts_with_the_same_outputs(state_file, change):
    tokens = torch.randn(1, 9, state_file.shape.width)
    offsets = torch.arange(9.0)[None]

    def compute_phase_logits(network):
        head_index = get_head_index(network.shape, change)
        return network.predict_sequences(tokens, offsets)[..., head_index : head_index + PHASE_COUNT]

    source_network = load_state_network(state_file)
    expanded_shape = replace(state_file.shape, ahead=4, tasks=("fold", "open drawer"))
    expanded_network = expand_network(source_network, expanded_shape).eval()
    torch.testing.assert_close(compute_phase_logits(source_network), compute_phase_logits(expanded_network))


def test_labelled_times_replace_pseudo_labels(video_directory, models, tmp_path):
    directory = video_directory / "Opening_the_drawer"
    rows = f"{directory}/0.mp4,open drawer,4,5\n{directory}/1.mp4,open drawer,,\n{directory}/2.mp4,none,,"
    table_path = tmp_path / "changes.csv"
    table_path.write_text(f"file,change,starts,ends\n{rows}")
    excerpts = read_sources(table_path, None, DISABLED_PROGRESS).excerpts
    chunks_by_excerpt = encode_excerpts(excerpts, models.encoder, DISABLED_PROGRESS)
    get_query = prepare_queries(list(chunks_by_excerpt), models.encoder)
    labeller = PseudoLabeller(CueScorer(models.encoder, ["movement"]))
    labelled, negative, pseudo_labelled = labeller.build_clips(chunks_by_excerpt, [], get_query, DISABLED_PROGRESS)
    assert (labelled.clip.start_offset, labelled.clip.end_offset, negative.clip.kind) == (4, 5, "absent")
    assert 1.25 <= pseudo_labelled.clip.start_offset < pseudo_labelled.clip.end_offset <= 3.25


def test_episode_pool_keeps_one_shard_in_memory_and_uses_every_clip(trained_models, tmp_path):
    clips = write_drawer_dataset(tmp_path, range(12))
    augmented_clips = load_augmented_clips(clips, 1, trained_models.encoder, DISABLED_PROGRESS)
    get_query = prepare_queries(clips, trained_models.encoder)
    requested_locations = []

    def get_patch_probes(location_id):
        requested_locations.append(location_id)
        return trained_models.state_model.patch_probes

    pool = EpisodePool(augmented_clips, get_query, get_patch_probes, capacity=12, seed=0, progress=DISABLED_PROGRESS)
    for training_fraction in np.arange(20) / 20:
        pool.sample_batch(training_fraction, 2, np.random.default_rng(0))
        assert len(pool._episodes) <= 12
    assert sorted(requested_locations) == sorted(clip.location_id for clip in clips)


def test_hindsight_emits_the_same_event_types_as_a_replay(trained_models, tmp_path):
    path = tmp_path / "drawer.mp4"
    write_drawer_video(path, 30)
    specs = trained_models.build_specs_from_arguments(["open drawer"])
    hindsight_events = list(replay_with_hindsight(path, trained_models, specs, 4))
    hindsight_types = [event.WhichOneof("payload") for event in hindsight_events]
    replay_types = [event.WhichOneof("payload") for event in replay_file(path, trained_models, specs, 4)]
    assert get_phase_names(hindsight_events) == ["UNKNOWN", "INITIAL", "TRANSITIONING", "END"]
    assert hindsight_types.count("action") == 1
    assert set(hindsight_types) == set(replay_types)


def test_hindsight_network_reads_later_frames(hindsight_network):
    tokens = torch.randn(1, 6, hindsight_network.shape.width, generator=torch.Generator().manual_seed(0))

    def predict_first_frame(frame_count):
        return hindsight_network.predict_sequences(tokens[:, :frame_count], torch.arange(frame_count)[None] / 4)[0, 0]

    assert (predict_first_frame(6) - predict_first_frame(1)).abs().max() > 0.01


def test_hindsight_in_blocks_equals_hindsight_in_one_pass(trained_models, tmp_path, monkeypatch):
    path = tmp_path / "long.mp4"
    write_drawer_video(path, 31, initial_frame_count=100, end_frame_count=60)
    specs = trained_models.build_specs_from_arguments(["open drawer", "close drawer"])

    def compute_end_probabilities(block_frame_count):
        monkeypatch.setattr(hindsight, "BLOCK_FRAME_COUNT", block_frame_count)
        events = replay_with_hindsight(path, trained_models, specs, 4)
        return [(seconds_of(event.offset), watch.end) for event in events for watch in event.observation.watches]

    blockwise_probabilities = compute_end_probabilities(7)
    assert len(blockwise_probabilities) == 2 * 168
    np.testing.assert_allclose(blockwise_probabilities, compute_end_probabilities(1000), atol=2e-4)


def test_hindsight_refuses_a_model_without_bidirectional_weights(models, tmp_path):
    with pytest.raises(InvalidInput, match="no bidirectional weights"):
        next(replay_with_hindsight(tmp_path / "any.mp4", models, [], 4))


def test_search_finds_a_frame_and_a_phase(trained_models, hindsight_network, video_directory):
    paths = sorted(video_directory.glob("*/*.mp4"))
    excerpts = [Excerpt(path, None) for path in paths]
    chunks_by_video = encode_excerpts(excerpts, trained_models.encoder, DISABLED_PROGRESS).values()
    (spec,) = trained_models.build_specs_from_arguments(["open drawer"])
    embedder = FrameEmbedder(trained_models, hindsight_network, spec)

    query_vector = embed_reference_frame(paths[3], 2.75, embedder, trained_models, DISABLED_PROGRESS)
    nearest_moments = find_best_moments(chunks_by_video, embedder, query_vector, 3)
    assert nearest_moments[0] == (pytest.approx(1), paths[3], 2.75)

    end_moments = find_best_moments(chunks_by_video, embedder, END, 5)
    assert all(moment.offset >= (10 + int(moment.file.stem)) / 4 for moment in end_moments)
    assert len(end_moments) == 5


def test_similar_objects_have_a_smaller_distance(trained_models, hindsight_network, video_directory, tmp_path):
    drawer_path, tray_path, *_ = sorted(video_directory.glob("*/*.mp4"))
    sky_path = tmp_path / "blue.mp4"
    write_video(sky_path, [np.full((64, 128, 3), (0, 0, 250), np.uint8)] * 8, 4)
    paths_by_noun = {"drawer": drawer_path, "tray": tray_path, "sky": sky_path}
    excerpts = [Excerpt(path, Change("open", noun)) for noun, path in paths_by_noun.items()]
    distances = compute_object_distances(excerpts, TRANSITIONING, trained_models, hindsight_network, DISABLED_PROGRESS)
    assert distances["tray"]["tray"] == 0
    assert 0 < distances["drawer"]["tray"] == distances["tray"]["drawer"] < distances["drawer"]["sky"]


def test_benchmark_runs_the_model_on_the_available_videos(trained_models, tmp_path):
    write_drawer_video(tmp_path / "videos" / "whole.mp4", 32, initial_frame_count=48, end_frame_count=8)
    write_drawer_video(tmp_path / "clips" / "cut_st3.mp4", 33, initial_frame_count=24, end_frame_count=8)
    annotation = '10,"[[0, 6]]","[[6, 8]]","[[8, 10]]",opening_drawer'
    (tmp_path / how_to_change.EVALUATION_TABLE_NAME).write_text(
        "video_name,video_id,start_time,duration,initial_state,transitioning_state,end_state,osc,is_novel_osc\n"
        f"whole_st6,whole,6,{annotation},False\ncut_st3,cut,3,{annotation},True\ngone_st0,gone,0,{annotation},True"
    )
    videos = how_to_change.read_evaluation_set(tmp_path)
    metrics_by_split = run_benchmark(videos, compute_how_to_change_metrics, lambda: trained_models, DISABLED_PROGRESS)
    for metrics in (metrics_by_split["known"], metrics_by_split["novel"]):
        assert {method: values["videos"] for method, values in metrics.items()} == dict.fromkeys(metrics, 1)
        best_baseline_f1 = max(metrics["clock"]["f1"], metrics["prompts only"]["f1"])
        assert min(metrics["causal"]["f1"], metrics["hindsight"]["f1"]) > best_baseline_f1
        assert (metrics["causal"]["detected"], metrics["causal"]["false_per_minute"]) == ("1/1", 0)
