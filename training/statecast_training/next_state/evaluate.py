"""Evaluates a next-state model on the `test` split, with the paper's baselines and ablations."""

from collections.abc import Sequence
from dataclasses import replace

from rich.progress import Progress

from statecast_engines.formats.next_state_file import MAX_HISTORY_LENGTH, NextStateFile, ScoreWeights
from statecast_streaming.core.anticipation.next_state import NextStatePredictor
from statecast_streaming.errors import InvalidInput
from statecast_streaming.runtime.next_state_service import compile_adapter, create_sum_predictor
from statecast_training.next_state.corpus import Corpus, Query
from statecast_training.next_state.embedding_transform import fit_text_map
from statecast_training.next_state.fit import AdapterTrainingConfig, fit_next_state
from statecast_training.next_state.ranking import Ranking

type MetricsTable = dict[str, dict[str, object]]
"""The metrics of each method, by the method's name."""

TEXT_ONLY_WEIGHTS = ScoreWeights(text=1, continuity=0, prediction=0)
CONTINUITY_ONLY_WEIGHTS = ScoreWeights(text=0, continuity=1, prediction=0)
PREDICTION_ONLY_WEIGHTS = ScoreWeights(text=0, continuity=0, prediction=1)
EQUAL_SUM_WEIGHTS = ScoreWeights(text=1, continuity=1, prediction=0)


def evaluate_next_state(
    corpus: Corpus, file: NextStateFile | None
) -> tuple[dict[str, object], dict[str, MetricsTable]]:
    """Return the summary metrics, and the tables by title. Without a `file`, text plus continuity is evaluated."""
    queries = _select_test_queries(corpus)
    baseline = _build_baseline_predictor(corpus)
    channel_count = len(baseline.embedding_transform.centre)
    if file and file.shape.channels != channel_count:
        raise InvalidInput(f"the model takes {file.shape.channels} features, but these have {channel_count}")
    predictor = compile_adapter(file) if file else baseline
    ranking = Ranking.from_queries(predictor, corpus, queries)
    metrics = ranking.compute_metrics(predictor.weights)
    tables = {"methods": _evaluate_baselines(baseline, corpus, queries) | {predictor.method: metrics}}
    if file:
        weights_by_name = _select_signal_weights(predictor, corpus)
        tables["signals"] = {name: ranking.compute_metrics(weights) for name, weights in weights_by_name.items()}
    metadata = {"method": predictor.method, "queries": len(queries), "weights": predictor.weights._asdict()}
    return metrics | metadata, tables


def evaluate_ablations(corpus: Corpus, progress: Progress) -> dict[str, MetricsTable]:
    """Train and evaluate an adapter for each of the paper's architectures and history lengths."""
    queries = _select_test_queries(corpus)
    config = AdapterTrainingConfig()
    architectures = {
        f"{fusion}, {target}": replace(config.shape, attends=fusion == "cross-attention", residual=target == "residual")
        for fusion in ("early fusion", "cross-attention")
        for target in ("direct", "residual")
    }
    history_lengths = {str(length): replace(config.shape, history=length) for length in range(MAX_HISTORY_LENGTH + 1)}
    metrics_by_shape = {}
    for shape in dict.fromkeys([*architectures.values(), *history_lengths.values()]):
        _, predictor = fit_next_state(corpus, replace(config, shape=shape), progress)
        metrics_by_shape[shape] = Ranking.from_queries(predictor, corpus, queries).compute_metrics(predictor.weights)
    return {
        "design": {name: metrics_by_shape[shape] for name, shape in architectures.items()},
        "history": {name: metrics_by_shape[shape] for name, shape in history_lengths.items()},
    }


def _select_test_queries(corpus: Corpus) -> Sequence[Query]:
    if not corpus.test.transitions:
        raise InvalidInput("scoring needs a video of two steps or more in the split test")
    all_queries = corpus.test.provided_queries or corpus.test.sample_queries()
    queries = [query for query in all_queries if len(query.candidates) > 1]
    if not queries:
        raise InvalidInput("the split test has too few different steps to offer any wrong answer")
    return queries


def _build_baseline_predictor(corpus: Corpus) -> NextStatePredictor:
    """Return text plus continuity, as served. For precomputed features, its text map and weights are fitted first."""
    predictor = create_sum_predictor(len(corpus.test.steps[0].embedding))
    if corpus.uses_encoder_features:
        return predictor
    if not (corpus.train.transitions and corpus.val.transitions):
        raise InvalidInput("precomputed features need the splits train and val too, to match text with them")
    transform = fit_text_map(predictor.embedding_transform, corpus, AdapterTrainingConfig.ridge_penalty)
    predictor = replace(predictor, embedding_transform=transform)
    return replace(predictor, weights=_tune_baseline_weights(predictor, corpus))


def _tune_baseline_weights(predictor: NextStatePredictor, corpus: Corpus) -> ScoreWeights:
    return Ranking.from_queries(predictor, corpus, corpus.tuning_queries).find_best_weights(use_prediction=False)


def _evaluate_baselines(baseline: NextStatePredictor, corpus: Corpus, queries: Sequence[Query]) -> MetricsTable:
    weights_by_name = {
        "text alone": TEXT_ONLY_WEIGHTS,
        "continuity alone": CONTINUITY_ONLY_WEIGHTS,
        "equal sum": EQUAL_SUM_WEIGHTS,
    }
    if corpus.uses_encoder_features and corpus.val.transitions:
        weights_by_name["sum tuned on val"] = _tune_baseline_weights(baseline, corpus)
    weights_by_name[baseline.method] = baseline.weights
    ranking = Ranking.from_queries(baseline, corpus, queries)
    return {name: ranking.compute_metrics(weights) for name, weights in weights_by_name.items()}


def _select_signal_weights(predictor: NextStatePredictor, corpus: Corpus) -> dict[str, ScoreWeights]:
    """Return the weights of each signal alone, of two pairs tuned on `val` if there is one, and of the full model."""
    weights_by_name = {
        "A: text": TEXT_ONLY_WEIGHTS,
        "B: continuity": CONTINUITY_ONLY_WEIGHTS,
        "C: prediction": PREDICTION_ONLY_WEIGHTS,
    }
    if corpus.val.transitions:
        ranking = Ranking.from_queries(predictor, corpus, corpus.tuning_queries)
        weights_by_name["A + B"] = ranking.find_best_weights(use_prediction=False)
        weights_by_name["A + C"] = ranking.find_best_weights(use_continuity=False)
    weights_by_name["A + B + C"] = predictor.weights
    return weights_by_name
