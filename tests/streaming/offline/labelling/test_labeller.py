"""How episodes are judged, with the fake models. A script has one letter for each sample: see `support.media`."""

from dataclasses import replace

import numpy as np
import pytest

from statecast.sample import SAMPLE_VIDEO_PATH
from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.files import decode_frames, open_video
from statecast_streaming.ingest.inspection import ImageInspector
from statecast_streaming.offline.labelling.episodes import Episode, EpisodeVideo
from statecast_streaming.offline.labelling.judging import camera_video
from statecast_streaming.offline.labelling.labeller import LabelOptions, open_labeller
from statecast_streaming.runtime.models import Models
from statecast_streaming.runtime.verification.verifier import VerifierError
from statecast_streaming.settings import Settings
from support.media import write_scripted_video, write_video
from support.verifiers import ScriptedVerifier, read_phase_letter

SUCCESS = "iiiiiiiitttttttt" + "E" * 12
STOPPED = "iiiiiiiitttttttt"


@pytest.fixture
def verifier():
    return ScriptedVerifier()


@pytest.fixture
def create_episode(tmp_path):
    """A function that returns an episode with a camera for each script. None is a missing file."""

    def create_video(index, script):
        path = tmp_path / f"{script}.mp4"
        return EpisodeVideo(f"camera{index}", write_scripted_video(path, script) if script else path)

    def create_scripted_episode(*scripts, watches=("open drawer",), **fields):
        videos = tuple(create_video(index, script) for index, script in enumerate(scripts))
        return Episode(file="episode.mp4", videos=videos, watches=watches, **fields)

    return create_scripted_episode


@pytest.fixture
def label_episode(models, verifier, monkeypatch):
    def label_with_fakes(episode, *, verifier=verifier, create_inspector=models.create_inspector, **options):
        fake_models = replace(models, create_inspector=create_inspector).replace_verifier(verifier)
        monkeypatch.setattr(Models, "load", lambda *_, **__: fake_models)
        with open_labeller(Settings(), LabelOptions(**options)) as labeller:
            labeller.prepare_episodes([episode])
            return labeller.label_episode(episode)

    return label_with_fakes


