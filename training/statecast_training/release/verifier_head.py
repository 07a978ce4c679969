"""Fits and evaluates the shipped head of the local verifier."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.progress import Progress

from statecast_engines.encoder import Encoder
from statecast_engines.loading.engine_selection import open_encoder
from statecast_engines.loading.subprocess_executor import run_in_subprocess
from statecast_streaming.runtime.verification.local.evidence import EvidenceExtractor
from statecast_streaming.runtime.verification.local.head import VerifierHead
from statecast_streaming.runtime.verification.local.verifier import SHIPPED_HEAD_PATH, load_shipped_state_model
from statecast_streaming.settings import LOCAL_VERIFIER, Settings
from statecast_training.reports import MetricsReport
from statecast_training.verifier.commands import add_training_digests, evaluate_head
from statecast_training.verifier.dataset import Dataset, create_initial_head
from statecast_training.verifier.encoding import encode_episodes
from statecast_training.verifier.episodes import read_episodes
from statecast_training.verifier.examples import EpisodeExamples
from statecast_training.verifier.fit import fit_head

TRAINING_TABLE_PATH = Path(__file__).with_name("verifier_episodes.csv")
TEST_TABLE_PATH = Path(__file__).with_name("verifier_test_episodes.csv")
VIDEO_DIRECTORY = "episodes/train"
RENDER_FUNCTION = "statecast_training.release.rendering.episodes.dataset:write_episodes"
RENDERED_EPISODE_COUNT = 70
RENDERED_SEED = 0


def refit_verifier_head(data_directory: Path, progress: Progress) -> None:
    """Overwrite the shipped head. It depends on the shipped state model, so it must be refitted after that."""
    episodes = read_episodes(TRAINING_TABLE_PATH, data_directory / VIDEO_DIRECTORY)
    with TemporaryDirectory() as directory, closing(open_encoder()) as encoder:
        run_in_subprocess(RENDER_FUNCTION, Path(directory), RENDERED_EPISODE_COUNT, RENDERED_SEED)
        episodes += read_episodes(Path(directory, "episodes.csv"))
        examples = encode_episodes(episodes, encoder, Settings(), progress)
        SHIPPED_HEAD_PATH.write_bytes(fit_new_head(examples, encoder).file.to_bytes())


def fit_new_head(examples: Sequence[EpisodeExamples], encoder: Encoder) -> VerifierHead:
    """Fit a head from zero. It holds the nouns of the estimator's vocabulary, so that those need no text model."""
    state_model = load_shipped_state_model()
    embed_noun = EvidenceExtractor(state_model, encoder.embed_text, {}).embed_noun
    vocabulary_nouns = [change.noun for change in state_model.vocabulary]
    initial_head = create_initial_head(examples, encoder.name, vocabulary_nouns, embed_noun)
    head = fit_head(Dataset.from_examples(examples, initial_head, embed_noun), initial_head)
    return add_training_digests(head, [example.episode for example in examples])


def evaluate_shipped_head(data_directory: Path, progress: Progress) -> MetricsReport:
    """Score the cascade on the labs that are held out of the training table."""
    settings = Settings(verifier=LOCAL_VERIFIER, verifier_model="")
    return evaluate_head(TEST_TABLE_PATH, settings, progress, data_directory / VIDEO_DIRECTORY)
