"""The checks of a task's optimum, and their thresholds.

They depend on measurements only, never on settings. docs/believing.md lists them in order.
"""

import math
from collections.abc import Sequence

import numpy as np

from jetray.stats.estimates import Z_SCORE
from jetray.stats.optimum_bounds import RANDOM_AUC
from jetray.stats.results import (
    AucEstimate,
    Calibration,
    CheckCode,
    CheckpointMetrics,
    MonitoredQuantity,
    ReweightingCheck,
    SourceCurve,
    TaskEvaluation,
    TrainingConvergence,
)
from jetray.stats.separation import (
    MIN_SIGMAS,
    SEPARATION_TOLERANCE,
    SeparationDifference,
    compute_separation,
    has_significant_difference,
)
from jetray.stats.tagging import MIN_CHECK_P_VALUE, WORKING_POINTS

MIN_SLOPE = 0.8
MAX_SLOPE = 1.25
LOSS_TOLERANCE = 0.01  # the relative change of the validation loss
SIGNIFICANCE_LEVEL = 0.05  # for all two-sample tests of a study together


def apply_holm_correction(p_values: Sequence[float]) -> list[float]:
    """Return p-values that control the family-wise error rate, for any correlation of the tests.

    >>> apply_holm_correction([0.01, 0.04, 0.03])
    [0.03, 0.06, 0.06]
    """
    order = np.argsort(p_values)
    scaled = np.asarray(p_values)[order] * np.arange(len(order), 0, -1)
    return np.maximum.accumulate(scaled).clip(max=1)[np.argsort(order)].tolist()


