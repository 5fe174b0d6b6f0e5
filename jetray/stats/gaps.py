"""Gaps between stored curves, from their values and intervals rather than from their jets."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple, Self, cast

from jetray.stats.results import (
    Curve,
    Gap,
    Interval,
    Limit,
    OpenInterval,
    RejectionRatios,
    SourceCurve,
    WorkingPoints,
    WorkingPointValues,
    get_interval,
    get_value,
    is_lower_bound,
)


class _Errors(NamedTuple):
    """The distances from a value to its interval's ends. An unknown end is infinitely far."""

    lower: float
    upper: float

    @classmethod
    def from_record(
        cls, record: Mapping[str, object], key: str, transform: Callable[[float], float] = float
    ) -> Self:
        value = transform(get_value(record, key))
        low, high = get_interval(record, key)
        return cls(
            math.inf if low is None else max(0, value - transform(low)),
            math.inf if high is None else max(0, transform(high) - value),
        )

    def add(self, other: Self) -> Self:
        """Return the errors of the sum of two independent values."""
        return type(self)(math.hypot(self.lower, other.lower), math.hypot(self.upper, other.upper))

    def subtract(self, other: Self) -> Self:
        """Return the errors of the difference of two independent values."""
        return self.add(type(self)(other.upper, other.lower))


def compute_unpaired_gap(first: Curve | Limit, second: Curve, points: WorkingPoints) -> Gap:
    """Return the gap from `first` to `second`, whose errors are independent.

    It has no ratio at a working point where either rejection is only a bound.
    """
    ratios: WorkingPointValues = {}
    for name in points:
        if not (is_lower_bound(first, name) or is_lower_bound(second, name)):
            ratios |= _compute_ratio(first, second, name, _subtract_log_errors(first, second, name))
    auc_errors = _Errors.from_record(first, "auc").subtract(_Errors.from_record(second, "auc"))
    return _build_gap(first, second, auc_errors, ratios)


def compose_limit_gap(
    limit: Limit, classifier: SourceCurve, tagger: Curve, paired_gap: Gap, points: WorkingPoints
) -> Gap:
    """Return the gap from `limit` to `tagger`, by way of the classifier on source jets.

    The values are the limit's AUC minus the tagger's, and the limit's rejections divided by the
    tagger's. A tagger with more inputs than the binned kinematics may exceed the limit. The errors
    are those of the two partial gaps in quadrature, so the fluctuations of the test jets that
    the limit and the tagger have in common cancel.

    Args:
        limit: The task's limit.
        classifier: The curve `classifier_on_source`, with its `to_limit`.
        tagger: A curve on the same source jets.
        paired_gap: The gap from `classifier` to `tagger`.
        points: The working points of all of these.

    Returns:
        The gap. If either rejection is only a bound, their ratio is None and its interval has at
        most one end. If the limit's AUC is only a bound, so is the difference, and its interval
        reaches that of a limit of 1.
    """
    partial_gaps = classifier["to_limit"], paired_gap
    ratios: WorkingPointValues = {}
    for name in points:
        key = f"{name}_ratio"
        if is_lower_bound(limit, name) or is_lower_bound(tagger, name):
            ratios[key] = None
            ratios[f"{key}_interval"] = bound_ratio(
                get_interval(limit, name), get_value(tagger, name), get_interval(tagger, name)
            )
            continue
        if any(gap.get(key) is None for gap in partial_gaps):  # the classifier has only a bound
            log_errors = _subtract_log_errors(limit, tagger, name)
        else:
            first, second = (_Errors.from_record(gap, key, math.log) for gap in partial_gaps)
            log_errors = first.add(second)
        ratios |= _compute_ratio(limit, tagger, name, log_errors)
    first, second = (_Errors.from_record(gap, "auc") for gap in partial_gaps)
    auc_errors = first.add(second)
    if limit["auc_is_bound"]:
        auc_errors = auc_errors._replace(upper=math.inf)
    return _build_gap(limit, tagger, auc_errors, ratios)


def bound_ratio(
    numerator_interval: OpenInterval, denominator: float, denominator_interval: OpenInterval
) -> OpenInterval:
    """Return the interval of a ratio of rejections, at least one of which is only a lower bound.

    >>> bound_ratio([100, None], 20, [10, 50]), bound_ratio([5, 40], 20, [20, None])
    ([2.0, None], [None, 2.0])
    """
    numerator_low, numerator_high = numerator_interval
    _, denominator_high = denominator_interval
    if numerator_high:
        return [None, numerator_high / denominator]
    if numerator_low and denominator_high:
        return [numerator_low / denominator_high, None]
    return [None, None]


def _subtract_log_errors(first: Curve | Limit, second: Curve, name: str) -> _Errors:
    first_errors = _Errors.from_record(first, name, math.log)
    return first_errors.subtract(_Errors.from_record(second, name, math.log))


def _compute_ratio(
    first: Curve | Limit, second: Curve, name: str, log_errors: _Errors
) -> WorkingPointValues:
    ratio = get_value(first, name) / get_value(second, name)
    interval = [
        ratio * math.exp(shift) if math.isfinite(shift) else None
        for shift in (-log_errors.lower, log_errors.upper)
    ]
    return {f"{name}_ratio": ratio, f"{name}_ratio_interval": interval}


def _build_gap(
    first: Curve | Limit, second: Curve, auc_errors: _Errors, ratios: WorkingPointValues
) -> Gap:
    """Return the gap. Its AUC interval is closed, since `first` has an AUC from 0 to 1."""
    difference = first["auc"] - second["auc"]
    second_low, second_high = second["auc_interval"]
    interval: Interval = [
        max(difference - auc_errors.lower, 0 - second_high),
        min(difference + auc_errors.upper, 1 - second_low),
    ]
    return {"auc": difference, "auc_interval": interval, **cast(RejectionRatios, ratios)}
