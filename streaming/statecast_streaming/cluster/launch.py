"""Starts a private Ray instance or joins a cluster, creates the workers, and starts the gateway.

Ray reads its environment variables when it is imported, so this module imports it only inside functions.
"""

import logging
import math
import os
import secrets
import signal
import site
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import ExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from statecast_streaming.cluster.worker_config import WorkerConfig
from statecast_streaming.errors import InvalidInput, StatecastError
from statecast_streaming.runtime.models import Models
from statecast_streaming.server.startup import Server, start_listeners
from statecast_streaming.settings import Settings

OBJECT_STORE_BYTES = 256 << 20
MAX_CONCURRENT_CALL_COUNT = 10_000
# Workers' log lines are forwarded unchanged, so that JSON logs stay valid.
RAY_ENVIRONMENT = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_DISABLE_WORKER_LOG_PREFIX": "1", "RAY_DEDUP_LOGS": "0"}
# By default, Ray sends usage statistics, queries cloud metadata services, and binds every interface.
PRIVATE_RAY_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "token",
}


@contextmanager
def start_worker_actors(settings: Settings) -> Iterator[list[Any]]:
    """Yield the Ray handles of `settings.workers` new `Worker` actors, and disconnect from Ray on exit."""
    with connect_to_ray(settings.cluster):
        from statecast_streaming.cluster.worker import Worker

        actor_class = create_actor_class(settings, Worker, max_restarts=-1, max_concurrency=MAX_CONCURRENT_CALL_COUNT)
        yield [actor_class.remote() for _ in range(settings.workers)]


def create_actor_class(settings: Settings, worker_class: type, **actor_options: object) -> Any:
    """Return `worker_class` as a Ray actor class, each of whose actors reserves one worker's share of the cluster."""
    import ray

    # The media code needs asyncio's own event loop.
    environment = {"RAY_USE_UVLOOP": "0"}
    if not settings.cluster:
        # A private Ray instance has a temporary home directory, but the model cache is in the user's.
        environment["HOME"] = str(Path.home())
    node_resources = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return ray.remote(worker_class).options(
        **_compute_resource_request(settings, node_resources),
        **actor_options,
        runtime_env={"env_vars": environment},
        scheduling_strategy="SPREAD",
        enable_task_events=False,
    )


def get_assigned_core_count() -> int | None:
    """Return the number of cores that Ray reserved for the calling actor, or None if it reserved none."""
    import ray

    return math.ceil(ray.get_runtime_context().get_assigned_resources().get("CPU", 0)) or None


@asynccontextmanager
async def start_cluster_server(
    settings: Settings, actors: list[Any], load_models: Callable[[Settings], Models]
) -> AsyncIterator[Server]:
    """Run a gateway for `actors`, from `start_worker_actors`. Each worker calls `load_models` in its own process."""
    import ray

    from statecast_streaming.cluster.gateway import ClusterBackend
    from statecast_streaming.cluster.worker_pool import WorkerPool

    config = WorkerConfig.from_settings(settings, ray.get_runtime_context().get_node_id(), load_models)
    pool = WorkerPool(settings, actors, config)
    await pool.start()
    async with start_listeners(settings, lambda: ClusterBackend(pool)) as server:
        yield server


@contextmanager
def use_private_environment() -> Iterator[str]:
    """Set the variables that keep new Ray processes on loopback, behind a token. Yields their temporary home."""
    with TemporaryDirectory(prefix="ray-", ignore_cleanup_errors=True) as home_directory:
        # If this file exists, Ray does not query cloud metadata services.
        (Path(home_directory) / "ray_bootstrap_config.yaml").write_text("{}")
        variables = {
            **PRIVATE_RAY_ENVIRONMENT,
            "HOME": home_directory,
            "PYTHONUSERBASE": site.getuserbase(),
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
        }
        with _override_environment(variables):
            yield home_directory


@contextmanager
def connect_to_ray(address: str) -> Iterator[None]:
    """Join the cluster at `address`, or start a private instance if it is empty."""
    user_home = str(Path.home())
    sigterm_handler = signal.getsignal(signal.SIGTERM)
    with ExitStack() as stack:
        stack.enter_context(_override_environment(RAY_ENVIRONMENT))
        options: dict[str, Any] = {}
        if not address:
            options = {
                "include_dashboard": False,
                "object_store_memory": OBJECT_STORE_BYTES,
                "_temp_dir": stack.enter_context(use_private_environment()),
            }
        try:
            import ray
        except ImportError as error:
            raise StatecastError("--workers needs Statecast's [cluster] extra") from error
        stack.callback(ray.shutdown)
        try:
            ray.init(address or "local", logging_level=logging.WARNING, **options)
        except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
            raise InvalidInput(f"cannot join the Ray cluster {address or 'of this machine'}: {error}") from error
        os.environ["HOME"] = user_home
        signal.signal(signal.SIGTERM, sigterm_handler)  # Ray's own handler exits with status 15.
        yield


@contextmanager
def _override_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set `variables`. On exit the whole environment is restored, since Ray also sets variables of its own."""
    original_environment = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - original_environment.keys():
            del os.environ[name]
        os.environ.update(original_environment)


def _compute_resource_request(settings: Settings, node_resources: list[dict[str, float]]) -> dict[str, float]:
    """Return each worker's equal share of the GPUs, or else of the cores. A worker must fit on one node."""
    gpu_count = sum(resources.get("GPU", 0) for resources in node_resources)
    if gpu_count and settings.engine in ("auto", "tensorrt"):
        return {"num_cpus": 0, "num_gpus": _compute_fractional_share(settings.workers, gpu_count)}
    core_counts = [resources["CPU"] for resources in node_resources if resources.get("CPU")]
    if not core_counts:
        raise InvalidInput("the Ray cluster has no node with a CPU to spare")
    for cores_per_worker in range(int(max(core_counts)), 0, -1):
        if sum(core_count // cores_per_worker for core_count in core_counts) >= settings.workers:
            return {"num_cpus": cores_per_worker}
    return {"num_cpus": _compute_fractional_share(settings.workers, sum(core_counts))}


def _compute_fractional_share(worker_count: int, device_count: float) -> float:
    """Return a worker's fraction of one device, rounded down to a thousandth so that the shares sum to 1 at most."""
    workers_per_device = math.ceil(worker_count / device_count)
    return math.floor(1000 / workers_per_device) / 1000
