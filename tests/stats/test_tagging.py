"""Unit Gaussians at 0 and d have LLR = d x − d² / 2, and closed forms for every metric."""

import json

import numpy as np
import pytest
from scipy import stats

from jetray.stats.reweighting import check_against_counting, compute_reweighted_rejection
from jetray.stats.roc import Roc
from jetray.stats.tagging import compute_rejection_curve, measure_task


def sample_rocs(generator, shift, jet_count, noise=0.0):
    """Return the exact LLR of x, and the exact LLR of x plus Gaussian noise, for the same jets."""
    x = generator.normal([[shift], [0]], 1, (2, jet_count))
    noisy_x = x + noise * generator.normal(size=x.shape)
    noisy_llr = (shift * noisy_x - shift**2 / 2) / (1 + noise**2)
    return Roc(*(shift * x - shift**2 / 2)), Roc(*noisy_llr)


def sample_optimum(generator, shift, jet_count):
    optimum, _ = sample_rocs(generator, shift, jet_count)
    return optimum


def test_reweighted_rejection_is_accurate_far_beyond_sample_size():
    generator = np.random.default_rng(0)
    expected = 1 / stats.norm.sf(6)
    assert expected > 1e9
    rocs = (sample_optimum(generator, 6, 2000) for _ in range(500))
    rejections = [compute_reweighted_rejection(roc, 0.5) for roc in rocs]
    actual = np.median([rejection.value for rejection in rejections])
    assert actual == pytest.approx(expected, rel=0.03)
    intervals = (rejection.interval for rejection in rejections)
    is_covered = [low < expected < high for low, high in intervals]
    assert np.mean(is_covered) == pytest.approx(0.95, abs=0.03)


def test_check_against_counting_accepts_exact_llr_and_rejects_inflated_llr():
    generator = np.random.default_rng(0)
    rocs = [sample_optimum(generator, 2.5, 4000) for _ in range(200)]
    p_values = np.array([check_against_counting(roc, 1)["p_value"] for roc in rocs])
    assert np.mean(p_values < 0.05) < 0.08
    assert np.median(p_values) == pytest.approx(0.5, abs=0.12)
    inflated = Roc(2 * rocs[0].signal, 2 * rocs[0].background)
    assert check_against_counting(inflated, 1)["p_value"] < 1e-6


def test_measure_task_counts_rejection_if_reweighting_check_fails():
    exact, classifier = sample_rocs(np.random.default_rng(0), 2, 4000, noise=1)
    inflated = Roc(2 * exact.signal, 2 * exact.background)
    optimum = measure_task(inflated, classifier, {})["optimum"]
    assert not optimum["r50_is_reweighted"]
    assert optimum["r50"] == exact.compute_rejection(0.5).value


def test_gap_intervals_cover_true_gap_and_are_narrower_than_unpaired():
    generator = np.random.default_rng(0)
    shift = 1.5
    noise = 0.4
    shifts = np.array([shift, shift / np.hypot(1, noise)])  # of the optimum and the classifier
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    node_losses = np.logaddexp(0, -np.outer(shifts, nodes) - shifts[:, None] ** 2 / 2)
    expected_gaps = {
        "auc": -np.diff(stats.norm.cdf(shifts / 2**0.5))[0],
        "cross_entropy": np.diff(node_losses @ weights / weights.sum())[0],
        "r50_ratio": np.divide(*stats.norm.sf(shifts[::-1])),
    }
    tasks = [measure_task(*sample_rocs(generator, shift, 1500, noise), {}) for _ in range(400)]
    for name, expected in expected_gaps.items():
        low, high = np.transpose([task["gap"][f"{name}_interval"] for task in tasks])
        coverage = np.mean((low < expected) & (expected < high))
        assert coverage == pytest.approx(0.95, abs=0.035), name
    paired_width = np.ptp(tasks[0]["gap"]["auc_interval"])
    assert paired_width < 0.5 * np.ptp(tasks[0]["optimum"]["auc_interval"])


@pytest.mark.parametrize("jet_count", [2, 3, 20, 500])
@pytest.mark.parametrize("shift", [0, 0.1, 4, 12, 60])
def test_measure_task_returns_finite_values_within_their_intervals(jet_count, shift):
    optimum, classifier = sample_rocs(np.random.default_rng(jet_count), shift, jet_count, noise=3)
    task = measure_task(optimum, classifier, {"llr_on_source": optimum})
    rejection_curve = compute_rejection_curve(optimum.compute_rejection)
    stored_task, _ = json.loads(json.dumps([task, rejection_curve], allow_nan=False))
    for curve in (stored_task["optimum"], stored_task["classifier"]):
        for name in ("auc", "r50", "r30"):
            low, high = curve[f"{name}_interval"]
            assert low <= curve[name] <= (high or np.inf)


def test_rejection_ratio_has_only_upper_limit_if_classifier_is_bound():
    task = measure_task(*sample_rocs(np.random.default_rng(0), 5, 2000, noise=0.3), {})
    assert task["classifier"]["r50_is_bound"]
    assert task["optimum"]["r50_is_reweighted"]
    assert task["gap"]["r50_ratio"] is None
    low, high = task["gap"]["r50_ratio_interval"]
    assert low is None
    assert high > stats.norm.sf(5 / np.hypot(1, 0.3)) / stats.norm.sf(5)
