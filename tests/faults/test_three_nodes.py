"""Jobs on a cluster of three nodes, and the configurations that its preflight check rejects."""

import re
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

import jetray
from tests.cluster.programs import wait_until
from tests.faults.cluster import JobResult, wait_for_job
from tests.faults.outputs import S3RunDirectory
from tests.taggers.modules import write_tagger

pytestmark = pytest.mark.process


class DefaultJob(NamedTuple):
    run_directory: S3RunDirectory
    result: JobResult
    concurrent_result: JobResult  # of the same command, submitted while the first job ran


@pytest.fixture(scope="module")
def default_job(module_cluster, s3, job_variables, mlflow_server):
    """A finished jobs/train_all.py without arguments. Only the head has its classifier's code."""
    module_cluster.restore_workers()
    mlflow_server.wait_until_ready()
    run_directory = S3RunDirectory(s3, job_variables["JETRAY_OUT"])
    architecture = write_tagger(module_cluster.root_directory / "head")
    config_path = Path(job_variables["JETRAY_CONFIG"])
    config_text = config_path.read_text()
    config_path.write_text(re.sub("architecture: .*", f"architecture: {architecture}", config_text))
    try:
        job = module_cluster.submit_job()
        wait_until(lambda: run_directory.list_writes("run.json") or job.poll() is not None)
        concurrent_result = module_cluster.run_job()
    finally:
        config_path.write_text(config_text)
    return DefaultJob(run_directory, wait_for_job(job), concurrent_result)


def test_default_job_runs_complete_study(default_job, s3, source_directory, mlflow_server):
    run_directory, result, _ = default_job
    assert result.succeeded
    assert "Nodes: 3 up and checked. The job may use 2 CPUs." in result.output
    assert "Classifier: my_tagger:Tagger(input_dim=9, num_classes=2, width=16)" in result.output
    assert f"Report: {run_directory.uri}/report.html" in result.output
    assert run_directory.read_file("report.html").startswith(b"<!")
    assert sorted(run_directory.read_jet_ids("tokens")) == sorted(jetray.read(source_directory).id)
    assert len(set(run_directory.read_jet_ids("synthetic"))) == 2 * (151 + 33 + 201)
    assert run_directory.read_json("results.json")["tasks"]["top"]["llr_on_source"]["auc"] > 0.9
    for suffix in ("weights.safetensors", r"\d\.parquet"):  # the driver writes curves.parquet
        writes = run_directory.list_writes(f".*{suffix}$")
        assert {request.client_name for request in writes} == {"worker1", "worker2"}
    mlflow_server.assert_study_logged(run_directory)
    hidden_keys = s3.list_keys(f"{run_directory.prefix}/.")
    hidden_file_keys = [key for key in hidden_keys if not key.endswith("/")]
    assert hidden_file_keys == [f"{run_directory.prefix}/.jetray-outputs.json"]


def test_workers_send_only_requests_that_their_role_allows(default_job, s3):
    accesses = {
        (request.method, request.key.split("/")[0])
        for request in s3.requests
        if request.client_name.startswith("worker")
    }
    object_accesses = {(method, prefix) for method, prefix in accesses if prefix}
    assert {method for method, prefix in object_accesses if prefix != "runs"} == {"GET", "HEAD"}
    assert {prefix for _, prefix in object_accesses} == {"data", "runs"}


def test_lease_rejects_second_job_on_same_directory(default_job):
    run_directory, _, result = default_job
    assert not result.succeeded
    expected_pattern = f"Error: Another jetray job is working in {run_directory.uri}: .* on head"
    assert re.search(expected_pattern, result.output)


def test_preflight_rejects_local_run_directory(cluster):
    result = cluster.run_job("--out", "runs/mine")
    assert not result.succeeded
    expected_pattern = r"node worker\d does not see the run directory .* a URI such as s3://"
    assert re.search(expected_pattern, result.output)


@pytest.mark.slow
def test_preflight_rejects_local_data(cluster, source_directory, run_directory):
    shutil.copytree(source_directory, cluster.root_directory / "head/data")
    result = cluster.run_job("--data", "data", "--out", run_directory.uri)
    assert not result.succeeded
    assert re.search(r"node worker\d does not see .*/data/.* give the data a URI", result.output)
    assert not run_directory.list_writes("stages/.*parquet")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module_path", "source_code", "expected_pattern"),
    [
        ("plots.py", "# modified", r"has jetray \w+ \(here: \w+\)\. Install the same"),
        ("runtime/preflight.py", "raise ImportError('old')", r"cannot run this jetray \(.*old"),
    ],
    ids=["modified", "unimportable"],
)
def test_preflight_rejects_node_with_different_jetray(
    cluster, run_directory, tmp_path, module_path, source_code, expected_pattern
):
    package_copy = shutil.copytree(Path(jetray.__file__).parent, tmp_path / "jetray")
    (package_copy / module_path).write_text(source_code)
    (hostname,) = cluster.add_workers(PYTHONPATH=str(tmp_path))
    try:
        result = cluster.run_job("--out", run_directory.uri)
    finally:
        cluster.kill_node(hostname)
    assert not result.succeeded
    assert re.search(f"Error: The node {hostname} {expected_pattern}", result.output)


@pytest.mark.slow
def test_sweep_survives_node_loss(cluster, run_directory):
    # The hook's argument does not identify the writer: a trial's workers use the head's access key.
    hostname = list(cluster.nodes)[-1]
    triggered = run_directory.add_write_hook(
        "stages/density-.*/checkpoint-", lambda _: cluster.kill_node(hostname)
    )
    options = ["--axis", "data.train_jets=40,101", "--measure", "limit"]
    assert cluster.run_job(*options, "--out", run_directory.uri, script="sweep").succeeded
    assert triggered.is_set()
    trials = run_directory.read_json("sweeps/tiny/results.json")["trials"]
    assert [trial["status"] for trial in trials] == ["finished", "finished"]


@pytest.mark.slow
def test_sweep_trains_user_modules_and_reports_their_failures(cluster, run_directory):
    """Each network has two ranks. The module `Failing` raises on rank 1 alone, after some steps."""
    write_tagger(cluster.root_directory / "head")
    options = [
        *("--axis", "classifier.architecture=my_tagger:Tagger,my_tagger:Failing"),
        # Trials that differ only in a cut share their network, which the sweep's driver trains.
        *("--axis", "analysis.min_pt=1,2", "--measure", "source", "--set", "resources.workers=2"),
    ]
    assert not cluster.run_job(*options, "--out", run_directory.uri, script="sweep").succeeded
    trials = run_directory.read_json("sweeps/tiny/results.json")["trials"]
    assert [trial["status"] for trial in trials] == ["finished", "finished", "failed", "failed"]
    assert trials[0]["tasks"]["top"]["classifier_on_source"]["auc"] > 0.8
    expected_pattern = r"module my_tagger:Failing .*my_tagger.py, line \d+\): ValueError: rank 1"
    assert re.search(expected_pattern, trials[2]["problem"])


@pytest.mark.slow
def test_exploration_survives_node_loss(cluster, run_directory, job_variables):
    triggered = run_directory.add_write_hook(r"stages/.*/0-0\.npz", cluster.kill_node)
    data_uri = job_variables["JETRAY_DATA"]
    assert cluster.run_job(data_uri, "--out", run_directory.uri, script="explore").succeeded
    assert triggered.is_set()
    assert run_directory.read_file("report.html").startswith(b"<!")
