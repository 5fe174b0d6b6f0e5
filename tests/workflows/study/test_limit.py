"""The matched classifiers and the limit, with a stored run's densities and no Ray."""

import shutil
from contextlib import contextmanager

import numpy as np
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score

import jetray
from jetray.config import load_study_config
from jetray.density.inference.scoring import compute_logits
from jetray.report.study import page as study_page
from jetray.report.sweep import page as sweep_page
from jetray.runtime.session import Session
from jetray.stats.results import StudyResults
from jetray.stats.scaling.results import SweepResults
from jetray.storage.directory import Directory
from jetray.taggers.loading import load_network
from jetray.tracking.logger import MlflowLogger
from jetray.workflows.study import matched_steps, steps
from jetray.workflows.study.compare import compare_tagger
from jetray.workflows.study.cost_model import Cost, SourceSize, Workload
from jetray.workflows.study.graph import StudyPlan, resolve_steps
from jetray.workflows.study.measurements import limit
from jetray.workflows.study.results import gather_results
from jetray.workflows.study.run import run_study
from jetray.workflows.study.run_directory import load_finished_study
from jetray.workflows.study.shards import count_jets
from jetray.workflows.study.source_steps import get_source_size
from jetray.workflows.study.sources import find_source_files
from jetray.workflows.sweep.loader import load_sweep
from jetray.workflows.sweep.run import run_sweep
from tests.compatibility.archive import FIRST_ARCHIVE_PATH
from tests.compatibility.helpers import install_archive, read_results
from tests.stats.validation import assert_matches_type
from tests.workflows.in_process import run_stages_in_process, train_networks_in_process

SOURCE_CURVES = [
    "llr_on_source",
    "classifier_on_source",
    "synthetic_classifier_on_source",
    "unbinned_on_source",
    "mass_on_source",
]


@contextmanager
def open_released_run(root_directory, mlflow_records):
    """Yield the directory of the run from jetray 0.1.0. Figures, which are slow, are disabled."""
    with pytest.MonkeyPatch.context() as patch:
        install_archive(FIRST_ARCHIVE_PATH, root_directory, patch)
        shutil.copy(root_directory / "run/config.yaml", root_directory / "study.yaml")
        run_stages_in_process(patch)
        train_networks_in_process(patch)
        patch.setattr(MlflowLogger, "sync", lambda _, record: mlflow_records.append(record))
        patch.setattr(study_page, "render_study_report", lambda *_: {})
        patch.setattr(sweep_page, "render_sweep_report", lambda *_: {})
        yield root_directory / "run"


@pytest.fixture(scope="module")
def mlflow_records():
    return []


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory, mlflow_records):
    """Tests may add stages, but its last study stays that of study.yaml."""
    with open_released_run(tmp_path_factory.mktemp("limit"), mlflow_records) as directory:
        run_study(load_config(directory), Directory(directory))
        yield directory


def load_config(run_directory, *overrides):
    return load_study_config(str(run_directory.parent / "study.yaml"), overrides)


def run_steps(run_directory, goals, *overrides):
    """Run `goals` for the stored config with `overrides`, and return the plan."""
    config = load_config(run_directory, *overrides)
    plan = StudyPlan(Directory(run_directory), config, find_source_files(config))
    with Session(plan.run_directory, config.resources) as session:
        plan.run_steps(session, resolve_steps(goals))
    return plan


def get_matched_spec(plan):
    return plan.get_output(matched_steps.MATCHED_CLASSIFIERS)["top"]


def estimate_cost(plan, step):
    return step.estimate_cost(Workload(plan.config, get_source_size(plan)))


def assert_is_gap_to_limit(task, curve, point_names):
    task_limit, gap = task["limit"], curve["to_limit"]
    assert gap["auc"] == pytest.approx(task_limit["auc"] - curve["auc"])
    for name in point_names:
        if task_limit[f"{name}_is_bound"] or curve[f"{name}_is_bound"]:
            assert gap[f"{name}_ratio"] is None
        else:
            assert gap[f"{name}_ratio"] == pytest.approx(task_limit[name] / curve[name])


