"""The child process of `SubprocessExecutor`.

It reads pickled pairs of a function name and arguments from standard input, and writes each pickled result to standard
output. It exits at the end of its input, so it does not outlive a parent that was killed.
"""

import os
import pickle
import pkgutil
import sys
import threading
from contextlib import suppress

from tqdm import tqdm

from statecast_engines.engine import EngineError

STDOUT_DESCRIPTOR = 1
STDERR_DESCRIPTOR = 2


def serve_requests(nice_increment: int) -> None:
    """Answer each request in order, until the parent closes standard input."""
    # By default the libraries' progress bars share a named semaphore. This process ends by SIGKILL, so it would
    # leak, and multiprocessing's resource tracker would print a warning.
    tqdm.set_lock(threading.RLock())
    if sys.platform != "win32":
        os.nice(nice_increment)
    with os.fdopen(os.dup(STDOUT_DESCRIPTOR), "wb") as response_pipe, suppress(EOFError):
        # Redirect what libraries print, so that the pipe carries only responses.
        os.dup2(STDERR_DESCRIPTOR, STDOUT_DESCRIPTOR)
        while True:
            function_name, arguments = pickle.load(sys.stdin.buffer)
            result = _call_function(function_name, arguments)
            sys.stdout.flush()
            pickle.dump(result, response_pipe)
            response_pipe.flush()


def _call_function(function_name: str, arguments: tuple[object, ...]) -> object:
    """Return the function's result, or the first line of its exception as an `EngineError`.

    The original exception is not sent, because unpickling it could import torch in the parent.
    """
    try:
        return pkgutil.resolve_name(function_name)(*arguments)
    except Exception as error:
        message = str(error).strip() or repr(error)
        return EngineError(message.splitlines()[0])


if __name__ == "__main__":
    serve_requests(int(sys.argv[1]))
