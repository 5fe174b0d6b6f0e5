"""`jetray.compare_tagger`, and `jetray compare` on source jets, with a stored run and no Ray."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
import uproot
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import jetray
from jetray.cli import app
from jetray.report.study import page
from jetray.tracking.logger import MlflowLogger
from jetray.workflows.study.compare import compare_tagger
from tests.compatibility.archive import FIRST_ARCHIVE_PATH
from tests.compatibility.helpers import (
    get_stage_directories,
    install_archive,
    read_results,
    read_stage_columns,
    run_command,
)
from tests.sources import make_jet_table, write_table
from tests.user_files import capture_command_error, read_tree
from tests.workflows.in_process import run_stages_in_process, train_networks_in_process
from tests.workflows.runs import list_mlflow_runs

TOP_TEST_FILE = "sources/test_20M/TTBar_100.parquet"


@pytest.fixture
def root_directory(tmp_path, monkeypatch):
    return install_archive(FIRST_ARCHIVE_PATH, tmp_path / "fixture", monkeypatch)


@pytest.fixture
def run_directory(root_directory, monkeypatch):
    """The stored run. Its figures and MLflow, which are slow, are disabled."""
    monkeypatch.setattr(MlflowLogger, "is_unavailable", True)
    monkeypatch.setattr(page, "render_study_report", lambda *_: {"report.html": b""})
    return root_directory / "run"


@pytest.fixture
def source_jets(root_directory):
    return jetray.read(root_directory / "sources/test_20M")


@pytest.fixture
def synthetic_jets(root_directory):
    return jetray.read(root_directory / "export/test_20M")


@pytest.fixture
def source_rows(root_directory):
    """A shuffled table of every source jet's id, file, entry and score."""
    frames = []
    for path in sorted((root_directory / "sources").glob("*/*")):
        jets = jetray.read(path)
        columns = {"id": jets.id, "file": str(path), "entry": jets.entry, "score": jets.mass}
        frames.append(pd.DataFrame(columns))
    return pd.concat(frames).sample(frac=1, random_state=0)


def score_mass(jets):
    return jets.mass


def compute_mass_auc(jets):
    return pytest.approx(roc_auc_score(jets.label == "top", jets.mass))


def read_taggers(run_directory):
    return read_results(run_directory)["tasks"]["top"]["taggers"]


def invoke_compare(*arguments):
    result = CliRunner().invoke(app, ["compare", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result


def test_compare_tagger_matches_scikit_learn_on_both_origins(
    run_directory, synthetic_jets, source_jets
):
    earlier_tagger = read_taggers(run_directory)["mass"]
    actual = compare_tagger(run_directory, score_mass, chunk_size=7)["top"]
    task = read_results(run_directory)["tasks"]["top"]
    assert actual == task["taggers"]["score_mass"]
    assert actual["auc"] == compute_mass_auc(synthetic_jets)
    assert actual["gap"]["auc"] == pytest.approx(task["optimum"]["auc"] - actual["auc"])
    on_source = actual["on_source"]
    assert on_source["auc"] == compute_mass_auc(source_jets)
    expected_gap = task["classifier_on_source"]["auc"] - on_source["auc"]
    assert on_source["gap"]["auc"] == pytest.approx(expected_gap)
    assert task["taggers"]["mass"]["auc"] == earlier_tagger["auc"]
    assert "on_source" not in task["taggers"]["mass"]


@pytest.mark.parametrize("origin", ["synthetic", "source"])
def test_compare_tagger_passes_each_test_jet_once_without_columns(run_directory, request, origin):
    chunks = []

    def record_chunk(jets):
        chunks.append(jets)
        return jets.mass

    compare_tagger(run_directory, record_chunk, origin=origin, chunk_size=16)
    assert not any(chunk.columns for chunk in chunks)
    assert max(map(len, chunks)) <= 16
    actual = jetray.Jets.concatenate(chunks)
    expected = request.getfixturevalue(f"{origin}_jets")
    actual, expected = (jets[np.argsort(jets.pt)] for jets in (actual, expected))
    assert np.array_equal(actual.p4, expected.p4)
    assert np.array_equal(actual.axis, expected.axis)


def test_compare_tagger_combines_named_columns_of_tensor(run_directory, source_jets):
    def compute_logits(jets):
        offset = torch.tensor(jets.pt, dtype=torch.float64, requires_grad=True)
        return torch.stack([offset, offset + torch.tensor(jets.mass)], dim=1)

    tasks = compare_tagger(run_directory, compute_logits, columns=["logit_qcd", "logit_Tbqq"])
    assert tasks["top"]["on_source"]["auc"] == compute_mass_auc(source_jets)


def test_compare_tagger_chains_exception_and_leaves_run_unchanged(run_directory):
    expected = read_tree(run_directory)
    cause = RuntimeError("out of memory")

    def fail_on_source_jets(jets):
        if jets.axis.any():
            raise cause
        return jets.mass

    message = "the tagger 'ParT': .* source jets raised RuntimeError: out of memory"
    with pytest.raises(jetray.JetrayError, match=message) as error_info:
        compare_tagger(run_directory, fail_on_source_jets, name="ParT")
    assert error_info.value.__cause__ is cause
    assert read_tree(run_directory) == expected


@pytest.mark.parametrize(
    ("tagger", "message"),
    [
        (lambda jets: jets.label, "raised AttributeError: These jets have no column 'label'"),
        (lambda jets: jets.mass[1:], r"for 20 jets has shape \(19,\), not \(20,\)"),
        (lambda jets: np.append(jets.mass[1:], np.nan), "score is NaN for 1 of 20 synthetic"),
        (lambda jets: {"higgs": jets.mass}, "returned higgs, but no score for top"),
        (lambda jets: {"top": jets.mass > 20}, "no usable score"),
        (lambda jets: {"score": jets.mass, str(jets.pt[0]): jets.pt}, "for another"),
    ],
)
def test_compare_tagger_rejects_invalid_output_without_changing_run(run_directory, tagger, message):
    expected = read_tree(run_directory)
    with pytest.raises(jetray.JetrayError, match=f"the tagger 'mine': .*{message}"):
        compare_tagger(run_directory, tagger, name="mine", chunk_size=20)
    assert read_tree(run_directory) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tagger": "scores.csv"}, "must be a function"),
        ({"tagger": lambda jets: jets.mass}, "no name of its own"),
        ({"name": "a.b"}, "name takes up to 40"),
        ({"origin": "sources"}, "Did you mean 'source'"),
        ({"chunk_size": 0}, "positive integer"),
        ({"columns": "top"}, "list of names"),
        ({}, "holds no finished study"),
    ],
)
def test_compare_tagger_rejects_invalid_arguments(tmp_path, arguments, message):
    with pytest.raises(jetray.JetrayError, match=message):
        compare_tagger(tmp_path / "run", **{"tagger": score_mass} | arguments)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("cause", ["is missing", "has changed"])
