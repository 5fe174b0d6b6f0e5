"""Each use of Ray's private API, against the installed Ray.

Each test imports its private names itself, so that a renamed module fails only its own tests.
"""

import ast
import inspect
import threading
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock, create_autospec

import pytest
import ray
import yaml

from jetray.runtime import ray_compat
from tests.cluster.programs import REPOSITORY_ROOT

AGENT_PORT_PARAMETERS = (
    "dashboard_agent_listen_port",
    "metrics_agent_port",
    "runtime_env_agent_port",
)


@pytest.mark.ray
def test_head_node_resource_exists_on_head_node():
    (head_node,) = ray.nodes()
    assert head_node["Resources"][ray_compat.HEAD_NODE_RESOURCE] == 1


def test_extend_startup_timeouts_patches_and_restores_attributes():
    from ray._private import parameter, ray_constants, services

    def get_attributes():
        timeout_seconds = ray_constants.RAY_DASHBOARD_STARTUP_TIMEOUT_S
        return services.start_ray_process, parameter.RayParams, timeout_seconds

    expected = get_attributes()
    with ray_compat.extend_startup_timeouts(1234):
        assert ray_constants.RAY_DASHBOARD_STARTUP_TIMEOUT_S == 1234
        assert not set(get_attributes()) & set(expected)
    assert get_attributes() == expected
    with pytest.raises(KeyboardInterrupt), ray_compat.extend_startup_timeouts(1234):
        raise KeyboardInterrupt
    assert get_attributes() == expected


def test_extend_startup_timeouts_patches_names_that_ray_uses():
    from ray._private import services

    init_source = inspect.getsource(ray.init)
    assert "parameter.RayParams(" in init_source
    assert "start_ray_process(" in inspect.getsource(services.start_raylet)
    api_server_source = inspect.getsource(services.start_api_server)
    assert "ray_constants.RAY_DASHBOARD_STARTUP_TIMEOUT_S" in api_server_source
    with ray_compat.extend_startup_timeouts(1234) as init_options:
        (option_name,) = init_options
    assert f'kwargs.pop("{option_name}"' in init_source


def test_extend_startup_timeouts_assigns_distinct_agent_ports():
    from ray._private import parameter

    with ray_compat.extend_startup_timeouts(1234) as init_options:
        ray_params = parameter.RayParams()
    ports = {getattr(ray_params, name) for name in AGENT_PORT_PARAMETERS}
    ports.add(init_options["_metrics_export_port"])
    assert len(ports) == 4
    assert all(20_000 <= port < 30_000 for port in ports)


def test_extend_startup_timeouts_passes_listen_port_only_to_raylet(monkeypatch):
    from ray._private import parameter, ray_constants, services

    start_process = create_autospec(services.start_ray_process)
    monkeypatch.setattr(services, "start_ray_process", start_process)
    with ray_compat.extend_startup_timeouts(1234):
        port = parameter.RayParams().dashboard_agent_listen_port
        for process_type in ray_constants.PROCESS_TYPE_RAYLET, ray_constants.PROCESS_TYPE_MONITOR:
            services.start_ray_process(["program"], process_type, fate_share=False)
    commands = [call.args[0] for call in start_process.call_args_list]
    assert commands == [["program", f"--dashboard_agent_listen_port={port}"], ["program"]]
    assert b"dashboard_agent_listen_port" in Path(services.RAYLET_EXECUTABLE).read_bytes()


def test_limit_ray_data_replaces_and_restores_cluster_autoscaler():
    from ray.data._internal.cluster_autoscaler import ClusterAutoscaler
    from ray.data._internal.execution import streaming_executor

    assert "create_cluster_autoscaler(" in inspect.getsource(streaming_executor.StreamingExecutor)
    original_factory = streaming_executor.create_cluster_autoscaler
    cpu_limits = iter([3, 5])
    with ray_compat.limit_ray_data(lambda: next(cpu_limits)):
        autoscaler = streaming_executor.create_cluster_autoscaler(None, execution_id="example")
    assert streaming_executor.create_cluster_autoscaler is original_factory
    assert isinstance(autoscaler, ClusterAutoscaler)
    overridden_names = {name for name in vars(type(autoscaler)) if not name.startswith("_")}
    assert overridden_names == ClusterAutoscaler.__abstractmethods__
    assert [autoscaler.get_total_resources().cpu for _ in range(2)] == [3, 5]


def test_stop_new_data_executors_shuts_down_only_new_executors(monkeypatch):
    from ray.data._internal.execution.streaming_executor import StreamingExecutor

    test_ended = threading.Event()
    shutdown = create_autospec(StreamingExecutor.shutdown)
    monkeypatch.setattr(StreamingExecutor, "shutdown", shutdown)

    class IdleExecutor(StreamingExecutor):
        """An executor thread without a dataset, which needs no running Ray."""

        def __init__(self):
            threading.Thread.__init__(self)

        def __del__(self):
            pass

        def run(self):
            test_ended.wait()

    existing_executor = IdleExecutor()
    new_executor = IdleExecutor()
    try:
        existing_executor.start()
        with ray_compat.stop_new_data_executors():
            new_executor.start()
            threading.Thread(target=test_ended.wait).start()
            shutdown.assert_not_called()
    finally:
        test_ended.set()
    shutdown.assert_called_once_with(new_executor, force=True)


def test_bind_to_loopback_selects_loopback_address(monkeypatch):
    from ray._private import ray_constants, services, worker

    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setattr(worker, "_global_node", None)
    monkeypatch.setattr(services, "node_ip_address_from_perspective", lambda _: "external")
    assert ray.util.get_node_ip_address() == "external"
    ray_compat.bind_to_loopback()
    assert ray.util.get_node_ip_address() in {"127.0.0.1", "::1"}


