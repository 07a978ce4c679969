"""Trains the shipped anticipator."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np
from rich.progress import Progress

from statecast_engines.encoder import Encoder
from statecast_engines.engine import l2_normalize
from statecast_engines.loading.engine_selection import open_encoder
from statecast_streaming.core.anticipation.actions import Action, ActionRecord, ActionSource
from statecast_streaming.core.language import VERBS
from statecast_streaming.runtime.compilation import compile_anticipator
from statecast_streaming.settings import WEIGHTS_DIRECTORY
from statecast_training.anticipation.ablations import compute_visual_gains
from statecast_training.anticipation.dataset import ActionDataset, ActionSequence, read_training_set
from statecast_training.anticipation.fit import AnticipatorTrainingConfig, fit_anticipator
from statecast_training.release.encoded_routines import load_encoded_routines
from statecast_training.release.state_clips import assemble_training_clips
from statecast_training.release.word_pieces import distil_word_pieces
from statecast_training.states.clips import read_clips
from statecast_training.states.loading import load_augmented_clips

TABLE_NAMES = ("egoexolearn.csv", "breakfast.csv")
# With these verbs and nouns, the tables record that a tap or a stove was turned, but not whether on or off.
TOGGLE_ACTIONS = {("turn", ""), ("turn", "water"), ("open", "water"), ("operate", "water")}
# The tables have no "close" either, so synthetic videos add these actions, each followed later by its inverse.
NOUNS_BY_REVERSIBLE_VERB = {
    "open": "drawer, cabinet, door, fridge, microwave, oven, bin, box, laptop, jar, bottle, bag, lid, valve",
    "turn on": "tap, stove, light, oven, machine",
    "switch on": "lamp, kettle, stove, drill, power",
    "pick up": "knife, cup, pen, screwdriver, phone, part",
    "unfold": "towel, cloth, shirt, paper",
    "unscrew": "cap, lid, bolt",
    "unlock": "door, cabinet",
    "plug in": "cable, charger",
    "start": "timer, motor",
}
SYNTHETIC_VIDEO_COUNT = 500
SYNTHETIC_VIDEO_ACTION_COUNT = 20
# One location in this many is held out to test the visual input.
HELD_OUT_LOCATION_STRIDE = 3
# Videos with embeddings are few compared with the tables' videos, so each is repeated.
EMBEDDED_VIDEO_REPEAT_COUNT = 2


def refit_anticipator(data_directory: Path, progress: Progress) -> None:
    """Train the anticipator on the public data in `data_directory`, and write it into the package.

    The visual projection is kept only if it lowers the log loss by at least one standard error, in both rendered and
    filmed held-out locations.
    """
    encoder = open_encoder()
    word_pieces = distil_word_pieces()
    embedded_videos_by_source = {
        "rendered": _load_rendered_videos(encoder, progress),
        "filmed": _load_filmed_videos(data_directory, encoder, progress),
    }
    tables = read_training_set([data_directory / "actions" / name for name in TABLE_NAMES])
    table_videos = [_resolve_toggle_actions(video) for video in tables.videos]
    videos = [*table_videos, *_sample_reversible_videos(table_videos, word_pieces.whole_words, Random(0))]
    for embedded_videos in embedded_videos_by_source.values():
        training_videos = [
            video for index, video in enumerate(embedded_videos) if index % HELD_OUT_LOCATION_STRIDE != 0
        ]
        videos += training_videos * EMBEDDED_VIDEO_REPEAT_COUNT
    config = AnticipatorTrainingConfig(epoch_count=10)
    file = fit_anticipator(ActionDataset(videos, encoder.name), word_pieces, config, progress)
    anticipator = compile_anticipator(file, encoder.name)
    for source, embedded_videos in embedded_videos_by_source.items():
        gains = compute_visual_gains(anticipator, embedded_videos[::HELD_OUT_LOCATION_STRIDE], progress)
        mean_gain = gains.mean()
        standard_error = gains.std() / len(gains) ** 0.5
        progress.print(
            f"Embeddings lower the log loss of {len(gains)} held-out {source} actions "
            f"by {mean_gain:.3f} ± {standard_error:.3f}"
        )
        if mean_gain < standard_error:
            file = replace(file, visual_projection=None)
    (WEIGHTS_DIRECTORY / "anticipator.safetensors").write_bytes(file.to_bytes())


def _resolve_toggle_actions(video: ActionSequence) -> ActionSequence:
    """Relabel each noun's `TOGGLE_ACTIONS` alternately as "turn on" and "turn off", starting with "turn on"."""
    switched_on_nouns: set[str] = set()
    records = []
    for record in video:
        verb, noun, _ = record.action
        if (verb, noun) not in TOGGLE_ACTIONS:
            records.append(record)
        elif noun in switched_on_nouns:
            switched_on_nouns.remove(noun)
            records.append(replace(record, action=Action.parse("turn off", noun)))
        else:
            switched_on_nouns.add(noun)
            records.append(replace(record, action=Action.parse("turn on", noun)))
    return records


