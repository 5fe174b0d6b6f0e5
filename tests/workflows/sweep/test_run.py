"""Sweeps on Ray Tune: one that is killed and resumed, and one in a finished study's directory."""

import json
import re
import shutil
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score

from jetray.config import load_study_config
from jetray.errors import JetrayError
from jetray.runtime.errors import translate_ray_errors
from jetray.storage.directory import Directory
from jetray.workflows.sweep.loader import load_sweep
from jetray.workflows.sweep.run import run_sweep
from tests.sources import TINY_STUDY, format_set_options
from tests.workflows.network import find_external_calls, get_isolation_prefix, get_tracing_prefix
from tests.workflows.runs import STUDY_OVERRIDES, list_mlflow_runs

SWEEP_COMMAND = [sys.executable, str(Path(__file__).parents[3] / "jobs/sweep.py")]
# No jet passes the third trial's cut. That trial shares its density with the second, so the density
# is trained before any trial starts, and the second trial finishes before the first.
CONFIG = """
sweep:
  - {measure: optimum, axes: {data.train_jets: [40, 101]}}
  - {measure: optimum, axes: {data.train_jets: 101, analysis.min_pt: 1e6}}
"""
PARENT_TAG = "mlflow.parentRunId"


class ResumedSweep(NamedTuple):
    run_directory: Path
    manifest_times_at_kill: dict[str, int]
    mlflow_runs_at_kill: list
    rerun: subprocess.CompletedProcess


def get_manifest_times(run_directory):
    """Return the modification time of each finished stage's manifest, by stage name."""
    paths = run_directory.glob("stages/*/manifest.json")
    return {path.parent.name: path.stat().st_mtime_ns for path in paths}


def kill_process_tree(root_process):
    processes = [root_process, *root_process.children(recursive=True)]
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(processes, timeout=5)


def read_test_scores(stage_directory, class_name):
    records = json.loads((stage_directory / "manifest.json").read_text())["files"]
    file_names = {
        record["facts"]["jet_class"]: record["name"]
        for record in records
        if record["facts"]["split"] == "test"
    }
    return pq.read_table(stage_directory / file_names[class_name]).to_pandas()


@pytest.fixture(scope="module")
def resumed_sweep(source_directory, tmp_path_factory):
    """A sweep that is killed when its first trial has finished, and then run again."""
    directory = tmp_path_factory.mktemp("killed")
    (directory / "mine.yaml").write_text(CONFIG)
    run_directory = directory / "runs/mine"
    log_path = directory / "log"
    options = format_set_options([*TINY_STUDY, "resources.device=cpu"])
    command = [*SWEEP_COMMAND, "mine.yaml", "--data", str(source_directory), *options]
    with (
        log_path.open("w") as stderr,
        psutil.Popen([*get_isolation_prefix(), *command], cwd=directory, stderr=stderr) as process,
    ):
        while "✓ grid 1" not in log_path.read_text():
            assert process.poll() is None, log_path.read_text()
            time.sleep(0.1)
        kill_process_tree(process)
    manifest_times = get_manifest_times(run_directory)
    _, mlflow_runs = list_mlflow_runs(run_directory)
    traced_command = [*get_tracing_prefix(run_directory / "trace"), *command]
    rerun = subprocess.run(traced_command, cwd=directory, capture_output=True, text=True)
    return ResumedSweep(run_directory, manifest_times, mlflow_runs, rerun)


@pytest.mark.process
@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_local_sweep_uses_only_loopback(resumed_sweep):
    assert not find_external_calls(resumed_sweep.run_directory / "trace")


@pytest.mark.process
def test_resumed_sweep_repeats_no_stage(resumed_sweep):
    run_directory, times_at_kill, _, rerun = resumed_sweep
    assert sum(name.startswith("measure-optimum") for name in times_at_kill) == 1
    assert "✓ 1 of 3 trials: already done" in rerun.stderr
    assert re.findall("✓ (grid.*)", rerun.stderr) == ["grid 1: data.train_jets=40"]
    final_times = get_manifest_times(run_directory)
    assert times_at_kill.items() <= final_times.items()
    stage_counts = Counter(name.rpartition("-")[0] for name in final_times)
    assert stage_counts == {
        **dict.fromkeys(("duplicates", "tokens", "sweep-report"), 1),
        **dict.fromkeys(("density", "synthetic-test", "scores"), 2),
        **dict.fromkeys(("measure-loss", "measure-optimum"), 2),
    }
    assert not [*run_directory.glob(".jetray-scratch"), *run_directory.glob(".lease*")]


@pytest.mark.process
def test_resumed_sweep_has_one_mlflow_run_per_trial(resumed_sweep):
    client, runs = list_mlflow_runs(resumed_sweep.run_directory)
    runs_at_kill = resumed_sweep.mlflow_runs_at_kill
    assert len(runs_at_kill) >= 2
    assert {run.info.run_id for run in runs_at_kill} <= {run.info.run_id for run in runs}
    (parent,) = (run for run in runs if PARENT_TAG not in run.data.tags)
    children = [run for run in runs if run.data.tags.get(PARENT_TAG) == parent.info.run_id]
    actual = sorted((run.data.params["data.train_jets"], run.info.status) for run in children)
    assert actual == [("101", "FAILED"), ("101", "FINISHED"), ("40", "FINISHED")]
    assert len(runs) == 4
    assert parent.info.status == "FINISHED"
    first, second = (run for run in children if run.info.status == "FINISHED")
    assert first.data.metrics.keys() >= {"top.optimum.auc", "density.loss", "density.val_loss"}
    assert first.data.params.keys() == second.data.params.keys()
    for child in children:
        history = client.get_metric_history(child.info.run_id, "density.val_loss")
        steps = [metric.step for metric in history]
        assert len(steps) == len(set(steps)) == 2