def test_matched_classifier_has_recipe_and_class_sizes_of_source_classifier(run_directory):
    plan = run_steps(run_directory, [matched_steps.MATCHED_CLASSIFIERS])
    actual, expected = get_matched_spec(plan), plan.get_output(steps.SOURCE_CLASSIFIERS)["top"]
    assert list(map(count_jets, actual.train_slices)) == [40, 41]
    assert actual.training_config.epochs == 2 != plan.config.classifier.training.epochs
    assert actual.stage.cache_key_inputs["settings"] == expected.stage.cache_key_inputs["settings"]
    shards = *actual.train_slices[0], *actual.val_slices[0]
    stage_prefixes = [shard.artifact.stage.name.rpartition("-")[0] for shard in shards]
    assert stage_prefixes == ["matched-train", "matched-val"]
    assert estimate_cost(plan, matched_steps.MATCHED_JETS).flops > 0


def test_matched_jets_have_shards_of_each_class_size(run_directory, monkeypatch):
    monkeypatch.setattr(matched_steps, "_count_source_jets", lambda *_: {"qcd": 4100, "top": 50})
    spec = run_steps(run_directory, []).get_output(matched_steps.MATCHED_JETS)["train"]
    assert {task.name: task.size for task in spec.tasks} == {
        "train-qcd-0": 2000,
        "train-qcd-2000": 2000,
        "train-qcd-4000": 100,
        "train-top-0": 50,
    }


def test_matched_stages_do_not_depend_on_size_of_synthetic_sample(run_directory):
    """A sweep can then share them between its trials before it samples the larger sets."""
    plans = [run_steps(run_directory, [], f"synthetic.train_jets={size}") for size in (110, 220)]
    for step in (matched_steps.MATCHED_JETS, matched_steps.MATCHED_CLASSIFIERS):
        first, second = ([stage.name for stage in plan.list_stages(step)] for plan in plans)
        assert first == second


@pytest.mark.parametrize(
    ("class_sizes", "is_reused"), [((70_000, 70_900), True), ((90_000, 50_000), False)]
)
def test_matched_classifier_has_cost_only_for_dissimilar_classes(class_sizes, is_reused):
    overrides = ["data.signals=top", "controls.source_epochs=null", "synthetic.train_jets=70000"]
    config = load_study_config("demo", overrides)
    jet_counts = {
        name: {"train": size, "val": config.synthetic.val_jets, "test": 100}
        for name, size in zip(config.data.classes, class_sizes, strict=True)
    }
    workload = Workload(config, SourceSize(jet_counts))
    assert (matched_steps.MATCHED_CLASSIFIERS.estimate_cost(workload) == Cost()) == is_reused


def test_matched_classifier_is_not_repeated_if_identical_to_classifier(tmp_path):
    overrides = [
        *("data.train_jets=40", "data.val_jets=10", "controls.source_epochs=null"),
        *("density.training.epochs=1", "controls.unbinned=false"),
    ]
    with open_released_run(tmp_path, []) as run_directory:
        results = run_study(load_config(run_directory, *overrides), Directory(run_directory))
        plan = run_steps(run_directory, [], *overrides)
        for step, original_step in (
            (matched_steps.MATCHED_CLASSIFIERS, steps.CLASSIFIERS),
            (matched_steps.MATCHED_LOGITS, steps.SYNTHETIC_LOGITS),
        ):
            assert plan.list_stages(step)[0].name == plan.list_stages(original_step)[0].name
            assert estimate_cost(plan, step) == Cost()
    assert not list(run_directory.glob("stages/matched-*"))
    assert results["tasks"]["top"]["matched_classifier"] == results["tasks"]["top"]["classifier"]
    kinds = [network["kind"] for network in results["networks"]]
    assert kinds == ["density", "classifier", "null control", "source classifier"]


def test_study_scores_synthetic_test_jets_with_matched_classifier(run_directory):
    (weights,) = get_matched_spec(run_steps(run_directory, [])).stage.list_artifacts()
    classifier = load_network(weights, "cpu")
    jets = jetray.read(run_directory.parent / "export/test_20M")
    logits = compute_logits(classifier, classifier.binning.encode(jets))
    expected = roc_auc_score(jets.label == "top", logits[:, 1] - logits[:, 0])
    results, plot_data = gather_results(*load_finished_study(Directory(run_directory)))
    assert results["tasks"]["top"]["matched_classifier"]["auc"] == pytest.approx(expected)
    assert plot_data["tasks"]["top"]["curves"].keys() > {"matched_classifier", "optimum"}
    assert_matches_type(results, StudyResults)


