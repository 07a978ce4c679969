"""The workflow of `statecast mine`."""

import logging
from pathlib import Path

from rich.progress import Progress

from statecast_streaming.errors import InvalidInput
from statecast_training.data.footage.excerpts import Excerpt, find_videos, write_changes_table
from statecast_training.data.mining.miner import ChangeMiner, mine_excerpts
from statecast_training.data.mining.transcripts import find_transcripts

log = logging.getLogger(__name__)


def mine_changes_table(
    data_directory: Path,
    output_path: Path,
    progress: Progress,
    *,
    overwrite: bool,
    language_model: str | None,
    endpoint: str | None,
    device: str,
) -> list[Excerpt]:
    """Extract changes from the transcripts in `data_directory`, write them as a table, and return its rows.

    Raises `InvalidInput` if there is no transcript, or if no transcript mentions a change.
    """
    video_paths = find_videos(data_directory)
    transcripts = find_transcripts(video_paths)
    if not transcripts:
        raise InvalidInput(f"no video in {data_directory} has an .srt or .vtt file of the same name")
    for video_path in video_paths:
        if video_path not in transcripts:
            log.warning("Left out: %s has no .srt or .vtt file of the same name", video_path)
    excerpts = mine_excerpts(transcripts, ChangeMiner(language_model, endpoint, device), progress)
    if not excerpts:
        raise InvalidInput(f"no change was found in the transcripts of {data_directory}")
    write_changes_table(output_path, excerpts, overwrite)
    return excerpts
