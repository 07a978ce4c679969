"""The `isolated` marker reports what happened in the child process."""

import os
import socket

import pytest

from support import isolation
from support.child_pytest import CaseResult, PytestResult, run_pytest
from support.paths import TESTS_DIRECTORY

CONFIG = f"""
[pytest]
pythonpath = "{TESTS_DIRECTORY}"
addopts = -p support.isolation
markers = isolated
"""
SAMPLE_TESTS = """
import atexit, os, signal, socket
import pytest

pytestmark = pytest.mark.isolated

@pytest.fixture
def failing_teardown():
    yield
    raise RuntimeError("the teardown failed")

@pytest.mark.parametrize("text", ["a b::c"])
def test_pass(text):
    assert os.readlink("/proc/self/ns/net") != os.environ["PARENT_NAMESPACE"]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        socket.create_connection(listener.getsockname()).close()

def test_failure():
    print("1 passed")
    assert "actual" == "expected"

def test_teardown_failure(failing_teardown):
    pass

def test_skip_with_teardown_failure(failing_teardown):
    pytest.skip("no camera")

def test_crash():
    os.kill(os.getpid(), signal.SIGKILL)

def test_exit_before_the_report():
    os._exit(0)

def test_crash_after_the_report():
    atexit.register(os._exit, 3)

def test_skip():
    pytest.skip("no camera")

@pytest.mark.xfail(reason="a known defect")
def test_expected_failure():
    assert False

def test_deselected():
    assert False
"""


@pytest.fixture(scope="module")
def sample_cases(tmp_path_factory):
    """What a parent pytest reports for each of SAMPLE_TESTS, by name."""
    if not isolation.can_create_namespace():
        pytest.skip("network namespaces are unavailable")
    directory = tmp_path_factory.mktemp("isolation")
    (directory / "pytest.ini").write_text(CONFIG)
    (directory / "test_sample.py").write_text(SAMPLE_TESTS)
    namespace = os.readlink("/proc/self/ns/net")  # noqa: PTH115
    overrides = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": "", "PARENT_NAMESPACE": namespace}
    environment = os.environ | overrides
    result = run_pytest(["-k", "not deselected"], directory=directory, environment=environment)
    assert result.exit_status == pytest.ExitCode.TESTS_FAILED, result.output
    return {case.name: case for case in result.cases}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "expected_outcome", "expected_message"),
    [
        ("test_pass[a b::c]", "passed", ""),
        ("test_failure", "failed", "assert 'actual' == 'expected'"),
        ("test_teardown_failure", "failed", "the teardown failed"),
        ("test_skip_with_teardown_failure", "failed", "the teardown failed"),
        ("test_crash", "failed", "status -9 and reported 0 tests"),
        ("test_exit_before_the_report", "failed", "status 0 and reported 0 tests"),
        ("test_crash_after_the_report", "failed", "status 3 and reported 1 tests"),
        ("test_skip", "skipped", "no camera"),
        ("test_expected_failure", "xfailed", "a known defect"),
    ],
)
def test_the_parent_reports_the_outcome_of_the_child(sample_cases, name, expected_outcome, expected_message):
    assert sample_cases[name].outcome == expected_outcome, sample_cases[name].message
    assert expected_message in sample_cases[name].message


@pytest.mark.slow
def test_a_deselected_test_does_not_run(sample_cases):
    assert "test_deselected" not in sample_cases


def test_a_reported_failure_fails_even_with_exit_status_0():
    result = PytestResult(0, [CaseResult("test_a", "passed"), CaseResult("test_b", "failed")], "")
    with pytest.raises(pytest.fail.Exception, match="status 0 and reported 2 tests"):
        result.require_success()


def test_an_isolated_test_skips_without_namespaces(monkeypatch, tmp_path):
    monkeypatch.setattr(isolation, "can_create_namespace", lambda: False)
    with pytest.raises(pytest.skip.Exception, match="network namespaces are unavailable"):
        isolation.run_isolated_test("test_sample.py::test_pass", tmp_path)


@pytest.mark.isolated
def test_an_isolated_test_has_only_loopback():
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
