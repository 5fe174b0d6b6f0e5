"""How a job divides a cluster's CPUs and GPUs among workers, actors and trials."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from jetray.config import ResourcesConfig
from jetray.errors import JetrayError

# With a smaller local batch, a worker spends more time exchanging gradients than it saves.
MIN_LOCAL_BATCH_SIZE = 32
MAX_THREADS_PER_WORKER = 8
_GPU_FRACTION_RESOLUTION = 10**4  # Ray counts resources in units of 1e-4

type NodeResources = Sequence[Mapping[str, float]]  # Ray's resource counts, for each node


def resolve_device(requested: ResourcesConfig, nodes: NodeResources) -> ResourcesConfig:
    """Replace `device="auto"` with "gpu" if any of `nodes` has one, or else with "cpu"."""
    if requested.device != "auto":
        return requested
    return replace(requested, device="gpu" if any(node.get("GPU") for node in nodes) else "cpu")


def count_worker_slots(nodes: NodeResources, use_gpu: bool, processes_per_gpu: int = 1) -> int:
    """Return how many processes fit, with one CPU each and, if `use_gpu`, a fraction of a GPU."""
    slot_count = 0
    for node in nodes:
        gpu_limit = processes_per_gpu * node.get("GPU", 0) if use_gpu else math.inf
        slot_count += int(min(node.get("CPU", 0), gpu_limit))
    return slot_count


def list_cpu_nodes(nodes: NodeResources) -> NodeResources:
    """Return the nodes that have CPUs and no GPU."""
    return [node for node in nodes if node.get("CPU") and not node.get("GPU")]


def select_nodes(
    live_nodes: NodeResources, autoscaler_nodes: NodeResources, use_gpu: bool
) -> NodeResources:
    """Return the nodes to plan for: the live ones, or the autoscaler's if they have more slots.

    Under an autoscaler, CPU tasks are limited to the capacity of the nodes without GPUs. More tasks
    would start GPU nodes, or replace those that leave. If only GPU nodes have CPUs, the tasks get
    the live nodes, or one node.
    """
    if autoscaler_nodes and not use_gpu:
        if list_cpu_nodes(autoscaler_nodes):
            live_nodes = list_cpu_nodes(live_nodes)
            autoscaler_nodes = list_cpu_nodes(autoscaler_nodes)
        else:
            autoscaler_nodes = [node for node in autoscaler_nodes if node.get("CPU")][:1]
    candidates = autoscaler_nodes or live_nodes, live_nodes
    return max(candidates, key=lambda nodes: count_worker_slots(nodes, use_gpu))


@dataclass(frozen=True)
class WorkerGroupConfig:
    """The Ray Train workers, as equal process groups. Each group trains one network at a time."""

    group_count: int
    world_size: int  # of each group
    thread_count: int  # of each worker
    use_gpu: bool
    is_single_node: bool  # whether the workers of each group are on one node
    is_single_train_run: bool  # whether all groups are in one Ray Train run


@dataclass(frozen=True)
class Allocation:
    """The nodes that a job or a trial may use. Raises if they cannot satisfy `requested`."""

    requested: ResourcesConfig
    nodes: NodeResources
    is_autoscaling: bool = False  # its nodes start on demand, and may be in different zones
    gpu_errors: Mapping[str, str] = field(default_factory=dict)  # of excluded nodes, by node id

    def __post_init__(self) -> None:
        unit = "GPU" if self.use_gpu else "CPU"
        if not self.slot_count:
            raise JetrayError(f"The study needs a {unit}, and the cluster has none.")
        for key, requested_count, capacity in (
            ("workers", self.requested.workers, self.slot_count),
            ("actors", self.requested.actors, self._actor_capacity),
        ):
            if requested_count and requested_count > capacity:
                raise JetrayError(
                    f"resources.{key} is {requested_count}, but the cluster has capacity for "
                    f"{capacity}: each needs one {unit}. Lower it, or leave it unset."
                )

    @classmethod
    def from_cluster(
        cls, requested: ResourcesConfig, live_nodes: NodeResources, autoscaler_nodes: NodeResources
    ) -> Allocation:
        """Return the allocation of the cluster at its largest."""
        use_gpu = resolve_device(requested, [*live_nodes, *autoscaler_nodes]).device == "gpu"
        nodes = select_nodes(live_nodes, autoscaler_nodes, use_gpu)
        return cls(requested, nodes, is_autoscaling=bool(autoscaler_nodes))

    @property
    def use_gpu(self) -> bool:
        return resolve_device(self.requested, self.nodes).device == "gpu"

    @property
    def slot_count(self) -> int:
        """The number of single-threaded Train workers that fit."""
        return count_worker_slots(self.nodes, self.use_gpu)

    @property
    def actor_count(self) -> int:
        return self.requested.actors or self._actor_capacity

    @property
    def gpus_per_actor(self) -> float:
        if not self.use_gpu:
            return 0.0
        return _GPU_FRACTION_RESOLUTION // self.requested.actors_per_gpu / _GPU_FRACTION_RESOLUTION

    @property
    def _actor_capacity(self) -> int:
        return count_worker_slots(self.nodes, self.use_gpu, self.requested.actors_per_gpu)

    def plan_worker_groups(self, network_count: int, batch_size: int) -> WorkerGroupConfig:
        """Return how many networks train concurrently, and on how many workers each.

        Concurrent networks exchange no gradients, so more groups are preferred to larger ones.
        Autoscaled GPU groups stay on one node, as traffic between zones is slow and billed.
        """
        is_size_fixed = bool(self.requested.workers)
        if self.requested.workers:
            group_count, world_size = 1, self.requested.workers
        else:
            queue_length = math.ceil(network_count / self.slot_count)
            group_count = math.ceil(network_count / queue_length)
            max_world_size = batch_size // MIN_LOCAL_BATCH_SIZE
            world_size = max(1, min(self.slot_count // group_count, max_world_size))
        is_confined_to_node = self.is_autoscaling and self.use_gpu and not is_size_fixed
        if is_confined_to_node:
            slots_per_node = max(count_worker_slots([node], use_gpu=True) for node in self.nodes)
            world_size = min(world_size, slots_per_node)
        max_thread_count = 1 if self.use_gpu else MAX_THREADS_PER_WORKER
        thread_count = max(
            candidate
            for candidate in range(1, max_thread_count + 1)
            if self._count_workers(candidate) >= group_count * world_size
        )
        is_single_machine = len(self.nodes) == 1
        if not (is_single_machine or is_size_fixed):
            group_count = self._count_workers(thread_count) // world_size
        return WorkerGroupConfig(
            group_count,
            world_size,
            thread_count,
            self.use_gpu,
            is_single_node=is_single_machine or is_confined_to_node or world_size == 1,
            is_single_train_run=is_single_machine,
        )

    def can_fit_worker_group(self, worker_groups: WorkerGroupConfig) -> bool:
        """Return whether at least one of the groups fits."""
        return self._count_workers(worker_groups.thread_count) >= worker_groups.world_size

    def _count_workers(self, thread_count: int) -> int:
        nodes = [{**node, "CPU": node.get("CPU", 0) // thread_count} for node in self.nodes]
        return count_worker_slots(nodes, self.use_gpu)

    def split_among_trials(self, costs: Sequence[float]) -> tuple[int, list[Allocation]]:
        """Return the number of concurrent trials, and the allocation of each trial.

        The allocations of concurrent trials always fit together, so no trial waits for another's
        resources. If all trials fit, those with the highest `costs` get the spare slots.
        """
        min_slot_count = max(self.requested.workers or 1, self.requested.actors or 1)
        slot_counts = [min_slot_count] * len(costs)
        for _ in range(self.slot_count - sum(slot_counts)):
            slowest_index = max(range(len(costs)), key=lambda i: costs[i] / slot_counts[i])
            slot_counts[slowest_index] += 1
        concurrency = min(len(costs), self.slot_count // min_slot_count)
        return concurrency, list(map(self._create_trial_allocation, slot_counts))

    def _create_trial_allocation(self, slot_count: int) -> Allocation:
        if len(self.nodes) > 1:  # processes with several CPUs may not fit into the free slots
            nodes = [{"CPU": 1, "GPU": 1 if self.use_gpu else 0}] * slot_count
        else:
            nodes = [{"CPU": slot_count, "GPU": slot_count if self.use_gpu else 0}]
        return replace(self, nodes=nodes, is_autoscaling=False)