def test_compare_tagger_names_lost_source_file_before_calling_tagger(
    root_directory, run_directory, cause
):
    (root_directory / TOP_TEST_FILE).unlink()
    if cause == "has changed":
        write_table(make_jet_table("top", 50, seed=9), root_directory / TOP_TEST_FILE)
    with pytest.raises(jetray.JetrayError, match=f"{TOP_TEST_FILE} {cause}"):
        compare_tagger(run_directory, lambda _: pytest.fail("the tagger was called"), "mine")
    assert "on_source" not in compare_tagger(run_directory, score_mass, origin="synthetic")["top"]


def test_compare_tagger_needs_only_content_of_test_files(
    root_directory, run_directory, source_jets
):
    shutil.rmtree(root_directory / "sources/train_100M")
    (root_directory / TOP_TEST_FILE).touch()
    actual = compare_tagger(run_directory, score_mass)["top"]
    assert actual["on_source"]["auc"] == compute_mass_auc(source_jets)


def test_compare_pairs_source_scores_with_classifier_within_windows(
    run_directory, source_jets, tmp_path, monkeypatch
):
    stage_directory = get_stage_directories(run_directory, "scores")[2]
    columns = read_stage_columns(stage_directory, source_jets.id.tolist())
    np.savez(tmp_path / "copy.npz", id=source_jets.id, score=columns["logit_top"])
    run_command("compare", run_directory, tmp_path / "copy.npz")
    run_stages_in_process(monkeypatch)
    train_networks_in_process(monkeypatch)  # the stored run has no matched classifier
    arguments = ["run", run_directory / "config.yaml", "--out", run_directory]
    max_pt = np.quantile(columns["pt"], 0.7).round(1)
    run_command(*arguments, "--set", f"analysis.max_pt={max_pt}")

    task = read_results(run_directory)["tasks"]["top"]
    actual = task["taggers"]["copy"]["on_source"]
    gap = actual.pop("gap")
    expected = task["classifier_on_source"]
    assert actual.pop("to_limit")["auc"] == expected.pop("to_limit")["auc"]
    assert actual == expected
    assert actual["signal_jets"] + actual["background_jets"] == sum(columns["pt"] < max_pt)
    assert gap["auc"] == 0
    # Paired fluctuations cancel, which leaves the Poisson limit on jets too rare to be sampled.
    half_width = -np.log(0.025) / min(actual["signal_jets"], actual["background_jets"])
    assert gap["auc_interval"] == pytest.approx([-half_width, half_width])

    run_command(*arguments, "--set", "data.test_jets=9")
    assert read_taggers(run_directory).keys() == {"mass"}