def check_convergence(checkpoints: Sequence[CheckpointMetrics]) -> TrainingConvergence:
    """Compare the last checkpoint with the middle one.

    Training has converged if the validation loss changed by less than `LOSS_TOLERANCE`, and
    neither the optimum nor the LLR on source jets changed significantly.
    """
    middle = checkpoints[(len(checkpoints) - 1) // 2]
    last = checkpoints[-1]
    loss_change = last["val_loss"] / middle["val_loss"] - 1
    unconverged: list[MonitoredQuantity] = []
    if abs(loss_change) >= LOSS_TOLERANCE:
        unconverged.append("val_loss")
    if has_significant_difference(middle["optimum"], last["optimum"]):
        unconverged.append("optimum")
    if has_significant_difference(middle["llr_on_source"], last["llr_on_source"]):
        unconverged.append("llr_on_source")
    return {
        "converged": not unconverged,
        "moving": unconverged,
        "val_loss_change": loss_change,
        "optimum_change": last["optimum"]["auc"] - middle["optimum"]["auc"],
        "llr_on_source_change": last["llr_on_source"]["auc"] - middle["llr_on_source"]["auc"],
        "checkpoints": list(checkpoints),
    }


def run_checks(
    task: TaskEvaluation, nulls: Sequence[AucEstimate], p_values: Sequence[float]
) -> list[CheckCode]:
    """Return the code of every check that `task` fails, in the order of `CheckCode`.

    `nulls` are the null controls of its two classes, and `p_values` are the corrected p-values of
    their two-sample tests.
    """
    optimum = task["optimum"]
    best = get_best_source_curve(task)
    slope = _get_miscalibrated_slope(task["calibration"])
    has_failed = {
        CheckCode.OPTIMUM_BELOW_SOURCE: SeparationDifference.from_aucs(
            best, optimum
        ).is_significant,
        CheckCode.NULL_CONTROL: _is_inflated_by_noise(optimum, nulls),
        CheckCode.OPTIMUM_ABOVE_SOURCE: SeparationDifference.from_aucs(
            optimum, best
        ).is_significant,
        CheckCode.LLR_BELOW_SOURCE: _is_llr_below_source(task),
        CheckCode.SLOPE_TOO_LOW: slope is not None and slope < MIN_SLOPE,
        CheckCode.SLOPE_TOO_HIGH: slope is not None and slope > MAX_SLOPE,
        CheckCode.REJECTION_ABOVE_SOURCE: bool(list_inflated_working_points(task)),
        CheckCode.CONVERGENCE: not task["convergence"]["converged"],
        CheckCode.TWO_SAMPLE: count_rejections(p_values) > 0,
        CheckCode.TEST_SAMPLE_SIZE: bool(list_unchecked_quantities(task, len(p_values))),
        CheckCode.REWEIGHTING: bool(list_reweighting_failures(task)),
    }
    return [code for code in CheckCode if has_failed[code]]


def get_best_source_curve(task: TaskEvaluation) -> SourceCurve:
    """Return the test curve of the study's own score with the highest validation AUC."""
    return task[task["source_bound"]["score"]]


def count_rejections(p_values: Sequence[float]) -> int:
    return sum(p_value <= SIGNIFICANCE_LEVEL for p_value in p_values)


def estimate_noise_separation(optimum: AucEstimate, nulls: Sequence[AucEstimate]) -> float:
    """Return how much the densities' errors add to the separation of `optimum`.

    Errors add to a separation in quadrature. The task's densities have twice the training jets of
    the null controls', which halves the squared error.
    """
    squared_nulls = (max(0, compute_separation(null["auc"])) ** 2 for null in nulls)
    squared_noise = sum(squared_nulls) / len(nulls) / 2
    separation = max(0, compute_separation(optimum["auc"]))
    return separation - math.sqrt(max(0, separation**2 - squared_noise))


def list_inflated_working_points(task: TaskEvaluation) -> list[str]:
    """Return the default working points at which the optimum clearly exceeds the source's best.

    The AUC is insensitive to the background's tail, which determines the rejections.
    """
    best = get_best_source_curve(task)
    return [
        point_name
        for point_name in WORKING_POINTS
        if SeparationDifference.from_rejections(task["optimum"], best, point_name).is_significant
    ]


def list_unchecked_quantities(task: TaskEvaluation, two_sample_test_count: int) -> list[str]:
    """Return the names of the quantities that have too few test jets to pass or fail a check."""
    quantities = []
    excess = SeparationDifference.from_aucs(task["optimum"], get_best_source_curve(task))
    max_excess = excess.value + Z_SCORE * excess.error
    if max_excess > 2 * SEPARATION_TOLERANCE and not excess.is_significant:
        quantities.append("AUC")
    if None in task["calibration"]["slope_interval"]:
        quantities.append("slope")
    if not two_sample_test_count:
        quantities.append("two-sample tests")
    return quantities


def list_reweighting_failures(task: TaskEvaluation) -> list[ReweightingCheck]:
    checks = task["optimum"]["reweighting_checks"]
    return [check for check in checks if check["p_value"] <= MIN_CHECK_P_VALUE]


def _is_inflated_by_noise(optimum: AucEstimate, nulls: Sequence[AucEstimate]) -> bool:
    worst_null = max(nulls, key=lambda null: null["auc"])
    is_significant = worst_null["auc_interval"][0] > RANDOM_AUC
    return is_significant and estimate_noise_separation(optimum, nulls) > SEPARATION_TOLERANCE


def _is_llr_below_source(task: TaskEvaluation) -> bool:
    shortfall = SeparationDifference.from_aucs(get_best_source_curve(task), task["llr_on_source"])
    paired_low, _ = task["source_bound"]["auc_beyond_llr_interval"]
    return shortfall.value > SEPARATION_TOLERANCE and paired_low > 0


def _get_miscalibrated_slope(calibration: Calibration) -> float | None:
    """Return the slope if it is more than `MIN_SIGMAS` standard errors from 1, or else None."""
    slope = calibration["slope"]
    low, high = calibration["slope_interval"]
    if slope is None or low is None or high is None:
        return None
    return slope if abs(slope - 1) > MIN_SIGMAS * (high - low) / (2 * Z_SCORE) else None
