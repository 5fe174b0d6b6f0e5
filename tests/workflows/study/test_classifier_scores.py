"""`load_classifier` gives the scores that the study stored."""

import pytest

import jetray
from tests.workflows.runs import read_stage_table

pytestmark = pytest.mark.ray


@pytest.mark.parametrize(
    ("trained_on", "stage_index"), [("source", 2), ("unbinned", 3), ("synthetic", 4)]
)
def test_predict_logits_reproduces_stored_scores(
    study_directory, source_directory, trained_on, stage_index
):
    jets = jetray.read(source_directory / "test_20M")
    stored = read_stage_table(study_directory, "scores", stage_index)
    logits_by_id = dict(zip(stored["id"], stored["logit_top"], strict=True))
    classifier = jetray.load_classifier(study_directory, trained_on=trained_on)
    expected = [logits_by_id[jet_id] for jet_id in jets.id]
    assert classifier.predict_logits(jets)[:, 1] == pytest.approx(expected, abs=1e-5)
