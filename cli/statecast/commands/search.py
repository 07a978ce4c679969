"""`statecast search`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from statecast import options
from statecast.usage import reject_unused_options


def search_recordings(
    recordings: Annotated[list[Path], Argument(help="Videos or image sequences, or directories of them.")],
    like: Annotated[Path | None, Option(help="A photograph, or a video with --at.")] = None,
    at: Annotated[float | None, Option(min=0, help="Seconds into that video. [default: 0]")] = None,
    watch: Annotated[str | None, Option(metavar="W", help="Compare this object and its phase too.")] = None,
    phase: Annotated[options.PhaseName | None, Option(help="Find this phase of the watch.")] = None,
    count: Annotated[int, Option(min=1, max=1000, help="How many moments to list.")] = 10,
    fps: options.Fps = None,
    json: options.Json = False,
    engine: options.Engine = None,
    encoder: options.Encoder = None,
    state_model: options.StateModel = None,
) -> None:
    """Find the moments in some recordings that are nearest to a frame, or to a phase of a change."""
    if bool(like) == bool(phase) or (phase and not watch):
        raise BadParameter("give either --like, or --watch with --phase")
    if not like:
        reject_unused_options("without --like", at=at)
    from statecast.printing import create_progress_bars
    from statecast.printing.tables import print_tables
    from statecast_streaming.ingest.image_sequences import attach_fps, check_frame_rates, is_image_sequence
    from statecast_streaming.settings import Settings
    from statecast_training.states.retrieval.commands import PHASE_INDICES, ReferenceFrame, search_videos

    video_paths = _expand_directories(attach_fps(path, fps) for path in recordings)
    reference_paths = []
    if like and is_image_sequence(like):
        like = attach_fps(like, fps)
        reference_paths.append(like)
    elif like and not like.is_file():
        raise BadParameter(f"there is no file {like}", param_hint="--like")
    check_frame_rates([*video_paths, *reference_paths])
    settings = Settings.from_flags(engine=engine, encoder=encoder, state_model=state_model)
    target = ReferenceFrame(like, at or 0) if like else PHASE_INDICES[str(phase)]
    with create_progress_bars() as progress:
        moments = search_videos(video_paths, target, watch, count, settings, progress)
    rows = {
        str(rank): {"file": str(moment.file), "seconds": round(moment.offset, 2), "score": round(moment.score, 3)}
        for rank, moment in enumerate(moments, 1)
    }
    print_tables({}, {"moments": rows}, as_json=json)


def _expand_directories(paths: Iterable[Path]) -> list[Path]:
    """Return `paths` with each directory replaced by its videos, or else its sequences, and without duplicates."""
    from statecast_streaming.ingest.image_sequences import is_image_sequence
    from statecast_training.data.footage.excerpts import find_frame_directories, find_videos

    videos_by_resolved_path: dict[Path, Path] = {}
    for path in paths:
        if not (path.exists() or is_image_sequence(path)):
            raise BadParameter(f"{path} does not exist", param_hint="RECORDINGS")
        video_paths = (find_videos(path) or find_frame_directories(path)) if path.is_dir() else [path]
        if not video_paths:
            raise BadParameter(f"there is no video in {path}", param_hint="RECORDINGS")
        videos_by_resolved_path |= {video_path.resolve(): video_path for video_path in video_paths}
    return list(videos_by_resolved_path.values())
