"""Ray's autoscaler, with the node provider that starts nodes on this machine."""

import json
import re
import signal
import subprocess
from collections import Counter
from contextlib import closing

import pytest

from tests.cluster.programs import wait_until
from tests.faults.cluster import HEAD_ADDRESS, Cluster, wait_for_job
from tests.platforms import STUBS, install_stub

pytestmark = [pytest.mark.process, pytest.mark.slow]

HEAD_NODE_ID = "f" * 51 + "00000"  # the id that FakeMultiNodeProvider expects
CPU_NODE_TYPES = {"cpu": {"CPU": 1}}
CPU_AND_GPU_NODE_TYPES = {"cpu": {"CPU": 1}, "gpu": {"CPU": 1, "GPU": 1}}


def build_autoscaling_config(resources_by_node_type):
    """Return a config that allows up to two workers of each node type."""
    from ray.autoscaler._private.kuberay.autoscaling_config import (
        _generate_legacy_autoscaling_config_fields,
    )

    node_types = {
        name: {
            "resources": resources | {"object_store_memory": 2**27},
            "node_config": {},
            "max_workers": 2,
        }
        for name, resources in resources_by_node_type.items()
    }
    node_types["ray.head.default"] = {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0}
    return {
        "cluster_name": "test",
        "provider": {
            "type": "external",  # Ray's wheel lacks the defaults of `fake_multinode`
            "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
            "gcs_address": HEAD_ADDRESS,
            "head_node_id": HEAD_NODE_ID,
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
            "launch_multiple": True,
        },
        "available_node_types": node_types,
        "head_node_type": "ray.head.default",
        "max_workers": 2 * len(resources_by_node_type),
        "idle_timeout_minutes": 0.3,
        "upscaling_speed": 10,
    } | _generate_legacy_autoscaling_config_fields()


@pytest.fixture
def start_cluster(s3, job_variables, mlflow_server, tmp_path):
    """A function that starts an autoscaling head. `install_stub` describes its `patches`."""

    def start_autoscaling_head(resources_by_node_type, patches=None):
        cluster.start_head(
            f"--autoscaling-config={cluster.home_directory}/ray_bootstrap_config.yaml",
            bootstrap_config=json.dumps(build_autoscaling_config(resources_by_node_type)),
            RAY_FAKE_CLUSTER="1",
            RAY_enable_autoscaler_v2="1",
            RAY_CLOUD_INSTANCE_ID=HEAD_NODE_ID,
            RAY_OVERRIDE_NODE_ID_FOR_TESTING=HEAD_NODE_ID,
            AUTOSCALER_UPDATE_INTERVAL_S="1",
            PYTHONPATH=install_stub(patches or {}, tmp_path)["PYTHONPATH"],
        )
        mlflow_server.wait_until_ready()
        return cluster

    with closing(Cluster(s3, job_variables)) as cluster:
        yield start_autoscaling_head


def count_live_workers(cluster):
    """Return the number of active or idle workers, by node type."""
    command = ["ray", "status", f"--address={HEAD_ADDRESS}"]
    status = subprocess.check_output(command, env=cluster.build_environment(), text=True)
    live_section = status.partition("Active:")[2].partition("Pending:")[0]
    worker_counts = Counter()  # active and idle nodes of one type are on separate lines
    for worker_count, node_type in re.findall(r"(\d+) (cpu|gpu)", live_section):
        worker_counts[node_type] += int(worker_count)
    return dict(worker_counts)


def record_worker_counts(cluster, run_directory, key_pattern):
    """Return a list that receives `count_live_workers` at the first write of `key_pattern`."""
    worker_counts = []
    run_directory.add_write_hook(
        key_pattern, lambda _: worker_counts.append(count_live_workers(cluster))
    )
    return worker_counts


def test_study_scales_up_from_zero_and_releases_nodes(start_cluster, run_directory, mlflow_server):
    cluster = start_cluster(CPU_NODE_TYPES)
    assert not count_live_workers(cluster)
    worker_counts = record_worker_counts(cluster, run_directory, "stages/classifier-.*weights")
    result = cluster.run_job("--out", run_directory.uri)
    assert result.succeeded
    assert "Nodes: 1 up and checked. The job may use 2 CPUs." in result.output
    assert worker_counts == [{"cpu": 2}]
    mlflow_server.assert_study_logged(run_directory)
    wait_until(lambda: not count_live_workers(cluster))


def test_gpu_nodes_start_only_for_training_and_stop_after_driver_is_killed(
    start_cluster, run_directory
):
    """The nodes declare a GPU that they lack, so a patch blocks their workers."""
    patches = {
        # Ray Data's autoscaler requests more CPUs once the present ones have been busy for 10 s.
        "jetray.runtime.data": """
            import time
            read_block = module._read_block
            def _read_block(*arguments):
                time.sleep(15)
                return read_block(*arguments)
            module._read_block = _read_block
        """,
        "jetray.density.gpu.devices": "import time; time.sleep(600)",
    }
    cluster = start_cluster(CPU_AND_GPU_NODE_TYPES, patches)
    worker_counts = record_worker_counts(cluster, run_directory, "stages/tokens-.*manifest.json")
    job = cluster.submit_job("--out", run_directory.uri)
    wait_until(
        lambda: worker_counts and count_live_workers(cluster).get("gpu") == 2, timeout_seconds=400
    )
    cluster.find_driver().send_signal(signal.SIGKILL)
    assert "The job may use 2 GPUs." in wait_for_job(job).output
    assert worker_counts == [{"cpu": 2}]
    # Ray Train's resource request expires after 180 s.
    wait_until(lambda: not count_live_workers(cluster), timeout_seconds=300)


@pytest.mark.parametrize("worker_count", ["null", "2"], ids=["one-node", "two-nodes"])
def test_study_reports_unusable_gpu_of_autoscaled_node(start_cluster, run_directory, worker_count):
    patches, cause = STUBS["old_driver"]
    cluster = start_cluster(CPU_AND_GPU_NODE_TYPES, {"torch": patches["torch"]})
    override = f"resources.workers={worker_count}"
    result = cluster.run_job("--out", run_directory.uri, "--set", override)
    assert not result.succeeded
    expected_pattern = f"Error: The GPU of the node head is unusable: .*{re.escape(cause)}"
    assert re.search(expected_pattern, result.output)
