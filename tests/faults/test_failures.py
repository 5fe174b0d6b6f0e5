"""Failures on a cluster. Each study must end with the same files as a baseline without failures."""

import re
import signal

import pytest

import jetray
from tests.faults.cluster import wait_for_job
from tests.faults.outputs import S3RunDirectory

pytestmark = [pytest.mark.process, pytest.mark.slow]

# The write at which each phase fails: its first uncommitted file, or a mid-epoch checkpoint.
TRIGGER_PATTERNS = {
    "tokenising": "stages/tokens-.*parquet",
    "training": "stages/density-.*/checkpoint-0*20.safetensors",
    "sampling": "stages/synthetic-train-.*parquet",
    "emd": "stages/emd-.*npy",
}


def run_baseline(cluster, name, *arguments):
    cluster.restore_workers()
    directory = S3RunDirectory(cluster.s3, f"s3://{cluster.s3.bucket}/runs/{name}")
    assert cluster.run_job("--out", directory.uri, *arguments).succeeded
    return directory


@pytest.fixture(scope="module")
def default_baseline(module_cluster, mlflow_server):
    mlflow_server.wait_until_ready()
    return run_baseline(module_cluster, "baseline")


@pytest.fixture
def assert_matches_baseline(run_directory, default_baseline, source_directory, mlflow_server):
    def assert_same_outputs(baseline=default_baseline):
        assert run_directory.compute_digests() == baseline.compute_digests()
        source_ids = sorted(jetray.read(source_directory).id)
        assert sorted(run_directory.read_jet_ids("tokens")) == source_ids
        synthetic_ids = sorted(set(baseline.read_jet_ids("synthetic")))
        assert sorted(run_directory.read_jet_ids("synthetic")) == synthetic_ids
        expected_tasks = baseline.read_json("results.json")["tasks"]
        assert run_directory.read_json("results.json")["tasks"] == expected_tasks
        mlflow_server.assert_study_logged(run_directory)

    return assert_same_outputs


def assert_resumed(run_directory):
    """Assert that no density checkpoint up to step 20, and no manifest, was written twice."""
    writes = run_directory.list_writes(r"stages/density-.*/checkpoint-\d+.safetensors")
    steps = [int(re.search(r"checkpoint-(\d+)", request.key)[1]) for request in writes]
    assert [step for step in steps if step <= 20] == [4, 8, 12, 13, 16, 20]
    assert not run_directory.count_repeated_writes("stages/.*manifest.json")


@pytest.mark.parametrize(
    ("phase", "expected_rewrite_count"),
    [("tokenising", 1), ("training", 0), ("sampling", 1), ("emd", 1)],
)
def test_study_survives_permanent_node_loss(
    cluster, run_directory, assert_matches_baseline, phase, expected_rewrite_count
):
    triggered = run_directory.add_write_hook(TRIGGER_PATTERNS[phase], cluster.kill_node)
    result = cluster.run_job("--out", run_directory.uri)
    assert triggered.is_set()
    assert result.succeeded
    assert len(cluster.nodes) == 2
    assert "Nodes: 1 left, 2 up" in result.output
    assert_matches_baseline()
    assert_resumed(run_directory)
    rewritten_keys = run_directory.count_repeated_writes("stages/.*(parquet|npy)")
    assert len(rewritten_keys) == expected_rewrite_count


def test_multi_node_training_waits_for_replacement_node(
    cluster, run_directory, assert_matches_baseline
):
    options = ["--set", "resources.workers=2"]
    baseline = run_baseline(cluster, "two-worker-baseline", *options)
    assert {network["workers"] for network in baseline.read_json("results.json")["networks"]} == {2}

    def replace_node(hostname):
        cluster.kill_node(hostname)
        cluster.add_workers(wait=False)

    triggered = run_directory.add_write_hook(TRIGGER_PATTERNS["training"], replace_node)
    assert cluster.run_job("--out", run_directory.uri, *options).succeeded
    assert triggered.is_set()
    assert_matches_baseline(baseline)
    assert_resumed(run_directory)


def test_multi_node_training_shrinks_without_replacement_node(cluster, run_directory):
    """The second job has only one network to train, so it starts that one on both workers."""
    arguments = ["--out", run_directory.uri, "--set", "classifier.training.batch_size=64"]
    checkpoint_pattern = "stages/source-classifier-.*/checkpoint-"
    assert cluster.run_job(*arguments).succeeded
    triggered = run_directory.add_write_hook(checkpoint_pattern, cluster.kill_node)
    assert cluster.run_job(*arguments, "--set", "controls.source_epochs=3").succeeded
    assert triggered.is_set()
    networks = run_directory.read_json("results.json")["networks"]
    (classifier,) = (network for network in networks if network["kind"].startswith("source"))
    assert classifier["workers"] == 1
    assert not run_directory.count_repeated_writes(checkpoint_pattern)


