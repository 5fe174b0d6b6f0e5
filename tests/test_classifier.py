"""`load_classifier`, `predict_logits`, and the classifier's columns in `jetray score`."""

import shutil
from dataclasses import replace

import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import jetray
from jetray.data.scores.read import read_scores
from jetray.density.inference.scoring import compute_logits
from tests.sources import make_jet_table, write_table
from tests.stored_runs import (
    BINNING,
    CLASSES,
    USER_ARCHITECTURE,
    AttentionTagger,
    invoke_command,
    write_run,
)

COUNTS = [30, 0, 12, 40, 9]
RELEASED_COLUMNS = [
    *("id", "label", "file", "entry"),
    *("log_prob_qcd", "log_prob_top", "log_prob_w", "llr_top", "llr_w"),
]
CLASSIFIER_COLUMNS = ["classifier_logit_top", "classifier_logit_w"]


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    return write_run(tmp_path_factory.mktemp("run"))


@pytest.fixture(scope="module")
def user_run_directory(tmp_path_factory):
    return write_run(tmp_path_factory.mktemp("run"), USER_ARCHITECTURE)


@pytest.fixture(scope="module")
def jets_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("jets") / "jets.parquet"
    return write_table(make_jet_table("top", COUNTS), path)


@pytest.fixture(scope="module")
def jets(jets_path):
    return jetray.read(jets_path)


@pytest.mark.parametrize("is_shared", [True, False])
def test_predict_logits_has_one_column_per_class_relative_to_background(tmp_path, jets, is_shared):
    classifier = jetray.load_classifier(write_run(tmp_path, is_shared=is_shared), "cpu")
    jets = jets[jets.counts > 0]
    logits = classifier.predict_logits(jets)
    assert (classifier.classes, logits.shape, logits.dtype) == (CLASSES, (4, 3), np.float64)
    assert len(classifier.networks) == (1 if is_shared else 2)
    for network in classifier.networks:
        network_logits = compute_logits(network, BINNING.encode(jets))
        columns = [CLASSES.index(name) for name in network.classes]
        assert logits[:, columns] == pytest.approx(network_logits - network_logits[:, :1])


def test_predict_logits_returns_nan_for_empty_jets(run_directory, jets):
    classifier = jetray.load_classifier(run_directory, "cpu")
    assert np.isnan(classifier.predict_logits(jets)).sum(axis=1).tolist() == [0, 3, 0, 0, 0]
    assert np.isnan(classifier.predict_logits(jets[1:2])).tolist() == [[True] * 3]
    assert classifier.predict_logits(jets[:0]).shape == (0, 3)


def test_predict_logits_and_emds_accept_padded_pair(run_directory, jets):
    classifier = jetray.load_classifier(run_directory, "cpu")
    padded = jets[jets.counts > 0].to_padded(20)
    expected_jets = jetray.to_jets(padded)
    expected = classifier.predict_logits(expected_jets)
    np.testing.assert_allclose(classifier.predict_logits(padded), expected)
    np.testing.assert_allclose(jetray.emds(padded), jetray.emds(expected_jets, centre=False), 1e-5)


def test_predict_logits_rejects_prepared_jets(run_directory, jets):
    classifier = jetray.load_classifier(run_directory, "cpu")
    with pytest.raises(jetray.JetrayError, match="before you prepare them"):
        classifier.predict_logits(jetray.prepare(jets[jets.counts > 0]))


def test_predict_logits_applies_study_cuts_and_range(tmp_path, jets, jets_path):
    classifier = jetray.load_classifier(write_run(tmp_path, read_options={"particle_min_pt": 8}))
    without_cuts = classifier.with_read_options(particle_min_pt=None)
    expected = without_cuts.predict_logits(jetray.read(jets_path, particle_min_pt=8))
    assert not np.allclose(without_cuts.predict_logits(jets), expected, equal_nan=True)
    np.testing.assert_allclose(classifier.predict_logits(jets), expected)
    np.testing.assert_allclose(without_cuts.predict_logits(classifier.read(jets_path)), expected)
    with pytest.raises(jetray.JetrayError, match="outside the model's training range"):
        classifier.predict_logits(replace(jets, p4=1000 * jets.p4))
    with pytest.raises(jetray.JetrayError, match="charged_only=True"):
        classifier.with_read_options(charged_only=True).predict_logits(jets)


