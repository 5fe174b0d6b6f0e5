"""The null control's halves, kinematic cuts, and closure tests."""

import numpy as np
import pytest
from scipy import special
from sklearn.metrics import roc_auc_score

import jetray
from jetray.config import load_study_config
from jetray.density.analytic import AnalyticProcess
from jetray.density.tokenizer import Binning
from jetray.runtime.session import Session
from jetray.stats.reweighting import compute_reweighted_rejection
from jetray.storage.directory import Directory
from jetray.storage.stage import Stage
from jetray.tracking.logger import MlflowLogger
from jetray.workflows.study.kinematic_cuts import KinematicCuts
from jetray.workflows.study.run import run_study
from jetray.workflows.study.shards import count_jets, encode_shard, list_shard_slices, select_half
from jetray.workflows.study.truth import build_truth_stage
from tests.networks import make_random_tokens, make_tokens
from tests.sources import TINY_STUDY
from tests.workflows.in_process import run_stages_in_process, train_networks_in_process
from tests.workflows.runs import read_stage_table

SIZE_OVERRIDES = ["data.train_jets=201", "data.val_jets=30", "data.test_jets=300"]


def write_test_stage(directory, shards):
    """Return a finished stage of test jets. Each shard is (class name, jet count, content)."""
    stage = Stage(Directory(directory))
    records = [
        stage.write_artifact(str(index), content, jet_class=class_name, split="test", jets=count)
        for index, (class_name, count, content) in enumerate(shards)
    ]
    stage.write_manifest(records)
    return stage


def test_select_half_gives_disjoint_complete_balanced_random_halves(tmp_path):
    shards = [
        ("top", len(ids), encode_shard(ids, make_random_tokens(len(ids))))
        for ids in np.split(np.arange(60), [1, 2, 3, 40])
    ]
    shard_slices = list_shard_slices(write_test_stage(tmp_path, shards), "top", "test", 57)

    def load_half_ids(seed):
        halves = [select_half(shard_slices, seed, half_index) for half_index in (0, 1)]
        half_ids = [
            [jet_id for shard_slice in half for jet_id in shard_slice.load()[1].tolist()]
            for half in halves
        ]
        assert list(map(len, half_ids)) == list(map(count_jets, halves)) == [28, 29]
        return half_ids

    first_ids, second_ids = load_half_ids(seed=0)
    assert sorted(first_ids + second_ids) == list(range(57))
    assert load_half_ids(seed=0) == [first_ids, second_ids]
    assert load_half_ids(seed=1) != [first_ids, second_ids]


def compute_true_rejection():
    """Return the rejection of the score 2x + m at 50% signal efficiency, for jets with m < 0.

    x and m are unit Gaussians, with means 2 and 1 for the signal, and 0 for the background.
    """
    grid = np.linspace(-8, 10, 4001)

    def compute_efficiency(threshold, mean):
        mass_weights = np.exp(-((grid - mean) ** 2) / 2) * (grid < 0)
        return special.ndtr(2 * mean - (threshold - grid) / 2) @ mass_weights / mass_weights.sum()

    threshold = min(grid, key=lambda value: abs(compute_efficiency(value, mean=1) - 0.5))
    return 1 / compute_efficiency(threshold, mean=0)


def test_reweighted_rejection_covers_true_value_within_mass_cut(tmp_path):
    """The efficiency of the mass cut differs strongly between the classes."""
    generator = np.random.default_rng(0)
    cuts = KinematicCuts({"mass": (None, 100)})
    expected = compute_true_rejection()
    is_covered = []
    for trial_index in range(100):
        shards = []
        for class_name, mean in (("top", 1), ("qcd", 0)):
            x, m = generator.normal([[2 * mean], [mean]], 1, (2, 3000))
            columns = {"log_prob_top": 2 * x - 2 + m - 0.5, "log_prob_qcd": 0 * x, "mass": 100 + m}
            shards.append((class_name, 3000, encode_shard(np.arange(3000), None, **columns)))
        stage = write_test_stage(tmp_path / str(trial_index), shards)
        rejection = compute_reweighted_rejection(cuts.load_llr_roc(stage, ("top", "qcd")), 0.5)
        assert rejection is not None
        low, high = rejection.interval
        is_covered.append(low < expected < high)
    assert 0.88 <= np.mean(is_covered) < 1


def test_closure_study_reports_true_optimum(tmp_path, monkeypatch):
    run_stages_in_process(monkeypatch)
    train_networks_in_process(monkeypatch)
    monkeypatch.setattr(MlflowLogger, "sync", lambda *_: None)
    config = load_study_config("closure", [*TINY_STUDY, *SIZE_OVERRIDES, "data.signals=prong2"])
    task = run_study(config, Directory(tmp_path))["tasks"]["prong2"]

    tokens = make_tokens(read_stage_table(tmp_path, "tokens", 0, "test")["cells"])
    process = AnalyticProcess(Binning())
    llr = process.compute_log_probs(tokens, "prong2") - process.compute_log_probs(tokens, "prong1")
    assert task["truth"]["auc"] == pytest.approx(roc_auc_score(np.repeat([0, 1], 300), llr))
    assert task["closure"]["optimum"]["auc"] == task["optimum"]["auc"] - task["truth"]["auc"]
    assert task["verdict"]["code"] == "undertrained"  # 52 steps, at width 16
    assert "optimum − truth" in (tmp_path / "report.html").read_text()


@pytest.mark.ray
@pytest.mark.slow
def test_truth_stage_samples_from_trained_model(study_directory, tmp_path):
    overrides = [*SIZE_OVERRIDES, "data.signals=top", f"data.truth={study_directory}"]
    config = load_study_config("demo", overrides)
    with Session(Directory(tmp_path), config.resources) as session:
        (stage,) = session.run_stages("Sampling", build_truth_stage(Directory(tmp_path), config))

    (shard_slice,) = list_shard_slices(stage, "qcd", "test")
    tokens, ids = shard_slice.load()
    model = jetray.load_model(study_directory)
    expected = model.log_prob(model.binning.decode(tokens), "top")
    assert shard_slice.read_columns("log_prob_top")[0] == pytest.approx(expected, abs=1e-3)
    assert len(ids) == 300
    assert set(ids).isdisjoint(read_stage_table(study_directory, "synthetic", 2)["id"])
