"""The extrapolation of limit estimates, on simulated estimates with a known limit.

`python -m tests.stats.scaling.test_limit_extrapolation` prints the coverage of every case.
"""

from itertools import product

import numpy as np
import pytest
from scipy.stats import norm

from jetray.stats.scaling.limit_extrapolation import LimitPoint, extrapolate_limit

TRUE_SEPARATION = 2.3
JET_COUNTS = np.array([778, 2333, 7000, 21_000])
HALF_WIDTHS = 0.2 * (JET_COUNTS / 3000) ** -0.25
# Each is the bias at the fewest jets, and its exponent.
DRIFTS = [(0, 0.5), (-0.6, 0.25), (-0.6, 1), (0.6, 0.25), (0.6, 0.5)]
CORRELATIONS = [0, 0.7, 1]


def compute_auc(separation):
    return float(norm.cdf(separation / 2**0.5))


def make_points(separations, half_widths=HALF_WIDTHS, jet_counts=JET_COUNTS):
    points = []
    for jet_count, value, half_width in np.broadcast(jet_counts, separations, half_widths):
        auc, *interval = norm.cdf((value + np.array([0, -half_width, half_width])) / 2**0.5)
        limit = {"auc": auc, "auc_interval": interval, "auc_is_bound": False}
        points.append(LimitPoint(int(jet_count), limit))
    return points


def make_bound(jet_count):
    return LimitPoint(jet_count, {"auc": 0.9, "auc_interval": [0.9, None], "auc_is_bound": True})


def simulate_intervals(drift, correlation, repetition_count):
    """Return the AUC intervals of the repetitions that give one."""
    generator = np.random.default_rng(0)
    bias, exponent = drift
    means = TRUE_SEPARATION + bias * (JET_COUNTS / JET_COUNTS[0]) ** -exponent
    claims = []
    for _ in range(repetition_count):
        shared, independent = generator.normal(), generator.normal(size=len(means))
        pulls = correlation**0.5 * shared + (1 - correlation) ** 0.5 * independent
        points = make_points(means + pulls * HALF_WIDTHS / 1.96)
        claims.append(extrapolate_limit(points, lower_bound=0.5)["auc"])
    return np.array([claim["interval"] for claim in claims if "interval" in claim])


def compute_coverage(intervals):
    lows, highs = intervals.T
    return np.mean((lows < compute_auc(TRUE_SEPARATION)) & (compute_auc(TRUE_SEPARATION) < highs))


@pytest.mark.parametrize("correlation", [0, 1])
@pytest.mark.parametrize("drift", DRIFTS[:3])
def test_extrapolate_limit_covers_true_limit(drift, correlation):
    intervals = simulate_intervals(drift, correlation, 100)
    assert len(intervals) > 50  # the others give a reason
    assert compute_coverage(intervals) >= 0.9


def test_extrapolate_limit_removes_drift_that_largest_trial_still_has():
    points = make_points(TRUE_SEPARATION - 20 / JET_COUNTS**0.5, half_widths=0.03)
    expected = compute_auc(TRUE_SEPARATION)
    assert points[-1].limit["auc_interval"][1] < expected
    assert extrapolate_limit(points, 0.5)["auc"]["value"] == pytest.approx(expected)


def test_extrapolate_limit_is_not_narrowed_by_more_trials():
    points = make_points(TRUE_SEPARATION, 0.1, np.geomspace(100, 10**8, 30))
    actual = extrapolate_limit(points, 0.5)["auc"]["interval"]
    low, high = points[0].limit["auc_interval"]
    assert actual[0] < low < high < actual[1]
    assert extrapolate_limit(5 * points, 0.5)["auc"]["interval"] == pytest.approx(actual)


def test_extrapolate_limit_is_not_below_lower_bound():
    lower_bound = compute_auc(TRUE_SEPARATION + 0.05)
    claim = extrapolate_limit(make_points(TRUE_SEPARATION), lower_bound)["auc"]
    assert claim["value"] == claim["interval"][0] == lower_bound < claim["interval"][1]


def test_extrapolate_limit_leaves_out_bounds():
    points = make_points(TRUE_SEPARATION)
    assert extrapolate_limit([make_bound(100), *points], 0.9) == extrapolate_limit(points, 0.9)


@pytest.mark.parametrize(
    ("points", "reason"),
    [
        (2 * make_points(2.3)[:2], "3 numbers of training jets, not 2"),
        ([make_bound(100), make_bound(1000)], "has only a lower bound"),
        ([*make_points(2.3), make_bound(10**5)], "has only a lower bound"),
        (make_points(2.3, 0.01, [100, 150, 200]), "less than a factor of 3"),
        (make_points([2.3, 2.8, 2.0, 2.5], 0.05), "follow no power law"),
        (make_points(2.3, 0.8), "too wide"),
        (make_points(1 + 40 / JET_COUNTS**0.5, 0.02), "below the measured lower bound"),
    ],
)
def test_extrapolate_limit_gives_reason_if_unconstrained(points, reason):
    assert reason in extrapolate_limit(points, 0.9)["auc"]["reason"]


if __name__ == "__main__":
    for drift, correlation in product(DRIFTS, CORRELATIONS):
        intervals = simulate_intervals(drift, correlation, 400)
        half_width = np.median(np.diff(2**0.5 * norm.ppf(intervals))) / 2
        print(
            f"{drift=} {correlation=}: {len(intervals)} of 400 intervals, coverage "
            f"{compute_coverage(intervals):.1%}, median half-width {half_width:.2f} in d"
        )
