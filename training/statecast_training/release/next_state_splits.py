"""Builds the shipped adapter's steps and transitions from rendered, filmed and photographed changes."""

from itertools import cycle
from pathlib import Path

import numpy as np

from statecast_engines.encoder import Encoder
from statecast_engines.engine import Float32Array, l2_normalize
from statecast_streaming.core.language import Change
from statecast_training.next_state.corpus import Split, Step, Transition
from statecast_training.next_state.dataset import encode_video_seconds
from statecast_training.release.encoded_routines import EncodedRoutine
from statecast_training.states.augmented_clips import AugmentedClip

# The keys are the directories of the Chop & Learn dataset.
INSTRUCTION_TEMPLATES_BY_CUT = {
    "round_slices": "slice the {}",
    "half_round_slices": "cut the {} into half slices",
    "small_cut": "dice the {}",
    "large_cut": "cut the {} into large pieces",
    "baton": "cut the {} into sticks",
    "julienne": "julienne the {}",
}
# One second of a clip.
MAX_STEP_FRAME_COUNT = 4


def build_routine_split(routine: EncodedRoutine) -> Split:
    """Return the transitions of each change: from a view of its own object, and from the previous change's result."""

    def create_step(state: str, embedding: Float32Array) -> Step:
        return Step(routine.location_id, routine.location_id, state, embedding[None])

    steps = []
    transitions = []
    history: list[Step] = []
    previous_final_step = None
    for routine_step in routine.steps:
        change = Change.parse(routine_step.change)
        initial_embedding, early_embedding, late_embedding, final_embedding = routine_step.still_embeddings
        initial_step = create_step(_describe_initial_state(change), initial_embedding)
        early_step = create_step(_describe_initial_state(change), early_embedding)
        late_step = create_step(str(change), late_embedding)
        final_step = create_step(str(change), final_embedding)
        action_step = create_step(str(change), routine_step.mean_embedding)
        steps += [initial_step, early_step, late_step, final_step, action_step]
        instruction, paraphrase = _build_instructions(change)
        transitions.append(Transition(instruction, initial_step, final_step, history))
        if previous_final_step:
            transitions.append(Transition(paraphrase, previous_final_step, final_step, history))
        history = [*history, action_step]
        previous_final_step = final_step
    return Split(steps, transitions)


def build_clip_split(augmented_clip: AugmentedClip, *, include_reversed: bool = False) -> Split:
    """Return transitions from the clip's first second to its last, or none if it is too short around its change.

    The second before the change is the hard negative: it shows the arm, and an unchanged object. `include_reversed`
    adds the inverse change from the last second to the first, so that the arm's final position predicts nothing.
    """
    clip = augmented_clip.clip
    embeddings = l2_normalize(np.asarray(augmented_clip.load_embeddings(), np.float32))
    embeddings_before = embeddings[augmented_clip.offsets <= clip.start_offset]
    embeddings_after = embeddings[augmented_clip.offsets >= clip.end_offset]
    if min(len(embeddings_before), len(embeddings_after)) < 2:
        return Split([], [])
    video = f"{clip.path}#{augmented_clip.augmentation_index}"

    def create_boundary_steps(segment: Float32Array, state: str) -> list[Step]:
        frame_count = min(MAX_STEP_FRAME_COUNT, len(segment) // 2)
        return [Step(video, clip.location_id, state, rows) for rows in (segment[:frame_count], segment[-frame_count:])]

    steps = create_boundary_steps(embeddings_before, _describe_initial_state(clip.change))
    steps += create_boundary_steps(embeddings_after, str(clip.change))
    transitions = [Transition(instruction, steps[0], steps[-1]) for instruction in _build_instructions(clip.change)]
    inverse = clip.change.get_inverse()
    if include_reversed and inverse:
        transitions += [Transition(instruction, steps[-1], steps[0]) for instruction in _build_instructions(inverse)]
    return Split(steps, transitions)


def build_photograph_split(directory: Path, produce_name: str, encoder: Encoder) -> Split:
    """Return a transition from a photograph of the whole fruit or vegetable to each photograph of it cut."""

    def load_steps(state: str) -> list[Step]:
        paths = sorted((directory / state).glob(f"{produce_name}_*.jpg"))
        return [Step(produce_name, produce_name, state, encode_video_seconds(path, encoder)) for path in paths]

    noun = produce_name.replace("bellpepper", "bell pepper")
    whole_steps = load_steps("whole")
    cut_steps = [step for cut in INSTRUCTION_TEMPLATES_BY_CUT for step in load_steps(cut)]
    transitions = [
        Transition(INSTRUCTION_TEMPLATES_BY_CUT[answer.state].format(noun), anchor, answer)
        for anchor, answer in zip(cycle(whole_steps), cut_steps)
    ]
    return Split([*whole_steps, *cut_steps], transitions)


def _build_instructions(change: Change) -> tuple[str, str]:
    """Return the change's text without an article, and with one."""
    return str(change), f"{change.verb} the {change.complement}"


def _describe_initial_state(change: Change) -> str:
    return str(change.get_inverse() or f"about to {change}")