@pytest.fixture(scope="module")
def sample_images():
    with open_video(SAMPLE_VIDEO_PATH) as container:
        frames = [frame for _, frame in decode_frames(container, SAMPLE_VIDEO_PATH)]
    return [frame.to_ndarray(format="rgb24") for frame in frames[:: len(frames) // 24]]


@pytest.mark.parametrize("has_verifier", [True, False])
@pytest.mark.parametrize(
    ("script", "expected_outcome"),
    [
        (SUCCESS, "done"),
        (STOPPED + "E", "done"),
        (STOPPED, "not_done"),
        (SUCCESS + "i" * 12, "not_done"),
        ("E" * 12, "already_done"),
        ("_" * 12, "cannot_tell"),
    ],
)
def test_outcome_is_that_at_the_end(label_episode, create_episode, verifier, has_verifier, script, expected_outcome):
    (label,) = label_episode(create_episode(script), verifier=verifier if has_verifier else None)
    assert label.outcome == expected_outcome
    assert (label.offset is not None) == (expected_outcome == "done")
    assert (label.confidence > 0.5) == (expected_outcome != "cannot_tell")
    assert label.confirmed_by == ("scripted" if has_verifier and expected_outcome == "done" else "")


def test_one_run_of_the_verifier_serves_all_watches(label_episode, create_episode, verifier):
    labels = label_episode(create_episode(STOPPED, watches=("open drawer", "put cup in sink")))
    assert [label.watch for label in labels] == ["open drawer", "put cup in sink"]
    assert [len(call.questions) for call in verifier.calls] == [2]


def test_offset_and_progress_follow_the_image_and_not_the_clock(label_episode, sample_images, tmp_path):
    """The sample's drawer opens from 3 to 5 s. Here, 6 s of a still image come before the sample and after it."""
    images = [sample_images[0]] * 24 + sample_images + [sample_images[-1]] * 24
    episode = Episode(
        file="a.mp4", videos=(EpisodeVideo("", write_video(tmp_path / "a.mp4", images, 4)),), watches=("open drawer",)
    )

    class EndVerifier(ScriptedVerifier):
        def verify(self, frames, questions):
            self.letter = "E" if len(frames) > 1 else "i"
            return super().verify(frames, questions)

    (label,) = label_episode(episode, verifier=EndVerifier(), includes_progress=True)
    assert 9 < label.offset <= 12.25
    offsets, values = np.array(label.progress).T
    assert len(offsets) == len(images)
    assert not values[offsets < 6].any()
    assert (np.diff(values) >= 0).all()
    assert ((values == 1) == (offsets >= label.offset)).all()


@pytest.mark.parametrize(("script", "expected_final_values"), [(STOPPED, [0.5]), ("iiii", [0]), ("____", [])])
def test_progress_of_an_episode_that_is_not_done(label_episode, create_episode, script, expected_final_values):
    (label,) = label_episode(create_episode(script), includes_progress=True)
    assert [value for _, value in label.progress[-1:]] == expected_final_values


@pytest.mark.parametrize(
    ("scripts", "expected_outcome", "expected_reason"),
    [
        (("____", SUCCESS), "done", "the change was seen"),
        ((STOPPED, SUCCESS), "cannot_tell", "the cameras disagree"),
        ((None, SUCCESS), "done", "None.mp4 is missing"),
        ((None,), "cannot_tell", "None.mp4 is missing"),
    ],
)
def test_cameras_are_combined(label_episode, create_episode, scripts, expected_outcome, expected_reason):
    (label,) = label_episode(create_episode(*scripts), includes_images=True, includes_progress=True)
    assert label.outcome == expected_outcome
    assert expected_reason in label.reason
    assert label.is_transient == (None in scripts)
    if expected_outcome == "done":
        assert [read_phase_letter(jpeg) for jpeg in (label.before_jpeg, label.after_jpeg)] == ["i", "E"]


def test_unusable_tasks_do_not_affect_the_others(label_episode, create_episode, tmp_path):
    (tmp_path / "a.change").write_text("a task is never a path")
    watches = ("do not open the drawer", "open drawer", str(tmp_path / "a.change"))
    labels = label_episode(create_episode(SUCCESS, watches=watches, has_task_watches=True))
    assert [label.outcome for label in labels] == ["cannot_tell", "done", "cannot_tell"]
    assert "not a change file" not in labels[2].reason
    (label,) = label_episode(create_episode(SUCCESS, watches=()))
    assert (label.outcome, label.reason) == ("cannot_tell", "the episode has no task; give --watch")


@pytest.mark.parametrize("watch", ["open drawer", "open drawer and put toy in drawer"])
def test_a_failing_verifier_is_a_failure_to_retry(label_episode, create_episode, watch):
    verifier = ScriptedVerifier(error=VerifierError("connection refused"))
    (label,) = label_episode(create_episode(SUCCESS, watches=(watch,)), verifier=verifier)
    assert (label.outcome, label.is_failure) == ("cannot_tell", True)
    assert "connection refused" in label.reason


def test_a_compound_instruction_needs_each_part(label_episode, create_episode):
    watches = ("open drawer and put toy in drawer",)
    (label,) = label_episode(create_episode(SUCCESS + SUCCESS, watches=watches), verifier=None)
    assert label.outcome == "done"
    assert label.offset >= 11
    (label,) = label_episode(create_episode(SUCCESS + STOPPED, watches=watches), verifier=None)
    assert (label.outcome, label.reason) == ("not_done", "the change is unfinished: 1 of 2 parts done")


def test_a_long_video_is_tracked_in_bounded_memory(label_episode, create_episode, verifier, monkeypatch):
    monkeypatch.setattr(camera_video, "MAX_ATTEMPT_SECONDS", 5)
    monkeypatch.setattr(camera_video, "MAX_FRAME_COUNT", 16)
    (label,) = label_episode(create_episode("i" * 80 + SUCCESS + "E" * 80), includes_progress=True)
    assert label.outcome == "done"
    assert 24 <= label.offset <= 26
    offsets = [offset for offset, _ in label.progress]
    assert len(offsets) <= 16
    assert (offsets[0], offsets[-1]) == (0, label.duration_seconds)
    assert np.diff(offsets).max() < label.duration_seconds / 4


@pytest.mark.parametrize(
    ("dark_indices", "expected_outcome"), [((), "done"), (range(4, 22), "already_done"), (range(12, 25), "cannot_tell")]
)
def test_an_unseen_change_is_not_done(label_episode, sample_images, tmp_path, dark_indices, expected_outcome):
    images = [image // 40 if index in dark_indices else image for index, image in enumerate(sample_images[:25])]
    video = EpisodeVideo("", write_video(tmp_path / "a.mp4", images, 4))

    class LateVerifier(ScriptedVerifier):
        def verify(self, frames, questions):
            self.letter = "E" if frames[-1].offset > 2 else "i"
            return super().verify(frames, questions)

    episode = Episode(file="a.mp4", videos=(video,), watches=("open drawer",))
    (label,) = label_episode(episode, verifier=LateVerifier(), create_inspector=ImageInspector)
    assert label.outcome == expected_outcome


def test_a_demonstration_must_be_readable_and_show_a_change(label_episode, create_episode):
    for script, expected_message in ((None, "is missing"), ("iiiiiiii", "nothing moves")):
        with pytest.raises(InvalidInput, match=f"cannot teach from episode 7: .*{expected_message}"):
            label_episode(create_episode(SUCCESS), demonstrations=(create_episode(script, episode_index=7),))