@pytest.mark.parametrize("phase", ["tokenising", "training", "sampling"])
def test_study_times_out_without_workers_and_resumes(
    cluster, run_directory, assert_matches_baseline, phase
):
    worker_hostnames = [hostname for hostname in cluster.nodes if hostname != "head"]

    def kill_workers(_):
        for hostname in worker_hostnames:
            cluster.kill_node(hostname)

    run_directory.add_write_hook(TRIGGER_PATTERNS[phase], kill_workers)
    result = cluster.run_job("--out", run_directory.uri, "--set", "resources.wait_minutes=0.1")
    assert not result.succeeded
    assert "Error: The job needs 1 more CPU, and no node has joined in 0.1 minutes" in result.output
    cluster.restore_workers()
    assert cluster.run_job("--out", run_directory.uri).succeeded
    assert_matches_baseline()
    assert_resumed(run_directory)


@pytest.mark.parametrize(
    ("signal_name", "phase"),
    [("SIGKILL", "training"), ("SIGKILL", "sampling"), ("SIGINT", "training")],
)
def test_study_resumes_after_signal_to_driver(
    cluster, run_directory, assert_matches_baseline, signal_name, phase
):
    def signal_driver(_):
        cluster.find_driver().send_signal(signal.Signals[signal_name])

    run_directory.add_write_hook(TRIGGER_PATTERNS[phase], signal_driver)
    result = cluster.run_job("--out", run_directory.uri)
    assert not result.succeeded
    has_interrupt_message = "Interrupted. Run the same command to resume." in result.output
    assert has_interrupt_message == (signal_name == "SIGINT")
    result = cluster.run_job("--out", run_directory.uri)
    assert result.succeeded
    assert "✓ Tokenising: already done" in result.output
    assert_matches_baseline()
    assert_resumed(run_directory)


def test_repair_recomputes_only_corrupt_and_missing_shards(
    cluster, s3, run_directory, assert_matches_baseline
):
    invalid_keys = []

    def invalidate_shards(_):
        keys = s3.list_keys(f"{run_directory.prefix}/stages/")
        for pattern in ("tokens-.*/test/top/.*parquet", "synthetic-train-.*/qcd/.*parquet"):
            invalid_keys.extend(key for key in keys if re.search(pattern, key))
        corrupt_key, missing_key = invalid_keys
        s3.write_object(corrupt_key, s3.read_object(corrupt_key).replace(b"PAR1", b"PAR2"))
        s3.delete_object(missing_key)

    run_directory.add_write_hook("stages/synthetic-test-.*manifest.json", invalidate_shards)
    result = cluster.run_job("--out", run_directory.uri)
    assert not result.succeeded
    corrupt_key, missing_key = invalid_keys
    assert f"Error: s3://{s3.bucket}/{corrupt_key} is corrupt" in result.output
    committed_keys = run_directory.list_committed_keys()

    assert cluster.run_job("--out", run_directory.uri).succeeded
    assert_matches_baseline()
    write_counts = run_directory.count_repeated_writes("stages/.*(parquet|weights.safetensors)")
    assert write_counts.keys() & committed_keys == {corrupt_key, missing_key}
    assert set(write_counts.values()) == {2}
    # When one scoring actor reads the corrupt shard, the other may be between a write and its
    # commit. The second job then repeats that one task.
    uncommitted_keys = write_counts.keys() - committed_keys
    assert len(uncommitted_keys) <= 1
    assert all("/stages/scores-" in key for key in uncommitted_keys)


def test_study_survives_mlflow_outage_and_rerun_logs_without_ray(
    cluster, run_directory, assert_matches_baseline, mlflow_server
):
    run_directory.add_write_hook(TRIGGER_PATTERNS["training"], lambda _: mlflow_server.close())
    try:
        result = cluster.run_job("--out", run_directory.uri)
    finally:
        mlflow_server.start_process()
        mlflow_server.wait_until_ready()
    assert result.succeeded
    assert "MLflow logging failed" in result.output
    result = cluster.run_job("--out", run_directory.uri)
    assert result.succeeded
    assert "Joining the Ray cluster" not in result.output
    assert_matches_baseline()


def test_lease_admits_one_of_two_concurrent_jobs(cluster, run_directory, assert_matches_baseline):
    jobs = [cluster.submit_job("--out", run_directory.uri) for _ in range(2)]
    rejected_result, admitted_result = sorted(map(wait_for_job, jobs))
    assert not rejected_result.succeeded
    assert admitted_result.succeeded
    assert "Error: Another jetray job is working" in rejected_result.output
    assert_matches_baseline()
    assert not run_directory.count_repeated_writes("stages/.*(parquet|npy|manifest.json)")
