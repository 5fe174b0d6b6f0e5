"""The outputs of a study with two Train workers, two actors, and odd numbers of jets."""

import html
import json
from html.parser import HTMLParser
from operator import itemgetter

import numpy as np
import pytest
from scipy.stats import ks_2samp
from sklearn.metrics import roc_auc_score

import jetray
from jetray.config import load_study_config
from jetray.storage.directory import Directory
from jetray.workflows.study.measurements.two_sample import TESTS_PER_CLASS
from jetray.workflows.study.run import run_study
from tests.networks import make_tokens
from tests.sources import TINY_STUDY
from tests.workflows.runs import (
    STUDY_OVERRIDES,
    list_mlflow_runs,
    read_recorded_batches,
    read_stage_names,
    read_stage_table,
)

pytestmark = pytest.mark.ray

PARENT_RUN_TAG = "mlflow.parentRunId"
INTERVAL_INDICES = {"low": 0, "high": 1}  # by the last component of an MLflow metric's name


class TagCollector(HTMLParser):
    """Collects the names of start tags, and the values of their `src` and `href` attributes."""

    def __init__(self):
        super().__init__()
        self.tag_names = []
        self.links = []

    def handle_starttag(self, tag, attrs):
        self.tag_names.append(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]


@pytest.fixture
def results(study_directory):
    return json.loads((study_directory / "results.json").read_text())


def read_synthetic_top_tokens(run_directory, jet_count):
    """Return the first `jet_count` synthetic top jets of the test split."""
    cells = read_stage_table(run_directory, "synthetic", 2, "test/top")["cells"]
    return make_tokens(cells[:jet_count])


@pytest.mark.parametrize("role", ["density", "null control", "source classifier", "classifier"])
def test_training_uses_each_jet_once_per_epoch(
    study_directory, source_directory, batch_log_directory, role
):
    if role == "classifier":
        expected_ids = read_stage_table(study_directory, "synthetic", 0)["id"]
        assert len(set(expected_ids)) == 302
    else:
        expected_ids = jetray.read(source_directory / "train_100M").id.tolist()
        assert len(set(expected_ids)) == 203
    rank_0_batches = read_recorded_batches(batch_log_directory, role, rank=0)
    batches = rank_0_batches + read_recorded_batches(batch_log_directory, role, rank=1)
    assert all(ids for _, ids in batches)
    steps_per_epoch = len(rank_0_batches) // 2
    for epoch in range(2):
        actual_ids = [
            jet_id for step, ids in batches if step // steps_per_epoch == epoch for jet_id in ids
        ]
        assert sorted(actual_ids) == sorted(expected_ids)


def test_mlflow_records_results_loss_curves_and_report(study_directory, results):
    client, runs = list_mlflow_runs(study_directory)
    (parent,) = [run for run in runs if PARENT_RUN_TAG not in run.data.tags]
    metrics = parent.data.metrics
    for metric_name, actual in metrics.items():
        expected = results["tasks"] | results["controls"] | {"entropy": results["entropy"]}
        for key in metric_name.split("."):
            expected = expected[INTERVAL_INDICES.get(key, key)]
        assert actual == expected, metric_name
    curves = ("limit", "optimum", "classifier", "llr_on_source", "classifier_on_source")
    expected_names = {f"top.{curve}.{key}" for curve in curves for key in ("auc", "r50", "r30")}
    assert expected_names < set(metrics)
    verdict = results["tasks"]["top"]["verdict"]
    assert parent.data.tags["top.verdict"] == verdict["code"]
    assert verdict["failed_checks"][0]["remedy"]
    assert verdict["sentence"] in parent.data.tags["mlflow.note.content"]
    assert verdict["sentence"] in html.unescape((study_directory / "report.html").read_text())
    assert "null.qcd.auc" in metrics
    assert parent.data.params["density.network.width"] == "16"
    assert "report.html" in [file.path for file in client.list_artifacts(parent.info.run_id)]
    assert {run.info.status for run in runs} == {"FINISHED"}

    children = [run for run in runs if run.data.tags.get(PARENT_RUN_TAG) == parent.info.run_id]
    children.sort(key=lambda child: child.info.run_name)
    networks = sorted(results["networks"], key=itemgetter("kind"))
    for child, network in zip(children, networks, strict=True):
        losses = [point.value for point in client.get_metric_history(child.info.run_id, "val_loss")]
        assert (len(losses), min(losses)) == (2, network["best"]["val_loss"])
        assert network["workers"] == 2


def test_stored_scores_and_aucs_match_model(study_directory, source_directory, results):
    model = jetray.load_model(study_directory, "cpu")
    synthetic = read_stage_table(study_directory, "synthetic", 2)
    logits = read_stage_table(study_directory, "scores", 0)
    synthetic_jets = model.binning.decode(make_tokens(synthetic["cells"]))
    for class_name in ("qcd", "top"):
        expected_log_probs = model.log_prob(synthetic_jets, class_name)
        assert synthetic[f"log_prob_{class_name}"] == pytest.approx(expected_log_probs, abs=1e-3)
    assert logits["id"] == synthetic["id"]

    is_top = np.repeat([0, 1], 201)
    synthetic_llr = np.subtract(synthetic["log_prob_top"], synthetic["log_prob_qcd"])
    source_jets = jetray.read(source_directory / "test_20M")
    source_llr = model.log_prob(source_jets, "top") - model.log_prob(source_jets, "qcd")
    expected = {
        "optimum": roc_auc_score(is_top, synthetic_llr),
        "classifier": roc_auc_score(is_top, logits["logit_top"]),
        "llr_on_source": roc_auc_score(source_jets.label == "top", source_llr),
    }
    actual = {curve: results["tasks"]["top"][curve]["auc"] for curve in expected}
    assert actual == pytest.approx(expected)
    assert expected["llr_on_source"] > 0.9


