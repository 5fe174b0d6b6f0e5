"""The claims that a scaling fit supports. An unconstrained quantity gets a reason, not a value."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jetray.ragged import Array
from jetray.stats.scaling.law import (
    MAX_EXPONENT,
    FitValue,
    ScalingLaw,
    count_degrees_of_freedom,
    count_levels,
)
from jetray.stats.scaling.results import (
    Amplitude,
    Claim,
    HoldoutCheck,
    HoldoutSet,
    ScalingFit,
    SupportedClaim,
    WithheldClaim,
)

MIN_DEGREES_OF_FREEDOM = 2
MAX_EXTRAPOLATION_FACTOR = 10  # how far beyond the largest size or volume the loss is predicted


class _Axis(NamedTuple):
    name: str  # in reasons
    holdout_set: HoldoutSet


_AXES = (
    _Axis("size", HoldoutSet.LARGEST_SIZE),
    _Axis("data volume", HoldoutSet.LARGEST_DATA_VOLUME),
)


def fit_scaling_law(
    sizes: Array, losses: Array, covariance: Array, floor: float = 0
) -> tuple[ScalingFit, ScalingLaw | None]:
    """Fit `losses`, and return the claims together with the law, if the points allow a fit.

    `sizes` has shape (points, 2): the numbers of parameters and of training jets. `floor` is a
    lower bound on any network's loss.
    """
    law = _try_fit(sizes, losses, covariance)
    reasons = [_diagnose_exponent(law, sizes, axis) for axis in range(2)]
    checks = list(_run_holdout_checks(sizes, losses, covariance)) if None in reasons else []

    def describe_term(axis: int) -> tuple[Claim, Amplitude | WithheldClaim]:
        if reason := reasons[axis]:
            return {"reason": reason}, {"reason": reason}
        assert law is not None
        exponent = law.get_exponent(axis)
        # A varies by decades with α, so only the term at the largest point has an interval.
        reducible_loss = law.compute_reducible_loss(axis)
        return _serialise_value(exponent), {
            "value": reducible_loss.value * float(law.max_sizes[axis]) ** exponent.value,
            "at_largest": _serialise_value(reducible_loss),
        }

    def predict_loss(*factors: float) -> Claim:
        extrapolated_axes = [axis for axis in range(2) if factors[axis] > 1]
        if reason := _diagnose_extrapolation(extrapolated_axes, reasons, checks):
            return {"reason": reason}
        assert law is not None
        # A real trial scatters about the law, but the asymptote does not.
        trial_variance = law.scatter**2 if np.isfinite(factors).all() else 0
        loss = law.predict_loss(law.max_sizes * factors, trial_variance)
        if loss.low < 0 or loss.value < floor:
            return {"reason": "the law runs below the lowest possible loss"}
        return _serialise_value(loss)

    alpha, size_amplitude = describe_term(0)
    beta, data_amplitude = describe_term(1)
    fit: ScalingFit = {
        "points": len(losses),
        "scatter": None if law is None else law.scatter,
        "checks": checks,
        "alpha": alpha,
        "A": size_amplitude,
        "beta": beta,
        "B": data_amplitude,
        "predictions": {
            "larger_model": predict_loss(MAX_EXTRAPOLATION_FACTOR, 1),
            "more_data": predict_loss(1, MAX_EXTRAPOLATION_FACTOR),
            "both": predict_loss(MAX_EXTRAPOLATION_FACTOR, MAX_EXTRAPOLATION_FACTOR),
        },
        "asymptote": predict_loss(np.inf, np.inf),
    }
    return fit, law


def _try_fit(sizes: Array, losses: Array, covariance: Array) -> ScalingLaw | None:
    if count_degrees_of_freedom(sizes) < MIN_DEGREES_OF_FREEDOM or _is_confounded(sizes):
        return None
    return ScalingLaw(sizes, losses, covariance)


def _is_confounded(sizes: Array) -> bool:
    """Return whether size and data volume only change together."""
    point_count = len(np.unique(sizes, axis=0))
    return point_count > 1 and count_levels(sizes) == [point_count, point_count]


def _diagnose_exponent(law: ScalingLaw | None, sizes: Array, axis: int) -> str | None:
    """Return why the exponent of `axis` is unconstrained, or None if it is constrained."""
    name = _AXES[axis].name
    level_count = count_levels(sizes)[axis]
    if level_count == 1:
        return f"there is only one {name}, and an exponent takes three"
    if level_count == 2:
        return f"there are only two {name}s, and an exponent takes three"
    if _is_confounded(sizes):
        return "size and data volume only change together"
    if law is None:
        return f"{len(sizes)} points are too few to measure their scatter about the law"
    if law.is_constrained(axis):
        return None
    smallest = np.where(np.arange(2) == axis, sizes.min(0), law.max_sizes)
    loss_at_smallest, loss_at_largest = law.compute_best_fit(np.array([smallest, law.max_sizes]))
    if loss_at_largest >= loss_at_smallest:
        return f"the loss does not fall with {name}"
    if law.get_exponent(axis).high >= MAX_EXPONENT:
        return f"the points scatter too much about the law to show how the loss falls with {name}"
    return f"the loss shows no clear sign of flattening with {name}"


def _diagnose_extrapolation(
    axes: Sequence[int], exponent_reasons: Sequence[str | None], checks: Sequence[HoldoutCheck]
) -> str | None:
    """Return why the law cannot be extrapolated along `axes`, or None if it can."""
    for axis in axes:
        if exponent_reasons[axis]:
            return f"the points do not fix how the loss falls with {_AXES[axis].name}"
    # Three values fit any curve that flattens, so only a fourth can test the law's form.
    holdout_sets = {check["left_out"] for check in checks}
    for axis in axes:
        if _AXES[axis].holdout_set not in holdout_sets:
            return f"there are too few {_AXES[axis].name}s to test the law on the largest"
    for check in checks:
        if not check["passed"]:
            return f"without the {check['left_out']}, the law fails to predict it"
    return None


def _run_holdout_checks(sizes: Array, losses: Array, covariance: Array) -> Iterator[HoldoutCheck]:
    """Predict the largest trial from fits without it, without its size and without its volume.

    A check is skipped if it reduces the number of values of an axis to fewer than three.
    """
    target = sizes[sizes.prod(1).argmax()]
    is_target = (sizes == target).all(1)
    level_counts = count_levels(sizes)
    holdout_masks = {}
    if min(level_counts) > 1:
        holdout_masks[HoldoutSet.LARGEST_TRIAL] = is_target
    for index, axis in enumerate(_AXES):
        holdout_masks[axis.holdout_set] = sizes[:, index] == target[index]

    # Relative to the target's loss, the common error of the test jets cancels.
    with_target = covariance[:, is_target].mean(1)
    relative = covariance - with_target - with_target[:, None] + with_target[is_target].mean()
    measured = float(losses[is_target].mean())
    for holdout_set, is_excluded in holdout_masks.items():
        mask = ~is_excluded
        if np.less(count_levels(sizes[mask]), np.minimum(3, level_counts)).any():
            continue
        law = _try_fit(sizes[mask], losses[mask], relative[np.ix_(mask, mask)])
        if law is None:
            continue
        predicted = law.predict_loss(target, variance=law.scatter**2 / is_target.sum())
        yield {
            "left_out": holdout_set,
            "measured": measured,
            "predicted": _serialise_value(predicted),
            "passed": predicted.low <= measured <= predicted.high,
        }


def _serialise_value(value: FitValue) -> SupportedClaim:
    return {"value": value.value, "interval": [value.low, value.high]}
