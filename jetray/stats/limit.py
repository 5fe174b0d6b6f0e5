"""The estimate of the source's own optimum, by a parametric bootstrap.

The synthetic jets have a known optimum, so they show how much a classifier loses at the source's
number of training jets. A fraction of that loss is added to the best performance on source jets.
All arithmetic is on separations (see `stats.separation`). `benchmarks.closure` measures the errors.
"""

import math
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
from scipy.special import ndtr

from jetray.stats.estimates import Estimate
from jetray.stats.optimum_bounds import RANDOM_AUC
from jetray.stats.results import Gap, Limit, SourceBound, WorkingPoints, get_value
from jetray.stats.roc import Rejection, Roc
from jetray.stats.separation import compute_rejection_separation, compute_separation, convert_to_auc

# The fraction of the matched classifier's loss that remains between the limit and the combination
# of the LLR and the classifier. It is fitted to the closure benchmark.
_REMAINING_LOSS_FRACTION = 0.55
# The terms of the method's error, as 95% half-widths.
_TRAINING_ERROR = 0.04  # from the seeds of the two classifiers
_LOSS_ERROR_FRACTION = 0.35  # of the matched classifier's loss
_MISMATCH_ERROR_FRACTION = 0.5  # of the difference between the two classifiers
_REJECTION_ERROR_FACTOR = 1.5  # the correction is measured for the AUC, and not in the tail
# With a larger upper error, the jets do not constrain a value, and only its bound is given.
MAX_UPPER_ERROR = 0.75


class LimitCurves(NamedTuple):
    """The curves that the estimate needs. Each pair scores the same test jets."""

    optimum: Roc
    matched_classifier: Roc
    llr_on_source: Roc
    classifier_on_source: Roc


class LimitEstimate(NamedTuple):
    limit: Limit
    classifier_gap: Gap  # from `limit` to `classifier_on_source`


class _Separation(NamedTuple):
    """A separation, with the ends of its 95% interval."""

    value: float
    low: float
    high: float

    @classmethod
    def from_auc(cls, roc: Roc) -> "_Separation":
        return cls(*map(compute_separation, (roc.compute_auc().value, *roc.compute_auc_interval())))

    @classmethod
    def from_rejection(cls, rejection: Rejection) -> "_Separation":
        low, high = rejection.interval
        return cls(
            *map(compute_rejection_separation, (rejection.value, low or 1, high or math.inf))
        )

    def add(self, shift: float, error: float) -> "_Separation":
        """Return the sum with an independent `shift`, whose interval is ± `error`."""
        value = self.value + shift
        lower_error = math.hypot(self.value - self.low, error)
        upper_error = math.hypot(self.high - self.value, error)
        return _Separation(value, value - lower_error, value + upper_error)

    @property
    def is_constrained(self) -> bool:
        return self.high - self.value <= MAX_UPPER_ERROR


class _Correction(NamedTuple):
    """The separation from the classifier on source jets up to the limit."""

    value: float
    error: float  # the 95% half-width

    def apply_to(self, classifier: _Separation) -> _Separation:
        return classifier.add(self.value, self.error)

    def apply_without_sample_error(self, classifier: _Separation) -> _Separation:
        """Return the limit for the classifier's value, so its errors are those of their gap."""
        limit = classifier.value + self.value
        return _Separation(limit, max(classifier.value, limit - self.error), limit + self.error)


def estimate_limit(curves: LimitCurves, bound: SourceBound, points: WorkingPoints) -> LimitEstimate:
    """Return the limit of a task's AUC and rejections, which is never below `bound`."""
    correction = _estimate_correction(curves, bound)
    limit, gap = _estimate_auc(curves, correction, bound)
    correction = correction._replace(error=_REJECTION_ERROR_FACTOR * correction.error)
    if limit["auc_is_bound"]:
        correction = correction._replace(error=math.inf)
    for name, efficiency in points.items():
        limit_keys, gap_keys = _estimate_rejection(curves, correction, bound, name, efficiency)
        limit |= limit_keys
        gap |= gap_keys
    return LimitEstimate(cast(Limit, limit), cast(Gap, gap))


def _estimate_correction(curves: LimitCurves, bound: SourceBound) -> _Correction:
    optimum, matched, llr, classifier = (_Separation.from_auc(roc).value for roc in curves)
    loss = max(0, optimum - matched)
    best_auc = curves.llr_on_source.compute_auc().value + max(0, bound["auc_beyond_llr"])
    best = compute_separation(max(best_auc, _compute_combined_auc(curves)))
    measured_gain = max(0, best - classifier)
    # The whole loss is too large, because it includes the densities' errors.
    value = max(measured_gain, min(measured_gain + _REMAINING_LOSS_FRACTION * loss, loss))

    # If those errors are independent Gaussian noise on the true LLR, this geometric mean is the
    # optimum without them.
    optimum = max(0, optimum)
    noiseless_optimum = math.sqrt(optimum * min(max(0, llr), optimum))
    paired_loss = _to_separation(curves.optimum) - _to_separation(curves.matched_classifier)
    error = math.hypot(
        paired_loss.interval[1] - paired_loss.value,
        _TRAINING_ERROR,
        (optimum - noiseless_optimum) / 2,
        _LOSS_ERROR_FRACTION * loss,
        _MISMATCH_ERROR_FRACTION * (classifier - matched),
    )
    return _Correction(value, error)


