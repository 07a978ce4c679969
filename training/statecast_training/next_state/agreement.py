"""Evaluates whether the `agreement` of ScoreLiveView separates steps that were done from steps that were not."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from statecast_engines.engine import Float32Array
from statecast_streaming.core.anticipation.next_state import NextStatePredictor, embed_instructions
from statecast_streaming.core.language import Change
from statecast_training.next_state.corpus import Corpus, Query, Transition, stack_embeddings
from statecast_training.next_state.ranking import predict_transitions


def evaluate_agreement(predictor: NextStatePredictor, corpus: Corpus, queries: Sequence[Query]) -> dict[str, object]:
    """Return the median agreement of completed steps, and their ROC AUC against each type of negative.

    An AUC is a percentage, and 50 is that of a random score.
    """

    def compute_agreements(transitions: Sequence[Transition]) -> Float32Array:
        instructions = embed_instructions([transition.instruction for transition in transitions], corpus.embed_text)
        predictions = predict_transitions(predictor, instructions, transitions)
        answers = stack_embeddings(transition.answer for transition in transitions)
        anchors = stack_embeddings(transition.anchor for transition in transitions)
        return predictor.compute_agreement(answers, anchors, predictions)

    changes = {query.transition: Change.parse_stored(query.transition.instruction) for query in queries}
    positive_agreements = compute_agreements(list(changes))
    negatives_by_type = {
        "not_yet_done": [replace(query.transition, answer=step) for query in queries for step in query.wrong_state],
        "opposite_asked": [
            replace(transition, instruction=str(inverse))
            for transition, change in changes.items()
            if (inverse := change.get_inverse())
        ],
        "other_asked": [
            replace(transition, instruction=instruction)
            for transition, change in changes.items()
            for instruction in _find_unrelated_instructions(change, list(changes.values()))
        ],
    }
    metrics: dict[str, object] = {"median_when_done": round(float(np.median(positive_agreements)), 2)}
    for name, transitions in negatives_by_type.items():
        differences = positive_agreements[:, None] - compute_agreements(transitions)
        metrics[name] = round(50 + 50 * float(np.sign(differences).mean()), 1)
    return metrics


def _find_unrelated_instructions(change: Change, candidates: Sequence[Change]) -> list[str]:
    """Return the distinct texts of the `candidates` that differ from `change` in both kind and noun."""
    instructions = sorted({str(candidate) for candidate in candidates if candidate.entry.kind != change.entry.kind})
    return [instruction for instruction in instructions if Change.parse_stored(instruction).noun != change.noun]
