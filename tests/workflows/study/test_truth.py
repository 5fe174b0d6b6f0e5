"""The source jets of the built-in truths."""

import pytest

from jetray.config import load_study_config
from jetray.density.analytic import AnalyticProcess
from jetray.density.shower import ShowerProcess
from jetray.density.tokenizer import Binning
from jetray.errors import JetrayError
from jetray.runtime.session import Session
from jetray.storage.directory import Directory
from jetray.workflows.study.shards import list_shard_slices
from jetray.workflows.study.truth import build_truth_stage
from tests.workflows.in_process import run_stages_in_process

SIZE_OVERRIDES = ["data.train_jets=201", "data.val_jets=30", "data.test_jets=300"]


@pytest.mark.parametrize(
    ("truth", "process_type", "background", "signal"),
    [("analytic", AnalyticProcess, "prong1", "soft"), ("Shower", ShowerProcess, "qcd", "top")],
)
def test_truth_stage_stores_log_probs_of_built_in_process(
    monkeypatch, tmp_path, truth, process_type, background, signal
):
    run_stages_in_process(monkeypatch)
    overrides = [f"data.truth={truth}", f"data.background={background}", f"data.signals={signal}"]
    config = load_study_config("closure", [*SIZE_OVERRIDES, *overrides])
    with Session(Directory(tmp_path), config.resources) as session:
        (stage,) = session.run_stages("Sampling", build_truth_stage(Directory(tmp_path), config))

    (shard_slice,) = list_shard_slices(stage, signal, "test")
    tokens, _ = shard_slice.load()
    assert len(tokens) == 300
    for class_name in (background, signal):
        expected = process_type(Binning()).compute_log_probs(tokens, class_name)
        assert shard_slice.read_columns(f"log_prob_{class_name}")[0] == pytest.approx(expected)


def test_build_truth_stage_lists_classes_of_shower(tmp_path):
    config = load_study_config("closure", ["data.truth=shower"])
    with pytest.raises(JetrayError, match=r"background=qcd --set data\.signals=w,top,hgg"):
        build_truth_stage(Directory(tmp_path), config)
