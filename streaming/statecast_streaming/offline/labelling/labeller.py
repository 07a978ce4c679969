"""Gives an episode its labels: it reads each camera, has it judged, and combines the cameras."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import cast

from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.errors import InvalidInput, LimitReached
from statecast_streaming.offline.labelling.episodes import Episode, EpisodeVideo
from statecast_streaming.offline.labelling.judging.camera_judge import CameraJudge
from statecast_streaming.offline.labelling.judging.camera_video import CameraVideo
from statecast_streaming.offline.labelling.judging.episode_watches import EpisodeWatch, WatchParser
from statecast_streaming.offline.labelling.judging.results import CameraResult
from statecast_streaming.offline.labelling.judging.timing import compute_progress, find_change_interval
from statecast_streaming.offline.labelling.labels import (
    Label,
    Labeller,
    Outcome,
    create_undecided_label,
    create_undecided_labels,
)
from statecast_streaming.runtime.models import Models
from statecast_streaming.runtime.verification.outcomes import Judgement, combine_judgements, format_outcome
from statecast_streaming.runtime.verification.verifier import BufferedFrame
from statecast_streaming.settings import Settings

NO_TASK_REASON = "the episode has no task; give --watch"
DEMONSTRATED = Judgement(api.REASON_CODE_WITNESSED, "the episode is a demonstration", confidence=1)
# The progress at the end of an episode that is not done. How far an unfinished change got is not measured.
FINAL_PROGRESS_BY_REASON_CODE = {api.REASON_CODE_NOT_STARTED: 0, api.REASON_CODE_UNFINISHED: 0.5}


@dataclass(frozen=True, kw_only=True)
class LabelOptions:
    """What `statecast label` was asked for, apart from its settings."""

    includes_progress: bool = False
    includes_images: bool = False
    demonstrations: tuple[Episode, ...] = ()
    """Successful episodes that each have one watch, which they teach."""


@dataclass(frozen=True)
class CameraReport:
    """One camera's result for each watch, and the frames behind them. It has no frame if its video is unreadable."""

    results: Sequence[CameraResult]
    frames: Sequence[BufferedFrame] = ()
    duration_seconds: float = 0


@contextmanager
def open_labeller(settings: Settings, options: LabelOptions) -> Iterator[Labeller]:
    """Load the models and learn the demonstrations. Raises `InvalidInput` for one that is unusable, or a `--watch`."""
    with Models.load(settings, needs_verifier=True, is_live=False) as models:
        parser = WatchParser(models, options.demonstrations)
        for argument in settings.watch:
            parser.parse_watch(argument, is_task=False)
        judge = CameraJudge(models, settings, parser.taught_watches)
        yield EpisodeLabeller(models, settings.rate, options, parser, judge)


class EpisodeLabeller:
    """Implements `Labeller`."""

    def __init__(
        self, models: Models, rate: float, options: LabelOptions, parser: WatchParser, judge: CameraJudge
    ) -> None:
        self._models = models
        self._rate = rate
        self._options = options
        self._parser = parser
        self._judge = judge

    def prepare_episodes(self, episodes: list[Episode]) -> None:
        """Embed the words of these episodes in one batch."""
        watches: dict[str, EpisodeWatch] = {}
        for episode in episodes:
            episode_watches, _ = self._parser.parse_episode(episode)
            watches |= episode_watches
        self._judge.prepare_watches(list(watches.values()))

    def label_episode(self, episode: Episode) -> list[Label]:
        """Return a label for each of the episode's watches, in order, and at least one."""
        if episode.error or not episode.watches:
            return create_undecided_labels(episode, episode.error or NO_TASK_REASON)
        watches, errors = self._parser.parse_episode(episode)
        labels = {text: create_undecided_label(episode, text, error) for text, error in errors.items()}
        if watches:
            reports = {
                video.camera: self._report_camera(episode, video, list(watches.values())) for video in episode.videos
            }
            for index, text in enumerate(watches):
                labels[text] = self._combine_cameras(episode, text, reports, index)
        return [labels[text] for text in episode.watches]

    def _report_camera(self, episode: Episode, video: EpisodeVideo, watches: Sequence[EpisodeWatch]) -> CameraReport:
        try:
            camera_video = CameraVideo(self._models, video, self._rate)
            if episode in self._options.demonstrations:
                _, end_offset = find_change_interval(camera_video.frames)
                results = [CameraResult(DEMONSTRATED, end_offset, "demonstration")]
            else:
                results = self._judge.judge_video(camera_video, watches)
        except (InvalidInput, LimitReached) as error:
            return CameraReport([CameraResult(Judgement(api.REASON_CODE_NO_VIDEO, str(error)))] * len(watches))
        return CameraReport(results, camera_video.frames, camera_video.duration_seconds)

    def _combine_cameras(
        self, episode: Episode, watch: str, reports: Mapping[str, CameraReport], watch_index: int
    ) -> Label:
        """The times and images are those of the most confident camera that has the combined reason."""
        results = {camera: report.results[watch_index] for camera, report in reports.items()}
        judgement = combine_judgements({camera: result.judgement for camera, result in results.items()})

        def rank_camera(camera: str) -> tuple[bool, bool, float]:
            camera_judgement = results[camera].judgement
            has_combined_reason = camera_judgement.reason_code == judgement.reason_code
            return has_combined_reason, bool(reports[camera].frames), camera_judgement.confidence

        deciding_camera = max(reports, key=rank_camera)
        result = results[deciding_camera]
        frames = reports[deciding_camera].frames
        read_errors = [
            camera_result.judgement.reason for camera_result in results.values() if _is_unreadable(camera_result)
        ]
        is_done = judgement.outcome == api.OUTCOME_DONE
        is_failure = judgement.reason_code == api.REASON_CODE_VERIFIER_UNAVAILABLE
        has_images = self._options.includes_images and bool(frames)
        return Label(
            file=episode.file,
            episode_index=episode.episode_index,
            watch=watch,
            outcome=cast(Outcome, format_outcome(judgement.outcome)),
            confidence=round(judgement.confidence, 3),
            offset=round(result.offset, 3) if is_done else None,
            reason="; ".join(dict.fromkeys((judgement.reason, *read_errors))),
            confirmed_by=result.confirmed_by if is_done else "",
            is_transient=is_failure or bool(read_errors),
            is_failure=is_failure,
            duration_seconds=max(report.duration_seconds for report in reports.values()),
            progress=_compute_label_progress(judgement, result, frames) if self._options.includes_progress else (),
            before_jpeg=frames[0].jpeg if has_images else b"",
            after_jpeg=frames[-1].jpeg if has_images else b"",
        )


def _is_unreadable(result: CameraResult) -> bool:
    return result.judgement.reason_code == api.REASON_CODE_NO_VIDEO


def _compute_label_progress(
    judgement: Judgement, result: CameraResult, frames: Sequence[BufferedFrame]
) -> tuple[tuple[float, float], ...]:
    if judgement.outcome == api.OUTCOME_CANNOT_TELL:
        return ()
    if judgement.outcome == api.OUTCOME_NOT_DONE:
        return compute_progress(frames, FINAL_PROGRESS_BY_REASON_CODE[judgement.reason_code], frames[-1].offset)
    return compute_progress(frames, 1, result.offset if judgement.outcome == api.OUTCOME_DONE else 0)
