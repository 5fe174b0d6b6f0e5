"""Running a study in an existing run directory: cached stages, changed configs, and failures."""

import re
import shutil

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import jetray
from jetray.runtime import session
from jetray.workflows.study.training import driver
from tests.imports import list_imported_modules
from tests.networks import make_tokens
from tests.sources import format_set_options
from tests.workflows.runs import (
    STUDY_OVERRIDES,
    list_mlflow_runs,
    make_instrumented_train_loop,
    read_recorded_batches,
    read_stage_names,
    read_stage_table,
    run_tiny_study,
)

pytestmark = pytest.mark.ray

# The study's MLflow run has no loss curve, and each of its six networks has two validations.
EXPECTED_VAL_LOSS_COUNTS = [0, 2, 2, 2, 2, 2, 2]
SLOW_MODULES = {"matplotlib", "mlflow", "numba", "ray", "scipy.stats", "torch", "uproot"}


def count_val_losses(client, runs):
    return sorted(len(client.get_metric_history(run.info.run_id, "val_loss")) for run in runs)


def collect_stage_names(run_directory):
    return {name for names in read_stage_names(run_directory).values() for name in names}


def read_result_bytes(run_directory):
    return (run_directory / "results.json").read_bytes()


def test_changed_analysis_needs_no_training(
    study_directory, source_directory, study_copy, monkeypatch
):
    monkeypatch.setattr(driver, "_start_run", lambda *_: pytest.fail("Training was started."))
    overrides = ["analysis.min_pt=200", "analysis.max_mass=90", "analysis.working_points=80%"]
    task = run_tiny_study(source_directory, study_copy, *overrides)["tasks"]["top"]

    synthetic = read_stage_table(study_directory, "synthetic", 2)
    jets = jetray.load_model(study_directory).binning.decode(make_tokens(synthetic["cells"]))
    mask = (jets.pt >= 200) & (jets.mass < 90)
    is_top = np.repeat([False, True], 201)
    llr = np.subtract(synthetic["log_prob_top"], synthetic["log_prob_qcd"])
    assert 10 < task["optimum"]["signal_jets"] == (mask & is_top).sum() < 190
    assert task["optimum"]["auc"] == pytest.approx(roc_auc_score(is_top[mask], llr[mask]))
    assert "r80" in task["classifier_on_source"]
    assert "pT ≥ 200 GeV, mass &lt; 90 GeV" in (study_copy / "report.html").read_text()
    with pytest.raises(jetray.JetrayError, match="The analysis windows keep 0 of the"):
        run_tiny_study(source_directory, study_copy, "analysis.min_mass=9000")


def test_rerun_needs_no_ray_and_changes_no_output(study_directory, source_directory, monkeypatch):
    monkeypatch.setattr(session, "open_ray_session", lambda *_: pytest.fail("Ray was started."))
    expected = read_result_bytes(study_directory)
    run_tiny_study(source_directory, study_directory)
    assert read_result_bytes(study_directory) == expected
    assert count_val_losses(*list_mlflow_runs(study_directory)) == EXPECTED_VAL_LOSS_COUNTS


def test_rerun_imports_no_slow_module(study_directory, source_directory):
    # Other tests have opened the MLflow database, which invalidates the sync cache.
    run_tiny_study(source_directory, study_directory)
    arguments = ["run", "demo", "--data", source_directory, "--out", study_directory]
    modules = list_imported_modules(*arguments, *format_set_options(STUDY_OVERRIDES))
    assert not modules & SLOW_MODULES


def test_rerun_logs_finished_study_to_new_experiment(source_directory, study_copy, monkeypatch):
    run_tiny_study(source_directory, study_copy)
    _, initial_runs = list_mlflow_runs(study_copy)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "other")
    run_tiny_study(source_directory, study_copy)
    _, runs = list_mlflow_runs(study_copy)
    assert len(runs) == len(initial_runs) + 7


