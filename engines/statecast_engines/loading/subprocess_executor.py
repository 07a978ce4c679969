"""Runs functions in another process, which has a priority of its own and keeps torch out of the server's memory.

This uses `subprocess`, not a process pool. `ProcessPoolExecutor` and pebble start their workers through
`multiprocessing`, which runs the user's `__main__` again in the child. Those two and loky also let a file in the
working directory shadow a standard module, and warn of leaked semaphores when the parent is killed.
"""

import os
import pickle
import subprocess
import sys
import threading
from contextlib import closing, suppress
from typing import Any

from statecast_engines.engine import EngineError

WORKER_MODULE = "statecast_engines.loading.subprocess_worker"
CALL_TIMEOUT_SECONDS = 3600
# Text encoding and exports must not delay frame inference.
DEFAULT_NICE_INCREMENT = 15


class SubprocessExecutor:
    """Runs functions in one process, by default of low priority, which starts on demand and ends when idle.

    With `offline`, the process makes no request to Hugging Face. Only one thread at a time may call `run_function`;
    any thread may call the other methods.
    """

    def __init__(
        self,
        *,
        offline: bool = False,
        idle_timeout_seconds: float = CALL_TIMEOUT_SECONDS,
        nice_increment: int = DEFAULT_NICE_INCREMENT,
    ) -> None:
        self.offline = offline
        self._idle_timeout_seconds = idle_timeout_seconds
        self._nice_increment = nice_increment
        self._lock = threading.RLock()
        self._process: subprocess.Popen[bytes] | None = None
        self._termination_timer: threading.Timer | None = None
        self._is_closed = False

    def run_function(self, function_name: str, *arguments: object) -> Any:
        """Return the result of `module:function` on `arguments`. What it prints goes to standard error.

        The arguments and the result must be picklable. Raises `EngineError` if the function raises an exception or
        exceeds `CALL_TIMEOUT_SECONDS`, if the process dies, or if the executor is closed.
        """
        with self._lock:
            if self._is_closed:
                raise EngineError(f"{function_name} was called after its process was closed")
            self._schedule_termination(CALL_TIMEOUT_SECONDS)
            if self._process is None or self._process.poll() is not None:
                self._process = _start_worker(self._nice_increment, offline=self.offline)
            process = self._process
        result = _send_request(process, function_name, arguments)
        self._schedule_termination(self._idle_timeout_seconds)
        if isinstance(result, EngineError):
            raise result
        return result

    def terminate_process(self) -> None:
        """Kill the process, if there is one. The next call starts another."""
        with self._lock:
            process = self._process
            self._process = None
            self._cancel_termination()
        if process:
            # Leaving the block closes the pipes and waits for the process.
            with suppress(BrokenPipeError), process:
                process.kill()

    def close(self) -> None:
        """Kill the process. A call that is in progress raises `EngineError`, as does every later one."""
        self._is_closed = True
        self.terminate_process()

    def _schedule_termination(self, delay_seconds: float) -> None:
        """Terminate the process after `delay_seconds`, in place of any termination that was scheduled earlier."""
        with self._lock:
            self._cancel_termination()
            self._termination_timer = threading.Timer(delay_seconds, self._handle_timeout)
            self._termination_timer.daemon = True
            self._termination_timer.start()

    def _cancel_termination(self) -> None:
        if self._termination_timer:
            self._termination_timer.cancel()

    def _handle_timeout(self) -> None:
        with self._lock:
            # A call may have replaced this timer while it waited for the lock.
            if self._termination_timer is threading.current_thread():
                self.terminate_process()


def run_in_subprocess(function_name: str, *arguments: object, offline: bool = False) -> Any:
    """Call `module:function` once in a new process. See `SubprocessExecutor.run_function`."""
    with closing(SubprocessExecutor(offline=offline)) as executor:
        return executor.run_function(function_name, *arguments)


def _start_worker(nice_increment: int, *, offline: bool) -> subprocess.Popen[bytes]:
    environment = os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1"}
    if offline:
        environment["HF_HUB_OFFLINE"] = "1"
    return subprocess.Popen(
        # -P keeps the working directory out of `sys.path`.
        [sys.executable, "-P", "-m", WORKER_MODULE, str(nice_increment)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=environment,
        # A separate process group does not receive Ctrl-C, which would be reported as a failed call. A separate
        # session would have that effect too, but Linux's autogroup scheduling would then ignore the nice value.
        process_group=0,
    )


def _send_request(process: subprocess.Popen[bytes], function_name: str, arguments: tuple[object, ...]) -> Any:
    """Send one request to the worker, and block until its response or its exit."""
    assert process.stdin
    assert process.stdout
    try:
        pickle.dump((function_name, arguments), process.stdin)
        process.stdin.flush()
        return pickle.load(process.stdout)
    except EOFError, OSError, ValueError, pickle.UnpicklingError:
        exit_status = process.wait()
        raise EngineError(f"the process running {function_name} ended with status {exit_status}") from None