def _compute_combined_auc(curves: LimitCurves) -> float:
    """Return the AUC of the linear combination of the LLR and the classifier on source jets.

    Its two weights are fitted to the test jets, so it is no strict lower bound on the limit.
    """
    from sklearn.linear_model import LogisticRegression  # slow to import

    rocs = curves.llr_on_source, curves.classifier_on_source
    signal = np.column_stack([roc.signal for roc in rocs])
    background = np.column_stack([roc.background for roc in rocs])
    scores = np.vstack([signal, background])
    scales = scores.std(0).clip(min=1e-12)
    is_signal = np.arange(len(scores)) < len(signal)
    model = LogisticRegression().fit((scores - scores.mean(0)) / scales, is_signal)
    weights = model.coef_[0] / scales
    return Roc(signal @ weights, background @ weights).compute_auc().value


def _estimate_auc(
    curves: LimitCurves, correction: _Correction, bound: SourceBound
) -> tuple[dict[str, object], dict[str, object]]:
    """Return the AUC's keys of the limit, and of its gap to the classifier on source jets."""
    classifier = _Separation.from_auc(curves.classifier_on_source)
    classifier_auc = curves.classifier_on_source.compute_auc().value
    estimate = correction.apply_to(classifier)
    if not estimate.is_constrained:
        gap = bound["auc"] - classifier_auc
        return (
            {"auc": bound["auc"], "auc_interval": [bound["auc"], None], "auc_is_bound": True},
            {"auc": gap, "auc_interval": [gap, 1 - classifier_auc]},
        )
    value, low, high = map(convert_to_auc, estimate)
    value = max(value, bound["auc"])
    low = max(low, _find_measured_minimum(curves))
    if not _has_significant_separation(curves):
        low = RANDOM_AUC
    limit = {"auc": value, "auc_interval": [low, max(high, value)], "auc_is_bound": False}
    _, low, high = map(convert_to_auc, correction.apply_without_sample_error(classifier))
    gap_interval = [low - classifier_auc, max(high, value) - classifier_auc]
    return limit, {"auc": value - classifier_auc, "auc_interval": gap_interval}


def _estimate_rejection(
    curves: LimitCurves, correction: _Correction, bound: SourceBound, name: str, efficiency: float
) -> tuple[dict[str, object], dict[str, object]]:
    """Return the keys of the working point `name`, like `_estimate_auc`."""
    rejection = curves.classifier_on_source.compute_rejection(efficiency)
    classifier = _Separation.from_rejection(rejection)
    estimate = correction.apply_to(classifier)
    min_value = get_value(bound, name)
    if rejection.is_bound or not estimate.is_constrained:
        return (
            {name: min_value, f"{name}_interval": [min_value, None], f"{name}_is_bound": True},
            {f"{name}_ratio": None, f"{name}_ratio_interval": [None, None]},
        )
    value, low, high = map(_convert_to_rejection, estimate)
    value = max(value, min_value)
    low = max(low, rejection.interval[0] or 1, 1 / efficiency)
    if not _has_significant_separation(curves):
        low = 1 / efficiency
    limit = {name: value, f"{name}_interval": [low, max(high, value)], f"{name}_is_bound": False}
    _, low, high = map(_convert_to_rejection, correction.apply_without_sample_error(classifier))
    ratio_interval = [low / rejection.value, max(high, value) / rejection.value]
    gap = {f"{name}_ratio": value / rejection.value, f"{name}_ratio_interval": ratio_interval}
    return limit, gap


def _find_measured_minimum(curves: LimitCurves) -> float:
    """Return the higher lower end of the AUC intervals on source jets."""
    source_curves = curves.llr_on_source, curves.classifier_on_source
    return max(roc.compute_auc_interval()[0] for roc in source_curves)


def _has_significant_separation(curves: LimitCurves) -> bool:
    """Return whether source jets show that the classes differ. Synthetic jets alone cannot."""
    return _find_measured_minimum(curves) > RANDOM_AUC


def _to_separation(roc: Roc) -> Estimate:
    """Return the separation of the AUC, with the influences that its derivative gives."""
    auc = roc.compute_auc()
    separation = compute_separation(auc.value)
    derivative = 2 * math.sqrt(math.pi) * math.exp(separation**2 / 4)
    return replace(
        auc,
        value=separation,
        signal=derivative * auc.signal,
        background=derivative * auc.background,
        rare_influence=derivative * auc.rare_influence,
        max_magnitude=math.inf,
    )


def _convert_to_rejection(separation: float) -> float:
    return 1 / float(ndtr(-separation))
