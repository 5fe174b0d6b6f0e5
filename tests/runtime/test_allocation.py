"""The division of a cluster's CPUs and GPUs among workers, actors and trials."""

import pytest

from jetray.config import ResourcesConfig
from jetray.errors import JetrayError
from jetray.runtime.allocation import Allocation, select_nodes

CPU_NODE = {"CPU": 4}
GPU_NODE = {"CPU": 32, "GPU": 4}


def make_resources(device="auto", workers=None, actors=None, actors_per_gpu=1):
    return ResourcesConfig(device, workers, actors, actors_per_gpu)


@pytest.mark.parametrize(
    ("nodes", "device", "batch_size", "expected"),
    [
        ([{"CPU": 2}], "auto", 64, (False, 2, 1, 2)),
        ([{"CPU": 16}], "auto", 64, (False, 2, 8, 16)),
        ([{"CPU": 5}, {"CPU": 1}, {}], "auto", 96, (False, 3, 1, 6)),
        ([CPU_NODE, GPU_NODE, GPU_NODE], "auto", 2048, (True, 8, 1, 8)),
        ([CPU_NODE, GPU_NODE], "cpu", 2048, (False, 36, 1, 36)),
    ],
)
def test_allocation_uses_entire_cluster_by_default(nodes, device, batch_size, expected):
    allocation = Allocation(make_resources(device), nodes)
    groups = allocation.plan_worker_groups(1, batch_size)
    actual = allocation.use_gpu, groups.world_size, groups.thread_count, allocation.actor_count
    assert actual == expected


@pytest.mark.parametrize(
    ("requested", "nodes", "message"),
    [
        (make_resources("gpu"), [CPU_NODE], "needs a GPU"),
        (
            make_resources(workers=5),
            [CPU_NODE, GPU_NODE],
            "workers is 5.* capacity for 4.* one GPU",
        ),
        (make_resources(actors=5), [CPU_NODE], "actors is 5.* capacity for 4.* one CPU"),
    ],
)
def test_allocation_rejects_request_above_capacity(requested, nodes, message):
    with pytest.raises(JetrayError, match=message):
        Allocation(requested, nodes)


@pytest.mark.parametrize(
    ("network_count", "batch_size", "worker_count", "expected"),
    [
        (2, 2048, None, (2, 4)),
        (2, 100, None, (2, 3)),
        (15, 100, None, (8, 1)),
        (9, 2048, 8, (1, 8)),
    ],
)
def test_plan_worker_groups_trains_networks_concurrently(
    network_count, batch_size, worker_count, expected
):
    allocation = Allocation(make_resources(workers=worker_count), [{"CPU": 64, "GPU": 8}])
    groups = allocation.plan_worker_groups(network_count, batch_size)
    assert (groups.group_count, groups.world_size) == expected


@pytest.mark.parametrize("worker_count", [None, 2])
@pytest.mark.parametrize("trial_count", [1, 3, 8, 30])
@pytest.mark.parametrize("nodes", [[{"CPU": 2}], [{"CPU": 17}], [CPU_NODE, GPU_NODE, GPU_NODE]])
def test_split_among_trials_fits_concurrent_trials_in_cluster(nodes, trial_count, worker_count):
    cluster = Allocation(make_resources(workers=worker_count), nodes)
    concurrency, allocations = cluster.split_among_trials(costs=range(1, trial_count + 1))
    slot_counts = [allocation.slot_count for allocation in allocations]
    assert slot_counts == sorted(slot_counts)  # a higher cost never gets fewer slots
    unused_slot_count = cluster.slot_count - sum(slot_counts[-concurrency:])
    assert 0 <= unused_slot_count < (worker_count or 1)
    for allocation in allocations:
        groups = allocation.plan_worker_groups(5, 2048)
        assert allocation.use_gpu == cluster.use_gpu
        assert groups.group_count * groups.world_size * groups.thread_count <= allocation.slot_count
        assert allocation.actor_count <= allocation.slot_count


@pytest.mark.parametrize(
    ("device", "live_nodes", "expected"),
    [
        ("auto", [{}], (True, 8)),
        ("cpu", [{}], (False, 12)),  # excludes the 64 CPUs of the GPU nodes
        ("cpu", [{}, GPU_NODE], (False, 12)),  # more actors would replace a GPU node that leaves
    ],
)
def test_from_cluster_includes_autoscaler_nodes(device, live_nodes, expected):
    autoscaler_nodes = [{}, GPU_NODE, GPU_NODE, CPU_NODE, CPU_NODE, CPU_NODE]
    allocation = Allocation.from_cluster(make_resources(device), live_nodes, autoscaler_nodes)
    assert (allocation.use_gpu, allocation.actor_count) == expected


@pytest.mark.parametrize(
    ("autoscaler_nodes", "worker_count", "network_count", "expected"),
    [
        ([], None, 2, (2, 4, False)),
        ([], None, 9, (8, 1, True)),  # the ninth network waits for a free GPU
        ([{}, *[{"CPU": 8, "GPU": 1}] * 16], None, 2, (16, 1, True)),
        ([{}, *[GPU_NODE] * 4], None, 2, (4, 4, True)),
        ([{}, *[GPU_NODE] * 4], 16, 2, (1, 16, False)),
    ],
)
def test_plan_worker_groups_confines_autoscaled_gpu_group_to_one_node(
    autoscaler_nodes, worker_count, network_count, expected
):
    live_nodes = [{}] if autoscaler_nodes else [GPU_NODE, GPU_NODE]
    requested = make_resources(workers=worker_count)
    cluster = Allocation.from_cluster(requested, live_nodes, autoscaler_nodes)
    groups = cluster.plan_worker_groups(network_count, 2048)
    assert (groups.group_count, groups.world_size, groups.is_single_node) == expected
    single_node = Allocation(make_resources(), [GPU_NODE])
    assert single_node.can_fit_worker_group(groups) == (worker_count is None)


@pytest.mark.parametrize(("actors_per_gpu", "expected_actor_count"), [(1, 5), (2, 10), (3, 14)])
def test_allocation_limits_actors_per_gpu_by_cpu_count(actors_per_gpu, expected_actor_count):
    requested = make_resources(actors_per_gpu=actors_per_gpu)
    allocation = Allocation(requested, [GPU_NODE, {"CPU": 2, "GPU": 1}])
    assert allocation.actor_count == expected_actor_count
    assert allocation.slot_count == 5
    assert 0.999 < actors_per_gpu * allocation.gpus_per_actor <= 1


@pytest.mark.parametrize(
    ("live_nodes", "expected"),
    [([{}], [GPU_NODE]), ([{}, GPU_NODE, GPU_NODE], [{}, GPU_NODE, GPU_NODE])],
)
def test_select_nodes_starts_one_gpu_node_only_if_no_live_node_has_cpus(live_nodes, expected):
    assert select_nodes(live_nodes, [{}, *[GPU_NODE] * 8], use_gpu=False) == expected
