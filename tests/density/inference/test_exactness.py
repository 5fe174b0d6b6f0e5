"""The sampler and the scorer implement the same normalised distribution."""

from collections import Counter
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy import special, stats

from jetray.density.gpu import memory
from jetray.density.inference.sampling import sample_tokens
from jetray.density.inference.scoring import compute_log_probs, compute_prefix_log_probs
from jetray.density.tokenizer import Axis, Binning
from tests.networks import (
    SMALL_BINNING,
    SMALL_TRANSFORMER,
    list_sequences,
    make_network,
    make_random_tokens,
    make_tokens,
)

TINY_BINNING = Binning(Axis(0, 3, 2), Axis(-1, 1, 2), Axis(-1, 1, 2), max_constituents=3)


def list_all_sequences(binning):
    lengths = range(binning.max_constituents + 1)
    return [cells for n in lengths for cells in product(range(binning.cell_count), repeat=n)]


def sample_sequences(density, jet_count, seed):
    tokens, _ = sample_tokens(density, "top", jet_count, seed)
    return list_sequences(tokens)


@pytest.mark.parametrize("kinematics", [True, False])
def test_probabilities_of_all_sequences_sum_to_one(head, device, kinematics):
    transformer = replace(SMALL_TRANSFORMER, kinematics=kinematics)
    density = make_network(head, TINY_BINNING, transformer, device, noise=0.3)
    tokens = make_tokens(list_all_sequences(TINY_BINNING))
    qcd = compute_log_probs(density, tokens, "qcd")
    top = compute_log_probs(density, tokens, "top")
    assert np.exp([qcd, top]).sum(1) == pytest.approx([1, 1], abs=1e-5)
    assert qcd[0] == -np.inf  # the empty jet
    assert abs(np.exp(qcd) - np.exp(top)).sum() > 0.05


def test_sample_frequencies_match_scored_probabilities(head, device):
    density = make_network(head, TINY_BINNING, device=device, noise=0.3)
    jet_count = 60_000
    sequences = list_all_sequences(TINY_BINNING)
    counter = Counter(sample_sequences(density, jet_count, seed=0))
    actual = np.array([counter[sequence] for sequence in sequences])

    def compute_p_value(class_name):
        log_probs = compute_log_probs(density, make_tokens(sequences), class_name)
        expected = jet_count * np.exp(log_probs)
        assert actual[expected == 0].sum() == 0
        is_common = expected > 10  # all other sequences are merged into one bin
        histograms = ([*x[is_common], x[~is_common].sum()] for x in (actual, expected))
        return stats.chisquare(*histograms, sum_check=False).pvalue

    assert actual.sum() == jet_count
    assert compute_p_value("top") > 1e-3
    assert compute_p_value("qcd") < 1e-9


@pytest.mark.parametrize(
    "binning", [SMALL_BINNING, Binning(max_constituents=20)], ids=["small", "full"]
)
def test_sampler_log_probs_match_scorer(head, device, binning):
    density = make_network(head, binning, device=device, noise=0.1)
    tokens, actual = sample_tokens(density, "top", 150, seed=0)
    assert actual == pytest.approx(compute_log_probs(density, tokens, "top"), abs=2e-4)
    assert 1 <= tokens.counts.min() <= tokens.counts.max() <= binning.max_constituents


def test_likelihood_ratio_satisfies_sigmoid_identity(head, device):
    """E_B[sigmoid(LLR)] = E_S[sigmoid(−LLR)]."""
    density = make_network(head, device=device, noise=0.2)
    llrs = []
    for seed, (true_class, other_class) in enumerate([("qcd", "top"), ("top", "qcd")]):
        tokens, log_probs = sample_tokens(density, true_class, 8000, seed)
        llrs.append(compute_log_probs(density, tokens, other_class) - log_probs)
    background_llr, negated_signal_llr = llrs

    def compute_p_value(llr_bias):
        background = special.expit(background_llr + llr_bias)
        signal = special.expit(negated_signal_llr - llr_bias)
        return stats.ttest_ind(background, signal).pvalue

    assert compute_p_value(llr_bias=0) > 1e-3
    # The classes differ, and the test detects a ratio that is wrong by 5%.
    assert stats.ttest_1samp(special.expit(background_llr), 0.5).pvalue < 1e-9
    assert compute_p_value(llr_bias=0.05) < 1e-9


def test_log_probs_are_independent_of_other_jets_in_batch(head, device):
    density = make_network(head, device=device, noise=0.2)
    tokens = make_random_tokens(40)
    expected = [compute_log_probs(density, tokens[i : i + 1], "qcd")[0] for i in range(40)]
    assert compute_log_probs(density, tokens, "qcd") == pytest.approx(expected, abs=1e-4)


def test_sample_tokens_depends_on_seed_but_not_batch_size(head, device, monkeypatch):
    density = make_network(head, device=device, noise=0.2)
    expected = sample_sequences(density, 100, seed=3)
    assert sample_sequences(density, 100, seed=4) != expected
    monkeypatch.setattr(memory, "compute_sampling_batch_size", lambda *_: 3)
    assert sample_sequences(density, 61, seed=3) == expected[:61]


def test_sample_tokens_removes_finished_jets_from_batch():
    density = make_network("factorised", noise=0.2)
    row_counts = []
    density.blocks[0].register_forward_hook(lambda _, inputs, __: row_counts.append(len(inputs[0])))
    tokens, _ = sample_tokens(density, "top", 200, seed=0)
    assert sum(row_counts) == np.minimum(tokens.counts + 1, SMALL_BINNING.max_constituents).sum()


def test_log_probs_allow_increasing_pt_only_with_joint_head():
    increasing_pt = make_tokens([(0, SMALL_BINNING.cell_count - 1)])
    assert compute_log_probs(make_network("factorised"), increasing_pt, "qcd") == -np.inf
    assert np.isfinite(compute_log_probs(make_network("joint"), increasing_pt, "qcd"))


def test_prefix_log_probs_equal_sum_over_continuations(head, device):
    density = make_network(head, TINY_BINNING, device=device, noise=0.3)
    sequences = list_all_sequences(TINY_BINNING)
    tokens = make_tokens(sequences)
    probabilities = np.exp(compute_log_probs(density, tokens, "top"))
    lengths = range(1, TINY_BINNING.max_constituents + 1)
    prefix_probabilities = np.exp(compute_prefix_log_probs(density, tokens, "top", lengths))
    for length, actual in zip(lengths, prefix_probabilities.T, strict=True):
        sums_by_prefix = Counter()
        for sequence, probability in zip(sequences, probabilities, strict=True):
            sums_by_prefix[sequence[:length]] += probability
        expected = [sums_by_prefix[sequence[:length]] for sequence in sequences]
        assert actual == pytest.approx(expected, abs=1e-6)
