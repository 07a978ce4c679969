"""Embeds images and phrases, on whichever engine was selected."""

import io
import threading
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from statecast_engines.caching.artifact_cache import compute_digest
from statecast_engines.caching.value_cache import ValueCache
from statecast_engines.engine import Array, Engine, EngineError, Float32Array
from statecast_engines.pictures import Features, Layouts
from statecast_engines.text.models import TextModel, create_text_model

NORM_TOLERANCE = 1e-5
MAX_CACHED_PHRASE_COUNT = 4096


class Encoder:
    """An open_clip model: its image tower on `engine`, and its text tower in a subprocess. Thread-safe."""

    def __init__(
        self, name: str, layouts: Layouts, engine: Engine, reason: str = "", text_model: TextModel | None = None
    ) -> None:
        self.name = name
        """The open_clip model, as `ARCHITECTURE/TAG`."""
        self.layouts = layouts
        self.engine = engine
        self.reason = reason
        """Why this engine and precision were selected."""
        self.text_model = text_model or create_text_model(name)
        self._text_model_lock = threading.Lock()
        self._text_cache = ValueCache("text", MAX_CACHED_PHRASE_COUNT)

    @classmethod
    def create_text_only(cls, name: str, text_model: TextModel | None = None) -> Encoder:
        """Return an encoder that accepts no images, and so has no image tower to export or compile."""
        return cls(name, Layouts(0, ()), _NullEngine(), "no image is to be encoded", text_model)

    def close(self) -> None:
        """Release the device. An `embed_text` call that is in progress raises `EngineError`."""
        self.text_model.close()
        self.engine.close()

    def encode_images(self, images: Sequence[Array], *, use_all_cores: bool = False) -> list[Features]:
        """Encode one batch of uint8 RGB images, each of a size that `layouts.select_image_size` returns."""
        outputs = self.engine.run_batch(self.layouts.pack(images), use_all_cores=use_all_cores)
        return [
            Features(embedding, meaning, appearance, self.layouts.compute_grid(image))
            for image, embedding, meaning, appearance in zip(images, *outputs, strict=True)
        ]

    def embed_text(self, phrases: Sequence[str]) -> Float32Array:
        """Return a unit vector for each phrase. Phrases that are not cached are embedded in a subprocess."""
        vectors = self._read_cached_vectors(phrases)
        if any(phrase not in vectors for phrase in phrases):
            with self._text_model_lock:
                vectors |= self._read_cached_vectors(phrases)  # Another thread may have embedded them meanwhile.
                if missing_phrases := [phrase for phrase in dict.fromkeys(phrases) if phrase not in vectors]:
                    vectors |= self._compute_vectors(missing_phrases)
        return np.stack([vectors[phrase] for phrase in phrases])

    def _get_cache_key(self, phrase: str) -> str:
        return f"{self.text_model.digest}/{compute_digest(phrase)}.npy"

    def _read_cached_vectors(self, phrases: Sequence[str]) -> dict[str, Float32Array]:
        """Return the cached vectors that are intact. A norm of 1 serves as the checksum."""
        vectors = {}
        for phrase in phrases:
            if content := self._text_cache.read_value(self._get_cache_key(phrase)):
                with suppress(Exception), np.errstate(all="ignore"):  # A corrupt header raises many kinds of error.
                    vector = np.load(io.BytesIO(content))
                    if abs(np.linalg.norm(vector) - 1) < NORM_TOLERANCE:
                        vectors[phrase] = vector
        return vectors

    def _compute_vectors(self, phrases: list[str]) -> dict[str, Float32Array]:
        vectors = dict(zip(phrases, self.text_model.embed_phrases(phrases), strict=True))
        contents = {self._get_cache_key(phrase): _serialize_vector(vector) for phrase, vector in vectors.items()}
        self._text_cache.write_values(contents)
        return vectors


class _NullEngine:
    """The engine of a text-only encoder."""

    description = "none"
    worker_count = 1
    max_batch_size = 1

    def run_batch(self, inputs: Sequence[Array], *, use_all_cores: bool = False) -> list[Float32Array]:
        raise EngineError("this encoder was opened for text only")

    def close(self) -> None:
        pass


def _serialize_vector(vector: Float32Array) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, vector)
    return buffer.getvalue()