def test_changed_key_recomputes_only_dependent_stages(
    study_directory, source_directory, study_copy
):
    overrides = ["synthetic.test_jets=301", "resources.workers=1", "resources.actors=1"]
    run_tiny_study(source_directory, study_copy, *overrides)

    new_names = collect_stage_names(study_copy) - collect_stage_names(study_directory)
    assert sorted(name.rpartition("-")[0] for name in new_names) == [
        "emd",
        "evaluation",
        "limit",
        "report",
        "scores",
        "scores",
        "scores",
        "synthetic-test",
        "two-sample",
    ]
    # A larger sample starts with a smaller one, for any number of actors.
    actual = read_stage_table(study_copy, "synthetic", 2, "test/top")["cells"][:201]
    assert actual == read_stage_table(study_directory, "synthetic", 2, "test/top")["cells"]


@pytest.mark.slow
def test_training_resumes_after_worker_crash_with_identical_weights(
    study_directory, source_directory, study_copy, tmp_path, monkeypatch
):
    (stage_name,) = read_stage_names(study_directory)["densities"]
    shutil.rmtree(study_copy / "stages" / stage_name)
    train_loop = make_instrumented_train_loop(tmp_path, crash_step=16)
    monkeypatch.setattr(driver, "run_train_loop", train_loop)

    run_tiny_study(source_directory, study_copy)

    actual_steps = [step for step, _ in read_recorded_batches(tmp_path, "density", rank=0)]
    assert actual_steps == [*range(16), *range(13, 26)]
    for file_name in ("weights.safetensors", "step-13.safetensors"):
        path = f"stages/{stage_name}/{file_name}"
        assert (study_copy / path).read_bytes() == (study_directory / path).read_bytes()


def test_study_rejects_more_workers_than_cluster_capacity(
    study_directory, source_directory, study_copy
):
    error_pattern = r"resources\.workers is 9999, but the cluster has capacity"
    with pytest.raises(jetray.JetrayError, match=error_pattern):
        run_tiny_study(source_directory, study_copy, "resources.workers=9999", "seed=1")
    assert read_stage_names(study_copy) == read_stage_names(study_directory)
    assert read_result_bytes(study_copy) == read_result_bytes(study_directory)


def test_study_reports_corrupt_shard_and_rerun_repairs_it(
    study_directory, source_directory, study_copy
):
    stage_names = read_stage_names(study_directory)
    (shard_path,) = (study_copy / "stages" / stage_names["synthetic"][0] / "train/top").iterdir()
    original_content = shard_path.read_bytes()
    shard_path.write_bytes(original_content[:-9])
    classifier_directory = study_copy / "stages" / stage_names["classifiers"][0]
    shutil.rmtree(classifier_directory)
    message = f"While training the classifier (qcd, top): {shard_path} is corrupt. To repair it"
    with pytest.raises(jetray.JetrayError, match=f"^{re.escape(message)}"):
        run_tiny_study(source_directory, study_copy)
    mtimes = {path: path.stat().st_mtime_ns for path in study_copy.glob("stages/**/*.parquet")}

    run_tiny_study(source_directory, study_copy)

    assert [path for path in mtimes if path.stat().st_mtime_ns != mtimes[path]] == [shard_path]
    assert shard_path.read_bytes() == original_content
    assert (classifier_directory / "weights.safetensors").exists()
    assert read_result_bytes(study_copy) == read_result_bytes(study_directory)


def test_study_finishes_without_mlflow_and_rerun_logs_it(source_directory, study_copy, monkeypatch):
    for file_name in ("report.html", "mlflow.db"):
        (study_copy / file_name).unlink()
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", "unknown://store")
        assert "top" in run_tiny_study(source_directory, study_copy)["tasks"]
    assert (study_copy / "report.html").exists()

    run_tiny_study(source_directory, study_copy)

    client, runs = list_mlflow_runs(study_copy)
    assert count_val_losses(client, runs) == EXPECTED_VAL_LOSS_COUNTS
    assert {run.info.status for run in runs} == {"FINISHED"}