def test_find_started_cluster_address_reads_address_from_ray_start(tmp_path, monkeypatch):
    from ray._private.utils import write_ray_address

    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))
    (tmp_path / "ray").mkdir()
    assert ray_compat.find_started_cluster_address() is None
    write_ray_address("127.0.0.1:1234")
    assert ray_compat.find_started_cluster_address() == "127.0.0.1:1234"


@pytest.fixture
def kubernetes_get(monkeypatch):
    """A mock of the `get` method of Ray's Kubernetes client."""
    from ray.autoscaler._private.kuberay.node_provider import KubernetesHttpApiClient

    get_resource = create_autospec(KubernetesHttpApiClient.get)
    monkeypatch.setattr(KubernetesHttpApiClient, "get", get_resource)
    return get_resource


def test_fetch_kuberay_autoscaling_config_derives_node_types(kubernetes_get):
    ray_job = yaml.safe_load((REPOSITORY_ROOT / "cluster/rayjob.yaml").read_text())
    spec = ray_job["spec"]["rayClusterSpec"]
    metadata = {"name": "example", "namespace": "default"}
    kubernetes_get.return_value = {"metadata": metadata, "spec": spec}
    config = ray_compat.fetch_kuberay_autoscaling_config("default", "example")
    client, path = kubernetes_get.call_args.args
    assert (client._namespace, path) == ("default", "rayclusters/example")
    actual = {name: entry["max_workers"] for name, entry in config["available_node_types"].items()}
    expected = {group["groupName"]: group["maxReplicas"] for group in spec["workerGroupSpecs"]}
    assert actual == {config["head_node_type"]: 0, **expected}


def test_fetch_kuberay_autoscaling_config_returns_none_without_permission(kubernetes_get):
    from requests import HTTPError

    kubernetes_get.side_effect = HTTPError("403 Forbidden")
    assert ray_compat.fetch_kuberay_autoscaling_config("default", "example") is None


def test_get_data_parallel_trainer_class_returns_base_of_torch_trainer():
    from ray.train.torch import TorchTrainer

    trainer_class = ray_compat.get_data_parallel_trainer_class()
    assert trainer_class in TorchTrainer.__bases__
    parameters = inspect.signature(trainer_class).parameters
    assert {"backend_config", "scaling_config", "run_config"} <= parameters.keys()


def test_is_worker_startup_timeout_detects_only_controller_timeout():
    from ray.train import ControllerError, WorkerGroupError
    from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError

    timeout_error = WorkerGroupStartupTimeoutError(num_workers=2)
    assert ray_compat.is_worker_startup_timeout(ControllerError(timeout_error))
    assert not ray_compat.is_worker_startup_timeout(ControllerError(TimeoutError()))
    assert not ray_compat.is_worker_startup_timeout(WorkerGroupError("failed", {0: timeout_error}))
    assert not ray_compat.is_worker_startup_timeout(None)


def test_list_wrapped_errors_unwraps_one_layer_of_each_wrapper():
    from ray.exceptions import RayTaskError
    from ray.train import ControllerError, WorkerGroupError
    from ray.train.v2._internal.exceptions import UserExceptionWithTraceback

    cause = ValueError("invalid value")
    # Without `ip`, Ray opens a socket to find this machine's address.
    task_error = RayTaskError("function", "traceback", cause, ip="127.0.0.1")
    user_error = UserExceptionWithTraceback(cause, "traceback")
    for wrapper in task_error, task_error.as_instanceof_cause(), user_error, ControllerError(cause):
        assert ray_compat.list_wrapped_errors(wrapper) == [cause]
    group_error = WorkerGroupError("failed", {0: user_error, 1: task_error})
    assert ray_compat.list_wrapped_errors(group_error) == [user_error, task_error]
    assert ray_compat.list_wrapped_errors(WorkerGroupError("failed", {})) == []
    assert ray_compat.list_wrapped_errors(cause) == []


def test_ping_actor_calls_method_that_ray_adds_to_every_actor():
    @ray.remote
    class EmptyActor:
        pass

    method_names = EmptyActor.__ray_metadata__.method_meta.methods
    handle = SimpleNamespace(**{name: Mock() for name in method_names})
    assert ray_compat.ping_actor(handle) is handle.__ray_ready__.remote.return_value


def list_private_ray_imports(source):
    """Return the dotted names in the import statements of `source` that are private to Ray."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and not node.level:
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return [name for name in names if is_private_ray_name(name)]


def is_private_ray_name(dotted_name):
    components = dotted_name.split(".")
    has_underscore = any(component.startswith("_") for component in components)
    return components[0] == "ray" and (has_underscore or components[1:3] == ["train", "v2"])


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import os, ray._private.services as services", ["ray._private.services"]),
        ("from ray import _raylet, tune", ["ray._raylet"]),
        ("def run():\n    from ray.data._internal import plan", ["ray.data._internal.plan"]),
        ("from ray.train import v2", ["ray.train.v2"]),
        ("from ray.train.v2.api import config", ["ray.train.v2.api.config"]),
        ("from ray.train import RunConfig\nimport _thread, numpy._core", []),
    ],
)
def test_list_private_ray_imports_detects_each_import_form(source, expected):
    assert list_private_ray_imports(source) == expected


def test_private_ray_imports_are_only_in_ray_compat():
    actual = [
        path.relative_to(REPOSITORY_ROOT).as_posix()
        for path in (REPOSITORY_ROOT / "jetray").rglob("*.py")
        if list_private_ray_imports(path.read_bytes())
    ]
    assert actual == ["jetray/runtime/ray_compat.py"]
