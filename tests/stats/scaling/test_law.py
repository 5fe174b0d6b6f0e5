from collections import Counter

import numpy as np
import pytest
from scipy import optimize, stats

from jetray.stats.scaling.extrapolation import fit_scaling_law
from jetray.stats.scaling.law import ScalingLaw
from jetray.stats.scaling.losses import compute_loss_covariance, compute_mean_loss
from jetray.stats.scaling.results import ScalingFit
from tests.stats.validation import assert_matches_type

PARAMETER_COUNTS = [2e4, 5e4, 1.2e5, 4e5]
JET_COUNTS = [778, 2333, 7000, 21_000]


def build_sizes(parameter_counts=PARAMETER_COUNTS, jet_counts=JET_COUNTS):
    return np.array([(n, d) for n in parameter_counts for d in jet_counts], float)


def compute_true_loss(n, d):
    return 150 + 400 / n**0.4 + 900 / d**0.5


def build_covariance(sizes, common_error=0.5, local_error=0.03):
    """Return the test jets' covariance: a common term, and one that correlates similar networks."""
    log_sizes = np.log(sizes)
    distances = np.linalg.norm(log_sizes[:, None] - log_sizes, axis=2)
    return common_error**2 + local_error**2 * np.exp(-distances / 2)


def sample_losses(sizes, true_losses, seed=0, scatter=0.05, local_error=0.03):
    """Return noisy losses, and their covariance without the independent `scatter`."""
    covariance = build_covariance(sizes, local_error=local_error)
    total_covariance = covariance + scatter**2 * np.eye(len(sizes))
    losses = np.random.default_rng(seed).multivariate_normal(true_losses, total_covariance)
    return losses, covariance


def fit_noisy_losses(sizes, true_losses, scatter=0.05):
    fit, _ = fit_scaling_law(sizes, *sample_losses(sizes, true_losses, scatter=scatter))
    assert_matches_type(fit, ScalingFit)
    return fit


def test_fit_scaling_law_matches_scipy_curve_fit():
    sizes = build_sizes()
    losses, covariance = sample_losses(sizes, compute_true_loss(*sizes.T))
    fit, law = fit_scaling_law(sizes, losses, covariance)
    expected, _ = optimize.curve_fit(
        lambda x, floor, a, alpha, b, beta: floor + a / x[0] ** alpha + b / x[1] ** beta,
        sizes.T,
        losses,
        p0=[150, 400, 0.4, 900, 0.5],
        sigma=covariance + law.scatter**2 * np.eye(len(sizes)),
    )
    actual = [fit[key]["value"] for key in ("asymptote", "A", "alpha", "B", "beta")]
    assert actual == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("scatter", "local_error"), [(0.1, 0.03), (0.02, 0.1)])
def test_scaling_law_intervals_have_nominal_coverage(scatter, local_error):
    sizes = build_sizes()
    true_losses = compute_true_loss(*sizes.T)
    target_size = 10 * sizes.max(0)
    truths = {"alpha": 0.4, "beta": 0.5, "prediction": compute_true_loss(*target_size)}
    repetition_count = 200
    covered_counts = Counter()
    exponents = []
    for seed in range(repetition_count):
        law = ScalingLaw(sizes, *sample_losses(sizes, true_losses, seed, scatter, local_error))
        estimates = {
            "alpha": law.get_exponent(0),
            "beta": law.get_exponent(1),
            "prediction": law.predict_loss(target_size),
        }
        for name, estimate in estimates.items():
            if estimate.low <= truths[name] <= estimate.high:
                covered_counts[name] += 1
        exponents.append([estimates["alpha"], estimates["beta"]])
    assert len(covered_counts) == 3
    assert min(covered_counts.values()) >= stats.binom.ppf(0.001, repetition_count, 0.95)
    # Overly wide intervals would cover too, so they must also match the estimates' spread.
    values, low, high = np.transpose(exponents, (2, 0, 1))
    assert values.mean(0) == pytest.approx([0.4, 0.5], abs=0.01)
    assert np.all(np.median(high - low, axis=0) < 1.35 * 2 * 1.96 * values.std(0))


