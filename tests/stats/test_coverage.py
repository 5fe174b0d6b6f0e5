import numpy as np
import pytest
from scipy import stats

from jetray.stats import information, transfer
from jetray.stats.optimum_bounds import clip_optimum_intervals
from jetray.stats.roc import Roc
from tests.stats.coverage import WORKING_POINTS, Scenario, measure_coverage


@pytest.mark.parametrize(
    ("scenario", "signal_count", "background_count"),
    [
        pytest.param(Scenario(1), 2, 300, id="two signal jets"),
        pytest.param(Scenario(0), 3, 300, id="three signal jets without separation"),
        pytest.param(Scenario(2.5), 300, 3, id="three background jets"),
        pytest.param(Scenario(4.5), 40, 40, id="AUC near 1"),
        pytest.param(Scenario(5, lost_fraction=0.03), 30, 300, id="rare misclassified jets"),
        pytest.param(Scenario(2, step=2), 10, 10, id="ties"),
    ],
)
def test_intervals_cover_closed_forms(scenario, signal_count, background_count):
    coverage = measure_coverage(scenario, signal_count, background_count, repetition_count=100)
    assert len(coverage["auc"]) == len(coverage["gap_auc"]) == 100
    for name, is_covered in coverage.items():
        assert stats.binom.cdf(sum(is_covered), len(is_covered), 0.95) > 1e-3, name


@pytest.mark.parametrize("correct_count", [0, 3, 17, 20])
def test_auc_interval_matches_clopper_pearson_for_binary_score(correct_count):
    signal = np.where(np.arange(20) < correct_count, 1.0, -1.0)
    expected = stats.binomtest(correct_count, 20).proportion_ci()
    actual = Roc(signal, np.zeros(500)).compute_auc_interval()
    assert actual == pytest.approx(list(expected), abs=0.003)


def test_lower_bound_is_at_least_that_of_random_score():
    rocs = {"llr_on_source": Roc(np.arange(50.0), np.arange(50.0) + 20)}
    bound = transfer.compute_lower_bound(rocs, rocs, WORKING_POINTS)
    assert (bound["auc"], bound["r50"], bound["r30"]) == (0.5, 2, 1 / 0.3)


def test_clip_optimum_intervals_leaves_taggers_unchanged():
    task = {name: {"auc_interval": [0.4, 0.7]} for name in ("optimum", "classifier")}
    null = {"auc_interval": [0.45, 0.49]}
    clip_optimum_intervals({"tasks": {"top": task}, "controls": {"null": {"top": null}}})
    assert task["optimum"]["auc_interval"] == [0.5, 0.7]
    assert task["classifier"]["auc_interval"] == [0.4, 0.7]
    assert null["auc_interval"] == [0.5, 0.5]


def test_unbounded_mean_has_no_interval_with_few_jets():
    roc = Roc(np.array([0.0, 1.0, 2.0]), np.linspace(-2, 1, 100))
    assert information.compute_divergences(roc)["divergence_interval"] == [None, None]
    assert transfer.fit_calibration(roc)["slope_interval"] == [None, None]
    assert information.compute_entropy(-roc.signal, np.ones(3))["per_jet_interval"] == [None, None]


def test_auc_gap_of_identical_scores_has_zero_width_only_with_many_jets():
    signal, background = np.random.default_rng(0).normal([[1], [0]], 1, (2, 200))
    for jet_count, expected in ((200, [0, 0]), (3, [-1, 1])):
        roc = Roc(signal[:jet_count], background[:jet_count])
        assert (roc.compute_auc() - roc.compute_auc()).interval == expected
