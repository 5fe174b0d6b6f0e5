"""The extrapolation of a task's limit estimates to infinite training data.

The fit is d(D) = d∞ + b / D^β for the separation d and D training jets per class. An unbiased
estimate has b = 0. The estimates' errors are mostly systematic, and correlated to an unknown
degree, so they determine neither β nor a covariance. The interval is therefore an envelope: over
`EXPONENTS`, and over all non-negative correlations between the estimates.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
from scipy.special import chdtrc

from jetray.ragged import Array
from jetray.stats.estimates import Z_SCORE
from jetray.stats.results import Interval, Limit
from jetray.stats.scaling.results import Claim, LimitExtrapolation
from jetray.stats.separation import compute_separation, convert_to_auc

EXPONENTS = np.linspace(0.25, 1, 16)  # the assumed range of β
CENTRAL_EXPONENT = 0.5  # gives the value
MIN_LEVEL_COUNT = 3  # of distinct D; two always fit
MIN_JET_FACTOR = 3  # from the smallest D to the largest
MAX_HALF_WIDTH = 0.5  # in d; at an AUC of 0.95, a wider interval exceeds [0.90, 0.98]
MIN_P_VALUE = 0.01  # of the fit's χ², for the best β
_MIN_HALF_WIDTH = 1e-3  # in d; keeps the weight of an interval without width finite


class LimitPoint(NamedTuple):
    jet_count: int  # training jets per class
    limit: Limit


class _Levels(NamedTuple):
    """The estimates at each distinct number of jets, as separations."""

    jet_counts: Array
    values: Array
    lower_errors: Array  # the distances to the ends of the intervals
    upper_errors: Array


class _Fit(NamedTuple):
    """d∞ for one β."""

    value: float
    low: float
    high: float
    chi_squared: float


def extrapolate_limit(points: Sequence[LimitPoint], lower_bound: float) -> LimitExtrapolation:
    """Return the limit's AUC at infinite data, or the reason why `points` do not constrain it.

    Args:
        points: The estimates. Those that are only bounds are left out of the fit. Those with equal
            numbers of jets, such as other seeds, are averaged without reducing their error.
        lower_bound: The largest AUC that source jets have proved. The result is not below it.

    Returns:
        The AUC with its interval or a reason, and the numbers of jets that the fit uses.
    """
    levels = _average_levels([point for point in points if not point.limit["auc_is_bound"]])
    max_jet_count = max(point.jet_count for point in points)
    reason = _diagnose_levels(levels.jet_counts, max_jet_count)
    claim: Claim = {"reason": reason} if reason else _compute_envelope(levels, lower_bound)
    return {"auc": claim, "lower_bound": lower_bound, "jets": levels.jet_counts.tolist()}


def _average_levels(points: Sequence[LimitPoint]) -> _Levels:
    separations_by_count: dict[int, list[list[float]]] = {}
    for jet_count, limit in sorted(points, key=lambda point: point.jet_count):
        aucs = limit["auc"], *cast(Interval, limit["auc_interval"])
        separations_by_count.setdefault(jet_count, []).append(list(map(compute_separation, aucs)))
    means = [np.mean(separations, 0) for separations in separations_by_count.values()]
    values, lows, highs = np.reshape(means, (-1, 3)).T
    jet_counts = np.array(list(separations_by_count), int)
    return _Levels(jet_counts, values, (values - lows).clip(0), (highs - values).clip(0))


def _diagnose_levels(jet_counts: Array, max_jet_count: int) -> str | None:
    """Return why estimates at `jet_counts` cannot be extrapolated, or None if they can."""
    if max_jet_count not in jet_counts:
        return "the trial with the most jets has only a lower bound"
    if len(jet_counts) < MIN_LEVEL_COUNT:
        return (
            f"it takes estimates at {MIN_LEVEL_COUNT} numbers of training jets, not "
            f"{len(jet_counts)}"
        )
    if max_jet_count < MIN_JET_FACTOR * jet_counts.min():
        return f"the numbers of training jets span less than a factor of {MIN_JET_FACTOR}"
    return None


def _compute_envelope(levels: _Levels, lower_bound: float) -> Claim:
    fits = [_fit_levels(levels, exponent) for exponent in EXPONENTS]
    degrees_of_freedom = len(levels.values) - 2
    if chdtrc(degrees_of_freedom, min(fit.chi_squared for fit in fits)) < MIN_P_VALUE:
        return {"reason": "the estimates follow no power law within their intervals"}
    low, high = min(fit.low for fit in fits), max(fit.high for fit in fits)
    if convert_to_auc(high) <= lower_bound:
        return {"reason": "the estimates fall towards a value below the measured lower bound"}
    if high - max(low, compute_separation(lower_bound)) > 2 * MAX_HALF_WIDTH:
        return {"reason": "the estimates' intervals are too wide for this range of training jets"}
    separations = _fit_levels(levels, CENTRAL_EXPONENT).value, low, high
    value, *interval = (max(convert_to_auc(separation), lower_bound) for separation in separations)
    return {"value": value, "interval": interval}


def _fit_levels(levels: _Levels, exponent: float) -> _Fit:
    """Fit d∞ and b by weighted least squares, in which d∞ is a linear sum of the values."""
    half_widths = ((levels.lower_errors + levels.upper_errors) / 2).clip(_MIN_HALF_WIDTH)
    decays = (levels.jet_counts / levels.jet_counts.max()) ** -exponent
    design = np.stack([np.ones(len(decays)), decays], 1)  # (levels, 2)
    solver = np.linalg.pinv(design / half_widths[:, None]) / half_widths  # (2, levels)
    parameters = solver @ levels.values
    pulls = Z_SCORE * (levels.values - design @ parameters) / half_widths
    # The variance is largest if terms of equal sign are fully correlated, and terms of opposite
    # sign are independent. The positive weights sum to at least 1, so no error averages out.
    positive, negative = solver[0].clip(0), (-solver[0]).clip(0)
    lower_error = math.hypot(positive @ levels.lower_errors, negative @ levels.upper_errors)
    upper_error = math.hypot(positive @ levels.upper_errors, negative @ levels.lower_errors)
    value = float(parameters[0])
    return _Fit(value, value - lower_error, value + upper_error, float(pulls @ pulls))
