from itertools import pairwise

import numpy as np
import pytest

from drawers import DISABLED_PROGRESS
from statecast_training.release.encoded_routines import load_encoded_routines
from statecast_training.release.next_state_splits import build_routine_split
from support.fakes import FakeEncoder

pytestmark = pytest.mark.slow


def test_routine_steps_are_ordered_and_each_changes_its_object(tmp_path, monkeypatch):
    monkeypatch.setenv("STATECAST_CACHE_DIR", str(tmp_path))
    (routine,) = load_encoded_routines(FakeEncoder(), DISABLED_PROGRESS, routine_count=1)
    assert len(routine.steps) >= 3
    offsets = [offset for step in routine.steps for offset in (step.start_offset, step.end_offset)]
    assert offsets == sorted(offsets)
    for noun in {step.change.split()[-1] for step in routine.steps}:
        changes = [step.change for step in routine.steps if step.change.endswith(noun)]
        assert all(change != next_change for change, next_change in pairwise(changes))
    assert not any(np.allclose(step.still_embeddings[0], step.still_embeddings[-1]) for step in routine.steps)
    last_transition = build_routine_split(routine).transitions[-1]
    assert len(last_transition.history) == len(routine.steps) - 1
    assert last_transition.answer.embedding == pytest.approx(routine.steps[-1].still_embeddings[-1], abs=1e-6)
