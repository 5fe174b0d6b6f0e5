"""The nodes that a job reads from the autoscaler configs of `ray up` and KubeRay."""

import json

import pytest
import yaml

from jetray.runtime import autoscaler
from tests.cluster.programs import REPOSITORY_ROOT


@pytest.fixture(autouse=True)
def isolated_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("RAY_CLUSTER_NAME", raising=False)


def test_list_autoscaler_nodes_is_empty_without_config():
    assert autoscaler.list_autoscaler_nodes() == []


def test_list_autoscaler_nodes_prefers_gpu_nodes_under_max_workers(tmp_path):
    cpu_node = {"CPU": 16}
    gpu_node = {"CPU": 8, "GPU": 1}
    node_types = {
        "head": {"resources": {"CPU": 0}},
        "cpu": {"resources": cpu_node, "max_workers": 3},
        "gpu": {"resources": gpu_node, "max_workers": 2},
    }
    config = {"available_node_types": node_types, "head_node_type": "head", "max_workers": 4}
    (tmp_path / "ray_bootstrap_config.yaml").write_text(json.dumps(config))
    expected = [{"CPU": 0}, gpu_node, gpu_node, cpu_node, cpu_node]
    assert autoscaler.list_autoscaler_nodes() == expected


@pytest.mark.parametrize(
    ("is_autoscaling", "expected"), [(True, [(0, 0)] + [(4, 1)] * 8 + [(8, 0)] * 4), (False, [])]
)
def test_list_autoscaler_nodes_reads_group_limits_of_rayjob_yaml(
    tmp_path, monkeypatch, is_autoscaling, expected
):
    from ray.autoscaler._private.kuberay.node_provider import KubernetesHttpApiClient

    ray_job = yaml.safe_load((REPOSITORY_ROOT / "cluster/rayjob.yaml").read_text())
    spec = ray_job["spec"]["rayClusterSpec"]
    if not is_autoscaling:
        spec["enableInTreeAutoscaling"] = False
    metadata = {"name": "example", "namespace": "default"}
    responses = {"rayclusters/example": {"metadata": metadata, "spec": spec}}
    namespace_path = tmp_path / "namespace"
    namespace_path.write_text("default")
    monkeypatch.setattr(autoscaler, "_NAMESPACE_PATH", namespace_path)
    monkeypatch.setattr(KubernetesHttpApiClient, "get", lambda _, path: responses[path])
    monkeypatch.setenv("RAY_CLUSTER_NAME", "example")
    nodes = autoscaler.list_autoscaler_nodes()
    assert [(node.get("CPU", 0), node.get("GPU", 0)) for node in nodes] == expected
