import numpy as np
import pytest
from scipy import special, stats
from scipy.spatial.distance import cdist, pdist
from sklearn.metrics import roc_auc_score

from jetray.stats.checks import apply_holm_correction
from jetray.stats.two_sample import PermutationTest, run_classifier_test

RUNNERS = {
    "ks": lambda test, features: test.run_kolmogorov_smirnov(features[:, 0]),
    "sliced": PermutationTest.run_sliced_wasserstein,
    "kernel": PermutationTest.run_kernel_likelihood_ratio,
    "energy": lambda test, features: test.run_energy(cdist(features, features)),
    "rank sum": lambda test, features: test.run_rank_sum(features[:, 0]),
}


def sample_features(generator, n, m, shift=0.0):
    """Return n shifted rows, then m unshifted. The first column has ties; the last is constant."""
    x = generator.normal(size=(n + m, 3))
    x[:n] += shift
    return np.column_stack([(2 * x[:, 0]).round(), x[:, 1:], np.ones(n + m)])


@pytest.mark.parametrize(("n", "m"), [(40, 40), (17, 95)])
def test_effects_match_scipy_and_brute_force(n, m):
    features = sample_features(np.random.default_rng(n), n, m, shift=0.4)
    first, second = features[:n], features[n:]
    expected_effects = {
        "ks": stats.ks_2samp(first[:, 0], second[:, 0]).statistic,
        "energy": 2 * cdist(first, second).mean() - pdist(first).mean() - pdist(second).mean(),
        "rank sum": roc_auc_score(np.arange(n + m) < n, features[:, 0]),
    }
    test = PermutationTest(n, m, 9, seed=0)
    for name, expected in expected_effects.items():
        assert RUNNERS[name](test, features).effect == pytest.approx(expected), name
    expected = stats.wasserstein_distance(first[:, 0], second[:, 0]) / features[:, 0].std()
    assert test.run_sliced_wasserstein(features[:, :1]).effect == pytest.approx(expected)


def test_kolmogorov_smirnov_p_value_matches_exact_scipy_value():
    values = np.random.default_rng(1).normal(size=110)
    values[:50] += 0.4
    expected = stats.ks_2samp(values[:50], values[50:], method="exact").pvalue
    actual = PermutationTest(50, 60, 20_000, seed=0).run_kolmogorov_smirnov(values).p_value
    assert actual == pytest.approx(expected, abs=4 * np.sqrt(expected / 20_000))


def test_kernel_likelihood_ratio_estimates_gaussian_divergence():
    features = np.random.default_rng(2).normal(size=(60_000, 1))
    features[:20_000] += 0.4
    result = PermutationTest(20_000, 40_000, 3, seed=0).run_kernel_likelihood_ratio(features)
    assert result.effect == pytest.approx(0.4**2 / 2, rel=0.15)


@pytest.mark.parametrize("name", RUNNERS)
def test_p_values_are_uniform_under_null_and_small_under_shift(name):
    generator = np.random.default_rng(3)

    def sample_p_values(repetition_count, shift):
        p_values = []
        for seed in range(repetition_count):
            features = sample_features(generator, 30, 45, shift)
            p_values.append(RUNNERS[name](PermutationTest(30, 45, 39, seed), features).p_value)
        return np.array(p_values)

    null_p_values = sample_p_values(300, shift=0)
    assert (null_p_values <= 0.05).mean() < 0.09
    assert 0.45 < null_p_values.mean() < 0.65  # ties make the test conservative
    assert (sample_p_values(20, shift=1) <= 0.05).mean() >= 0.8


def test_classifier_test_measures_auc_on_held_out_jets():
    generator = np.random.default_rng(4)
    unshifted, shifted = (
        run_classifier_test(*np.split(sample_features(generator, 2000, 2000, shift), 2), 199, 0)
        for shift in (0, 0.5)
    )
    assert unshifted.effect == pytest.approx(0.5, abs=0.04)
    assert shifted.effect == pytest.approx(special.ndtr(0.5 * np.sqrt(3 / 2)), abs=0.04)
    assert shifted.p_value == 1 / 200


@pytest.mark.parametrize("name", RUNNERS)
def test_p_value_is_one_for_identical_jets(name):
    assert RUNNERS[name](PermutationTest(12, 12, 19, 0), np.ones((24, 3))).p_value == 1


def test_holm_correction_controls_family_wise_error_rate():
    families = np.random.default_rng(5).random((4000, 20))
    error_rate = np.mean([min(apply_holm_correction(p_values)) <= 0.05 for p_values in families])
    assert error_rate == pytest.approx(0.049, abs=0.011)
    assert apply_holm_correction([]) == []
