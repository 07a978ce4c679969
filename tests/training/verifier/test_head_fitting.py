from pathlib import Path

import numpy as np
import pytest

from statecast_streaming.core.language import Change
from statecast_streaming.runtime.verification.local.action_classes import ActionClass
from statecast_streaming.runtime.verification.local.evidence import StateScores
from statecast_streaming.runtime.verification.local.head import CLIP_VECTOR_WIDTH, SCORE_COUNT, VerifierHead
from statecast_training.verifier.dataset import Dataset, create_initial_head
from statecast_training.verifier.episodes import Episode
from statecast_training.verifier.examples import ActionExample, EpisodeExamples, ExampleKind
from statecast_training.verifier.fit import assign_folds, fit_head

pytestmark = pytest.mark.slow

NOUN_VECTORS = dict(zip(("cup", "box", "bag", "jar"), np.eye(4, dtype=np.float32), strict=True))


def generate_examples(count, seed):
    """The first score shows the action, and the second whether it is finished, both with noise."""
    rng = np.random.default_rng(seed)
    examples = []
    for index in range(count):
        noun = list(NOUN_VECTORS)[index % len(NOUN_VECTORS)]
        actions = []
        for kind, signs in (
            (ExampleKind.DONE, (1, 1)),
            (ExampleKind.STOPPED, (1, -1)),
            (ExampleKind.OPPOSITE, (-1, 1)),
        ):
            scores = rng.normal(size=SCORE_COUNT)
            scores[:2] += 1.8 * np.array(signs)
            actions.append(ActionExample(kind, ActionClass.OPEN, tuple(scores), np.zeros(CLIP_VECTOR_WIDTH)))
        states = [(StateScores(*rng.normal(sign, size=5)), sign > 0) for sign in (-1, 1)]
        episode = Episode(Path(f"{index}.mp4"), Change("open", noun), is_success=True, place=f"lab-{index % 6}")
        examples.append(EpisodeExamples(episode, actions, NOUN_VECTORS[noun], states))
    return examples


@pytest.fixture(scope="module")
def head():
    examples = generate_examples(120, seed=0)
    initial_head = create_initial_head(examples, "test", [], NOUN_VECTORS.get)
    fitted_head = fit_head(Dataset.from_examples(examples, initial_head, NOUN_VECTORS.get), initial_head)
    return VerifierHead.from_bytes(fitted_head.file.to_bytes())


def test_a_fitted_head_holds_its_false_rate_on_new_episodes(head):
    dataset = Dataset.from_examples(generate_examples(400, seed=1), head, NOUN_VECTORS.get)
    is_end = head.predict_done_logits(head.predict_factors(dataset.evidence)) > 0
    assert is_end[dataset.kinds == ExampleKind.DONE].mean() > 0.7
    assert 0.005 < is_end[dataset.kinds != ExampleKind.DONE].mean() < 0.06
    is_end_state = head.predict_state_logits(dataset.state_scores) > 0
    assert np.mean(is_end_state == dataset.is_end_state) > 0.9


def test_a_few_episodes_keep_the_calibration(head):
    dataset = Dataset.from_examples(generate_examples(8, seed=2), head, NOUN_VECTORS.get)
    arrays = fit_head(dataset, head).file.arrays
    assert np.array_equal(arrays["end_calibration"], head.file.arrays["end_calibration"])
    assert not np.array_equal(arrays["finish_score_weights"], head.file.arrays["finish_score_weights"])


def test_a_place_is_in_one_fold(head):
    examples = generate_examples(24, seed=3)
    folds = assign_folds(Dataset.from_examples(examples, head, NOUN_VECTORS.get))
    assert len(set(folds)) == 4
    assert len({(example.episode.place, fold) for example, fold in zip(examples, folds, strict=True)}) == 6
