"""Repeating a finished exploration, and resuming an interrupted one."""

import pytest
from typer.testing import CliRunner

import jetray
from jetray.cli import app
from jetray.config import load_explore_config
from jetray.runtime.session import Session
from jetray.storage.directory import Directory
from jetray.tracking import ui
from jetray.workflows.explore import distances
from tests.workflows.explore.helpers import OVERRIDES, read_columns, read_results
from tests.workflows.runs import list_mlflow_runs


@pytest.mark.ray
def test_explore_reruns_without_ray_and_logs_one_mlflow_run(
    exploration_directory, source_path, monkeypatch, capsys
):
    expected_html = (exploration_directory / "report.html").read_bytes()
    expected_ids = read_columns(exploration_directory)["id"].tolist()
    (exploration_directory / "jets.parquet").unlink()
    monkeypatch.delattr(Session, "start")
    monkeypatch.setenv("JETRAY_DATA", str(source_path))
    monkeypatch.setenv("JETRAY_OUT", str(exploration_directory))
    result = CliRunner().invoke(app, ["explore", *(f"--set={override}" for override in OVERRIDES)])
    assert result.stdout.endswith(f"Report: {exploration_directory}/report.html\n")
    assert (exploration_directory / "report.html").read_bytes() == expected_html
    assert read_columns(exploration_directory)["id"].tolist() == expected_ids

    client, (mlflow_run,) = list_mlflow_runs(exploration_directory)
    results = read_results(exploration_directory)
    run_id = mlflow_run.info.run_id
    assert mlflow_run.info.status == "FINISHED"
    assert mlflow_run.data.params["prepare.pt"] == "400.0"
    assert mlflow_run.data.metrics["medoids.cost"] == results["medoids"]["cost"]
    history = client.get_metric_history(run_id, "dimension.dimensions")
    assert [metric.value for metric in history] == results["dimension"]["all"]["dimensions"]
    assert "report.html" in [artifact.path for artifact in client.list_artifacts(run_id)]

    ui_arguments = []
    monkeypatch.setattr(ui.os, "execv", lambda _, arguments: ui_arguments.extend(arguments))
    ui.serve_ui(Directory(exploration_directory), 0)
    assert f"/#/experiments/{mlflow_run.info.experiment_id}/runs?" in capsys.readouterr().err
    assert any(argument.endswith("/mlflow.db") for argument in ui_arguments)

    actual_config = load_explore_config(str(exploration_directory / "config.yaml"))
    assert actual_config == load_explore_config("default", OVERRIDES, [str(source_path)])


@pytest.mark.ray
def test_explore_resumes_to_identical_results(
    exploration_directory, source_path, without_figures, output_directory, monkeypatch
):
    solve_tile = distances._solve_tile
    started_tiles = []

    def interrupt_fourth_tile(stage, space, reference, tile):
        started_tiles.append(tile)
        if len(started_tiles) == 4:
            raise KeyboardInterrupt
        return solve_tile(stage, space, reference, tile)

    monkeypatch.setattr(distances, "_solve_tile", interrupt_fourth_tile)
    expected = read_results(exploration_directory)
    with pytest.raises(KeyboardInterrupt):
        jetray.explore(source_path, output_directory, changes=OVERRIDES)
    assert jetray.explore(source_path, output_directory, changes=OVERRIDES) == expected
    assert len(started_tiles) == len(set(started_tiles)) + 1  # only the fourth was repeated

    overrides = [*OVERRIDES, "histogram.observable=pt"]
    actual = jetray.explore(source_path, output_directory, changes=overrides)
    assert len(started_tiles) == len(set(started_tiles)) + 1
    assert "pt" in read_columns(output_directory)
    assert actual["medoids"] == expected["medoids"]
