"""Chooses how each watch is judged in one camera's video: by one run of a verifier if possible, or else by replay."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from statecast_streaming.core.states.watch_spec import WatchSpec
from statecast_streaming.core.verification.messages import Question
from statecast_streaming.offline.labelling.judging.breaks import has_break
from statecast_streaming.offline.labelling.judging.camera_video import CameraVideo
from statecast_streaming.offline.labelling.judging.episode_watches import EpisodeWatch, TaughtWatch, WatchKey
from statecast_streaming.offline.labelling.judging.replay import judge_by_replay
from statecast_streaming.offline.labelling.judging.results import CameraResult
from statecast_streaming.offline.labelling.judging.teaching import TaughtCamera, teach_cameras
from statecast_streaming.offline.labelling.judging.verification import judge_questions
from statecast_streaming.runtime.models import Models
from statecast_streaming.runtime.verification.local.action_classes import select_judged_part
from statecast_streaming.runtime.verification.verifier import Verifier
from statecast_streaming.runtime.verification.windows import select_window
from statecast_streaming.settings import SHIPPED_STATE_MODEL_PATH, Settings


class CameraJudge:
    """Creating it learns `taught_watches`, and raises `InvalidInput` for a demonstration that is unusable."""

    def __init__(self, models: Models, settings: Settings, taught_watches: Mapping[WatchKey, TaughtWatch]) -> None:
        self._models = models
        # One run of the verifier would leave out a state model that the user fitted.
        self._verifier = models.verifier if settings.state_model == SHIPPED_STATE_MODEL_PATH else None
        self._taught_cameras: dict[tuple[WatchKey, str], TaughtCamera] = {
            (key, camera): taught_camera
            for key, taught_watch in taught_watches.items()
            for camera, taught_camera in teach_cameras(models, self._verifier, taught_watch, settings.rate).items()
        }

    def prepare_watches(self, watches: Sequence[EpisodeWatch]) -> None:
        """Embed the phrases that the verifier needs for these watches."""
        if self._models.verifier:
            self._models.verifier.prepare_changes([watch.draft.change for watch in watches])

    def judge_video(self, video: CameraVideo, watches: Sequence[EpisodeWatch]) -> list[CameraResult]:
        """Return a result for each watch. Raises `InvalidInput` if the video is damaged."""
        if video.is_one_attempt and (fault := video.find_fault()):
            return [CameraResult(fault)] * len(watches)
        is_one_window = self._verifier and video.is_one_attempt and not has_break(self._models, video.leading_samples)
        indices_by_verifier: dict[Verifier | None, list[int]] = defaultdict(list)
        for index, watch in enumerate(watches):
            indices_by_verifier[self._select_verifier(video, watch) if is_one_window else None].append(index)
        results: dict[int, CameraResult] = {}
        for verifier, indices in indices_by_verifier.items():
            selected_watches = [watches[index] for index in indices]
            results.update(zip(indices, self._judge_watches(video, selected_watches, verifier), strict=True))
        return [results[index] for index in range(len(watches))]

    def _select_verifier(self, video: CameraVideo, watch: EpisodeWatch) -> Verifier | None:
        """Return the verifier that can judge `watch` from the whole video, or None if it must be tracked."""
        if taught_camera := self._taught_cameras.get((watch.key, video.camera)):
            return taught_camera.verifier
        draft = watch.draft
        parts = draft.change.parts
        is_one_action = select_judged_part(parts, 0) == len(parts) - 1
        is_customized = draft.demonstrations or draft.descriptions != draft.change.build_descriptions()
        return self._verifier if is_one_action and not is_customized else None

    def _judge_watches(
        self, video: CameraVideo, watches: Sequence[EpisodeWatch], verifier: Verifier | None
    ) -> list[CameraResult]:
        if verifier is None:
            return judge_by_replay(self._models, video, [self._build_spec(video, watch) for watch in watches])
        window = select_window(video.frames, video.duration_seconds, continuous_since_offset=0)
        questions = [Question(draft.change.instruction, draft.change, region=draft.region) for _, draft in watches]
        return judge_questions(verifier, window, questions)

    def _build_spec(self, video: CameraVideo, watch: EpisodeWatch) -> WatchSpec:
        if taught_camera := self._taught_cameras.get((watch.key, video.camera)):
            return taught_camera.spec
        return self._models.build_watch_specs([watch.message])[0]
