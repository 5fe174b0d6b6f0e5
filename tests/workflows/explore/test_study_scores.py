"""Exploring a study's synthetic jets, and scoring other jets with `--run`."""

import numpy as np
import pytest
from scipy.special import expit

import jetray
from jetray.config import load_explore_config
from jetray.errors import JetrayError
from tests.workflows.explore.helpers import (
    SMALL_SAMPLE_OVERRIDES,
    make_jets,
    read_columns,
    write_jets,
)
from tests.workflows.runs import read_stage_table

pytestmark = pytest.mark.ray


def test_explore_colours_synthetic_jets_by_stored_scores(
    study_directory, in_process, output_directory
):
    overrides = [*SMALL_SAMPLE_OVERRIDES, "map.colours=pt"]
    results = jetray.explore(study_directory, output_directory, changes=overrides)
    synthetic_jets = read_stage_table(study_directory, "synthetic", 2)
    classifier_scores = read_stage_table(study_directory, "scores", 0)
    assert sorted(read_columns(output_directory)["id"]) == sorted(synthetic_jets["id"])

    llrs = np.subtract(synthetic_jets["log_prob_top"], synthetic_jets["log_prob_qcd"])
    llr_by_id = dict(zip(synthetic_jets["id"], llrs, strict=True))
    logit_by_id = dict(zip(classifier_scores["id"], classifier_scores["logit_top"], strict=True))
    actual = read_columns(output_directory, "map.parquet")
    expected_llrs = [llr_by_id[jet_id] for jet_id in actual["id"]]
    expected_logits = [logit_by_id[jet_id] for jet_id in actual["id"]]
    assert actual["llr_top"] == pytest.approx(expected_llrs)
    expected_residuals = expit(expected_logits) - expit(expected_llrs)
    assert actual["departure_top"] == pytest.approx(expected_residuals, abs=1e-6)
    assert results["study"]["tasks"]["top"]["jets"] == 100
    assert "Departure, top" in (output_directory / "report.html").read_text()


def test_run_option_scores_jets_of_other_files(
    study_directory, source_directory, without_figures, output_directory
):
    jetray.explore(
        source_directory / "val_5M",
        output_directory,
        changes=["map.colours=pt"],
        run=study_directory,
    )
    jets = jetray.read(source_directory / "val_5M")
    model = jetray.load_model(study_directory)
    llrs = model.log_prob(jets, "top") - model.log_prob(jets, "qcd")
    llr_by_id = dict(zip(jets.id, llrs, strict=True))
    actual = read_columns(output_directory, "map.parquet")
    expected = [llr_by_id[jet_id] for jet_id in actual["id"]]
    assert actual["llr_top"] == pytest.approx(expected, abs=1e-3)
    assert np.isfinite(actual["departure_top"]).all()


def test_run_option_rejects_jets_outside_training_range(
    study_directory, without_figures, output_directory, tmp_path
):
    path = write_jets(tmp_path / "soft.parquet", [jet * [0.05, 1, 1] for jet in make_jets(5)])
    with pytest.raises(JetrayError, match=r"soft\.parquet: 5 of 5 jets are outside"):
        jetray.explore(path, output_directory, run=study_directory)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [([], 5), (["read.particle_min_pt=2"], 2), (["read.particle_min_pt=none"], None)],
)
def test_run_option_inherits_particle_cuts(
    overrides,
    expected,
    study_directory,
    source_directory,
    without_figures,
    output_directory,
    monkeypatch,
):
    model = jetray.load_model(study_directory).with_read_options(particle_min_pt=5)
    monkeypatch.setattr("jetray.model.load_model", lambda *_: model)
    path = next((source_directory / "val_5M").iterdir())
    overrides = ["map.colours=pt", "sample.map_jets=8", "histogram.bins=1", *overrides]
    jetray.explore(path, output_directory, changes=overrides, run=study_directory)

    jets = jetray.read(path, particle_min_pt=expected)
    assert read_columns(output_directory)["mass"] == pytest.approx(jets.mass)
    config = load_explore_config(str(output_directory / "config.yaml"))
    assert config.read.particle_min_pt == expected
