"""Fits, in closed form, the space in which steps are compared and the linear map from instructions into it."""

from dataclasses import replace

import numpy as np

from statecast_engines.engine import Float32Array
from statecast_streaming.core.anticipation.next_state import EmbeddingTransform
from statecast_training.next_state.corpus import Corpus, stack_embeddings

# Added to each variance before whitening, as a fraction of the mean variance.
VARIANCE_SHRINKAGE = 0.1


def fit_embedding_transform(corpus: Corpus, whitening_strength: float, ridge_penalty: float) -> EmbeddingTransform:
    """Fit a transform on `corpus.train`.

    `whitening_strength` runs from 0, which only centres, to 1, which makes the within-step covariance isotropic.
    """
    steps = corpus.train.steps
    centre = stack_embeddings(steps).mean(0)
    channel_count = len(centre)
    deviations = np.concatenate([step.frame_embeddings - step.frame_embeddings.mean(0) for step in steps])
    variances, axes = np.linalg.eigh(deviations.T @ deviations + 1e-6 * np.eye(channel_count))
    scales = (variances / variances.mean() + VARIANCE_SHRINKAGE) ** (-whitening_strength / 2)
    whitening = (axes * scales).astype(np.float32)
    transform = replace(EmbeddingTransform.create_identity(channel_count), centre=centre, whitening=whitening)
    return fit_text_map(transform, corpus, ridge_penalty)


def fit_text_map(transform: EmbeddingTransform, corpus: Corpus, ridge_penalty: float) -> EmbeddingTransform:
    """Return `transform` with a text map from the ridge regression of each `train` answer on its instruction."""
    transitions = corpus.train.transitions
    instructions = corpus.get_instruction_embeddings(transitions)
    answers = transform.transform(stack_embeddings(transition.answer for transition in transitions))
    text_centre = instructions.mean(0)
    centred = instructions - text_centre
    prior_map: Float32Array = np.zeros((instructions.shape[1], answers.shape[1]), np.float32)
    if corpus.uses_encoder_features:
        # The prior is the encoder's own text-image alignment, so words that are absent from `train` keep their meaning.
        whitened = centred @ transform.whitening
        prior_scale = float((whitened * answers).sum() / ((whitened**2).sum() + 1e-6))
        prior_map = transform.whitening * max(0, prior_scale)
    gram_matrix = centred.T @ centred + ridge_penalty * np.eye(instructions.shape[1])
    text_map = prior_map + np.linalg.solve(gram_matrix, centred.T @ (answers - centred @ prior_map))
    return replace(transform, text_centre=text_centre, text_map=text_map.astype(np.float32))
