"""The device and the resources that a job selects, on stubbed clusters."""

from collections import Counter

import pytest

from jetray.config import ResourcesConfig
from jetray.errors import JetrayError
from jetray.runtime import nodes
from jetray.runtime.autoscaler import list_configured_nodes
from jetray.runtime.nodes import NodeMonitor
from tests.cluster.aws import load_cluster_config

GPU_NODE = {"CPU": 8, "GPU": 2}
# From AWS's list of instance types.
INSTANCE_RESOURCES = {"m7i.4xlarge": {"CPU": 16}, "g6e.2xlarge": {"CPU": 8, "GPU": 1}}


@pytest.fixture
def make_monitor(monkeypatch):
    def make_monitor(resources_by_id, unusable_ids=(), device="auto", autoscaler_nodes=()):
        def probe_gpus(node_ids):
            return {node_id: "old driver" for node_id in node_ids if node_id in unusable_ids}

        live_nodes = {
            node_id: {"Resources": resources, "NodeManagerHostname": f"host-{node_id}"}
            for node_id, resources in resources_by_id.items()
        }
        monkeypatch.setattr(nodes, "_fetch_live_nodes", lambda: live_nodes)
        monkeypatch.setattr(nodes, "probe_gpus", probe_gpus)
        requested = ResourcesConfig(device, workers=None, actors=None)
        monitor = NodeMonitor(requested, autoscaler_nodes=autoscaler_nodes)
        monitor.select_device()
        return monitor

    return make_monitor


@pytest.mark.parametrize("autoscaler_nodes", [[], [{}, GPU_NODE, GPU_NODE]])
def test_select_device_falls_back_to_cpu_with_one_warning(make_monitor, capsys, autoscaler_nodes):
    monitor = make_monitor({"a": GPU_NODE}, unusable_ids={"a"}, autoscaler_nodes=autoscaler_nodes)
    allocation = monitor.get_allocation()
    assert (allocation.use_gpu, allocation.actor_count) == (False, 8)
    assert capsys.readouterr().err == "  Running on the CPU: old driver\n"


def test_select_device_rejects_gpu_if_none_is_usable(make_monitor):
    with pytest.raises(JetrayError, match="device is gpu, but no GPU is usable: old driver"):
        make_monitor({"a": GPU_NODE}, unusable_ids={"a"}, device="gpu")


def test_select_device_skips_gpu_probe_for_cpu(make_monitor, capsys):
    assert not make_monitor({"a": GPU_NODE}, unusable_ids={"a"}, device="cpu").gpu_errors
    assert not capsys.readouterr().err


def test_monitor_excludes_nodes_with_unusable_gpus_only_from_gpu_tasks(make_monitor, capsys):
    monitor = make_monitor(dict.fromkeys("abc", GPU_NODE), unusable_ids={"a", "c"})
    assert monitor.get_allocation().slot_count == 2
    assert monitor.get_allocation(allow_gpu=False).slot_count == 24
    assert "Not using the GPUs of host-c: old driver" in capsys.readouterr().err
    assert monitor.get_label_selector(use_gpu=False) == {}

    expected_selector = {"ray.io/node-id": "!in(a,c)"}
    assert monitor.get_label_selector(use_gpu=True) == expected_selector
    _, (trial_allocation,) = monitor.get_allocation().split_among_trials([1.0])
    trial_monitor = NodeMonitor(trial_allocation.requested, fixed_allocation=trial_allocation)
    assert trial_monitor.get_label_selector(use_gpu=True) == expected_selector


def schedule_cpus(node_types, cpu_count):
    """Return the nodes that Ray's scheduler launches for `cpu_count` pending one-CPU tasks."""
    from ray.autoscaler.v2.instance_manager.config import NodeTypeConfig
    from ray.autoscaler.v2.scheduler import ResourceDemandScheduler, SchedulingRequest
    from ray.autoscaler.v2.utils import ResourceRequestUtil

    configs = {
        name: NodeTypeConfig(
            name, 0, node_type.get("max_workers", 0), resources=node_type["resources"]
        )
        for name, node_type in node_types.items()
    }
    demand = ResourceRequestUtil.group_by_count([ResourceRequestUtil.make({"CPU": 1})] * cpu_count)
    request = SchedulingRequest(False, configs, resource_requests=demand)
    launches = ResourceDemandScheduler().schedule(request).to_launch
    return Counter({launch.instance_type: launch.count for launch in launches})


@pytest.mark.parametrize("gpu_node_count", [0, 8])
def test_cpu_limit_launches_no_gpu_node_with_aws_yaml(make_monitor, gpu_node_count):
    config = load_cluster_config()
    node_types = config["available_node_types"]
    for node_type in node_types.values():
        instance_type = node_type["node_config"]["InstanceType"]
        node_type.setdefault("resources", INSTANCE_RESOURCES.get(instance_type))
    gpu_node_ids = [str(index) for index in range(gpu_node_count)]
    resources_by_id = {"head": {}} | dict.fromkeys(gpu_node_ids, node_types["gpu"]["resources"])
    monitor = make_monitor(resources_by_id, autoscaler_nodes=list_configured_nodes(config))
    assert monitor.get_allocation().use_gpu
    assert monitor.list_excluded_nodes(use_gpu=False) == gpu_node_ids
    for cpu_count in (monitor.get_cpu_limit(), monitor.get_allocation(allow_gpu=False).actor_count):
        assert schedule_cpus(node_types, cpu_count) == {"cpu": 2}
        assert schedule_cpus(node_types, cpu_count + 1) == {"cpu": 2, "gpu": 1}
