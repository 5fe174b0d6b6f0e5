"""Every use of Ray's private API. Each function has a test against the installed Ray.

A new Ray series needs changes only here. Ray is imported on first use, since that takes a second.
"""

import random
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from typing import Any

HEAD_NODE_RESOURCE = "node:__internal_head__"  # only the head node has it

# Below the ephemeral range, where the kernel could hand a port to another process meanwhile, and
# between the ports of Ray's workers and those of Kubernetes' services.
_AGENT_PORT_RANGE = range(20_000, 30_000)
_LISTEN_PORT = "dashboard_agent_listen_port"
_AGENT_PORT_PARAMETERS = (_LISTEN_PORT, "metrics_agent_port", "runtime_env_agent_port")
_WRAPPED_ERROR_ATTRIBUTES = ("_base_exc", "cause", "controller_failure")


@contextmanager
def extend_startup_timeouts(timeout_seconds: int) -> Iterator[dict[str, Any]]:
    """Lift the start-up timeouts that no variable reaches. Yields arguments for `ray.init`.

    The raylet aborts if an agent takes over 15 s to report the port that it has chosen. It does
    not wait for a port that was assigned.
    """
    from ray._private import parameter, ray_constants, services

    export_port, *agent_ports = islice(_iterate_free_ports(), 1 + len(_AGENT_PORT_PARAMETERS))
    ports: Any = dict(zip(_AGENT_PORT_PARAMETERS, agent_ports, strict=True))
    start_process = services.start_ray_process

    def start_with_agent_port(command: list[str], process_type: str, **options: Any) -> Any:
        if process_type == ray_constants.PROCESS_TYPE_RAYLET:  # Ray passes on only the other ports
            command = [*command, f"--{_LISTEN_PORT}={ports[_LISTEN_PORT]}"]
        return start_process(command, process_type, **options)

    with (
        _patch_attribute(services, "start_ray_process", start_with_agent_port),
        _patch_attribute(parameter, "RayParams", partial(parameter.RayParams, **ports)),
        _patch_attribute(ray_constants, "RAY_DASHBOARD_STARTUP_TIMEOUT_S", timeout_seconds),
    ):
        yield {"_metrics_export_port": export_port}


def _iterate_free_ports() -> Iterator[int]:
    for port in random.SystemRandom().sample(_AGENT_PORT_RANGE, len(_AGENT_PORT_RANGE)):
        with suppress(OSError):
            socket.create_server(("127.0.0.1", port)).close()
            yield port


@contextmanager
def limit_ray_data(get_cpu_limit: Callable[[], int]) -> Iterator[None]:
    """Have Ray Data submit tasks for `get_cpu_limit()` CPUs, and request no other resources.

    Its own autoscaler requests more CPUs than are in use, even beyond `resource_limits`, and the
    cluster's autoscaler then adds GPU nodes for them. Here only pending tasks add nodes.
    """
    from ray.data import ExecutionResources
    from ray.data._internal.cluster_autoscaler import ClusterAutoscaler
    from ray.data._internal.execution import streaming_executor

    class FixedLimitAutoscaler(ClusterAutoscaler):
        def get_total_resources(self) -> ExecutionResources:
            # Tasks reserve no memory, and each returns one row through the object store.
            return ExecutionResources(cpu=get_cpu_limit(), object_store_memory=2**40)

        def try_trigger_scaling(self) -> None:
            """There is no request to send."""

        def on_executor_shutdown(self) -> None:
            """There is no request to cancel."""

    def create_autoscaler(*_: object, **__: object) -> ClusterAutoscaler:
        return FixedLimitAutoscaler()

    with _patch_attribute(streaming_executor, "create_cluster_autoscaler", create_autoscaler):
        yield


@contextmanager
def stop_new_data_executors() -> Iterator[None]:
    """Shut down the Ray Data executors that the block starts, when the block ends.

    An executor that outlived the job's Ray would start another Ray.
    """
    from ray.data._internal.execution.streaming_executor import StreamingExecutor

    existing_threads = set(threading.enumerate())
    try:
        yield
    finally:
        for thread in set(threading.enumerate()) - existing_threads:
            if isinstance(thread, StreamingExecutor):
                thread.shutdown(force=True)


def bind_to_loopback() -> None:
    """Apply RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 to this process. Ray reads it only on import."""
    from ray._private import ray_constants

    ray_constants.ENABLE_RAY_CLUSTER = False


def find_started_cluster_address() -> str | None:
    """Return the address that the last `ray start` on this machine recorded, if any."""
    from ray._private.services import find_bootstrap_address

    return find_bootstrap_address(None)


def fetch_kuberay_autoscaling_config(namespace: str, cluster_name: str) -> dict[str, Any] | None:
    """Return the autoscaler config of a KubeRay cluster, or None if it has no autoscaler."""
    from ray.autoscaler._private.kuberay import autoscaling_config, node_provider

    try:
        client = node_provider.KubernetesHttpApiClient(namespace)
        cluster = client.get(f"rayclusters/{cluster_name}")
    except OSError:  # only the head of an autoscaling cluster may read it
        return None
    if not cluster["spec"].get("enableInTreeAutoscaling"):
        return None
    return autoscaling_config._derive_autoscaling_config_from_ray_cr(cluster)


def get_data_parallel_trainer_class() -> Any:
    """Return the base class of `TorchTrainer`, which unlike it does not import torch."""
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    return DataParallelTrainer


def is_worker_startup_timeout(error: BaseException | None) -> bool:
    """Return whether a Ray Train run failed because its workers were not scheduled in time."""
    from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError

    return isinstance(getattr(error, "controller_failure", None), WorkerGroupStartupTimeoutError)


def list_wrapped_errors(error: BaseException) -> list[BaseException]:
    """Return the errors that one layer of Ray's or Ray Train's wrappers contains."""
    wrapped_errors = list(getattr(error, "worker_failures", {}).values())
    if not wrapped_errors:
        attributes = (getattr(error, name, None) for name in _WRAPPED_ERROR_ATTRIBUTES)
        wrapped_errors = [next(filter(None, attributes), None)]
    return [wrapped for wrapped in wrapped_errors if isinstance(wrapped, BaseException)]


def ping_actor(actor: Any) -> Any:
    """Return an object reference that resolves if `actor` is alive, and raises if not."""
    return actor.__ray_ready__.remote()


@contextmanager
def _patch_attribute(module: object, name: str, value: object) -> Iterator[None]:
    original = getattr(module, name)
    setattr(module, name, value)
    try:
        yield
    finally:
        setattr(module, name, original)
