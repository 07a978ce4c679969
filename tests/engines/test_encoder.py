"""The encoder's cache of text embeddings, with a fake text model."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from engines import toy_encoder
from statecast_engines import encoder
from statecast_engines.caching.artifact_cache import compute_digest
from statecast_engines.engine import EngineError, l2_normalize
from statecast_engines.loading.export_config import DEFAULT_ENCODER
from statecast_engines.loading.subprocess_executor import SubprocessExecutor
from statecast_engines.text.models import ExportedTextModel, create_text_model


@pytest.fixture
def text_model(empty_cache, monkeypatch):
    """Embeds a phrase as (1, the encoder name's length, the phrase's length), and records `(phrases, offline)`."""
    text_model = SimpleNamespace(calls=[], is_downloaded=True)

    def embed_phrases(executor, function_name, encoder_name, phrases):
        text_model.calls.append((phrases, executor.offline))
        if executor.offline and not text_model.is_downloaded:
            raise EngineError("not in the local cache")
        return l2_normalize(np.array([[1, len(encoder_name), len(phrase)] for phrase in phrases], np.float32))

    monkeypatch.setattr(SubprocessExecutor, "run_function", embed_phrases)
    return text_model


class ContendedLock:
    """A lock that no thread acquires until `thread_count` threads are waiting for it."""

    def __init__(self, thread_count):
        self._barrier = threading.Barrier(thread_count, timeout=30)
        self._lock = threading.Lock()

    def __enter__(self):
        self._barrier.wait()
        self._lock.acquire()

    def __exit__(self, *_):
        self._lock.release()


def create_encoder(name):
    return encoder.Encoder(name, toy_encoder.LAYOUTS, engine=None)


def test_only_new_phrases_reach_the_text_model_even_after_a_restart(text_model):
    create_encoder("a").embed_text(["jar", "door"])
    vectors = create_encoder("a").embed_text(["door", "../größe/", "jar", "../größe/"])
    assert vectors[:, 2] / vectors[:, 0] == pytest.approx([4, 9, 3, 9])
    create_encoder("a").embed_text(["jar"])
    assert text_model.calls == [(["jar", "door"], True), (["../größe/"], True)]


def test_encoders_do_not_share_vectors(text_model):
    vectors = np.concatenate([create_encoder(name).embed_text(["jar"]) for name in ("a", "bb")])
    assert vectors[:, 1] / vectors[:, 0] == pytest.approx([1, 2])


def test_precisions_do_not_share_vectors(empty_cache, monkeypatch):
    vectors = iter(np.eye(2, dtype=np.float32))
    monkeypatch.setattr(ExportedTextModel, "embed_phrases", lambda self, phrases: [next(vectors)])
    text_models = [create_text_model(DEFAULT_ENCODER, exact=exact) for exact in (False, True, False)]
    encoders = [encoder.Encoder.create_text_only(DEFAULT_ENCODER, text_model) for text_model in text_models]
    assert [text_encoder.embed_text(["jar"]).argmax() for text_encoder in encoders] == [0, 1, 0]


@pytest.mark.parametrize(
    "corrupt_content",
    [
        pytest.param(lambda content: b"", id="empty"),
        pytest.param(lambda content: content[:-3], id="truncated"),
        pytest.param(lambda content: content[:-4] + b"????", id="wrong value"),
        pytest.param(lambda content: content.replace(b"}", b"("), id="invalid header"),
    ],
)
def test_corrupt_vector_is_computed_again(text_model, empty_cache, corrupt_content):
    expected = create_encoder("a").embed_text(["jar"])
    (path,) = empty_cache.rglob("*.npy")
    path.write_bytes(corrupt_content(path.read_bytes()))
    for _ in range(2):
        np.testing.assert_array_equal(create_encoder("a").embed_text(["jar"]), expected)
    assert len(text_model.calls) == 2


def test_network_is_used_only_if_the_model_is_not_downloaded(text_model):
    text_model.is_downloaded = False
    create_encoder("a").embed_text(["jar"])
    assert [offline for _, offline in text_model.calls] == [True, False]


def test_concurrent_requests_for_one_phrase_run_the_text_model_once(text_model, monkeypatch):
    text_encoder = create_encoder("a")
    monkeypatch.setattr(text_encoder, "_text_model_lock", ContendedLock(4))
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(text_encoder.embed_text, [["jar"]] * 4))
    assert len(text_model.calls) == 1


def test_cache_is_bounded_and_keeps_recently_used_phrases(text_model, empty_cache, monkeypatch):
    monkeypatch.setattr(encoder, "MAX_CACHED_PHRASE_COUNT", 10)
    text_encoder = create_encoder("a")
    for index in range(25):
        text_encoder.embed_text(["frequent", f"phrase {index}"])
        paths = list(empty_cache.rglob("*.npy"))
        assert len(paths) <= 10
        for path in paths:  # Simulates a second between requests, since file times have a coarse resolution.
            access_time = path.stat().st_mtime - 1
            os.utime(path, (access_time, access_time))
    assert sum(phrases.count("frequent") for phrases, _ in text_model.calls) == 1


def test_request_larger_than_the_cache_returns_every_vector(text_model, monkeypatch):
    monkeypatch.setattr(encoder, "MAX_CACHED_PHRASE_COUNT", 2)
    vectors = create_encoder("a").embed_text(["a", "bb", "ccc", "dddd"])
    assert vectors[:, 2] / vectors[:, 0] == pytest.approx([1, 2, 3, 4])


def test_cached_phrases_are_owner_only(text_model, empty_cache):
    create_encoder("a").embed_text(["jar"])
    (vector_path,) = empty_cache.rglob("*.npy")
    assert [path.stat().st_mode & 0o777 for path in (vector_path, *vector_path.parents[:2])] == [0o600, 0o700, 0o700]


def test_excess_entries_of_the_first_release_are_evicted_at_startup(empty_cache, monkeypatch):
    monkeypatch.setattr(encoder, "MAX_CACHED_PHRASE_COUNT", 10)
    directory = empty_cache / "text" / compute_digest("another encoder")
    directory.mkdir(parents=True)
    paths = [directory / f"{compute_digest(index)}.npy" for index in range(30)]
    for index, path in enumerate(paths):
        path.touch()
        os.utime(path, (index, index))
    create_encoder("a")
    assert set(directory.iterdir()) == set(paths[-9:])


def test_unwritable_cache_logs_one_warning_and_embedding_succeeds(text_model, empty_cache, caplog):
    empty_cache.touch()
    text_encoder = create_encoder("a")
    for phrase in ("jar", "door"):
        (vector,) = text_encoder.embed_text([phrase])
        assert vector[2] / vector[0] == pytest.approx(len(phrase))
    assert caplog.text.count("Cannot write to the cache") == 1