def _sample_reversible_videos(
    videos: Sequence[ActionSequence], random_words: Sequence[str], rng: Random
) -> Iterator[ActionSequence]:
    """Yield segments of `videos` with their original times, and with nested pairs of an action and its inverse."""
    reversible_actions = [
        Action.parse(verb, noun) for verb, nouns in NOUNS_BY_REVERSIBLE_VERB.items() for noun in nouns.split(", ")
    ]
    long_videos = [video for video in videos if len(video) > SYNTHETIC_VIDEO_ACTION_COUNT]
    for video in rng.choices(long_videos, k=SYNTHETIC_VIDEO_COUNT):
        first_index = rng.randrange(len(video) - SYNTHETIC_VIDEO_ACTION_COUNT)
        segment = video[first_index : first_index + SYNTHETIC_VIDEO_ACTION_COUNT]
        real_actions = (record.action for record in segment)
        insertion_rate = rng.uniform(0.1, 0.9)
        pending_inverses: list[Action] = []
        records = []
        for record in segment:
            if pending_inverses and rng.random() < 0.4:
                action = pending_inverses.pop()
            elif rng.random() < insertion_rate / (1 + 2 * len(pending_inverses)):
                verb, listed_noun, _ = rng.choice(reversible_actions)
                random_noun = rng.choice(random_words)
                action = Action.parse(verb, rng.choice((listed_noun, random_noun)), lenient=True)
                pending_inverses.append(Action.parse(VERBS[verb].inverse, action.noun, lenient=True))
            else:
                action = next(real_actions)
            records.append(replace(record, action=action))
        yield records


def _load_rendered_videos(encoder: Encoder, progress: Progress) -> list[ActionSequence]:
    return [
        [
            ActionRecord(
                Action.parse(step.change), step.start_offset, step.end_offset, ActionSource.WATCHED, step.mean_embedding
            )
            for step in routine.steps
        ]
        for routine in load_encoded_routines(encoder, progress)
    ]


def _load_filmed_videos(data_directory: Path, encoder: Encoder, progress: Progress) -> list[ActionSequence]:
    """Return the changes filmed in each location, in file order. The gaps between them are unknown."""
    clips = read_clips(assemble_training_clips(data_directory.resolve()))
    change_clips = [clip for clip in clips if clip.kind == "change" and clip.path.parent.name == "unlabelled"]
    records_by_location = defaultdict(list)
    for augmented_clip in load_augmented_clips(change_clips, 1, encoder, progress):
        clip = augmented_clip.clip
        is_during_change = (augmented_clip.offsets >= clip.start_offset) & (
            augmented_clip.offsets <= clip.end_offset + 1
        )
        mean_embedding = l2_normalize(augmented_clip.load_embeddings()[is_during_change].astype(np.float32).mean(0))
        record = ActionRecord(Action.from_change(clip.change), None, 0, ActionSource.WATCHED, mean_embedding)
        records_by_location[clip.location_id].append(record)
    return [records for records in records_by_location.values() if len(records) > 1]
