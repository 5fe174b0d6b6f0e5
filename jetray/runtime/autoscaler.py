"""The nodes that a cluster's autoscaler may start, from its config. Ray has no API for that."""

import os
from pathlib import Path

import yaml

from jetray.runtime.allocation import NodeResources
from jetray.runtime.ray_compat import fetch_kuberay_autoscaling_config
from jetray.storage.directory import Json

_NAMESPACE_PATH = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_MAX_NODES_PER_TYPE = 1000  # KubeRay's default limit is 2³¹


def list_autoscaler_nodes() -> NodeResources:
    """Return the nodes of the cluster at its largest, or none if it has no autoscaler."""
    config = _load_autoscaler_config()
    return list_configured_nodes(config) if config else []


def list_configured_nodes(config: Json) -> NodeResources:
    """Return the head node, then the workers that `config` allows, with GPU nodes first."""
    node_types = config["available_node_types"]
    workers = [
        node_type.get("resources", {})
        for node_type in node_types.values()
        for _ in range(min(node_type.get("max_workers", 0), _MAX_NODES_PER_TYPE))
    ]
    workers.sort(key=lambda node: not node.get("GPU"))
    head = node_types[config["head_node_type"]].get("resources", {})
    return [head, *workers[: config.get("max_workers")]]


def _load_autoscaler_config() -> Json | None:
    """Return the config that `ray up` or KubeRay gives the head node."""
    bootstrap_path = Path.home() / "ray_bootstrap_config.yaml"
    if bootstrap_path.exists():
        return yaml.safe_load(bootstrap_path.read_bytes())
    cluster_name = os.environ.get("RAY_CLUSTER_NAME")
    if cluster_name and _NAMESPACE_PATH.exists():
        return fetch_kuberay_autoscaling_config(_NAMESPACE_PATH.read_text(), cluster_name)
    return None
