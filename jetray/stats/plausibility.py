"""Checks that a tagger's score is not inverted and does not contain the label."""

import math

import numpy as np
from scipy import special

from jetray.stats.roc import Roc

LEAK_P_VALUE = 1e-4
INVERSION_SIGMAS = 4.0
MAX_INVERTED_AUC = 0.45  # above this, a tagger is weak rather than inverted
# The posterior is mixed with this much noise, so that no single jet can establish a leak.
_LABEL_NOISE = 1e-3
_MIN_JETS_FOR_LABEL_COPY = 10


def is_inverted(tagger: Roc) -> bool:
    """Return whether the AUC is far below 0.5, and below that of any random score."""
    n, m = len(tagger.signal), len(tagger.background)
    random_error = math.sqrt((n + m + 1) / (12 * n * m))  # of the Mann–Whitney statistic
    return tagger.compute_auc().value < min(MAX_INVERTED_AUC, 0.5 - INVERSION_SIGMAS * random_error)


def is_label_copy(tagger: Roc) -> bool:
    """Return whether the score has one value for all signal jets and another for the background."""
    if min(len(tagger.signal), len(tagger.background)) < _MIN_JETS_FOR_LABEL_COPY:
        return False
    is_constant = np.ptp(tagger.signal) == 0 and np.ptp(tagger.background) == 0
    return bool(is_constant and tagger.signal[0] != tagger.background[0])


def compute_leak_p_value(optimum: Roc, tagger: Roc) -> float:
    """Return a bound on the probability that a label-free tagger exceeds `optimum` by this much.

    `optimum` has the exact log-likelihood ratios of the jets that `tagger` scores. Given the jets,
    the labels are then independent Bernoulli variables with known probabilities, and the excess
    in AUC is linear in them: the sum, over signal jets, of the difference of the two pooled ranks.
    Chernoff's bound on that sum needs no normal approximation, which fails if few pairs of jets
    are out of order.
    """
    from scipy import optimize, stats  # slow to import

    signal_count = len(optimum.signal)
    log_ratios = np.concatenate([optimum.signal, optimum.background])
    scores = np.concatenate([tagger.signal, tagger.background])
    rank_differences = stats.rankdata(scores) - stats.rankdata(log_ratios)
    if rank_differences[:signal_count].sum() <= 0:
        return 1.0

    posterior = special.expit(log_ratios + math.log(signal_count / len(optimum.background)))
    posterior = _LABEL_NOISE + (1 - 2 * _LABEL_NOISE) * posterior
    log_signal = np.log(posterior)
    log_background = np.log1p(-posterior)
    terms = rank_differences / np.linalg.norm(rank_differences)
    excess = terms[:signal_count].sum()

    def compute_log_bound(log_tilt: float) -> float:
        tilt = math.exp(log_tilt)
        return np.logaddexp(log_background, log_signal + tilt * terms).sum() - tilt * excess

    minimum = optimize.minimize_scalar(
        compute_log_bound, bounds=(-5, 12), method="bounded", options={"xatol": 0.01}
    )
    return math.exp(min(0.0, minimum.fun))
