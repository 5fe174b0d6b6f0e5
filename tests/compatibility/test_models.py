"""Stored weights give the log-likelihoods and scores that the release computed."""

import json
import shutil
from dataclasses import replace

import pyarrow.parquet as pq
import pytest

import jetray
from tests.compatibility.helpers import (
    assert_scores_close,
    get_stage_directories,
    read_stage_columns,
    run_command,
)


def test_load_model_reproduces_log_probs(root_directory, expected_values):
    jets = jetray.read(root_directory / "sources/test_20M")
    for model_path, log_probs in expected_values["log_probs"].items():
        model = jetray.load_model(root_directory / model_path, "cpu")
        assert model.classes == tuple(log_probs)
        for class_name, expected in log_probs.items():
            assert_scores_close(model.log_prob(jets, class_name), expected)


def test_load_model_opens_copied_density_stage(root_directory, expected_values, tmp_path):
    (stage_directory,) = get_stage_directories(root_directory / "run", "densities")
    model = jetray.load_model(shutil.copytree(stage_directory, tmp_path / "density"), "cpu")
    jets = jetray.read(root_directory / "sources/test_20M")
    assert_scores_close(model.log_prob(jets, "top"), expected_values["log_probs"]["run"]["top"])


def test_log_prob_rejects_rescaled_jets(root_directory, expected_values, tmp_path):
    """In its run, a density's training range comes from the tokens. A copy has only bin edges."""
    jets = jetray.read(root_directory / "sources/test_20M")
    (stage_directory,) = get_stage_directories(root_directory / "run", "densities")
    for model_path in ("run", stage_directory):
        model = jetray.load_model(root_directory / model_path, "cpu")
        with pytest.raises(jetray.JetrayError, match="far from the training jets"):
            model.log_prob(replace(jets, p4=10 * jets.p4), "top")
    model = jetray.load_model(shutil.copytree(stage_directory, tmp_path / "density"), "cpu")
    with pytest.raises(jetray.JetrayError, match="beyond the bin edges"):
        model.log_prob(jetray.prepare(jets, total=1), "top")


def test_load_model_recovers_read_options(run_directory):
    """The release used the default read options, so this adds a cut to each record of them."""
    tokens_directory, _ = get_stage_directories(run_directory, "tokens")
    manifest_path = tokens_directory / "manifest.json"
    manifest = json.loads(manifest_path.read_text())
    manifest["recipe"]["settings"]["read"]["particle_min_pt"] = 5
    manifest_path.write_text(json.dumps(manifest))
    for model_directory in (run_directory, *get_stage_directories(run_directory, "densities")):
        assert jetray.load_model(model_directory, "cpu").read_options == {"particle_min_pt": 5}

    shutil.rmtree(tokens_directory)
    config_path = get_stage_directories(run_directory, "report")[0] / "config.yaml"
    config = config_path.read_text()
    config_path.write_text(config.replace("particle_min_pt: null", "particle_min_pt: 7"))
    assert jetray.load_model(run_directory, "cpu").read_options == {"particle_min_pt": 7}


def test_score_reproduces_log_probs(root_directory, run_directory, expected_values, tmp_path):
    scores_path = tmp_path / "scores.parquet"
    run_command("score", run_directory, root_directory / "sources/test_20M", "--out", scores_path)
    actual = pq.read_table(scores_path).to_pydict()
    for class_name, expected in expected_values["log_probs"]["run"].items():
        assert_scores_close(actual[f"log_prob_{class_name}"], expected)


def test_classifier_weights_reproduce_stored_scores(root_directory, run_directory):
    jets = jetray.read(root_directory / "export/test_20M")
    scores_directory = get_stage_directories(run_directory, "scores")[0]
    expected = read_stage_columns(scores_directory, jets.id)["logit_top"]
    classifier = jetray.load_classifier(run_directory, "cpu", trained_on="synthetic")
    assert_scores_close(classifier.predict_logits(jets)[:, 1], expected)


@pytest.mark.parametrize(
    ("trained_on", "stage_index"), [("source", 2), ("unbinned", 3), ("synthetic", 4)]
)
def test_load_classifier_reproduces_scores_of_source_jets(
    root_directory, run_directory, trained_on, stage_index
):
    jets = jetray.read(root_directory / "sources/test_20M")
    scores_directory = get_stage_directories(run_directory, "scores")[stage_index]
    expected = read_stage_columns(scores_directory, jets.id)["logit_top"]
    classifier = jetray.load_classifier(run_directory, "cpu", trained_on=trained_on)
    assert_scores_close(classifier.predict_logits(jets)[:, 1], expected)