@pytest.mark.process
def test_sweep_reports_failed_trial_and_finishes_others(resumed_sweep):
    rerun = resumed_sweep.rerun
    sweep_directory = resumed_sweep.run_directory / "sweeps/mine"
    assert rerun.returncode == 1
    assert rerun.stderr.splitlines()[-1].startswith("Error: 1 of 3 trials failed")
    assert "Traceback" not in rerun.stderr
    table = pq.read_table(sweep_directory / "trials.parquet").to_pydict()
    assert table["status"] == ["finished", "finished", "failed"]
    for text in (table["problem"][2], rerun.stdout, (sweep_directory / "report.html").read_text()):
        assert "The analysis windows keep 0 of" in text


@pytest.mark.process
def test_trial_metrics_match_scores_of_shared_test_jets(resumed_sweep):
    run_directory = resumed_sweep.run_directory
    rows = pq.read_table(run_directory / "sweeps/mine/trials.parquet").to_pylist()[:2]
    assert [row["density_jets"] for row in rows] == [40, 101]
    expected = []
    jet_ids_by_trial = []
    for stage_directory in run_directory.glob("stages/scores-*"):
        top, qcd = (read_test_scores(stage_directory, name) for name in ("top", "qcd"))
        llr = np.concatenate([jets.log_prob_top - jets.log_prob_qcd for jets in (top, qcd)])
        auc = roc_auc_score(np.arange(len(llr)) < len(top), llr)
        loss = -(top.log_prob_top.mean() + qcd.log_prob_qcd.mean()) / 2
        expected.append((loss, auc))
        jet_ids_by_trial.append([*top.id, *qcd.id])
    assert jet_ids_by_trial[0] == jet_ids_by_trial[1]
    actual = sorted((row["density_loss"], row["llr_on_source_auc"]) for row in rows)
    assert np.array(actual) == pytest.approx(np.array(sorted(expected)))


def test_translate_ray_errors_unwraps_worker_group_error(tmp_path):
    from ray.train import WorkerGroupError

    with (
        pytest.raises(JetrayError, match="failed with MemoryError"),
        translate_ray_errors(tmp_path),
    ):
        raise WorkerGroupError("training failed", {0: MemoryError()})


@pytest.mark.ray
def test_run_sweep_reuses_study_stages_and_extends_axis(source_directory, study_copy):
    config_path = study_copy.parent / "points.yaml"
    config_path.write_text("seed: 0")

    def load_working_point_sweep(values):
        axes = [f"analysis.working_points={values}"]
        files = [str(source_directory)]
        return load_sweep(str(config_path), STUDY_OVERRIDES, axes, ["verdict"], files)

    study_results_json = (study_copy / "results.json").read_bytes()
    study_task = json.loads(study_results_json)["tasks"]["top"]
    times_after_study = get_manifest_times(study_copy)

    results = run_sweep(load_working_point_sweep("[[]]"), Directory(study_copy))
    times_after_sweep = get_manifest_times(study_copy)
    new_stage_names = times_after_sweep.keys() - times_after_study.keys()
    assert all(name.startswith(("measure-", "sweep-")) for name in new_stage_names)
    (trial,) = results["trials"]
    assert trial["tasks"]["top"]["verdict"] == study_task["verdict"]
    assert trial["tasks"]["top"]["limit"] == study_task["limit"]
    assert (study_copy / "results.json").read_bytes() == study_results_json
    # In the trial's results, the verdict measure overwrites these curves with those of the study.
    curves_by_measure = {"optimum": ("optimum", "llr_on_source"), "gap": ("classifier", "gap")}
    for measure_name, curve_names in curves_by_measure.items():
        (path,) = study_copy.glob(f"stages/measure-{measure_name}-*/measure.json")
        measured_task = json.loads(path.read_text())["tasks"]["top"]
        for curve_name in curve_names:
            study_task[curve_name].pop("to_limit", None)
            assert study_task[curve_name].items() <= measured_task[curve_name].items()

    extended_sweep = load_working_point_sweep("[[], [0.7]]")
    results = run_sweep(extended_sweep, Directory(study_copy))
    assert times_after_sweep.items() <= get_manifest_times(study_copy).items()
    optima = [trial["tasks"]["top"]["optimum"] for trial in results["trials"]]
    assert ["r70" in optimum for optimum in optima] == [False, True]
    _, mlflow_runs = list_mlflow_runs(study_copy)
    assert sum("points" in run.info.run_name for run in mlflow_runs) == 3
    new_trial = extended_sweep.trials[1]
    trial_config_path = study_copy / f"sweeps/points/trials/{new_trial.id}.yaml"
    assert load_study_config(str(trial_config_path)) == new_trial.study
