"""The optimum's background rejection in the far tail, from signal jets alone.

If LLR = ln p_S − ln p_B is exact for the jets, then

    ε_B(cut) = E_B[LLR > cut] = E_S[exp(−LLR) · (LLR > cut)].

Half of the signal sample lies in a tail that contains almost no background jets. The identity
holds for synthetic jets only, because the LLR is not exact for source jets.
"""

import math

import numpy as np
from scipy import special

from jetray.ragged import Array
from jetray.stats.estimates import CONFIDENCE, Z_SCORE, Estimate
from jetray.stats.results import ReweightingCheck
from jetray.stats.roc import Rejection, Roc

MIN_EFFECTIVE_JETS = 30
_MAX_CUT = 600  # a float overflows near exp(709)


def compute_reweighted_rejection(llr: Roc, efficiency: float) -> Rejection | None:
    """Return the rejection at a signal `efficiency`, or None if too few jets carry the weight."""
    cut = float(llr.find_cut(efficiency).score)
    acceptance = llr.compute_acceptance(llr.signal, efficiency)
    weights = _compute_weights(llr.signal, cut) * acceptance
    effective_jet_count = _count_effective_jets(weights)
    if effective_jet_count < MIN_EFFECTIVE_JETS or abs(cut) > _MAX_CUT:
        return None
    if not llr.can_resolve_cut(efficiency):
        return None
    # The efficiency is fixed, so a jet that passes adds its weight and displaces a jet at the cut,
    # whose weight is 1.
    influence = (acceptance - weights) / weights.mean()
    log_value = max(0, cut - math.log(weights.mean()))
    estimate = Estimate(log_value, influence, np.zeros_like(llr.background), llr.offset_variance)
    # The variance is estimated from the jets that carry the weight, so they set Student's factor.
    factor = special.stdtrit(effective_jet_count - 1, (1 + CONFIDENCE) / 2) / Z_SCORE
    log_ends = (log_value + factor * (end - log_value) for end in estimate.interval)
    return Rejection(math.exp(log_value), [math.exp(max(0, end)) for end in log_ends], estimate)


def check_against_counting(llr: Roc, cut: float) -> ReweightingCheck | None:
    """Compare the number of background jets above `cut` with the signal jets' prediction.

    A small p-value means that the jets were not sampled from the densities that scored them. The
    result is None if too few jets carry the weight.
    """
    weights = _compute_weights(llr.signal, cut) * (llr.signal > cut)
    if _count_effective_jets(weights) < MIN_EFFECTIVE_JETS or abs(cut) > _MAX_CUT:
        return None
    count = int((llr.background > cut).sum())
    expected = len(llr.background) * math.exp(-cut) * float(weights.mean())
    relative_variance = max(1e-12, weights.var(ddof=1) / len(weights) / weights.mean() ** 2)
    relative_variance += llr.offset_variance
    # A Poisson count with an uncertain mean follows a negative binomial distribution.
    shape = 1 / relative_variance
    odds = expected * relative_variance
    lower_tail = special.betaincc(count + 1, shape, odds / (1 + odds))
    upper_tail = special.betainc(count, shape, odds / (1 + odds)) if count else 1
    return {
        "cut": cut,
        "counted": count,
        "expected": expected,
        "expected_error": expected * math.sqrt(relative_variance),
        "p_value": float(min(1, 2 * lower_tail, 2 * upper_tail)),
    }


def _compute_weights(llr: Array, cut: float) -> Array:
    """Return exp(−LLR) relative to its value at `cut`, and 1 for jets below the cut."""
    return np.exp(np.minimum(cut - llr, 0))


def _count_effective_jets(weights: Array) -> float:
    """Return Kish's effective sample size."""
    sum_of_squares = np.square(weights).sum()
    return weights.sum() ** 2 / sum_of_squares if sum_of_squares else 0
