import numpy as np
import pytest
from scipy import special
from sklearn.linear_model import LogisticRegression

from jetray.stats import information, tagging, transfer
from jetray.stats.roc import Roc


def sample_llr(generator, separation, signal_count, background_count=None, scale=1.0):
    """Return the exact log-likelihood ratios of two unit Gaussians, multiplied by `scale`."""
    signal = generator.normal(separation, 1, signal_count)
    background = generator.normal(0, 1, background_count or signal_count)
    return Roc(*(scale * separation * (x - separation / 2) for x in (signal, background)))


@pytest.mark.parametrize("scale", [0.01, 1, 30])
def test_fit_calibration_matches_scikit_learn(scale):
    roc = sample_llr(np.random.default_rng(0), 2.5, 300, 900, scale)
    scores = np.concatenate([roc.signal, roc.background])[:, None] / scale
    model = LogisticRegression(alpha=0, tol=1e-10).fit(scores, np.arange(1200) < 300)
    expected = model.coef_.item() / scale
    assert transfer.fit_calibration(roc)["slope"] == pytest.approx(expected, rel=1e-4)


def test_fit_calibration_interval_covers_one_for_true_llr():
    generator = np.random.default_rng(1)
    rocs = (sample_llr(generator, 2, 400) for _ in range(400))
    intervals = [transfer.fit_calibration(roc)["slope_interval"] for roc in rocs]
    assert np.mean([low < 1 < high for low, high in intervals]) == pytest.approx(0.95, abs=0.03)


@pytest.mark.parametrize("signal", [[2, 3], [1, 3], [-1, 0]])
def test_fit_calibration_returns_no_slope_for_separable_classes(signal):
    assert transfer.fit_calibration(Roc(np.array(signal), np.array([0, 1])))["slope"] is None


def test_lower_bound_has_nominal_coverage_with_many_scores():
    generator = np.random.default_rng(2)
    names = ["llr_on_source", *"abcd"]
    bounds = []
    for _ in range(400):
        validation = {name: sample_llr(generator, 1.2, 500) for name in names}
        test = {name: sample_llr(generator, 1.2, 500) for name in names}
        bounds.append(transfer.compute_lower_bound(validation, test, {"r50": 0.5}))
    true_auc = special.ndtr(1.2 / np.sqrt(2))
    true_rejection = 1 / special.ndtr(-1.2)
    assert np.mean([bound["auc"] < true_auc for bound in bounds]) == pytest.approx(0.95, abs=0.03)
    assert 0.93 < np.mean([bound["r50"] < true_rejection for bound in bounds]) < 0.995


def test_lower_bound_selects_score_on_validation_jets():
    generator = np.random.default_rng(3)
    weak = sample_llr(generator, 0.5, 500)
    strong = sample_llr(generator, 2, 500)
    validation = {"llr_on_source": weak, "other": strong}
    test = {"llr_on_source": strong, "other": weak}
    bound = transfer.compute_lower_bound(validation, test, {})
    assert bound["score"] == "other"
    assert bound["auc"] < weak.compute_auc().value


def test_fit_histogram_log_ratio_recovers_non_monotonic_ratio():
    generator = np.random.default_rng(4)
    signal = generator.normal(0, 1, 50_000)
    background = generator.normal(0, 3, 30_000)
    x = np.linspace(-2, 2, 9)
    actual = transfer.fit_histogram_log_ratio(signal, background)(x)
    assert actual == pytest.approx(np.log(3) - x**2 * (1 - 1 / 9) / 2, abs=0.15)
    assert transfer.fit_histogram_log_ratio(np.ones(3), np.ones(3))(x).tolist() == [0] * 9


def test_divergences_and_entropy_match_gaussian_closed_forms():
    generator = np.random.default_rng(5)
    divergences = information.compute_divergences(sample_llr(generator, 1, 100_000))
    for key in ("divergence", "kl_signal", "kl_background"):
        assert divergences[key] == pytest.approx(0.5, abs=0.01)
    assert divergences["jensen_shannon"] == pytest.approx(0.1114, abs=0.003)
    log_prob = -(generator.normal(size=100_000) ** 2 + np.log(2 * np.pi)) / 2
    entropy = information.compute_entropy(log_prob, np.full(100_000, 4))
    assert 4 * entropy["per_constituent"] == pytest.approx(np.log(2 * np.pi * np.e) / 2, abs=0.01)


def test_build_up_is_linear_for_independent_constituents():
    noise = np.random.default_rng(6).normal(0, 0.3, (2, 16, 50_000))  # (class, constituent, jet)
    signal, background = (noise + np.array([0.045, -0.045])[:, None, None]).cumsum(1)
    prefixes = {n: Roc(signal[n - 1], background[n - 1]) for n in (1, 4, 12, 16)}
    actual = information.compute_build_up(prefixes)
    assert actual["constituents_for_half"] == pytest.approx(8, abs=0.2)
    assert actual["build_up"]["auc"][-1] == pytest.approx(special.ndtr(1.2 / np.sqrt(2)), abs=0.005)


def test_measure_closure_compares_optimum_with_truth():
    generator = np.random.default_rng(7)
    truth = sample_llr(generator, 2, 50_000)
    optimum = sample_llr(generator, 2.5, 50_000)
    curves = tagging.measure_task(optimum, optimum, {})
    results = tagging.measure_closure(truth, truth, curves, tagging.name_working_points())
    actual = results["closure"]["optimum"]
    expected_auc = special.ndtr(2.5 / 2**0.5) - special.ndtr(2**0.5)
    expected_ratio = special.ndtr(-2) / special.ndtr(-2.5)
    assert actual["auc"] == pytest.approx(expected_auc, abs=0.003)
    assert actual["r50_ratio"] == pytest.approx(expected_ratio, rel=0.06)
    low, high = actual["r50_ratio_interval"]
    assert low < actual["r50_ratio"] < high < 1.15 * low