def test_common_error_widens_asymptote_but_not_exponent():
    sizes = build_sizes()
    losses, _ = sample_losses(sizes, compute_true_loss(*sizes.T))
    small, _ = fit_scaling_law(sizes, losses, build_covariance(sizes, common_error=0.1))
    large, _ = fit_scaling_law(sizes, losses, build_covariance(sizes, common_error=10))
    assert large["beta"]["interval"] == pytest.approx(small["beta"]["interval"], rel=1e-3)
    assert np.ptp(large["asymptote"]["interval"]) > 5 * np.ptp(small["asymptote"]["interval"])


def test_fit_scaling_law_reports_only_beta_for_two_sizes():
    sizes = build_sizes(PARAMETER_COUNTS[:2])
    fit = fit_noisy_losses(sizes, compute_true_loss(*sizes.T), scatter=0.01)
    assert "only two sizes" in fit["alpha"]["reason"]
    low, high = fit["beta"]["interval"]
    assert low < 0.5 < high
    for claim in (fit["alpha"], fit["A"], fit["asymptote"], fit["predictions"]["both"]):
        assert claim.keys() == {"reason"}


@pytest.mark.parametrize(
    ("sizes", "compute_loss", "expected_reason"),
    [
        (build_sizes(), lambda n, d: compute_true_loss(1e5, d), "scatter too much"),
        (build_sizes(), lambda n, d: compute_true_loss(1e5, d) - 400 / n**0.4, "does not fall"),
        (
            build_sizes(),
            lambda n, d: compute_true_loss(1e5, d) - 2 * np.log(n),
            "no clear sign of flattening",
        ),
        (build_sizes(jet_counts=[7000]), compute_true_loss, "too few"),
        (np.geomspace([1e4, 1e3], [1e6, 1e5], 9), compute_true_loss, "only change together"),
    ],
)
def test_fit_scaling_law_withholds_unconstrained_alpha(sizes, compute_loss, expected_reason):
    fit = fit_noisy_losses(sizes, compute_loss(*sizes.T))
    assert expected_reason in fit["alpha"]["reason"]
    for claim in (fit["alpha"], fit["asymptote"], fit["predictions"]["larger_model"]):
        assert claim.keys() == {"reason"}


def test_fit_scaling_law_withholds_predictions_if_holdout_check_fails():
    sizes = build_sizes()
    losses = compute_true_loss(*sizes.T)
    fit = fit_noisy_losses(sizes, losses)
    holdout_sets = [check["left_out"] for check in fit["checks"]]
    assert holdout_sets == ["largest trial", "largest size", "largest data volume"]
    assert "value" in fit["predictions"]["both"]

    losses[-1] += 0.6
    outlier_fit = fit_noisy_losses(sizes, losses)
    assert not outlier_fit["checks"][0]["passed"]
    assert "fails to predict" in outlier_fit["predictions"]["both"]["reason"]


def test_fit_scaling_law_does_not_extrapolate_axis_with_three_values():
    sizes = build_sizes(jet_counts=JET_COUNTS[1:])
    fit = fit_noisy_losses(sizes, compute_true_loss(*sizes.T))
    assert "value" in fit["beta"]
    assert "value" in fit["predictions"]["larger_model"]
    for claim in (fit["asymptote"], fit["predictions"]["more_data"]):
        assert "too few data volumes to test the law" in claim["reason"]


def test_fit_scaling_law_withholds_prediction_below_floor():
    sizes = build_sizes()
    fit, _ = fit_scaling_law(sizes, *sample_losses(sizes, compute_true_loss(*sizes.T)), floor=152)
    assert "lowest possible" in fit["asymptote"]["reason"]
    assert fit["predictions"]["more_data"]["value"] > 152


@pytest.mark.parametrize("jet_count", [50, 5000])
def test_loss_covariance_from_blocks_matches_per_jet_covariance(jet_count):
    generator = np.random.default_rng(0)
    # For each of three classes, the (jets, 2) losses of two networks.
    classes = [generator.multivariate_normal([5, 6], [[4, 3], [3, 9]], jet_count) for _ in range(3)]
    expected = sum(np.cov(losses.T) for losses in classes) / jet_count / 9
    mean_losses = [compute_mean_loss([losses[:, i] for losses in classes]) for i in range(2)]
    assert compute_loss_covariance(mean_losses) == pytest.approx(expected, rel=0.3)
