import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest

from statecast_engines.engine import EngineError
from statecast_engines.loading import subprocess_executor
from statecast_engines.loading.subprocess_executor import SubprocessExecutor, run_in_subprocess

MAX_NICE_VALUE = 19
SCRIPT_IMPORTS = """
import os, signal
from statecast_engines.loading.subprocess_executor import SubprocessExecutor, run_in_subprocess
"""


@pytest.fixture
def run_script(tmp_path):
    """Runs a script file. It returns only once every process that inherited the script's standard error has exited."""

    def run_script(source):
        script_path = tmp_path / "script.py"
        script_path.write_text(SCRIPT_IMPORTS + source)
        return subprocess.run([sys.executable, script_path], capture_output=True, text=True, timeout=60)

    return run_script


def test_function_runs_in_a_child_process():
    assert run_in_subprocess("os:getppid") == os.getpid()


def test_child_has_a_lower_cpu_priority():
    assert run_in_subprocess("os:nice", 0) == min(
        os.nice(0) + subprocess_executor.DEFAULT_NICE_INCREMENT, MAX_NICE_VALUE
    )


def test_child_is_in_the_parents_session_but_not_in_the_group_that_receives_ctrl_c():
    with closing(SubprocessExecutor()) as executor:
        child_id = executor.run_function("os:getpid")
        assert os.getpgid(child_id) != os.getpgrp()
        assert os.getsid(child_id) == os.getsid(0)


def test_childs_standard_output_goes_to_standard_error(capfd):
    assert run_in_subprocess("os:write", 1, b"progress") == 8
    assert capfd.readouterr() == ("", "progress")


def test_exception_is_reported_by_its_first_line():
    with pytest.raises(EngineError, match=r"^the cause$"):
        run_in_subprocess("builtins:exec", "raise ValueError('the cause\\nand much more')")


def test_crash_is_reported_with_its_exit_status():
    with pytest.raises(EngineError, match="os:_exit ended with status 3"):
        run_in_subprocess("os:_exit", 3)


@pytest.mark.parametrize(("offline", "expected_offline_flag"), [(False, None), (True, "1")])
def test_environment_disables_hub_telemetry_and_optionally_all_requests(monkeypatch, offline, expected_offline_flag):
    variable_names = ["HF_HUB_DISABLE_TELEMETRY", "HF_HUB_OFFLINE"]
    for name in variable_names:
        monkeypatch.delenv(name, raising=False)
    with closing(SubprocessExecutor(offline=offline)) as executor:
        assert [executor.run_function("os:getenv", name) for name in variable_names] == ["1", expected_offline_flag]
    assert run_in_subprocess("os:getenv", "HF_HUB_OFFLINE", offline=offline) == expected_offline_flag


def test_file_in_the_working_directory_cannot_shadow_a_module(tmp_path, monkeypatch):
    (tmp_path / "colorsys.py").write_text("raise SystemExit(9)")
    monkeypatch.chdir(tmp_path)
    assert run_in_subprocess("colorsys:rgb_to_hsv", 0, 0, 0) == (0, 0, 0)


def test_close_aborts_the_call_in_progress_and_rejects_later_ones(tmp_path):
    fifo_path = tmp_path / "started"
    os.mkfifo(fifo_path)
    source = f"import time; open({str(fifo_path)!r}, 'w').close(); time.sleep(500)"
    executor = SubprocessExecutor()
    with ThreadPoolExecutor(1) as threads, closing(executor):
        future = threads.submit(executor.run_function, "builtins:exec", source)
        fifo_path.read_text()  # Blocks until the child is running the call.
    with pytest.raises(EngineError, match="ended with status"):
        future.result()
    with pytest.raises(EngineError, match="after its process was closed"):
        executor.run_function("os:getpid")


def test_call_that_exceeds_the_timeout_is_killed(monkeypatch):
    monkeypatch.setattr(subprocess_executor, "CALL_TIMEOUT_SECONDS", 0.05)
    with pytest.raises(EngineError, match=f"time:sleep ended with status -{signal.SIGKILL}"):
        run_in_subprocess("time:sleep", 500)


@pytest.mark.slow
def test_process_is_reused_until_its_idle_timeout():
    with closing(SubprocessExecutor(idle_timeout_seconds=1)) as executor:
        first_child_id = executor.run_function("os:getpid")
        assert executor.run_function("os:getpid") == first_child_id
        psutil.Process(first_child_id).wait(10)
        assert executor.run_function("os:getpid") != first_child_id


def test_child_does_not_run_the_users_main_module(run_script):
    result = run_script("print('main module'); run_in_subprocess('os:getpid')")
    assert (result.returncode, result.stdout, result.stderr) == (0, "main module\n", "")


def test_idle_child_exits_silently_when_its_parent_is_killed(run_script):
    result = run_script("SubprocessExecutor().run_function('os:getpid'); os.kill(os.getpid(), signal.SIGKILL)")
    assert (result.returncode, result.stderr) == (-signal.SIGKILL, "")


def test_progress_bar_in_the_child_leaks_no_semaphore(run_script):
    result = run_script("run_in_subprocess('builtins:exec', 'import tqdm; tqdm.tqdm(disable=True)')")
    assert (result.returncode, result.stderr) == (0, "")