def test_limit_uses_analysis_windows_and_working_points(run_directory, monkeypatch):
    estimates = []

    def record_estimate(*arguments):
        estimates.append((arguments, estimate_limit(*arguments)))
        return estimates[-1][1]

    estimate_limit = limit.estimate_limit
    monkeypatch.setattr(limit, "estimate_limit", record_estimate)
    overrides = ["analysis.min_pt=200", "analysis.working_points=80%"]
    plan = run_steps(run_directory, [limit.MEASUREMENT.step], *overrides)
    task = plan.get_stage(limit.MEASUREMENT.step).read_json_by_class()["top"]["results"]

    (((rocs, bound, _), estimate),) = estimates
    binning = jetray.load_model(run_directory).binning
    expected_counts = []
    for path in ("export", "sources"):
        jets = jetray.read(run_directory.parent / path / "test_20M/TTBar*")
        expected_counts += 2 * [(binning.decode(binning.encode(jets)).pt >= 200).sum()]
    assert [len(roc.signal) for roc in rocs] == expected_counts
    assert np.less(expected_counts, [40, 40, 24, 24]).all()
    assert task["limit"] == estimate.limit
    assert task["classifier_on_source"]["to_limit"] == estimate.classifier_gap
    assert "r80" in bound.keys() & task["limit"].keys() & task["matched_classifier"].keys()
    assert "r80_ratio" in task["mass_on_source"]["to_limit"]


def test_every_source_curve_has_gap_to_limit(run_directory):
    task = read_results(run_directory)["tasks"]["top"]
    assert {key for key in task if "to_limit" in task[key]} == set(SOURCE_CURVES)
    for name in SOURCE_CURVES:
        assert_is_gap_to_limit(task, task[name], ["r50", "r30"])
    assert "to_limit" not in task["taggers"]["mass"]  # it scored only synthetic jets


def test_compare_tagger_gives_gap_to_limit_on_source_jets(run_directory, mlflow_records):
    tagger = compare_tagger(run_directory, lambda jets: jets.mass, "unbinned_mass")["top"]
    task = read_results(run_directory)["tasks"]["top"]
    assert_is_gap_to_limit(task, tagger["on_source"], ["r50", "r30"])
    assert "to_limit" not in tagger
    expected_metrics = {
        "top.limit.auc": task["limit"]["auc"],
        "top.limit.auc_interval.low": task["limit"]["auc_interval"][0],
        "top.taggers.unbinned_mass.on_source.to_limit.auc": tagger["on_source"]["to_limit"]["auc"],
    }
    assert mlflow_records[-1].metrics.items() >= expected_metrics.items()


def test_compare_tagger_works_on_released_run_without_limit(tmp_path):
    with open_released_run(tmp_path, []) as run_directory:
        tagger = compare_tagger(run_directory, lambda jets: jets.mass, "unbinned_mass")["top"]
    assert "gap" in tagger["on_source"]
    assert "to_limit" not in tagger["on_source"]


def test_closure_study_gives_gap_from_limit_to_truth(run_directory, tmp_path):
    overrides = [f"data.truth={run_directory}", "data.files=[]", "controls.unbinned=false"]
    overrides += [f"data.{split}_jets=30" for split in ("train", "val", "test")]
    overrides += ["density.training.epochs=1", "classifier.training.epochs=1"]
    results = run_study(load_config(run_directory, *overrides), Directory(tmp_path))
    task = results["tasks"]["top"]
    expected = task["limit"]["auc"] - task["truth"]["auc"]
    assert task["closure"]["limit"]["auc"] == pytest.approx(expected)
    assert_matches_type(results, StudyResults)


def test_sweep_measures_limit_of_study_without_sampling_unused_jets(run_directory):
    config_path = str(run_directory.parent / "study.yaml")
    sweep = load_sweep(config_path, ["synthetic.train_jets=9000"], ["data.train_jets=10,20,41"])
    expected_stages = set(run_directory.glob("stages/synthetic-train-*"))
    results = run_sweep(sweep, Directory(run_directory))
    assert set(run_directory.glob("stages/synthetic-train-*")) == expected_stages
    assert_matches_type(results, SweepResults)

    study_task = read_results(run_directory)["tasks"]["top"]
    trial_task = results["trials"][-1]["tasks"]["top"]
    assert trial_task["matched_classifier"] == study_task["matched_classifier"]
    (series,) = results["limit_series"]
    assert series["trials"] == [trial.id for trial in sweep.trials]
    table = pq.read_table(run_directory / "sweeps/study/trials.parquet").to_pandas()
    expected_gaps = table.limit_auc - table.best_tagger_auc
    np.testing.assert_allclose(table.best_tagger_to_limit_auc, expected_gaps, atol=1e-12)
    assert series["extrapolations"]["top"]["lower_bound"] == table.source_bound_auc.max()
