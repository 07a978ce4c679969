"""The verifier's settings, and what `Models` gives the verifier."""

from pathlib import Path

import pytest

from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.cluster.worker_config import WorkerConfig
from statecast_streaming.errors import InvalidInput
from statecast_streaming.runtime.models import Models
from statecast_streaming.runtime.verification.loading import validate_verifier_settings
from statecast_streaming.server.ignored_settings import find_ignored_settings
from statecast_streaming.settings import Settings
from statecast_streaming.storage.procedure_file import parse_procedure
from support.verifiers import add_scripted_verifier


def test_the_default_verifier_is_local(monkeypatch):
    monkeypatch.delenv("STATECAST_VERIFIER")
    assert Settings.from_flags().verifier == "local"


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        ({"verifier": "me:hunter2@127.0.0.1:8000"}, "--verifier .* give local, none, or the URL"),
        ({"verifier": "http://me:hunter2@127.0.0.1:99999/v1"}, "--verifier: the endpoint must be"),
        ({"verifier": "local", "verifier_model": "qwen"}, "no head file qwen; .* also give --verifier URL"),
    ],
)
def test_an_invalid_verifier_is_refused_without_quoting_its_password(flags, expected_message):
    with pytest.raises(InvalidInput, match=expected_message) as failure:
        validate_verifier_settings(Settings.from_flags(**flags))
    assert "hunter2" not in str(failure.value)


def test_the_key_comes_only_from_the_environment_and_is_not_sent_to_workers(monkeypatch, tmp_path):
    monkeypatch.setenv("STATECAST_VERIFIER_KEY", "secret-key")
    settings = Settings.from_flags(verifier="http://me:hunter2@127.0.0.1:8000/v1")
    config = WorkerConfig.from_settings(settings, "node", Models.load)
    assert settings.verifier_key == "secret-key"
    assert not list(find_ignored_settings(settings))
    assert "secret-key" not in repr(vars(config))
    assert "hunter2" not in f"{settings!r} {config!r}"
    assert config.build_settings(is_on_gateway_node=False, core_count=1).verifier == settings.verifier
    (tmp_path / "statecast.toml").write_text('verifier-key = "secret-key"')
    with pytest.raises(InvalidInput, match="no setting 'verifier-key'"):
        Settings.from_flags(tmp_path / "statecast.toml")


def test_a_head_is_relative_to_the_settings_file_and_is_copied_to_other_nodes(monkeypatch, tmp_path):
    monkeypatch.setenv("STATECAST_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "head.safetensors").write_bytes(b"head")
    (tmp_path / "statecast.toml").write_text('verifier-model = "head.safetensors"')
    settings = Settings.from_flags(tmp_path / "statecast.toml", verifier="local")
    config = WorkerConfig.from_settings(settings, "node", Models.load)
    Path(settings.verifier_model).unlink()
    assert config.build_settings(is_on_gateway_node=False, core_count=1).verifier_head_path.read_bytes() == b"head"


def test_specs_keep_the_text_word_for_word_and_the_verifier_prepares_their_changes(models):
    models = add_scripted_verifier(models)
    (watch_spec,) = models.build_watch_specs([api.Watch(change="Please open the drawer.")])
    (restored_spec,) = models.build_watch_specs([models.serialize_watch(watch_spec)], lenient=True)
    (step_spec,) = models.build_procedure_spec(parse_procedure(b"[Fold the towel]")).watches.values()
    specs = [watch_spec, restored_spec, step_spec]
    assert [spec.instruction for spec in specs] == ["Please open the drawer."] * 2 + ["Fold the towel"]
    assert models.verifier.prepared_changes == [spec.change for spec in specs]


def test_a_worker_finds_relative_paths_from_any_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("taught.change", "states", "head"):
        (tmp_path / name).write_text(name)
    settings = Settings(watch=["taught.change"], state_model="states", verifier="local", verifier_model="head")
    config = WorkerConfig.from_settings(settings, "node", Models.load)
    worker_settings = config.build_settings(is_on_gateway_node=True, core_count=None)
    assert worker_settings.watch == (str(tmp_path / "taught.change"),)
    assert (worker_settings.state_model, worker_settings.verifier_head_path) == (tmp_path / "states", tmp_path / "head")
