"""Scores `statecast label` on a table of successful episodes with times, as `statecast eval states --verifier` reads.

Each episode gives three trials: whole, stopped at its last unfinished frame, and whole under a wrong instruction.
With `--demonstrations N`, up to N episodes of each place and instruction teach it, and those of other files are
scored, from words and taught. The wrong trial is then a different task from the same place.

    python benchmarks/label_accuracy.py TABLE VIDEO_DIRECTORY [--demonstrations 1]
"""

import argparse
import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

from statecast_streaming.core.language import Change
from statecast_streaming.ingest.files import read_duration
from statecast_streaming.offline.labelling.episodes import Episode, EpisodeVideo
from statecast_streaming.offline.labelling.labeller import LabelOptions, open_labeller
from statecast_streaming.settings import Settings
from statecast_training.verifier.episodes import Episode as TimedEpisode
from statecast_training.verifier.episodes import read_episodes

# An end is exclusive, and rounded to a frame. With this margin, the labelled frame is included at 5 fps or more.
END_MARGIN_SECONDS = 0.11


class Trial(NamedTuple):
    kind: str
    episode: Episode
    done_offset: float | None = None


def create_episode(source: TimedEpisode, change: Change, end_offset: float | None = None) -> Episode:
    end_offset = (source.end_offset if end_offset is None else end_offset) + END_MARGIN_SECONDS
    end_offset = min(end_offset, read_duration(source.path) or end_offset)
    video = EpisodeVideo("", source.path, source.start_offset, end_offset)
    return Episode(file=source.path.name, videos=(video,), watches=(str(change),))


def create_trials(source: TimedEpisode, wrong_episode: Episode | None) -> list[Trial]:
    assert source.done_offset is not None
    trials = [
        Trial("whole", create_episode(source, source.change), source.done_offset - source.start_offset),
        Trial("stopped", create_episode(source, source.change, source.unfinished_offset)),
    ]
    return [*trials, Trial("wrong", wrong_episode)] if wrong_episode else trials


def score_trials(trials: Sequence[Trial], demonstrations: Sequence[Episode] = ()) -> dict[str, object]:
    """Return the count of each outcome by kind of trial, and the median delay of a `done` after the labelled time."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    delays = []
    with open_labeller(Settings(), LabelOptions(demonstrations=tuple(demonstrations))) as labeller:
        labeller.prepare_episodes([trial.episode for trial in trials])
        for trial in trials:
            (label,) = labeller.label_episode(trial.episode)
            counts[trial.kind][label.outcome] += 1
            if label.offset is not None and trial.done_offset is not None:
                delays.append(label.offset - trial.done_offset)
    return {**counts, "median delay, s": round(median(delays), 1) if delays else None}


def has_same_object(source: TimedEpisode, change: Change) -> bool:
    return source.change.noun.split()[-1] == change.noun.split()[-1]


def score_words(sources: Sequence[TimedEpisode]) -> None:
    trials = []
    for source in sources:
        trials += create_trials(source, create_episode(source, source.wrong_change) if source.wrong_change else None)
    print(json.dumps({"words": score_trials(trials)}))


def score_teaching(sources: Sequence[TimedEpisode], demonstration_count: int) -> None:
    groups = defaultdict(list)
    for source in sources:
        groups[source.place, source.change].append(source)
    demonstrations = []
    trials = []
    for (place, change), group in groups.items():
        taught_sources = group[: min(demonstration_count, len(group) - 1)]
        taught_paths = {source.path for source in taught_sources}
        demonstrations += [create_episode(source, change) for source in taught_sources]
        other_sources = [source for source in sources if source.place == place and not has_same_object(source, change)]
        for index, source in enumerate(source for source in group if source.path not in taught_paths):
            other_source = other_sources[index % len(other_sources)] if other_sources else None
            trials += create_trials(source, create_episode(other_source, change) if other_source else None)
    print(json.dumps({"words": score_trials(trials), "taught": score_trials(trials, demonstrations)}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", type=Path)
    parser.add_argument("video_directory", type=Path)
    parser.add_argument("--demonstrations", type=int, default=0)
    arguments = parser.parse_args()
    sources = [source for source in read_episodes(arguments.table, arguments.video_directory) if source.is_success]
    if arguments.demonstrations:
        score_teaching(sources, arguments.demonstrations)
    else:
        score_words(sources)


if __name__ == "__main__":
    main()
