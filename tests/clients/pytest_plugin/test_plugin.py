"""The plugin as a team's pytest loads it: its documented examples, its process, and its light installation."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import tomllib

import psutil
import pytest
from uv import find_uv_bin

from statecast_client import StatecastError
from statecast_proto.v1 import playback_pb2 as control
from statecast_pytest.process import PlaybackProcess
from support.paths import REPOSITORY_ROOT
from support.waiting import wait_until

COMMAND_TIMEOUT_SECONDS = 500
PYTEST_ARGUMENTS = ("-p", "statecast_pytest", "-p", "no:asyncio", "-p", "no:cacheprovider")
EXAMPLES_DIRECTORY = REPOSITORY_ROOT / "clients/python/examples"
HEAVY_PACKAGES = {"aiohttp", "aiortc", "av", "cryptography", "mcap", "openvino", "pydantic", "tokenizers", "torch"}
# These calls import libraries on use, so only they show that the light distribution declares those.
DEFERRED_IMPORTS_TEST = """
import pytest
from statecast_client import StatecastError

def test_deferred_imports(statecast, tmp_path):
    client = statecast.client
    client.add_watch("kitchen", "put the red cups into the upper cupboard")
    client.set_procedure("kitchen", "[open drawer]")
    statecast.advance_time(5)
    client.add_watch("other", client.teach("kitchen", "open drawer", 1, 3).taught)
    client.score_live_view("kitchen", client.predict_next_state("kitchen", "open the drawer"))
    with pytest.raises(StatecastError, match="candidate 0"):
        client.rank_candidates("kitchen", "open the drawer", {"invalid": b"no image"})
"""


@pytest.fixture
def write_documented_examples(read_doc_examples):
    """Writes the examples of docs/testing.md into a directory, and returns the number of tests."""

    def write_documented_examples(directory):
        examples = read_doc_examples("testing.md", "python")
        for index, example in enumerate(examples):
            (directory / f"test_example_{index}.py").write_text(example)
        (directory / "episode.jsonl").write_text(*read_doc_examples("testing.md", "json"))
        return "".join(examples).count("def test_")

    return write_documented_examples


def list_imported_packages(statement):
    script = f"{statement}; import json, sys; print(json.dumps([name.partition('.')[0] for name in sys.modules]))"
    return set(json.loads(subprocess.check_output([sys.executable, "-c", script], timeout=COMMAND_TIMEOUT_SECONDS)))


def test_loading_the_plugin_imports_nothing_else():
    added_packages = list_imported_packages("import statecast_pytest") - list_imported_packages("import pytest")
    assert added_packages == {"statecast_pytest"}


def test_the_program_imports_no_heavy_package():
    assert not HEAVY_PACKAGES & list_imported_packages("import statecast_streaming.launcher.playback")


def read_project_table(directory):
    return tomllib.loads((REPOSITORY_ROOT / directory / "pyproject.toml").read_text())["project"]


@pytest.mark.parametrize("directory", [".", "clients/python"])
def test_both_distributions_register_the_plugin(directory):
    assert read_project_table(directory)["entry-points"]["pytest11"] == {"statecast_pytest": "statecast_pytest"}


def test_the_light_distribution_has_the_servers_version_and_bounds():
    light_project = read_project_table("streaming/playback")
    server_project = read_project_table(".")
    assert light_project["version"] == server_project["version"]
    assert set(light_project["dependencies"]) <= set(server_project["dependencies"])


@pytest.mark.slow
def test_the_examples_pass_whatever_the_users_settings(pytester, monkeypatch, write_documented_examples):
    for name, value in {"RATE": "invalid", "TOKEN": "é", "CERTIFICATE": "missing.pem", "WATCH": "cut bread"}.items():
        monkeypatch.setenv(f"STATECAST_{name}", value)
    for name in ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "STATECAST_CACHE_DIR"):
        monkeypatch.setenv(name, str(pytester.path / "user"))
    test_count = write_documented_examples(pytester.path)
    shutil.copytree(EXAMPLES_DIRECTORY, pytester.path / "examples")
    test_count += (EXAMPLES_DIRECTORY / "test_planner.py").read_text().count("def test_")
    pytester.runpytest_subprocess(*PYTEST_ARGUMENTS, timeout=COMMAND_TIMEOUT_SECONDS).assert_outcomes(passed=test_count)
    assert not (pytester.path / "user").exists()


@pytest.mark.slow
def test_the_setting_for_any_text(pytester):
    pytester.makeini("[pytest]\nstatecast_any_text = true")
    pytester.makepyfile("""
        def test_any_text(statecast):
            statecast.script_change("the desk looks tidy enough", {2: "end"})
            statecast.client.add_watch("kitchen", "the desk looks tidy enough")
            assert statecast.client.wait_for("kitchen").watch.witnessed
    """)
    pytester.runpytest_subprocess(*PYTEST_ARGUMENTS, timeout=COMMAND_TIMEOUT_SECONDS).assert_outcomes(passed=1)


@pytest.mark.slow
def test_the_program_exits_when_pytest_is_killed(pytester):
    pytester.makepyfile("""
        import pathlib, psutil

        def test_kill(statecast):
            pathlib.Path("pid").write_text(str(psutil.Process().children()[0].pid))
            psutil.Process().kill()
    """)
    pytester.runpytest_subprocess(*PYTEST_ARGUMENTS, timeout=COMMAND_TIMEOUT_SECONDS)
    pid = int((pytester.path / "pid").read_text())
    asyncio.run(wait_until(lambda: has_exited(pid)))


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_control_service_needs_its_token(_statecast_process):
    process = PlaybackProcess(_statecast_process.address, "")
    with pytest.raises(StatecastError, match="needs a token"):
        process.send_request(control.StartSessionRequest())
    process.close()


@pytest.mark.slow
def test_a_team_on_python_3_10_needs_only_the_client_and_the_light_program(tmp_path, write_documented_examples):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment |= {"UV_TOOL_DIR": str(tmp_path / "tools"), "UV_TOOL_BIN_DIR": str(tmp_path / "bin")}
    environment["PATH"] = os.pathsep.join([str(tmp_path / "bin"), *os.get_exec_path()])
    project_directory = tmp_path / "project"
    shutil.copytree(EXAMPLES_DIRECTORY, project_directory, ignore=shutil.ignore_patterns("__pycache__"))
    write_documented_examples(project_directory)
    (project_directory / "test_deferred_imports.py").write_text(DEFERRED_IMPORTS_TEST)

    def run_command(*command, **options):
        options |= {"cwd": project_directory, "env": environment, "timeout": COMMAND_TIMEOUT_SECONDS}
        return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)

    uv = find_uv_bin()
    python = tmp_path / "venv/bin/python"
    run_command(uv, "venv", "--python=3.10", tmp_path / "venv", check=True)
    run_command(uv, "pip", "install", f"--python={python}", "pytest", REPOSITORY_ROOT / "clients/python", check=True)
    assert "uv tool install" in run_command(python, "-m", "pytest", "--exitfirst").stdout

    run_command(uv, "tool", "install", "--python=3.14", REPOSITORY_ROOT / "streaming/playback", check=True)
    result = run_command(python, "-m", "pytest")
    assert result.returncode == 0, result.stdout
    (site_directory,) = tmp_path.glob("tools/statecast-playback/lib/*/site-packages")
    package_names = {path.name for path in site_directory.iterdir() if path.suffix != ".dist-info"}
    assert {name for name in package_names if name.startswith("statecast")} == {"statecast_playback"}
    assert not package_names & {"openvino", "torch", "huggingface_hub"}
