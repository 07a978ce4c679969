"""Teaches a watch from whole episodes, separately for each camera."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from statecast_streaming.core.states.watch_spec import WatchSpec
from statecast_streaming.errors import InvalidInput
from statecast_streaming.offline.labelling.episodes import Episode, EpisodeVideo
from statecast_streaming.offline.labelling.judging.camera_video import MAX_ATTEMPT_SECONDS, CameraVideo
from statecast_streaming.offline.labelling.judging.episode_watches import TaughtWatch
from statecast_streaming.offline.labelling.judging.timing import find_change_interval
from statecast_streaming.offline.teaching import teach_from_samples
from statecast_streaming.runtime.models import Models
from statecast_streaming.runtime.verification.keyframes import is_video_still
from statecast_streaming.runtime.verification.local.verifier import LocalVerifier
from statecast_streaming.runtime.verification.verifier import BufferedFrame, Verifier


class TaughtCamera(NamedTuple):
    """What the demonstrations under one camera teach."""

    spec: WatchSpec
    verifier: Verifier | None
    """Judges whole attempts by the demonstrations. Only the local verifier can be taught."""


def teach_cameras(
    models: Models, verifier: Verifier | None, taught_watch: TaughtWatch, rate: float
) -> dict[str, TaughtCamera]:
    """Return what each camera's demonstrations teach. Raises `InvalidInput` if a video is unusable."""
    (untaught_spec,) = models.build_watch_specs([taught_watch.watch.message], for_teaching=True)
    specs: dict[str, WatchSpec] = {}
    windows: dict[str, list[Sequence[BufferedFrame]]] = defaultdict(list)
    for episode in taught_watch.episodes:
        for video in episode.videos:
            camera_video = _read_demonstration(models, episode, video, rate)
            interval = find_change_interval(camera_video.frames)
            spec = specs.get(video.camera, untaught_spec)
            specs[video.camera] = teach_from_samples(models, spec, video.path, camera_video.leading_samples, *interval)
            windows[video.camera].append(camera_video.frames)
    if not isinstance(verifier, LocalVerifier):
        return {camera: TaughtCamera(spec, None) for camera, spec in specs.items()}
    return {camera: TaughtCamera(spec, verifier.teach_change(spec, windows[camera])) for camera, spec in specs.items()}


def _read_demonstration(models: Models, episode: Episode, video: EpisodeVideo, rate: float) -> CameraVideo:
    try:
        camera_video = CameraVideo(models, video, rate)
        if not camera_video.is_one_attempt:
            raise InvalidInput(f"it is longer than {MAX_ATTEMPT_SECONDS} s")
        if fault := camera_video.find_fault():
            raise InvalidInput(fault.reason)
        if is_video_still(camera_video.frames):
            raise InvalidInput("nothing moves in it")
    except InvalidInput as error:
        camera = f" (camera {video.camera}; --camera selects others)" if len(episode.videos) > 1 else ""
        raise InvalidInput(f"cannot teach from {episode.name}{camera}: {error}") from error
    return camera_video
