"""Asking torch on each node whether it can use the GPUs that Ray has counted there."""

import socket
from collections.abc import Iterable

from jetray.errors import JetrayError
from jetray.runtime.environment import HIDE_UNRESERVED_GPUS
from jetray.runtime.node_tasks import submit_to_node


def probe_gpus(node_ids: Iterable[str]) -> dict[str, str]:
    """Return the cause, by node id, for each node whose first GPU torch cannot use."""
    import ray
    from ray.exceptions import RayError, RayTaskError, WorkerCrashedError

    # The probe reserves no GPU, since another job may hold them all, but must see the first.
    runtime_env = {"env_vars": {HIDE_UNRESERVED_GPUS: "0"}}
    references = {
        node_id: submit_to_node(_find_gpu_error, node_id, num_cpus=0, runtime_env=runtime_env)
        for node_id in node_ids
    }
    gpu_errors = {}
    for node_id, reference in references.items():
        try:
            if message := ray.get(reference):
                gpu_errors[node_id] = message
        except WorkerCrashedError:
            gpu_errors[node_id] = "the process that initialised CUDA crashed"
        except RayTaskError:
            raise
        except RayError:  # the node has left the cluster
            continue
    return gpu_errors


def require_usable_gpu(index: int = 0) -> None:
    """Raise unless this worker can use its GPU. Its node may have joined after `probe_gpus`."""
    if message := _find_gpu_error(index):
        raise JetrayError(
            f"The GPU of the node {socket.gethostname()} is unusable: {message}. "
            "Repair it, hide it with CUDA_VISIBLE_DEVICES, or use --set resources.device=cpu."
        )


def _find_gpu_error(index: int = 0) -> str | None:
    from jetray.density.gpu.devices import find_gpu_error  # imports torch

    return find_gpu_error(index)
