"""Unit Gaussians at ±separation/2 have the exact log-likelihood ratio separation × x."""

import numpy as np
import pytest

from jetray.stats.plausibility import LEAK_P_VALUE, compute_leak_p_value, is_inverted, is_label_copy
from jetray.stats.roc import Roc


def sample_log_ratios(generator, jet_count, separation):
    means = np.array([[separation / 2], [-separation / 2]])
    return separation * generator.normal(means, size=(2, jet_count))


@pytest.mark.parametrize(("jet_count", "separation"), [(5, 1), (40, 0.2), (200, 1.5), (200, 4)])
def test_leak_p_value_is_conservative_without_leak(jet_count, separation):
    generator = np.random.default_rng(0)
    p_values = []
    for _ in range(100):
        log_ratios = sample_log_ratios(generator, jet_count, separation)
        scores = log_ratios + 0.1 * generator.normal(size=log_ratios.shape)
        p_values.append(compute_leak_p_value(Roc(*log_ratios), Roc(*scores)))
    assert min(p_values) > LEAK_P_VALUE
    assert np.mean(np.array(p_values) < 0.05) <= 0.05


@pytest.mark.parametrize(("jet_count", "separation", "shift"), [(200, 3, 30), (2000, 1, 0.05)])
def test_leak_p_value_detects_score_shifted_by_label(jet_count, separation, shift):
    signal, background = sample_log_ratios(np.random.default_rng(1), jet_count, separation)
    optimum = Roc(signal, background)
    assert compute_leak_p_value(optimum, Roc(signal + shift, background)) < LEAK_P_VALUE
    assert compute_leak_p_value(optimum, Roc(np.tanh(signal), np.tanh(background))) == 1


@pytest.mark.parametrize("jet_count", [2, 20, 500])
def test_plausibility_checks_accept_random_score(jet_count):
    generator = np.random.default_rng(2)
    for _ in range(200):
        tagger = Roc(*generator.random((2, jet_count)))
        assert not is_inverted(tagger)
        assert not is_label_copy(tagger)


def test_is_inverted_detects_negated_score_unless_weak():
    generator = np.random.default_rng(3)
    assert is_inverted(Roc(*-sample_log_ratios(generator, 100, 1.5)))  # AUC 0.14
    assert not is_inverted(Roc(*-sample_log_ratios(generator, 50_000, 0.07)))  # AUC 0.48
