"""Loads the local verifier's networks, and owns them."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Self

from statecast_engines.clips import VideoFeatures
from statecast_engines.encoder import Encoder
from statecast_engines.engine import Array, EngineError
from statecast_engines.formats.state_file import StateFile
from statecast_engines.loading.engine_selection import open_encoder
from statecast_engines.pictures import Features
from statecast_engines.video_encoder import VideoEncoder, open_video_encoder
from statecast_streaming.core.language import Change
from statecast_streaming.core.states.state_model import StateModel
from statecast_streaming.core.states.watch_spec import WatchSpec
from statecast_streaming.core.verification.messages import Question, Verdict
from statecast_streaming.runtime.compilation import compile_state_model
from statecast_streaming.runtime.verification.local.evidence import EvidenceExtractor
from statecast_streaming.runtime.verification.local.head import VerifierHead
from statecast_streaming.runtime.verification.local.taught import TaughtVerifier
from statecast_streaming.runtime.verification.local.verdicts import VerdictModel
from statecast_streaming.runtime.verification.local.windows import (
    CLIP_FRAME_COUNT,
    CLIP_IMAGE_SIZE,
    Window,
    WindowEncoders,
)
from statecast_streaming.runtime.verification.verifier import BufferedFrame, VerifierError
from statecast_streaming.settings import LOCAL_VERIFIER, SHIPPED_STATE_MODEL_PATH, WEIGHTS_DIRECTORY, Settings
from statecast_streaming.storage.model_files import read_model_file

SHIPPED_HEAD_PATH = WEIGHTS_DIRECTORY / "verifier.safetensors"


class LocalVerifier:
    """The `Verifier` of `--verifier local`. `resources` are released by `close`."""

    name = LOCAL_VERIFIER
    accepts_any_text = False
    worker_count = 1

    def __init__(
        self, encoders: WindowEncoders, extractor: EvidenceExtractor, model: VerdictModel, resources: ExitStack
    ) -> None:
        self._encoders = encoders
        self._extractor = extractor
        self._model = model
        self._resources = resources

    @classmethod
    def load(cls, settings: Settings, encoder: Encoder, state_model: StateModel, *, low_priority: bool = True) -> Self:
        """Load the head and the video model; blocks. `encoder` and `state_model` are shared if the head uses them."""
        head = read_head(settings)
        is_state_model_custom = settings.state_model != SHIPPED_STATE_MODEL_PATH
        if is_state_model_custom:
            state_model = load_shipped_state_model()
        with ExitStack() as resources:
            if encoder.name != head.file.encoder:
                encoder = open_encoder(
                    head.file.encoder, settings.engine, max_core_count=settings.cores, is_live=low_priority
                )
                resources.callback(encoder.close)
            video_encoder = load_video_encoder(settings)
            resources.callback(video_encoder.close)
            encode_clip = partial(video_encoder.encode_clip, low_priority=low_priority)
            extractor = EvidenceExtractor(state_model, encoder.embed_text, head.get_noun_vectors())
            model = VerdictModel(head, extractor, trusts_watches=is_state_model_custom)
            encoders = create_window_encoders(encode_clip, encoder, state_model, use_all_cores=not low_priority)
            return cls(encoders, extractor, model, resources.pop_all())

    def prepare_changes(self, changes: Sequence[Change]) -> None:
        """Embed the phrases that these changes need."""
        self._extractor.prepare_changes([part for change in changes for part in change.parts])

    def verify(self, frames: Sequence[BufferedFrame], questions: Sequence[Question]) -> list[Verdict]:
        """Return a verdict for each question. The networks run at most once for each distinct region."""
        regions = {question.region for question in questions}
        windows = {region: Window(self._encoders, frames, region) for region in regions}
        try:
            return [self._model.judge_question(windows[question.region], question) for question in questions]
        except EngineError as error:
            raise VerifierError(str(error)) from error

    def teach_change(self, spec: WatchSpec, demonstrations: Sequence[Sequence[BufferedFrame]]) -> TaughtVerifier:
        """Return a verifier of `spec` alone, which learns from these whole attempts. It works until `close`."""
        return TaughtVerifier(self._encoders, self._extractor, self._model, spec, demonstrations)

    def close(self) -> None:
        """Release the video model, and any image encoder of its own."""
        self._resources.close()


def read_head(settings: Settings) -> VerifierHead:
    """Return the head that `settings` names, or else the shipped one. Raises InvalidInput."""
    return read_model_file(settings.verifier_head_path or SHIPPED_HEAD_PATH, VerifierHead.from_bytes)


def load_shipped_state_model() -> StateModel:
    """Return the estimator whose outputs are among every head's inputs, whichever one the streams use."""
    return compile_state_model(read_model_file(SHIPPED_STATE_MODEL_PATH, StateFile.from_bytes))


def load_video_encoder(settings: Settings) -> VideoEncoder:
    """Return the video model for the clips of a `Window`. The caller closes it."""
    return open_video_encoder(
        CLIP_FRAME_COUNT, CLIP_IMAGE_SIZE, settings.engine, exact=settings.exact, max_core_count=settings.cores
    )


def create_window_encoders(
    encode_clip: Callable[[Array], VideoFeatures],
    encoder: Encoder,
    state_model: StateModel,
    *,
    use_all_cores: bool = False,
) -> WindowEncoders:
    """Combine the networks that see a window. `use_all_cores` applies to `encoder`."""

    def encode_image(image: Array) -> Features:
        return encoder.encode_images([image], use_all_cores=use_all_cores)[0]

    return WindowEncoders(encode_clip, encode_image, encoder.layouts, state_model.patch_probes)