def test_load_classifier_rejects_unavailable_classifier(run_directory, tmp_path):
    incomplete_run = shutil.copytree(run_directory, tmp_path / "run")
    shutil.rmtree(next(incomplete_run.glob("stages/source-classifier-*")))
    index_path = incomplete_run / "run.json"
    index_path.write_text(index_path.read_text().replace("unbinned-classifier", "null-control"))
    for path, keywords, message in [
        (tmp_path, {}, "holds no finished study"),
        (run_directory, {"trained_on": "sorce"}, "Did you mean 'source'"),
        (incomplete_run, {}, "source-classifier-.* is missing"),
        (incomplete_run, {"trained_on": "unbinned"}, "controls.unbinned=true"),
    ]:
        with pytest.raises(jetray.JetrayError, match=message):
            jetray.load_classifier(path, **keywords)


def test_load_classifier_requires_architecture_of_user_module(user_run_directory, jets):
    with pytest.raises(jetray.JetrayError, match=USER_ARCHITECTURE):
        jetray.load_classifier(user_run_directory)
    by_class = jetray.load_classifier(user_run_directory, architecture=AttentionTagger)
    by_name = jetray.load_classifier(user_run_directory, architecture=USER_ARCHITECTURE)
    np.testing.assert_array_equal(by_class.predict_logits(jets), by_name.predict_logits(jets))


@pytest.mark.parametrize("trained_on", ["source", "synthetic", "unbinned"])
def test_score_appends_classifier_columns(run_directory, jets, jets_path, tmp_path, trained_on):
    path = tmp_path / "scores.parquet"
    invoke_command("score", run_directory, jets_path, "--out", path, "--trained-on", trained_on)
    actual = pq.read_table(path).to_pydict()
    assert list(actual) == RELEASED_COLUMNS + CLASSIFIER_COLUMNS
    logits = jetray.load_classifier(run_directory, trained_on=trained_on).predict_logits(jets)
    np.testing.assert_allclose([actual[name] for name in CLASSIFIER_COLUMNS], logits.T[1:])
    llrs = jetray.load_model(run_directory).compute_llr(jets, "w")
    np.testing.assert_allclose(actual["llr_w"], llrs)
    assert read_scores(str(path)).select_columns("top", "qcd") == ["llr_top"]


@pytest.mark.parametrize(
    ("suffix", "read_table"), [("parquet", pq.read_table), ("csv", pyarrow.csv.read_csv)]
)
def test_score_keeps_event_numbers_and_weights(
    run_directory, jets_path, tmp_path, suffix, read_table
):
    events = [2**60 + 1, 7, 7, 3, 2]
    weights = [0.5, -1, 0, 1e-9, 2]
    table = make_jet_table("qcd", COUNTS, event_no=events, weight=weights)
    weighted_path = write_table(table, tmp_path / "weighted.parquet")
    path = tmp_path / f"scores.{suffix}"
    result = invoke_command("score", run_directory, jets_path, weighted_path, "--out", path)
    actual = read_table(path).sort_by("label").to_pydict()
    assert list(actual) == [*RELEASED_COLUMNS, *CLASSIFIER_COLUMNS, "event", "weight"]
    assert actual["event"] == events + [None] * 5
    assert actual["weight"] == weights + [None] * 5
    assert "2 jets are empty" in result.stderr


def test_score_writes_likelihoods_without_architecture(user_run_directory, jets_path, tmp_path):
    path = tmp_path / "scores.parquet"
    arguments = ["score", user_run_directory, jets_path, "--out", path]
    result = invoke_command(*arguments, "--architecture", "tests.stored_runs:Missing")
    assert (result.exit_code, path.exists()) == (1, False)

    result = invoke_command(*arguments)
    assert pq.read_table(path).column_names == RELEASED_COLUMNS
    assert "no classifier_logit columns" in result.stderr
    assert USER_ARCHITECTURE in result.stderr

    path.unlink()
    invoke_command(*arguments, "--architecture", USER_ARCHITECTURE)
    assert pq.read_table(path).column_names == RELEASED_COLUMNS + CLASSIFIER_COLUMNS