@pytest.mark.parametrize("identifier", ["id", "path", "name"])
def test_compare_identifies_source_jets_and_reports_other_rows(
    run_directory, source_rows, source_jets, tmp_path, identifier
):
    if identifier != "id":
        source_rows = source_rows.drop(columns="id")
    if identifier == "name":
        source_rows["file"] = source_rows["file"].str.rpartition("/")[2]
    source_rows.to_csv(tmp_path / "mine.csv", index=False)
    result = invoke_compare(run_directory, tmp_path / "mine.csv")
    assert f"Ignoring {len(source_rows) - len(source_jets)} of {len(source_rows)}" in result.stderr
    actual = read_taggers(run_directory)["mine"]
    assert actual.keys() == {"on_source"}
    assert actual["on_source"]["auc"] == compute_mass_auc(source_jets)


def test_compare_merges_class_files_and_origins_under_one_name(
    run_directory, synthetic_jets, source_jets, tmp_path
):
    for class_name, prefix in (("top", "TTBar"), ("qcd", "ZJetsToNuNu")):
        jets = synthetic_jets[synthetic_jets.label == class_name]
        probabilities = jets.mass / (jets.mass + 50)
        with uproot.recreate(tmp_path / f"pred_{prefix}.root") as file:
            file["Events"] = {
                "jetray_id": jets.id,
                "label_Tbqq": jets.label == "top",
                "score_label_Tbqq": probabilities,
                "score_label_QCD": 1 - probabilities,
            }
    # A weight that is constant in each class has no effect.
    weights = 1 + (source_jets.label == "top")
    np.savez(tmp_path / "real.npz", id=source_jets.id, score=source_jets.mass, weight=weights)
    invoke_compare(run_directory, tmp_path / "pred_*.root")
    invoke_compare(run_directory, tmp_path / "real.npz", "--name", "pred")
    invoke_compare(run_directory, tmp_path / "real.npz", *tmp_path.glob("*.root"), "--name", "one")
    taggers = read_taggers(run_directory)
    assert taggers["pred"] == taggers["one"]
    assert taggers["pred"]["auc"] == compute_mass_auc(synthetic_jets)
    assert taggers["pred"]["on_source"]["auc"] == compute_mass_auc(source_jets)


def test_compare_accepts_source_scores_above_optimum(run_directory, source_jets, tmp_path):
    noise = np.random.default_rng(0).random(len(source_jets))
    np.savez(tmp_path / "best.npz", id=source_jets.id, score=(source_jets.label == "top") + noise)
    invoke_compare(run_directory, tmp_path / "best.npz")
    assert read_taggers(run_directory)["best"]["on_source"]["auc"] == 1


def select_top_rows(rows):
    return rows[rows["file"].str.contains("TTBar")]


@pytest.mark.parametrize(
    ("make_tables", "message"),
    [
        (lambda rows: [rows[rows["entry"] != 3]], "top test jets are missing, such as entry 3 of"),
        (lambda rows: [rows.assign(entry=rows["entry"] + 1)], "entries, which count from 0"),
        (lambda rows: [rows, select_top_rows(rows)], "1.csv: .* has more than one top score"),
        (lambda rows: [pd.concat([rows, rows])], "has more than one top score"),
        (lambda rows: [rows.assign(weight=rows["score"])], "has weights in 'weight'"),
        (lambda rows: [rows.assign(score=-rows["score"])], "inverted: its AUC on source jets"),
        (
            lambda rows: [rows.assign(file=rows["file"].str.replace("sources", "export"))],
            "qcd test jets are missing|are not among this run's",
        ),
        (
            lambda rows: [rows, rows.rename(columns={"score": "logit_top"})],
            "top score is logit_top, but an earlier file's is score",
        ),
    ],
)
def test_compare_rejects_invalid_source_rows_without_changing_run(
    run_directory, source_rows, tmp_path, make_tables, message
):
    expected = read_tree(run_directory)
    for index, table in enumerate(make_tables(source_rows.drop(columns="id"))):
        table.to_csv(tmp_path / f"{index}.csv", index=False)
    error = capture_command_error("compare", run_directory, tmp_path / "*.csv", "--name", "mine")
    assert re.search(message, error)
    assert read_tree(run_directory) == expected


def test_compare_shows_source_only_tagger_in_every_output(root_directory, source_jets, tmp_path):
    run_directory = root_directory / "run"
    np.savez(tmp_path / "ParT.npz", id=source_jets.id, score=source_jets.mass)
    terminal_text = invoke_compare(run_directory, tmp_path / "ParT.npz").stdout
    auc = read_taggers(run_directory)["ParT"]["on_source"]["auc"]
    report_text = (run_directory / "report.html").read_text()
    for text in (terminal_text, report_text):
        match = re.search(r"On source jets.*?ParT\s*(?:<td>)?(\d\.\d+).*?gap", text, re.DOTALL)
        assert float(match[1]) == pytest.approx(auc, abs=0.005)
    _, (run,) = list_mlflow_runs(run_directory)
    assert run.data.metrics["top.taggers.ParT.on_source.auc"] == auc
    assert "top.taggers.ParT.on_source.gap.auc_interval.low" in run.data.metrics
