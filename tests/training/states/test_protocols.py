import tarfile
from itertools import combinations

import numpy as np
import pytest

from drawers import DISABLED_PROGRESS
from statecast_streaming.errors import InvalidInput
from statecast_training.states.protocols import change_it, how_to_change
from statecast_training.states.protocols.benchmark import run_benchmark
from statecast_training.states.protocols.metrics import (
    CompletionMetrics,
    compute_change_it_metrics,
    compute_how_to_change_metrics,
    find_best_ordered_seconds,
    rasterize_spans,
)

CHANGE_IT_ANNOTATIONS = {
    "apple/a": "0,1\n1,2\n2,3\n",
    "apple/b": "0,3\r\n1,0\r\n2,3\r\n",
    "corn/c": "\ufeff0;0\n\n1;2\n2;0",
}


def write_file(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())


@pytest.fixture
def change_it_directory(tmp_path):
    """A directory with the annotations as an archive. Its subdirectory `extracted` has them as files."""
    for name, text in CHANGE_IT_ANNOTATIONS.items():
        write_file(tmp_path / "extracted/annotations" / f"{name}.fps1.csv", text)
    with tarfile.open(tmp_path / change_it.ARCHIVE_NAME, "w:gz") as archive:
        archive.add(tmp_path / "extracted/annotations", "annotations")
    return tmp_path


def test_clock_baseline_has_its_documented_f1_on_the_how_to_change_labels(data_directory):
    videos = how_to_change.read_evaluation_set(data_directory / "howtochange")
    metrics = run_benchmark(videos, compute_how_to_change_metrics, None, DISABLED_PROGRESS)
    assert (metrics["known"]["clock"]["f1"], metrics["novel"]["clock"]["f1"]) == (45.5, 45.2)


def test_every_change_it_annotation_is_read(data_directory):
    videos = change_it.read_evaluation_set(data_directory / "changeit")
    assert len(videos) == 667
    assert {video.group for video in videos} == set(change_it.CHANGES_BY_CATEGORY)


def test_metrics_average_only_over_the_states_that_are_labelled():
    expected_phases = rasterize_spans(6, [(0.4, 3.4, 1), (1.6, 4.2, 3)])
    assert expected_phases.tolist() == [1, 1, 3, 3, 0, 0]
    probabilities = np.eye(4)[[1, 2, 3, 3, 3, 0]] * np.array([0.6, 0.6, 0.6, 0.6, 0.9, 1])[:, None]
    expected = {"f1": (2 / 3 + 4 / 5) / 2, "precision": (1 + 2 / 3) / 2, "precision_at_1": 0.5}
    assert compute_how_to_change_metrics(expected_phases, probabilities) == pytest.approx(expected)


def test_best_ordered_seconds_match_an_exhaustive_search():
    for probabilities in np.random.default_rng(0).random((20, 9, 4)):
        expected = max(combinations(range(9), 3), key=lambda seconds: probabilities[seconds, (1, 2, 3)].prod())
        assert find_best_ordered_seconds(probabilities) == expected


def test_completion_metrics_report_delay_and_false_completions():
    metrics = CompletionMetrics()
    metrics.add_video(np.array([5, 22.0, 28]), expected_offset=20, duration_seconds=30)
    metrics.add_video(np.array([]), expected_offset=10, duration_seconds=30)
    metrics.add_video(np.array([8.0]), expected_offset=np.inf, duration_seconds=30)
    assert metrics.compute_metrics() == {"detected": "1/2", "delay_s": 2, "false_per_minute": 2}


@pytest.mark.parametrize("subdirectory", [".", "extracted"])
def test_change_it_annotations_are_read_from_the_archive_or_from_files(change_it_directory, subdirectory):
    videos = change_it.read_evaluation_set(change_it_directory / subdirectory)
    metrics = run_benchmark(videos, compute_change_it_metrics, None, DISABLED_PROGRESS)
    precisions = {split: methods["clock"]["state_precision_at_1"] for split, methods in metrics.items()}
    assert precisions == {"all": 37.5, "known": 75, "novel": 0}


def test_change_it_training_set_excludes_annotated_videos(change_it_directory):
    for name in ("apple/a", "apple/x", "corn/y"):
        write_file(change_it_directory / "downloads" / f"{name}.mp4")
    all_excerpts = change_it.read_training_set(change_it_directory, known_only=False)
    known_excerpts = change_it.read_training_set(change_it_directory, known_only=True)
    assert [str(excerpt.change) for excerpt in all_excerpts] == ["peel apple", "peel corn"]
    assert [excerpt.path.stem for excerpt in known_excerpts] == ["x"]


def test_invalid_change_it_label_is_reported_with_its_line(change_it_directory):
    write_file(change_it_directory / "extracted/annotations/corn/c.fps1.csv", "0,1\n1,7")
    with pytest.raises(InvalidInput, match="line 2"):
        change_it.read_evaluation_set(change_it_directory / "extracted")
