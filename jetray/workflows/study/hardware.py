"""Counting the CPUs and GPUs for which a study's sizes are chosen."""

import os

from jetray.config import ResourcesConfig
from jetray.runtime.allocation import Allocation, count_worker_slots
from jetray.runtime.autoscaler import list_autoscaler_nodes
from jetray.runtime.cluster import connect_to_ray, find_cluster_address
from jetray.runtime.environment import JOB_ENVIRONMENT, override_environment
from jetray.runtime.nodes import NodeMonitor
from jetray.workflows.study.cost_model import Hardware


def count_hardware(allocation: Allocation) -> Hardware:
    """Return the processors of `allocation`, which counts an autoscaling cluster at its largest."""
    cpu_count = count_worker_slots(allocation.nodes, use_gpu=False)
    if not allocation.use_gpu:
        return Hardware(cpu_count)
    return Hardware(cpu_count, allocation.requested.workers or allocation.slot_count)


def detect_hardware(resources: ResourcesConfig) -> Hardware:
    """Return the processors of the running cluster, or else of this machine, without starting Ray.

    Without a cluster, `device="gpu"` assumes `workers` GPUs, so that a login node can plan a job.
    """
    with override_environment(JOB_ENVIRONMENT):  # Ray reads some variables when it is imported
        cluster_address = find_cluster_address()
    if cluster_address:
        with connect_to_ray():
            nodes = NodeMonitor(resources, autoscaler_nodes=list_autoscaler_nodes())
            nodes.select_device()
            return count_hardware(nodes.get_allocation())
    cpu_count = os.process_cpu_count() or 1
    if resources.device == "cpu":
        return Hardware(cpu_count)
    gpu_count = _count_local_gpus()
    if gpu_count or resources.device == "gpu":
        gpu_count = resources.workers or gpu_count or 1
    return Hardware(cpu_count, gpu_count)


def _count_local_gpus() -> int:
    import torch

    from jetray.density.gpu.devices import get_default_device

    return torch.cuda.device_count() if get_default_device().type == "cuda" else 0
