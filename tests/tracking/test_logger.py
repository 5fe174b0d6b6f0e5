"""MLflow logging after deletions and copies, to a local database and to a server."""

import os
import shutil
import subprocess
import sys
import uuid

import pytest

from jetray.tracking.logger import MlflowLogger
from jetray.tracking.records import DESCRIPTION_TAG
from tests.tracking import tracked_jobs
from tests.tracking.mlflow_store import (
    PARENT_TAG,
    create_client,
    get_experiment,
    get_root_run,
    list_runs,
    start_server,
)
from tests.tracking.tracked_jobs import (
    AUC,
    HISTORY,
    JOBS,
    JOBS_WITH_CHILDREN,
    track_exploration,
    track_study,
)

FAILURE_WARNING = "MLflow logging failed"


@pytest.fixture(scope="module")
def server_link(tmp_path_factory):
    directory = tmp_path_factory.mktemp("server")
    with start_server("mlflow-server", directory / "records", directory / "log") as link:
        yield link


@pytest.fixture(params=["local", pytest.param("server", marks=pytest.mark.process)])
def client(request, run_directory, monkeypatch):
    if request.param == "server":
        link = request.getfixturevalue("server_link")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", link.partition("/#")[0])
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", uuid.uuid4().hex)
    return create_client(run_directory)


def assert_job_is_logged(client, track_job, suffix=""):
    root = get_root_run(client, suffix)
    assert root.info.status == "FINISHED"
    assert [file.path for file in client.list_artifacts(root.info.run_id)] == ["report.html"]
    if track_job is track_exploration:
        assert root.data.metrics["medoids.cost"] == 4.0
        return
    is_study = track_job is track_study
    assert root.data.metrics == ({"top.auc": AUC} if is_study else {"trials": 2})
    runs = list_runs(client, suffix)
    assert "RUNNING" not in {run.info.status for run in runs}
    children = [run.info for run in runs if run.data.tags.get(PARENT_TAG) == root.info.run_id]
    actual = sorted((child.run_name, child.status) for child in children)
    assert actual == [("first", "FINISHED"), ("second", "FINISHED")]
    metric_name = "val_loss" if is_study else "density.val_loss"
    for child in children:
        history = client.get_metric_history(child.run_id, metric_name)
        assert [point.value for point in history] == [3.0, 2.0]


@pytest.mark.parametrize("track_job", JOBS)
def test_logger_replaces_experiment_deleted_between_jobs(client, run_directory, track_job, capsys):
    track_job(run_directory)
    deleted_id = get_experiment(client).experiment_id
    client.delete_experiment(deleted_id)
    track_job(run_directory)
    assert_job_is_logged(client, track_job, " (2)")
    assert " (2)' instead" in capsys.readouterr().err
    assert get_experiment(client).lifecycle_stage == "deleted"

    client.delete_experiment(get_experiment(client, " (2)").experiment_id)
    track_job(run_directory)
    assert_job_is_logged(client, track_job, " (3)")
    client.restore_experiment(deleted_id)
    assert_job_is_logged(client, track_job)


@pytest.mark.parametrize("track_job", JOBS_WITH_CHILDREN)
def test_logger_replaces_experiment_deleted_during_job(client, run_directory, track_job, capsys):
    def delete_experiment():
        client.delete_experiment(get_experiment(client).experiment_id)

    track_job(run_directory, during_job=delete_experiment)
    assert_job_is_logged(client, track_job, " (2)")
    assert FAILURE_WARNING not in capsys.readouterr().err


@pytest.mark.parametrize("is_during_job", [False, True])
@pytest.mark.parametrize("run_name", ["root", "first", "second"])
@pytest.mark.parametrize("track_job", JOBS_WITH_CHILDREN)
def test_logger_replaces_deleted_run(
    client, run_directory, track_job, run_name, is_during_job, capsys
):
    deleted_ids = []

    def delete_run():
        runs_by_name = {run.info.run_name: run for run in list_runs(client)}
        runs_by_name["root"] = get_root_run(client)
        deleted_ids.append(runs_by_name[run_name].info.run_id)
        client.delete_run(deleted_ids[0])

    if is_during_job:
        track_job(run_directory, during_job=delete_run)
    else:
        track_job(run_directory)
        delete_run()
        track_job(run_directory)
    assert_job_is_logged(client, track_job)
    assert client.get_run(deleted_ids[0]).info.lifecycle_stage == "deleted"
    assert FAILURE_WARNING not in capsys.readouterr().err


@pytest.mark.parametrize("client", ["local"], indirect=True)
def test_logger_recreates_permanently_deleted_experiment(client, run_directory):
    def purge_experiment():
        experiment_id = get_experiment(client).experiment_id
        client.delete_experiment(experiment_id)
        command = [sys.executable, "-m", "mlflow", "gc", "--experiment-ids", experiment_id]
        command += ["--backend-store-uri", client.tracking_uri]
        environment = os.environ | {"MLFLOW_TRACKING_URI": client.tracking_uri}
        subprocess.run(command, env=environment, cwd=run_directory, check=True)

    track_study(run_directory, during_job=purge_experiment)
    assert_job_is_logged(client, track_study)


@pytest.mark.parametrize("track_job", JOBS)
def test_logger_does_not_open_database_for_unchanged_job(run_directory, track_job, monkeypatch):
    monkeypatch.setattr(tracked_jobs, "HISTORY", HISTORY[:1])  # every network is finished
    track_job(run_directory)
    monkeypatch.setattr(
        MlflowLogger, "client", property(lambda _: pytest.fail("MLflow was loaded"))
    )
    track_job(run_directory)


@pytest.mark.parametrize("track_job", JOBS)
def test_logger_reuses_runs_in_copied_directory(run_directory, tmp_path, track_job):
    track_job(run_directory)
    expected_ids = {run.info.run_id for run in list_runs(create_client(run_directory))}
    copied_directory = shutil.copytree(run_directory, tmp_path / "copy")
    track_job(copied_directory)
    runs = list_runs(create_client(copied_directory))
    assert {run.info.run_id for run in runs} == expected_ids
    for run in runs:
        assert run.info.artifact_uri.startswith(f"{copied_directory.as_uri()}/mlflow-artifacts/")


def test_logger_keeps_edited_description_of_finished_exploration(run_directory):
    track_exploration(run_directory)
    client = create_client(run_directory)
    client.set_tag(get_root_run(client).info.run_id, DESCRIPTION_TAG, "my notes")
    track_exploration(run_directory)
    assert get_root_run(client).data.tags[DESCRIPTION_TAG] == "my notes"


def test_logger_does_not_write_to_original_of_copied_directory(run_directory, tmp_path):
    track_study(run_directory, "original")
    copied_directory = shutil.copytree(run_directory, tmp_path / "copy")
    track_study(copied_directory, "changed")
    for directory, expected in (run_directory, "original"), (copied_directory, "changed"):
        report_paths = (directory / "mlflow-artifacts").rglob("report.html")
        assert [path.read_text() for path in report_paths] == [expected]


@pytest.mark.process
def test_mlflow_server_links_to_experiment_of_jobs(server_link, run_directory, monkeypatch):
    server_url, _, page = server_link.partition("/#")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server_url)
    track_study(run_directory)
    root = get_root_run(create_client(run_directory))
    assert root.info.experiment_id == "1"  # docs/aws.md links to it
    assert page == "/experiments/1/runs?workflowType=machine_learning"
    assert root.info.artifact_uri == f"mlflow-artifacts:/1/{root.info.run_id}/artifacts"
