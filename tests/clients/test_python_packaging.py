"""The Python client as its own package: built, installed in new environments, and run against a server."""

import os
import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
from uv import find_uv_bin

from statecast_proto.v1 import service_pb2, service_pb2_grpc
from support.paths import REPOSITORY_ROOT

CLIENT_DIRECTORY = REPOSITORY_ROOT / "clients/python"
COMMAND_TIMEOUT_SECONDS = 500
CLIENT_SCRIPT = """
import importlib.metadata, sys
from statecast_client import Client

with Client(sys.argv[1]) as statecast:
    reply = statecast.push_frame("wrist", bytes(512), format="gray", size=(32, 16), capture_time=0, lock_step=True)
print(reply.state.stream)
print(*(distribution.name.lower().replace("_", "-") for distribution in importlib.metadata.distributions()))
"""


def get_isolated_environment():
    return {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def run_command(*command, directory):
    subprocess.run(command, cwd=directory, env=get_isolated_environment(), check=True, timeout=COMMAND_TIMEOUT_SECONDS)


@pytest.fixture(scope="module")
def requirements_by_source(tmp_path_factory):
    """What to install for each kind of source. The wheel is built from the sdist, away from the repository."""
    directory = tmp_path_factory.mktemp("client-sources")
    repository = directory / "repository"
    for name in ("clients/python", "proto"):
        shutil.copytree(REPOSITORY_ROOT / name, repository / name, ignore=shutil.ignore_patterns("__pycache__"))
    git_command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], ["commit", "--message=Add the client"]):
        run_command(*git_command, *arguments, directory=repository)
    run_command(find_uv_bin(), "build", repository / "clients/python", "--out-dir=.", directory=directory)
    return {
        "wheel": next(directory.glob("*.whl")),
        "sdist": next(directory.glob("*.tar.gz")),
        "git": f"git+{repository.as_uri()}#subdirectory=clients/python",
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "installer", "python_version"),
    [("wheel", "uv-lowest", "3.10"), ("sdist", "uv", "3.15"), ("git", "pip", "3.15")],
)
async def test_the_client_installs_alone_and_calls_a_server(
    requirements_by_source, server, run_program, tmp_path, source, installer, python_version
):
    uv = find_uv_bin()
    python = tmp_path / ".venv/bin/python"
    seed_flags = ["--seed"] if installer == "pip" else []
    run_command(uv, "venv", *seed_flags, f"--python={python_version}", directory=tmp_path)
    install_command = {
        "pip": [python, "-m", "pip", "install"],
        "uv": [uv, "pip", "install", f"--python={python}"],
        "uv-lowest": [uv, "pip", "install", f"--python={python}", "--resolution=lowest"],
    }[installer]
    run_command(*install_command, requirements_by_source[source], directory=tmp_path)
    output = await run_program(python, "-I", "-c", CLIENT_SCRIPT, server.grpc_address)
    stream_name, *package_names = output.split()
    assert stream_name == "wrist"
    assert set(package_names) - {"pip", "typing-extensions"} == {"statecast-client", "grpcio", "protobuf"}


def test_the_minimum_versions_are_those_that_the_generated_code_requires():
    grpc_requirement = f"grpcio>={service_pb2_grpc.GRPC_GENERATED_VERSION}"
    protobuf_version = re.search(r"Protobuf Python Version: (\S+)", Path(service_pb2.__file__).read_text())[1]
    client_project, server_project = (
        tomllib.loads((directory / "pyproject.toml").read_text())["project"]
        for directory in (CLIENT_DIRECTORY, REPOSITORY_ROOT)
    )
    assert client_project["dependencies"] == [grpc_requirement, f"protobuf>={protobuf_version}"]
    assert grpc_requirement in server_project["dependencies"]


def test_the_client_has_the_licence_of_the_project():
    assert (CLIENT_DIRECTORY / "LICENSE").read_text() == (REPOSITORY_ROOT / "LICENSE").read_text()
