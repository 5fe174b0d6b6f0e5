"""`jetray ui`: its link, the reports that it serves, and its errors."""

import os

import pytest
import requests
from typer.testing import CliRunner

from jetray.cli import app
from jetray.storage.directory import Directory
from jetray.tracking.ui import serve_ui
from tests.cluster.programs import find_free_port
from tests.tracking.mlflow_store import (
    PARENT_TAG,
    create_client,
    get_experiment,
    list_runs,
    start_server,
)
from tests.tracking.tracked_jobs import JOBS, track_study


@pytest.mark.process
def test_ui_serves_reports_after_move(run_directory, tmp_path):
    for track_job in JOBS:
        track_job(run_directory, track_job.__name__)
    runs = list_runs(create_client(run_directory))
    root_ids = [run.info.run_id for run in runs if PARENT_TAG not in run.data.tags]
    moved_directory = run_directory.rename(tmp_path / "moved 50% #1?")
    with start_server("ui", moved_directory, tmp_path / "log") as link:
        url = f"{link.partition('/#')[0]}/get-artifact?path=report.html&run_uuid="
        responses = [requests.get(url + run_id, timeout=120) for run_id in root_ids]
    actual = {response.text: response.status_code for response in responses}
    assert actual == {track_job.__name__: 200 for track_job in JOBS}


def test_ui_links_to_experiment_with_latest_run(run_directory, monkeypatch, capsys):
    track_study(run_directory)
    client = create_client(run_directory)
    empty_id = client.create_experiment("empty", "file:///data/artifacts")
    monkeypatch.setattr(os, "execv", lambda *_: None)
    serve_ui(Directory(run_directory), 0)
    assert f"/#/experiments/{get_experiment(client).experiment_id}/runs?" in capsys.readouterr().err
    assert client.get_experiment(empty_id).artifact_location == "file:///data/artifacts"

    for experiment in client.search_experiments():
        client.delete_experiment(experiment.experiment_id)
    serve_ui(Directory(run_directory), 0)
    assert "/#/experiments?" in capsys.readouterr().err


def test_ui_rejects_corrupt_database(run_directory):
    database_path = run_directory / "mlflow.db"
    database_path.write_bytes(b"corrupt" * 100)
    result = CliRunner().invoke(app, ["ui", str(run_directory), f"--port={find_free_port()}"])
    assert result.exit_code == 1
    assert f"{database_path}: file is not a database" in result.stderr
