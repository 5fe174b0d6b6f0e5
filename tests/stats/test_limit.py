"""The limit's estimate, on Gaussian scores whose separations have closed forms."""

import math

import numpy as np
import pytest
from scipy.stats import norm

from jetray.stats.limit import LimitCurves, estimate_limit
from jetray.stats.roc import Roc
from jetray.stats.separation import compute_separation
from jetray.stats.tagging import WORKING_POINTS
from jetray.stats.transfer import compute_lower_bound


def make_roc_pair(rng, first, second, jet_count, truth=None):
    """Return two scores of the same jets, with separations `first` and `second`.

    Each is the optimal score, of separation `truth`, plus independent noise.
    """
    truth = truth or max(abs(first), abs(second), 0.1)
    correlation = first * second / truth**2
    noise = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], (2, jet_count))
    return [Roc(d + noise[0, :, i], noise[1, :, i]) for i, d in enumerate((first, second))]


def run_estimate(optimum, matched, llr, classifier, jet_count=200_000, seed=0, truth=None):
    rng = np.random.default_rng(seed)
    curves = LimitCurves(
        *make_roc_pair(rng, optimum, matched, jet_count),
        *make_roc_pair(rng, llr, classifier, jet_count, truth),
    )
    rocs = {name: getattr(curves, name) for name in ("llr_on_source", "classifier_on_source")}
    bound = compute_lower_bound(rocs, rocs, WORKING_POINTS)
    return *estimate_limit(curves, bound, WORKING_POINTS), bound


def test_exact_densities_give_true_auc_and_rejections():
    limit, gap, _ = run_estimate(optimum=2, matched=1.7, llr=2, classifier=1.7)
    assert limit["auc"] == pytest.approx(norm.cdf(2 / math.sqrt(2)), abs=0.002)
    assert limit["r50"] == pytest.approx(1 / norm.sf(2), rel=0.05)
    assert limit["r30"] == pytest.approx(1 / norm.sf(2 + norm.isf(0.3)), rel=0.08)
    assert gap["r50_ratio"] == pytest.approx(norm.sf(1.7) / norm.sf(2), rel=0.03)


@pytest.mark.parametrize("noise", [0.5, 1.0, 1.5])
def test_interval_covers_truth_if_densities_have_gaussian_errors(noise):
    """The densities' LLR is the true one plus noise, which no classifier learns."""
    optimum = math.hypot(2, noise)
    limit, _, _ = run_estimate(optimum, matched=1.8, llr=4 / optimum, classifier=1.8, truth=2)
    low, high = map(compute_separation, limit["auc_interval"])
    assert low < 2 < high
    # The inverse variances of independent errors add.
    precision = sum(d**2 / (4 - d**2) for d in (4 / optimum, 1.8))
    combination = 2 * math.sqrt(precision / (1 + precision))
    expected = combination + 0.55 * (optimum - 1.8)
    assert compute_separation(limit["auc"]) == pytest.approx(min(expected, optimum), abs=0.015)


def test_interval_covers_truth_despite_test_sample_errors():
    limits = [run_estimate(2, 1.9, 2, 1.9, jet_count=400, seed=seed)[0] for seed in range(100)]
    intervals = np.array([limit["auc_interval"] for limit in limits])
    expected = norm.cdf(2 / math.sqrt(2))
    assert ((intervals[:, 0] < expected) & (expected < intervals[:, 1])).mean() >= 0.9


def test_interval_widens_if_synthetic_task_is_unlike_source():
    widths = [
        np.ptp(run_estimate(optimum, optimum - 0.1, optimum, 2, 20_000)[0]["auc_interval"])
        for optimum in (2.1, 1.2)
    ]
    assert widths[1] > 3 * widths[0]


def test_identical_classes_include_random_score_despite_noisy_densities():
    limits = [run_estimate(0.4, 0.1, 0, 0, jet_count=2000, seed=seed)[0] for seed in range(40)]
    assert np.mean([limit["auc_interval"][0] == 0.5 for limit in limits]) >= 0.9
    assert np.mean([limit["r50_interval"][0] == 2 for limit in limits]) >= 0.9


@pytest.mark.parametrize(
    "arguments",
    [(6, 2.5, 1.5, 2, 4000), (2, 1.7, 1.8, 1.7, 8), (20, 20, 20, 20, 1000)],
    ids=["inflated optimum", "few jets", "no overlap"],
)
def test_unconstrained_limit_is_measured_bound(arguments):
    limit, gap, bound = run_estimate(*arguments)
    for key in ("auc", "r50", "r30"):
        assert limit[f"{key}_is_bound"]
        assert (limit[key], limit[f"{key}_interval"]) == (bound[key], [bound[key], None])
    assert gap["r50_ratio"] is None


def test_rejection_without_passing_jets_is_bound_beside_estimated_auc():
    limit, _, _ = run_estimate(3, 2.8, 2.9, 2.8, jet_count=2000)
    assert not limit["auc_is_bound"]
    assert limit["r30_is_bound"]


@pytest.mark.parametrize("seed", range(60))
def test_limit_is_within_its_interval_and_above_bound(seed):
    rng = np.random.default_rng(seed)
    separations = rng.uniform(-0.2, 4) + rng.normal(0, 0.3, 4)
    limit, gap, bound = run_estimate(*separations, int(2 ** rng.uniform(1, 12)), seed)
    for key in ("auc", "r50", "r30"):
        low, high = limit[f"{key}_interval"]
        assert bound[key] <= limit[key] < math.inf
        assert low <= limit[key] <= (high or math.inf)
    assert gap["auc_interval"][0] <= gap["auc"] <= gap["auc_interval"][1]


def test_limit_is_not_below_best_source_score():
    rng = np.random.default_rng(0)
    curves = LimitCurves(*make_roc_pair(rng, 2, 1.9, 5000), *make_roc_pair(rng, 1.8, 1.8, 5000))
    best, _ = make_roc_pair(rng, 2.3, 0, 5000)
    rocs = {"llr_on_source": curves.llr_on_source, "synthetic_classifier_on_source": best}
    bound = compute_lower_bound(rocs, rocs, WORKING_POINTS)
    limit, _ = estimate_limit(curves, bound, WORKING_POINTS)
    assert limit["auc"] == pytest.approx(best.compute_auc().value)
