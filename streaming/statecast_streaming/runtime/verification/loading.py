"""Creates the verifier that the settings name."""

from statecast_engines.encoder import Encoder
from statecast_engines.loading.prepare import PreparedEngine, prepare_video_engine
from statecast_streaming.core.states.state_model import StateModel
from statecast_streaming.errors import InvalidInput
from statecast_streaming.runtime.verification.verifier import Verifier
from statecast_streaming.settings import LOCAL_VERIFIER, NO_VERIFIER, Settings


def validate_verifier_settings(settings: Settings) -> None:
    """Raise `InvalidInput` for a malformed URL or key, or a missing head file, before any model is loaded."""
    if settings.has_chat_verifier:
        from statecast_streaming.runtime.chat_transport import ChatEndpoint  # Deferred: it imports an HTTP client.

        try:
            ChatEndpoint.from_url(settings.verifier, settings.verifier_key)
        except InvalidInput as error:
            raise InvalidInput(f"--verifier: {error}") from None
    head_path = settings.verifier_head_path
    if head_path and not head_path.is_file():
        raise InvalidInput(
            f"--verifier-model: there is no head file {head_path}; for a model at an API, also give --verifier URL"
        )


def prepare_verifier_engine(settings: Settings, compute_capability: str | None = None) -> PreparedEngine | None:
    """Download and build the local verifier's video model, as `prepare_engine` does. Any other verifier gives None."""
    if settings.verifier != LOCAL_VERIFIER:
        return None
    from statecast_streaming.runtime.verification.local.windows import CLIP_FRAME_COUNT, CLIP_IMAGE_SIZE

    return prepare_video_engine(CLIP_FRAME_COUNT, CLIP_IMAGE_SIZE, settings.engine, compute_capability)


def load_verifier(
    settings: Settings, encoder: Encoder, state_model: StateModel, *, is_live: bool = True
) -> Verifier | None:
    """Return the verifier, or None for `--verifier none`. Blocks, and may download a model. The caller closes it.

    `encoder` and `state_model` are those of `settings`. With `is_live`, the local verifier yields the CPU to all other
    work.
    """
    if settings.verifier == NO_VERIFIER:
        return None
    # Deferred: each implementation has slow imports that the other does not need.
    if settings.verifier == LOCAL_VERIFIER:
        from statecast_streaming.runtime.verification.local.verifier import LocalVerifier

        return LocalVerifier.load(settings, encoder, state_model, low_priority=is_live)
    from statecast_streaming.runtime.verification.chat import ChatVerifier

    return ChatVerifier.from_settings(settings)
