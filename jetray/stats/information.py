"""Entropies and divergences in nats, from log-likelihoods."""

from collections.abc import Mapping

import numpy as np

from jetray.ragged import Array
from jetray.stats.estimates import Estimate, compute_mean_interval
from jetray.stats.results import BuildUp, Divergences, Entropy
from jetray.stats.roc import Roc


def compute_entropy(log_prob: Array, constituent_counts: Array) -> Entropy:
    """Return −E[ln p].

    For jets that were not sampled from p, this is the cross-entropy, an upper bound on their
    entropy.
    """
    per_jet = float(-log_prob.mean())
    return {
        "per_jet": per_jet,
        "per_jet_interval": compute_mean_interval(per_jet, [log_prob]),
        "per_constituent": float(per_jet / constituent_counts.mean()),
    }


def estimate_divergence(llr: Roc) -> Estimate:
    """Return (E_S[LLR] − E_B[LLR]) / 2: for an exact LLR, the mean of the two KL divergences."""
    signal = llr.signal / 2
    background = -llr.background / 2
    return Estimate(float(signal.mean() + background.mean()), signal, background)


def compute_divergences(llr: Roc) -> Divergences:
    """Return the two KL divergences, their mean, and the Jensen–Shannon divergence."""
    mean = estimate_divergence(llr)
    return {
        "divergence": mean.value,
        "divergence_interval": compute_mean_interval(mean.value, [mean.signal, mean.background]),
        "kl_signal": float(llr.signal.mean()),
        "kl_background": float(-llr.background.mean()),
        "jensen_shannon": float(np.log(2) - llr.compute_cross_entropy().value),
    }


def compute_build_up(prefixes: Mapping[int, Roc]) -> BuildUp:
    """Return the divergence and the AUC against the number of leading constituents.

    `prefixes` maps increasing numbers of constituents to the LLR of those constituents. Its last
    entry must be the LLR of the complete jet.
    """
    lengths = list(prefixes)
    divergences = [estimate_divergence(roc).value for roc in prefixes.values()]
    aucs = [roc.compute_auc().value for roc in prefixes.values()]
    return {
        "build_up": {"constituents": lengths, "divergence": divergences, "auc": aucs},
        "constituents_for_half": find_first_crossing(lengths, divergences, divergences[-1] / 2),
    }


def find_first_crossing(lengths: list[int], values: list[float], level: float) -> float | None:
    """Return the length at which the interpolated `values` first reach `level`, if they do."""
    indices_above = np.flatnonzero(np.greater_equal(values, level))
    if not indices_above.size:
        return None
    segment = slice(max(0, indices_above[0] - 1), indices_above[0] + 1)
    return float(np.interp(level, values[segment], lengths[segment]))
