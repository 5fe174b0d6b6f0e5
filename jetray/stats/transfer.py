"""Measurements on held-out source jets: a score's calibration, and bounds on their optimum."""

from collections.abc import Callable, Mapping
from typing import cast

import numpy as np
from scipy import special

from jetray.ragged import Array
from jetray.stats.estimates import CONFIDENCE, compute_mean_interval
from jetray.stats.optimum_bounds import RANDOM_AUC
from jetray.stats.results import Calibration, SourceBound, WorkingPoints
from jetray.stats.roc import Roc

MIN_OVERLAP = 5  # Σ p (1 − p) over jets, where p is the fitted probability of the signal class
_MAX_NEWTON_STEPS = 100


def fit_calibration(llr: Roc) -> Calibration:
    """Return the slope of a logistic fit of the class to the score.

    A true log-likelihood ratio has slope 1, and an overconfident score has a lower slope. If the
    two classes' scores do not overlap, no slope is best and the result is None. If their overlap
    is below `MIN_OVERLAP`, too few jets determine the slope for an interval.
    """
    if llr.signal.min() >= llr.background.max() or llr.signal.max() <= llr.background.min():
        return {"slope": None, "slope_interval": [None, None]}
    scores = np.concatenate([llr.signal, llr.background])
    is_signal = np.arange(len(scores)) < len(llr.signal)
    scale = scores.std()
    design = np.stack([(scores - scores.mean()) / scale, np.ones(len(scores))])
    weights = np.zeros(2)
    for _ in range(_MAX_NEWTON_STEPS):
        fitted = special.expit(weights @ design)
        inverse_hessian = np.linalg.pinv((design * fitted * (1 - fitted)) @ design.T)
        step = inverse_hessian @ (design @ (is_signal - fitted))
        weights += step
        if abs(step).max() < 1e-9:
            break
    slope = float(weights[0] / scale)
    if (fitted * (1 - fitted)).sum() < MIN_OVERLAP:
        return {"slope": slope, "slope_interval": [None, None]}
    # The sandwich estimate of the variance is valid even if the true curve is not logistic.
    influences = inverse_hessian[0] @ design * (is_signal - fitted) / scale
    samples = [influences[mask] * mask.sum() for mask in (is_signal, ~is_signal)]
    return {"slope": slope, "slope_interval": compute_mean_interval(slope, samples)}


def compute_lower_bound(
    validation: Mapping[str, Roc], test: Mapping[str, Roc], points: WorkingPoints
) -> SourceBound:
    """Return one-sided bounds on the test jets, for the score with the highest validation AUC.

    No score exceeds the optimum, and the selection is independent of the test jets, so these are
    lower bounds on the source's optimum. A random score bounds it too: at an AUC of 0.5, and at a
    rejection of 1 / efficiency.
    """
    best_name = max(validation, key=lambda name: validation[name].compute_auc().value)
    best_roc = test[best_name]
    # The lower end of a central interval at this level is a one-sided bound at `CONFIDENCE`.
    central_confidence = 2 * CONFIDENCE - 1
    auc_bound, _ = best_roc.compute_auc_interval(central_confidence)
    rejection_bounds = {}
    for point_name, efficiency in points.items():
        low, _ = best_roc.compute_rejection(efficiency, central_confidence).interval
        rejection_bounds[point_name] = max(1 / efficiency, low or 0)
    auc_beyond_llr = best_roc.compute_auc() - test["llr_on_source"].compute_auc()
    bound = {
        "score": best_name,
        "auc": max(RANDOM_AUC, auc_bound),
        **rejection_bounds,
        "auc_beyond_llr": auc_beyond_llr.value,
        "auc_beyond_llr_interval": auc_beyond_llr.interval,
    }
    return cast(SourceBound, bound)


def fit_histogram_log_ratio(signal: Array, background: Array) -> Callable[[Array], Array]:
    """Return the log-ratio of two samples' densities, interpolated between equal-count bins."""
    pooled = np.concatenate([signal, background])
    bin_count = max(2, round(2 * len(pooled) ** (1 / 3)))
    edges = np.unique(np.quantile(pooled, np.arange(1, bin_count) / bin_count))

    def fill_histogram(values: Array, weights: Array | None = None) -> Array:
        return np.bincount(edges.searchsorted(values), weights, len(edges) + 1)

    pooled_counts = fill_histogram(pooled)
    is_filled = pooled_counts > 0
    centres = fill_histogram(pooled, weights=pooled)[is_filled] / pooled_counts[is_filled]
    log_signal, log_background = (
        np.log((fill_histogram(sample)[is_filled] + 0.5) / len(sample))
        for sample in (signal, background)
    )
    return lambda values: np.interp(values, centres, log_signal - log_background)
