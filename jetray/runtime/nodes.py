"""Tracking the nodes of a cluster as they join and leave."""

import math
import time
from collections.abc import Callable
from dataclasses import replace

from jetray.config import ResourcesConfig
from jetray.console import get_logger
from jetray.errors import JetrayError
from jetray.runtime.allocation import (
    Allocation,
    NodeResources,
    count_worker_slots,
    list_cpu_nodes,
    resolve_device,
    select_nodes,
)
from jetray.runtime.autoscaler import list_autoscaler_nodes
from jetray.runtime.gpu_probe import probe_gpus
from jetray.runtime.preflight import NodeCheck
from jetray.storage.directory import Json

logger = get_logger(__name__)

POLL_INTERVAL_SECONDS = 0.5


class NodeTimeoutError(JetrayError):
    """No suitable node joined in time. It ends a whole sweep, since every trial would fail."""


def skip_node_check() -> None:
    """Check nothing. For a Ray that the job has started, which no other node can join."""


class NodeMonitor:
    """The live nodes, and the resources that one job may use on them.

    Args:
        requested: The job's `resources` section.
        check_node: Called by each worker process before its first task.
        autoscaler_nodes: The cluster at its largest, if it has an autoscaler.
        fixed_allocation: The limit for a sweep's trial. None allows the whole cluster.
    """

    def __init__(
        self,
        requested: ResourcesConfig,
        check_node: Callable[[], None] = skip_node_check,
        autoscaler_nodes: NodeResources = (),
        fixed_allocation: Allocation | None = None,
    ) -> None:
        self.requested = requested
        self.check_node = check_node
        self.live_nodes = _fetch_live_nodes()
        self.lost_node_count = 0
        # By node id, why torch cannot use the GPUs that Ray has counted.
        self.gpu_errors = dict(fixed_allocation.gpu_errors) if fixed_allocation else {}
        self._autoscaler_nodes = autoscaler_nodes
        self._fixed_allocation = fixed_allocation
        self._next_poll_time = 0.0
        self._wait_start_time = math.inf

    @classmethod
    def create_checked(
        cls,
        requested: ResourcesConfig,
        is_external_cluster: bool,
        create_node_check: Callable[[], NodeCheck],
    ) -> NodeMonitor:
        """Return a monitor. Raises if a node fails its check, or the cluster is too small."""
        autoscaler_nodes = list_autoscaler_nodes() if is_external_cluster else []
        monitor = cls(requested, autoscaler_nodes=autoscaler_nodes)
        is_multi_node = len(monitor.live_nodes) > 1 or len(autoscaler_nodes) > 1
        if is_external_cluster or is_multi_node:
            monitor.check_node = node_check = create_node_check()
            if is_multi_node:
                node_ids = monitor.live_nodes
                node_check.run_on_nodes({key: monitor.get_hostname(key) for key in node_ids})
        monitor.select_device()
        allocation = monitor.get_allocation()
        if is_multi_node:
            logger.info(
                f"  Nodes: {len(monitor.live_nodes)} up and checked. The job may use "
                f"{allocation.slot_count} {'GPU' if allocation.use_gpu else 'CPU'}s."
            )
        return monitor

    def get_hostname(self, node_id: str) -> str:
        return self.live_nodes[node_id]["NodeManagerHostname"]

    def select_device(self) -> None:
        """Resolve `resources.device` by asking torch, since Ray also counts unusable GPUs.

        It is resolved once: a study whose GPUs are all preempted must not move to the CPUs.
        """
        if self.requested.device == "cpu":
            return
        gpu_node_ids = self._list_gpu_nodes()
        self.gpu_errors = probe_gpus(gpu_node_ids)
        if not self.gpu_errors:
            nodes = [*self._list_resources(use_gpu=True), *self._autoscaler_nodes]
            self.requested = resolve_device(self.requested, nodes)
        elif len(self.gpu_errors) < len(gpu_node_ids):
            self.requested = replace(self.requested, device="gpu")
            for node_id, message in self.gpu_errors.items():
                logger.warning(f"  Not using the GPUs of {self.get_hostname(node_id)}: {message}")
        else:
            message = self.gpu_errors[gpu_node_ids[0]]
            if self.requested.device == "gpu":
                raise JetrayError(
                    f"resources.device is gpu, but no GPU is usable: {message}. "
                    "Use --set resources.device=auto to run on the CPU."
                )
            self.requested = replace(self.requested, device="cpu")
            logger.warning(f"  Running on the CPU: {message}")

    def get_allocation(self, allow_gpu: bool = True) -> Allocation:
        """Return the resources for the next stage."""
        requested = self.requested
        if not allow_gpu and requested.device == "gpu":
            requested = replace(requested, device="cpu", workers=None, actors=None)
        if self._fixed_allocation:
            return replace(self._fixed_allocation, requested=requested)
        self._refresh_live_nodes()
        live_nodes = self._list_resources(use_gpu=requested.device == "gpu")
        allocation = Allocation.from_cluster(requested, live_nodes, self._autoscaler_nodes)
        return replace(allocation, gpu_errors=self.gpu_errors)

    def get_cpu_limit(self) -> int:
        """Return how many CPU tasks may be submitted at once. One may always wait for a node."""
        live_nodes = self._list_resources(use_gpu=False)
        nodes = select_nodes(live_nodes, self._autoscaler_nodes, use_gpu=False)
        return max(1, count_worker_slots(nodes, use_gpu=False))

    def get_label_selector(self, use_gpu: bool) -> dict[str, str]:
        """Return the selector that keeps tasks off the excluded nodes."""
        excluded_ids = self.list_excluded_nodes(use_gpu)
        return {"ray.io/node-id": f"!in({','.join(excluded_ids)})"} if excluded_ids else {}

    def list_excluded_nodes(self, use_gpu: bool) -> list[str]:
        """Return the ids of the nodes with unusable GPUs or, for CPU tasks, with autoscaled GPUs.

        An autoscaler releases only idle nodes, so CPU tasks would keep a GPU node running.
        """
        if use_gpu:
            return list(self.gpu_errors)
        return self._list_gpu_nodes() if list_cpu_nodes(self._autoscaler_nodes) else []

    def poll(self, use_gpu: bool, required_slot_count: int = 1) -> None:
        """Log joined and lost nodes. Call it repeatedly while tasks run.

        Raises:
            NodeTimeoutError: If slots have been missing for `resources.wait_minutes`.
        """
        now = time.monotonic()
        if now < self._next_poll_time:
            return
        self._next_poll_time = now + POLL_INTERVAL_SECONDS
        self._refresh_live_nodes()
        slot_count = count_worker_slots(self._list_resources(use_gpu), use_gpu)
        missing_count = required_slot_count - slot_count
        if missing_count <= 0:
            self._wait_start_time = math.inf
            return
        shortage = f"{missing_count} more {'GPU' if use_gpu else 'CPU'}"
        if missing_count > 1:
            shortage += "s"
        timeout_minutes = self.requested.wait_minutes
        if now < self._wait_start_time:
            self._wait_start_time = now
            logger.info(f"  Waiting for a node: the job needs {shortage}")
        elif now - self._wait_start_time > 60 * timeout_minutes:
            raise NodeTimeoutError(
                f"The job needs {shortage}, and no node has joined in {timeout_minutes:g} minutes "
                "(resources.wait_minutes). `ray status` may show the cause. Run the same command "
                "to resume."
            )

    def _list_gpu_nodes(self) -> list[str]:
        return [key for key, node in self.live_nodes.items() if node["Resources"].get("GPU")]

    def _list_resources(self, use_gpu: bool) -> NodeResources:
        """Return the resources of each live node that is not excluded."""
        excluded_ids = self.list_excluded_nodes(use_gpu)
        return [
            node["Resources"] for key, node in self.live_nodes.items() if key not in excluded_ids
        ]

    def _refresh_live_nodes(self) -> None:
        previous_ids = self.live_nodes.keys()
        self.live_nodes = _fetch_live_nodes()
        lost_count = len(previous_ids - self.live_nodes.keys())
        new_count = len(self.live_nodes.keys() - previous_ids)
        self.lost_node_count += lost_count
        events = []
        if lost_count:
            events.append(f"{lost_count} left")
        if new_count:
            events.append(f"{new_count} joined")
        if events:
            logger.info(f"  Nodes: {', '.join(events)}, {len(self.live_nodes)} up")


def _fetch_live_nodes() -> dict[str, Json]:
    import ray

    return {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}
