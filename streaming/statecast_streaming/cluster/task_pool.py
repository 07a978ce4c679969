"""Runs independent tasks on Ray actors, and retries the tasks of an actor that dies.

Ray reads its environment variables when it is imported, so this module imports it only inside functions.
"""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from statecast_streaming.cluster.launch import connect_to_ray, create_actor_class, get_assigned_core_count
from statecast_streaming.cluster.worker_config import WorkerConfig
from statecast_streaming.errors import Unavailable
from statecast_streaming.logs import set_up_logging
from statecast_streaming.settings import Settings

# The limit on the actors that may die while running one task, or in a row while starting.
MAX_ATTEMPT_COUNT = 3
# A first start downloads and exports models.
START_TIMEOUT_SECONDS = 3600
TASK_TIMEOUT_SECONDS = 24 * 3600

type HandlerContext[Task, Result] = AbstractContextManager[Callable[[Task], Result]]
"""Loads a worker's models on entry, and yields the function that runs one task."""

log = logging.getLogger(__name__)


@contextmanager
def start_task_pool[Task, Result](
    settings: Settings, open_handler: Callable[[Settings], HandlerContext[Task, Result]]
) -> Iterator[TaskPool[Task, Result]]:
    """Yield a pool of `settings.workers` actors, which end on exit. Each calls `open_handler` in its own process."""
    with connect_to_ray(settings.cluster):
        import ray

        config = WorkerConfig.from_settings(settings, ray.get_runtime_context().get_node_id(), open_handler)
        yield TaskPool(create_actor_class(settings, _TaskWorker), config, settings.workers)


class _TaskWorker[Task, Result]:
    """The Ray actor. Its models are released when its process ends."""

    def start(self, config: WorkerConfig[HandlerContext[Task, Result]]) -> None:
        import ray

        is_on_gateway_node = ray.get_runtime_context().get_node_id() == config.gateway_node_id
        settings = config.build_settings(is_on_gateway_node=is_on_gateway_node, core_count=get_assigned_core_count())
        set_up_logging(settings.log_format)
        self._resources = ExitStack()
        self._handle_task = self._resources.enter_context(config.load_models(settings))

    def run_task(self, task: Task) -> Result:
        return self._handle_task(task)


@dataclass(frozen=True)
class _Call[Task]:
    """A pending call to an actor."""

    actor: Any
    task: Task | None
    """None for the call that starts the actor."""
    attempt_number: int


class TaskPool[Task, Result]:
    """Gives each actor one task at a time, so at most `worker_count` tasks are in flight."""

    def __init__(self, actor_class: Any, config: WorkerConfig[HandlerContext[Task, Result]], worker_count: int) -> None:
        self._actor_class = actor_class
        self._config = config
        self._idle_actors: list[Any] = []
        self._calls: dict[Any, _Call[Task]] = {}
        for _ in range(worker_count):
            self._start_actor(attempt_number=1)

    def run_tasks(self, tasks: Iterable[Task]) -> Iterator[tuple[Task, Result | None]]:
        """Yield each task with its result, in order of completion. `tasks` is read lazily.

        The result is None if `MAX_ATTEMPT_COUNT` actors died while running the task. An exception in an actor is raised
        here. Raises `Unavailable` if actors cannot start, or on a timeout.
        """
        import ray

        first_attempts = ((task, 1) for task in tasks)
        retries: deque[tuple[Task, int]] = deque()
        attempt = next(first_attempts, None)
        while attempt or retries or self._is_running_task():
            if self._idle_actors and retries:
                self._submit_task(*retries.popleft())
            elif self._idle_actors and attempt:
                self._submit_task(*attempt)
                attempt = next(first_attempts, None)
            else:
                reference = self._wait_for_call()
                call = self._calls.pop(reference)
                try:
                    result = ray.get(reference)
                except ray.exceptions.RayTaskError as error:
                    raise error.cause from error
                except ray.exceptions.RayError as error:
                    self._replace_actor(call, error)
                    if call.task is not None and call.attempt_number < MAX_ATTEMPT_COUNT:
                        retries.append((call.task, call.attempt_number + 1))
                    elif call.task is not None:
                        yield call.task, None
                else:
                    self._idle_actors.append(call.actor)
                    if call.task is not None:
                        yield call.task, result

    def _start_actor(self, attempt_number: int) -> None:
        actor = self._actor_class.remote()
        self._calls[actor.start.remote(self._config)] = _Call(actor, None, attempt_number)

    def _submit_task(self, task: Task, attempt_number: int) -> None:
        actor = self._idle_actors.pop()
        self._calls[actor.run_task.remote(task)] = _Call(actor, task, attempt_number)

    def _is_running_task(self) -> bool:
        return any(call.task is not None for call in self._calls.values())

    def _wait_for_call(self) -> Any:
        """Return the reference of a call that has ended."""
        import ray

        timeout_seconds = TASK_TIMEOUT_SECONDS if self._is_running_task() else START_TIMEOUT_SECONDS
        ready_references, _ = ray.wait(list(self._calls), timeout=timeout_seconds)
        if not ready_references:
            raise Unavailable(f"no worker answered within {timeout_seconds} s")
        return ready_references[0]

    def _replace_actor(self, failed_call: _Call[Task], error: Exception) -> None:
        import ray

        cause = type(error).__name__
        start_failure_count = failed_call.attempt_number if failed_call.task is None else 0
        if start_failure_count == MAX_ATTEMPT_COUNT:
            raise Unavailable(
                f"a worker died {start_failure_count} times while loading its models ({cause}); "
                "if memory is short, give fewer --workers"
            ) from error
        log.warning("A worker died (%s), and is being replaced", cause)
        ray.kill(failed_call.actor)  # An actor that is only unreachable would keep its cores.
        self._start_actor(start_failure_count + 1)
