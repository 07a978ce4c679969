import json
import logging
import re

import pytest

from statecast_streaming.errors import InvalidInput
from statecast_streaming.logs import set_up_logging
from statecast_streaming.settings import Settings
from support.paths import REPOSITORY_ROOT


def test_a_flag_overrides_a_variable_and_a_variable_overrides_the_file(tmp_path, monkeypatch):
    text = 'http-port = 1\ngrpc_port = 1\nRate = 1\nstate-folder = "state"\nwatch = ["open box", "jar.change"]\n'
    config_path = tmp_path / "statecast.toml"
    config_path.write_text("\ufeff" + text.replace("\n", "\r\n"), newline="")
    for name, value in (("CONFIG", config_path), ("HTTP_PORT", 2), ("GRPC_PORT", 2)):
        monkeypatch.setenv(f"STATECAST_{name}", str(value))
    settings = Settings.from_flags(http_port=3, rate=None)
    assert (settings.http_port, settings.grpc_port, settings.rate) == (3, 2, 1)
    assert (settings.state_folder, settings.watch) == (tmp_path / "state", ("open box", str(tmp_path / "jar.change")))


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("max-stream = 3", "no setting 'max-stream'; did you mean 'max_streams'"),
        ("rate = 100", r"statecast.toml: rate is 100"),
        ("rate: 4", "not TOML.*line 1"),
        ("http-port = 1\nhttp_port = 2", "given twice"),
        ('token = "hunter2"', "token is wrong: a token is 16 or more"),
        ('ice-server = "turn:hunter2@host"', "ice_server is wrong: give stun:"),
    ],
)
def test_the_error_for_an_invalid_file_names_the_key_and_no_secret(tmp_path, text, expected_message):
    config_path = tmp_path / "statecast.toml"
    config_path.write_text(text)
    with pytest.raises(InvalidInput, match=expected_message) as failure:
        Settings.from_flags(config_path)
    assert "hunter2" not in str(failure.value)


def test_every_setting_is_in_the_manual():
    page = (REPOSITORY_ROOT / "docs" / "commands.md").read_text()
    assert {name.replace("_", "-") for name in Settings.model_fields} <= set(re.findall(r"`--([\w-]+)", page))


def test_json_logs_keep_a_name_as_text(capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    set_up_logging("json")
    name = 'a"\n}'
    logging.getLogger("statecast_streaming.server").info("%r has expired", name, extra={"stream": name})
    record = json.loads(capsys.readouterr().err)
    assert (record["stream"], record["level"]) == (name, "INFO")
    assert "timestamp" in record
