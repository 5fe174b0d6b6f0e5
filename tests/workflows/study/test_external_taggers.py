"""`jetray sample`, `score` and `compare`, on the tiny study."""

import json
import re

import numpy as np
import pyarrow.parquet as pq
import pytest
import uproot
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import jetray
from jetray.cli import app
from tests.networks import list_sequences
from tests.workflows.runs import list_mlflow_runs, read_stage_table, run_tiny_study

pytestmark = pytest.mark.ray


def run_command(*arguments, error_pattern=None):
    """Return the command's stdout. With `error_pattern`, it must fail with a matching stderr."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == (1 if error_pattern else 0), result.stderr
    if error_pattern:
        assert re.search(error_pattern, result.stderr), result.stderr
    return result.stdout


def read_tagger_results(run_directory):
    return json.loads((run_directory / "results.json").read_text())["tasks"]["top"]["taggers"]


@pytest.fixture(scope="module")
def export_directory(study_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("export")
    run_command("sample", study_directory, "--out", directory)
    return directory


@pytest.fixture(scope="module")
def exported_test_jets(export_directory):
    return jetray.read(export_directory / "test_20M")


def test_sample_exports_study_jets_with_separate_likelihoods(study_directory, export_directory):
    jets = jetray.read(export_directory / "train_100M/TTBar*")
    expected = read_stage_table(study_directory, "synthetic", 0, "train/top")
    assert jets.id.tolist() == expected["id"]
    tokens = jetray.load_model(study_directory).binning.encode(jets)
    assert list_sequences(tokens) == list(map(tuple, expected["cells"]))
    assert len(set(jetray.read(export_directory).id)) == 2 * (151 + 33 + 201)
    with uproot.open(export_directory / "train_100M/TTBar_000.root") as file:
        assert not file["tree"].keys(filter_name="*prob*")
        assert len(file["tree"].keys(filter_name="label_*")) == 10
    likelihoods = np.load(export_directory / "likelihoods/train_100M/TTBar_000.npz")
    assert likelihoods["log_prob_qcd"].tolist() == expected["log_prob_qcd"]


def test_sample_rejects_export_directory_with_other_format(study_directory, export_directory):
    arguments = ["sample", study_directory, "--out", export_directory, "--format", "parquet"]
    run_command(*arguments, error_pattern="an export of another run, or with other --jets or")


def test_sample_starts_larger_export_with_study_jets(study_copy, export_directory, tmp_path):
    output_directory = tmp_path / "larger"
    run_command(
        "sample", study_copy, "--out", output_directory, "--jets", 300, "--format", "parquet"
    )
    actual = jetray.read(output_directory / "train_100M/TTBar*")
    expected = jetray.read(export_directory / "train_100M/TTBar*")
    assert len(actual) == 300
    assert np.array_equal(actual[:151].p4, expected.p4)
    assert np.array_equal(actual[:151].id, expected.id)


@pytest.mark.parametrize("file_name", ["llr.csv", "llr.parquet"])
def test_compare_reports_zero_gap_for_exact_llr(study_copy, export_directory, tmp_path, file_name):
    path = tmp_path / file_name
    run_command("score", study_copy, export_directory / "test_20M", "--out", path)
    assert "llr" in run_command("compare", study_copy, path)
    gap = read_tagger_results(study_copy)["llr"]["gap"]
    assert gap["auc_interval"] == pytest.approx([0, 0], abs=1e-4)
    run_command("score", study_copy, export_directory, "--out", path, error_pattern="already there")


def test_score_matches_model_log_probs(study_directory, source_directory, tmp_path):
    path = tmp_path / "scores.parquet"
    run_command("score", study_directory, source_directory / "val_5M", "--out", path)
    actual = pq.read_table(path)
    jets = jetray.read(source_directory / "val_5M")
    assert actual["id"].to_pylist() == jets.id.tolist()
    expected = jetray.load_model(study_directory).log_prob(jets, "top")
    assert actual["log_prob_top"].to_numpy() == pytest.approx(expected, abs=1e-3)


def test_compare_adds_tagger_to_results_with_same_test_jets(
    study_copy, source_directory, exported_test_jets, tmp_path
):
    jets = exported_test_jets
    shuffled_jets = jets[np.random.default_rng(0).permutation(len(jets))]
    np.savez(tmp_path / "mass <b>.npz", id=shuffled_jets.id, score=shuffled_jets.mass)
    run_command("compare", study_copy, tmp_path / "mass <b>.npz")

    tagger = read_tagger_results(study_copy)["mass_b"]
    task = run_tiny_study(source_directory, study_copy)["tasks"]["top"]
    assert tagger == task["taggers"]["mass_b"]
    assert tagger["auc"] == pytest.approx(roc_auc_score(jets.label == "top", jets.mass))
    assert tagger["gap"]["auc"] == pytest.approx(task["optimum"]["auc"] - tagger["auc"])
    assert "mass_b" in (study_copy / "report.html").read_text()
    _, runs = list_mlflow_runs(study_copy)
    assert tagger["auc"] in [run.data.metrics.get("top.taggers.mass_b.auc") for run in runs]

    resized_results = run_tiny_study(source_directory, study_copy, "synthetic.test_jets=203")
    assert not resized_results["tasks"]["top"]["taggers"]
    restored_results = run_tiny_study(source_directory, study_copy)
    assert restored_results["tasks"]["top"]["taggers"] == {"mass_b": tagger}


@pytest.mark.parametrize(
    ("modify_columns", "message"),
    [
        (lambda ids, scores: (ids[1:], scores[1:]), "1 of the 201 top test jets are missing"),
        (lambda ids, scores: (ids[:201], scores[:201]), "201 of the 201 qcd test jets are missing"),
        (lambda ids, scores: (ids[201:], scores[201:]), "scores no signal's jets"),
        (lambda ids, scores: (np.append(ids, ids[5]), np.append(scores, 1)), "1 ids are repeated"),
        (
            lambda ids, scores: (np.append(ids, 7), np.append(scores, 1)),
            "such as id 7, are not among",
        ),
        (lambda ids, scores: (ids, np.append(scores[1:], np.nan)), "is empty or NaN"),
    ],
)
def test_compare_requires_one_score_per_test_jet(
    study_directory, exported_test_jets, tmp_path, modify_columns, message
):
    ids, scores = modify_columns(exported_test_jets.id, exported_test_jets.mass)
    path = tmp_path / "invalid.npz"
    np.savez(path, id=ids, score=scores)
    error_pattern = f"In {re.escape(str(path))}: .*{message}"
    run_command("compare", study_directory, path, error_pattern=error_pattern)
    assert not read_tagger_results(study_directory)
