"""The tag `jetray.key`, by which a job finds its MLflow runs.

Existing databases contain these keys. If a formula changes, a rerun duplicates their runs.
"""

import hashlib
import json
from dataclasses import asdict

import pytest

from jetray.config import load_study_config
from tests.tracking.mlflow_store import PARENT_TAG, create_client, get_root_run, list_runs
from tests.tracking.tracked_jobs import JOBS, track_study, track_sweep, write_report


def hash_json(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def compute_root_key(track_job, run_directory, directory_uri):
    """Return the key of a top-level run that was created when the job was at `directory_uri`."""
    if track_job is track_study:
        settings = asdict(load_study_config("demo"))
        del settings["resources"]
        return hash_json([directory_uri, settings, "tokens-key"])
    if track_job is track_sweep:
        return hash_json([directory_uri, "grid"])
    return hash_json([directory_uri, write_report(run_directory).name])


def compute_child_keys(track_job, root_id):
    if track_job is track_study:
        return [f"{root_id}-first-key", f"{root_id}-second-key"]
    if track_job is track_sweep:
        files = [{"uri": "/data/jets.root", "size": 100, "modified": 200, "label": None}]
        return [
            hash_json([root_id, "first-id", files]),
            hash_json([root_id, "second-id", "tokens-key"]),
        ]
    return []


@pytest.mark.parametrize("track_job", JOBS)
def test_logger_tags_new_runs_with_stable_keys(run_directory, track_job):
    track_job(run_directory)
    client = create_client(run_directory)
    expected_keys = [
        compute_root_key(track_job, run_directory, str(run_directory)),
        *compute_child_keys(track_job, get_root_run(client).info.run_id),
    ]
    runs = list_runs(client)
    assert sorted(run.data.tags["jetray.key"] for run in runs) == sorted(expected_keys)
    assert {run.data.tags["jetray.folder"] for run in runs} == {str(run_directory)}


@pytest.mark.parametrize("track_job", JOBS)
def test_logger_continues_existing_runs_of_moved_directory(run_directory, tmp_path, track_job):
    original_uri = str(tmp_path / "original")
    client = create_client(run_directory)
    artifact_location = (tmp_path / "original/mlflow-artifacts").as_uri()
    experiment_id = client.create_experiment("jetray", artifact_location)

    def create_killed_run(key, parent_tags):
        tags = {"jetray.key": key, "jetray.folder": original_uri, **parent_tags}
        run_id = client.create_run(experiment_id, tags=tags).info.run_id
        client.set_terminated(run_id, "KILLED")
        return run_id

    root_id = create_killed_run(compute_root_key(track_job, run_directory, original_uri), {})
    child_keys = compute_child_keys(track_job, root_id)
    child_ids = [create_killed_run(key, {PARENT_TAG: root_id}) for key in child_keys]
    track_job(run_directory)
    actual = {run.info.run_id: run.info.status for run in list_runs(client)}
    assert actual == dict.fromkeys([root_id, *child_ids], "FINISHED")
