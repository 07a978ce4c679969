import os
import time
from dataclasses import replace
from functools import partial

import pytest

from statecast_engines.caching.artifact_cache import compute_digest, get_cache_root
from statecast_engines.caching.retention import MIN_IDLE_SECONDS, evict_idle_entries
from statecast_streaming.offline.labelling import fingerprints
from statecast_streaming.offline.labelling.checkpoint import FILE_NAME, open_checkpoint
from statecast_streaming.offline.labelling.episodes import Episode, EpisodeVideo
from statecast_streaming.offline.labelling.fingerprints import compute_episode_fingerprint, compute_run_key
from statecast_streaming.offline.labelling.labeller import LabelOptions
from statecast_streaming.offline.labelling.run_loop import CHUNK_EPISODE_COUNT, label_episodes, open_task_handler
from statecast_streaming.settings import Settings
from support.labellers import CALL_LOG_VARIABLE, create_label, open_fake_labeller, write_fake_videos

RUN_KEY = compute_digest("run")
OPTIONS = LabelOptions(includes_progress=False, includes_images=False)


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("STATECAST_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def episodes(tmp_path):
    paths = sorted(write_fake_videos(tmp_path / "videos", ["done"] * 4).iterdir())
    return [Episode(file=path.name, videos=(EpisodeVideo("", path),), watches=("open drawer",)) for path in paths]


def run_until_interrupt(episodes, **label_fields):
    """Label `episodes`, and leave the checkpoint as Ctrl-C does. Return the files that were not reused."""
    labelled_files = []

    def run_tasks(tasks):
        for task in tasks:
            labelled_files.append(task.episode.file)
            yield task, [create_label(file=task.episode.file, **label_fields)]

    with pytest.raises(KeyboardInterrupt), open_checkpoint(RUN_KEY) as checkpoint:
        yielded_files = [episode.labels[0].file for episode in label_episodes(episodes, checkpoint, run_tasks)]
        raise KeyboardInterrupt
    assert yielded_files == [episode.file for episode in episodes]
    return labelled_files


def test_results_in_any_order_are_yielded_in_the_order_of_the_source(episodes):
    label = create_label(
        offset=1.25, progress=((0, 0.5), (1, 1)), before_jpeg=b"\xff", after_jpeg=b"\0", reason="\udcff"
    )

    def run_tasks(tasks):
        return [(task, [replace(label, file=task.episode.file)]) for task in reversed(list(tasks))]

    repeated_episodes = [*episodes, episodes[0]]
    with open_checkpoint(RUN_KEY) as checkpoint:
        results = [episode.labels for episode in label_episodes(repeated_episodes, checkpoint, run_tasks)]
    assert results == [[replace(label, file=episode.file)] for episode in repeated_episodes]


def test_episodes_are_read_and_prepared_one_chunk_at_a_time(episodes, tmp_path, monkeypatch):
    log_path = tmp_path / "calls.log"
    monkeypatch.setenv(CALL_LOG_VARIABLE, str(log_path))
    read_indices = []

    def read_episodes():
        for index in range(CHUNK_EPISODE_COUNT + 2):
            read_indices.append(index)
            yield replace(episodes[0], episode_index=index)

    with (
        open_task_handler(partial(open_fake_labeller, options=OPTIONS), Settings()) as handle_task,
        open_checkpoint(RUN_KEY) as checkpoint,
    ):
        results = label_episodes(
            read_episodes(), checkpoint, lambda tasks: ((task, handle_task(task)) for task in tasks)
        )
        next(results)
        assert len(read_indices) == CHUNK_EPISODE_COUNT
        assert len(list(results)) == CHUNK_EPISODE_COUNT + 1
    prepare_calls = [line for line in log_path.read_text().splitlines() if line.startswith("prepare")]
    assert prepare_calls == [f"prepare {CHUNK_EPISODE_COUNT}", "prepare 2"]


def test_resuming_labels_only_new_and_changed_episodes(episodes):
    run_until_interrupt(episodes[1:])
    os.utime(episodes[2].videos[0].path, (1, 1))
    assert run_until_interrupt(episodes) == ["0.mp4", "2.mp4"]
    assert run_until_interrupt(episodes[2:]) == []


def test_a_transient_label_is_not_reused(episodes):
    run_until_interrupt(episodes[:2])
    run_until_interrupt(episodes, is_transient=True)
    assert run_until_interrupt(episodes) == ["2.mp4", "3.mp4"]


def test_each_input_of_an_episode_changes_its_fingerprint(episodes, tmp_path):
    change_path = tmp_path / "taught.change"
    episode = replace(episodes[0], watches=(str(change_path),))
    (video,) = episode.videos
    digests = [
        compute_episode_fingerprint(replace(episode, watches=("close drawer",))),
        compute_episode_fingerprint(replace(episode, videos=(replace(video, end_offset=3),))),
        compute_episode_fingerprint(episode),
    ]
    for path, content in [(change_path, "first"), (change_path, "other"), (video.path, "longer video")]:
        path.write_text(content)
        os.utime(path, ns=(0, video.path.stat().st_mtime_ns))
        digests.append(compute_episode_fingerprint(episode))
    assert len(set(digests)) == 6


@pytest.mark.parametrize(("video_name", "file_name"), [(".", "bag.db3"), (".", "7.jpg"), ("%d.jpg", "7.jpg")])
def test_an_overwritten_file_changes_the_fingerprint_of_its_bag_or_sequence(video_name, file_name, tmp_path):
    path = tmp_path / file_name
    path.write_text("video")
    episode = Episode(file=video_name, videos=(EpisodeVideo("", tmp_path / video_name),), watches=())
    fingerprint = compute_episode_fingerprint(episode)
    path.write_text("longer video")
    assert compute_episode_fingerprint(episode) != fingerprint


def test_the_run_key_depends_on_what_decides_a_label_and_not_on_workers(episodes, tmp_path):
    def compute_key(options=OPTIONS, **settings):
        return compute_run_key(Settings(**settings), options, ())

    model_path = tmp_path / "model.safetensors"
    taught_options = replace(OPTIONS, demonstrations=(episodes[0],))
    keys = [
        compute_key(),
        compute_key(rate=2),
        compute_key(verifier="http://127.0.0.1:1/v1"),
        compute_key(replace(OPTIONS, includes_images=True)),
    ]
    for content in ("first", "second"):
        model_path.write_text(content)
        episodes[0].videos[0].path.write_text(content)
        keys.append(compute_key(state_model=model_path))
        keys.append(compute_key(verifier="local", verifier_model=str(model_path)))
        keys.append(compute_key(taught_options))
    assert len(set(keys)) == len(keys)
    assert compute_key(workers=3) == keys[0]


def test_the_run_key_depends_on_the_files_of_the_packages_and_not_on_bytecode(tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprints, "PACKAGE_DIRECTORIES", (tmp_path,))
    keys = []
    for name in ("module.py", "verbs.csv", "weights.safetensors", "module.pyc"):
        (tmp_path / name).write_text("content")
        keys.append(compute_run_key(Settings(), OPTIONS, ()))
    assert keys[0] != keys[1] != keys[2] == keys[3]


def test_a_concurrent_identical_run_neither_reads_nor_deletes_the_checkpoint(caplog):
    with pytest.raises(KeyboardInterrupt), open_checkpoint(RUN_KEY) as first_checkpoint:
        first_checkpoint.save_labels("first", [create_label()])
        with open_checkpoint(RUN_KEY) as second_checkpoint:
            second_checkpoint.save_labels("second", [create_label()])
            assert not second_checkpoint.has_labels("first")
        raise KeyboardInterrupt
    assert "already running" in caplog.text
    with open_checkpoint(RUN_KEY) as checkpoint:
        assert (checkpoint.has_labels("first"), checkpoint.has_labels("second")) == (True, False)


def test_a_corrupt_checkpoint_is_replaced(episodes):
    run_until_interrupt(episodes)
    (get_cache_root() / "labels" / RUN_KEY / FILE_NAME).write_bytes(b"corrupt" * 1000)
    assert len(run_until_interrupt(episodes)) == 4
    assert run_until_interrupt(episodes) == []


def test_an_unwritable_cache_prevents_only_resuming(episodes, caplog):
    get_cache_root().write_text("not a directory")
    assert len(run_until_interrupt(episodes)) == 4
    assert "cannot be resumed" in caplog.text


def test_an_abandoned_checkpoint_expires(episodes):
    run_until_interrupt(episodes)
    directory = get_cache_root() / "labels" / RUN_KEY
    evict_idle_entries(directory.parent)
    assert directory.exists()
    os.utime(directory, (0, time.time() - MIN_IDLE_SECONDS - 1))
    evict_idle_entries(directory.parent)
    assert not directory.exists()
