"""Whether a task's optimum has converged in the densities' size and training data."""

from collections.abc import Sequence
from typing import NamedTuple

from jetray.stats.estimates import Z_SCORE
from jetray.stats.results import AucEstimate
from jetray.stats.scaling.results import (
    ConvergenceCode,
    OptimumConvergence,
    ScalingStep,
    SizeAxisName,
)
from jetray.stats.separation import (
    SEPARATION_TOLERANCE,
    SeparationDifference,
    has_significant_difference,
)

MIN_STEP_FACTOR = 1.9  # a smaller step in size or data could hide a drift
_AXIS_NAMES: tuple[SizeAxisName, ...] = "parameters", "jets"


class TrialPoint(NamedTuple):
    """One trial's densities, and their AUCs for one task."""

    size: tuple[float, float]  # the number of parameters, and of training jets per class
    optimum: AucEstimate
    llr_on_source: AucEstimate


def check_optimum_convergence(points: Sequence[TrialPoint]) -> OptimumConvergence:
    """Compare the largest trial's optimum with its LLR on source jets and with two smaller trials.

    One of those has at most about half the parameters, and the other at most about half the data.
    """
    largest = max(points, key=lambda point: point.size[0] * point.size[1])
    optimum, llr = largest.optimum, largest.llr_on_source
    steps: dict[SizeAxisName, ScalingStep] = {}
    differences = [SeparationDifference.from_aucs(optimum, llr)]
    drifts = []
    for axis, axis_name in enumerate(_AXIS_NAMES):
        previous = _find_previous_point(points, largest, axis)
        if previous is None:
            continue
        factor = largest.size[axis] / previous.size[axis]
        auc_change = optimum["auc"] - previous.optimum["auc"]
        steps[axis_name] = {"factor": factor, "auc_change": auc_change}
        differences.append(SeparationDifference.from_aucs(optimum, previous.optimum))
        if has_significant_difference(optimum, previous.optimum):
            drifts.append(f"the last {factor:.1f}× in {axis_name} moved it by {auc_change:+.4f}")
    if has_significant_difference(optimum, llr):
        drifts.append(f"the same LLR reaches {llr['auc']:.4f} on source jets")

    untested_axes = [axis_name for axis_name in _AXIS_NAMES if axis_name not in steps]
    max_difference = max(abs(value) + Z_SCORE * error for value, error in differences)
    if drifts:
        code = ConvergenceCode.MOVING
        reason = f"has not converged: {'; '.join(drifts)}"
    elif untested_axes:
        code = ConvergenceCode.UNKNOWN
        reason = f"may still move: no trial has just half its {untested_axes[0]}"
    elif max_difference > 2 * SEPARATION_TOLERANCE:
        code = ConvergenceCode.UNKNOWN
        reason = "shows no clear movement, but there are too few test jets to tell"
    else:
        code = ConvergenceCode.SETTLED
        reason = "no longer moves with size or data, and holds on source jets"
    sentence = f"The largest trial's optimum (AUC {optimum['auc']:.4f}) {reason}."
    return {"code": code, "sentence": sentence, "steps": steps}


def _find_previous_point(
    points: Sequence[TrialPoint], largest: TrialPoint, axis: int
) -> TrialPoint | None:
    """Return the nearest point that is `MIN_STEP_FACTOR` or more below `largest` along `axis`."""
    other_axis = 1 - axis
    candidates = [
        point
        for point in points
        if point.size[other_axis] == largest.size[other_axis]
        and MIN_STEP_FACTOR * point.size[axis] <= largest.size[axis]
    ]
    return max(candidates, key=lambda point: point.size[axis], default=None)