def test_controls_match_model(study_directory, source_directory, results):
    model = jetray.load_model(study_directory, "cpu")
    task = results["tasks"]["top"]
    source_jets = jetray.read(source_directory / "test_20M")
    is_top = source_jets.label == "top"
    top_log_probs = model.log_prob(source_jets, "top")
    llr = top_log_probs - model.log_prob(source_jets, "qcd")

    expected_entropy = -top_log_probs[is_top].sum() / source_jets.counts[is_top].sum()
    assert results["entropy"]["top"]["source"]["per_constituent"] == pytest.approx(expected_entropy)
    information = task["information"]["source"]
    expected_divergence = pytest.approx((llr[is_top].mean() - llr[~is_top].mean()) / 2, abs=1e-4)
    assert information["divergence"] == expected_divergence
    assert information["build_up"]["divergence"][-1] == expected_divergence

    checkpoints = task["convergence"]["checkpoints"]
    val_losses = [checkpoint["val_loss"] for checkpoint in checkpoints]
    assert val_losses[-1] == results["networks"][0]["best"]["val_loss"] < val_losses[0]
    assert checkpoints[-1]["llr_on_source"]["auc"] == pytest.approx(roc_auc_score(is_top, llr))

    expected_cost = task["unbinned_on_source"]["auc"] - task["classifier_on_source"]["auc"]
    assert task["binning_cost"]["auc"] == pytest.approx(expected_cost)
    expected_mass_auc = roc_auc_score(is_top, source_jets.mass)
    assert task["mass_on_source"]["auc"] == pytest.approx(expected_mass_auc, abs=0.03)

    synthetic_jets = model.binning.decode(read_synthetic_top_tokens(study_directory, 60))
    tests = results["controls"]["two_sample"]["top"]["tests"]
    assert len(tests) == TESTS_PER_CLASS
    expected_statistic = ks_2samp(source_jets.counts[is_top], synthetic_jets.counts).statistic
    assert tests["ks_multiplicity"]["effect"] == pytest.approx(expected_statistic)


def test_emd_stage_uses_binned_source_jets(study_directory, source_directory, results):
    binning = jetray.load_model(study_directory).binning
    source_tokens = binning.encode(jetray.read(source_directory / "test_20M/TTBar*"))
    source_jets = jetray.prepare(binning.decode(source_tokens))
    synthetic_jets = jetray.prepare(binning.decode(read_synthetic_top_tokens(study_directory, 41)))

    stage_directory = study_directory / "stages" / read_stage_names(study_directory)["emd"][0]
    actual = np.load(stage_directory / "top/between.npy")
    assert actual == pytest.approx(jetray.emds(source_jets, synthetic_jets, norm=True))
    expected_mean = jetray.emd_moments(source_jets, norm=True).mean()
    assert results["emd"]["top"]["mean_source"] == pytest.approx(expected_mean)


def test_report_is_self_contained_and_starts_with_table(study_directory):
    parser = TagCollector()
    parser.feed((study_directory / "report.html").read_text())
    assert parser.tag_names.index("table") < parser.tag_names.index("img")
    assert "b" not in parser.tag_names  # the source directory's name contains <b>
    assert all(link.startswith("data:") for link in parser.links)
    signatures = [path.read_bytes()[:4] for path in (study_directory / "figures").iterdir()]
    assert signatures == [b"%PDF"] * len(parser.links)


def test_stored_config_equals_study_config(study_directory, source_directory):
    expected = load_study_config("demo", STUDY_OVERRIDES, [str(source_directory)])
    assert load_study_config(str(study_directory / "config.yaml")) == expected


@pytest.mark.slow
def test_paper_preset_runs_at_reduced_size(tmp_path):
    overrides = [
        *TINY_STUDY,
        "data.signals=top,w",
        "data.train_jets=33",
        "data.val_jets=5",
        "data.test_jets=9",
        "binning.max_constituents=4",
        "density.training.epochs=1",
    ]
    results = run_study(load_study_config("paper", overrides), Directory(tmp_path))

    assert list(map(itemgetter("kind", "classes", "jets"), results["networks"])) == [
        *(("density", [class_name], 33) for class_name in ("qcd", "top", "w")),
        *(("classifier", ["qcd", signal], 302) for signal in ("top", "w")),
        *(
            ("null control", [f"{class_name}-{half}"], jet_count)
            for class_name in ("qcd", "top", "w")
            for half, jet_count in (("a", 16), ("b", 17))
        ),
        *(
            (kind, ["qcd", signal], 66)
            for kind in ("source classifier", "matched classifier")
            for signal in ("top", "w")
        ),
    ]
    assert results["tasks"]["w"]["llr_on_source"]["signal_jets"] == 9
    score_columns = [
        sorted(read_stage_table(tmp_path, "synthetic", 0, f"train/{class_name}"))[3:-2]
        for class_name in ("qcd", "w")
    ]
    assert score_columns == [
        ["log_prob_qcd", "log_prob_top", "log_prob_w"],
        ["log_prob_qcd", "log_prob_w"],
    ]
    model = jetray.load_model(tmp_path)
    sample = model.sample("w", 50)
    # The joint head does not constrain constituents to decreasing pT.
    assert any((np.diff(jet[:, 0]) > 1).any() for jet in sample)
    assert model.log_prob(sample, "w") == pytest.approx(sample.log_prob, abs=1e-3)
