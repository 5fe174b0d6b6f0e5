"""The curves and gaps of one tagging task, in the format of results.json."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import cast

from jetray.stats.gaps import bound_ratio, compute_unpaired_gap
from jetray.stats.plot_data import RejectionCurve
from jetray.stats.results import (
    ClassifierGap,
    ClosureResults,
    Curve,
    Gap,
    OpenInterval,
    OptimumCurve,
    RejectionRatios,
    Rejections,
    ReweightingFlags,
    TaskCurves,
    WorkingPoints,
    WorkingPointValues,
)
from jetray.stats.reweighting import check_against_counting, compute_reweighted_rejection
from jetray.stats.roc import Rejection, Roc

WORKING_POINTS = {"r50": 0.5, "r30": 0.3}
MIN_CHECK_P_VALUE = 1e-4  # if a reweighting check has no higher p-value, rejections are counted
_CURVE_EFFICIENCIES = [percent / 100 for percent in (*range(4, 96, 2), 96, 97, 98, 99)]


def name_working_points(extra_efficiencies: Iterable[float] = ()) -> dict[str, float]:
    """Return the default and the extra signal efficiencies by name, in decreasing order.

    >>> name_working_points([0.7, 0.125])
    {'r70': 0.7, 'r50': 0.5, 'r30': 0.3, 'r12p5': 0.125}
    """
    efficiencies = sorted({*WORKING_POINTS.values(), *extra_efficiencies}, reverse=True)
    return {f"r{100 * efficiency:g}".replace(".", "p"): efficiency for efficiency in efficiencies}


def measure_task(
    optimum: Roc,
    classifier: Roc,
    source_rocs: Mapping[str, Roc],
    points: WorkingPoints = WORKING_POINTS,
) -> TaskCurves:
    """Return the summary of each curve, and the gap from `optimum` to `classifier`.

    `optimum` and `classifier` must score the same synthetic jets. The keys of `source_rocs` are
    the names of its curves in the result.
    """
    optimum_curve, optimum_rejections = _measure_optimum(optimum, points)
    classifier_rejections = _compute_rejections(classifier, points)
    auc_gap = optimum.compute_auc() - classifier.compute_auc()
    loss_gap = classifier.compute_cross_entropy() - optimum.compute_cross_entropy()
    gap: ClassifierGap = {
        "auc": auc_gap.value,
        "auc_interval": auc_gap.interval,
        "cross_entropy": loss_gap.value,
        "cross_entropy_interval": loss_gap.interval,
        **_compute_rejection_ratios(optimum_rejections, classifier_rejections),
    }
    curves = {
        "optimum": optimum_curve,
        "classifier": _serialise_curve(classifier, classifier_rejections),
        **{name: summarise_roc(roc, points) for name, roc in source_rocs.items()},
        "gap": gap,
    }
    return cast(TaskCurves, curves)


def summarise_roc(roc: Roc, points: WorkingPoints = WORKING_POINTS) -> Curve:
    """Return the AUC and the counted rejections of `roc`, with their intervals."""
    return _serialise_curve(roc, _compute_rejections(roc, points))


def compute_paired_gap(reference: Roc, tagger: Roc, points: WorkingPoints) -> Gap:
    """Return the gap from `reference` to `tagger`, which must score the same jets."""
    auc_gap = reference.compute_auc() - tagger.compute_auc()
    rejections = _compute_rejections(reference, points), _compute_rejections(tagger, points)
    ratios = _compute_rejection_ratios(*rejections)
    return {"auc": auc_gap.value, "auc_interval": auc_gap.interval, **ratios}


def measure_closure(
    truth: Roc, llr: Roc, measured: TaskCurves, points: WorkingPoints
) -> ClosureResults:
    """Compare the curves that `measure_task` returned with that of the true LLR.

    `truth` and `llr` must score the same source jets.
    """
    on_source = measure_task(truth, llr, {}, points)
    true_curve = on_source["optimum"]
    return {
        "truth": true_curve,
        "closure": {
            "optimum": compute_unpaired_gap(measured["optimum"], true_curve, points),
            "classifier": compute_unpaired_gap(measured["classifier"], true_curve, points),
            "loss_on_source": on_source["gap"],
        },
    }


def compute_rejection_curve(
    compute_rejection: Callable[[float], Rejection | None],
) -> RejectionCurve:
    """Evaluate `compute_rejection` on a grid of signal efficiencies, and omit the bounds."""
    curve: RejectionCurve = {"efficiency": [], "rejection": [], "interval": []}
    for efficiency in _CURVE_EFFICIENCIES:
        rejection = compute_rejection(efficiency)
        if rejection is not None and not rejection.is_bound:
            curve["efficiency"].append(efficiency)
            curve["rejection"].append(rejection.value)
            curve["interval"].append(rejection.interval)
    return curve


def _measure_optimum(llr: Roc, points: WorkingPoints) -> tuple[OptimumCurve, dict[str, Rejection]]:
    """Return the curve of an exact LLR, and its rejections: reweighted if possible, or counted."""
    counted = _compute_rejections(llr, points)
    cuts = [0.0, *(float(llr.find_cut(efficiency).score) for efficiency in points.values())]
    checks = [check for cut in cuts if (check := check_against_counting(llr, cut))]
    reweighted = {}
    if all(check["p_value"] > MIN_CHECK_P_VALUE for check in checks):
        for name, efficiency in points.items():
            if rejection := compute_reweighted_rejection(llr, efficiency):
                reweighted[name] = rejection
    rejections = counted | reweighted
    flags = {f"{name}_is_reweighted": name in reweighted for name in points}
    curve: OptimumCurve = {
        **_serialise_curve(llr, rejections),
        **cast(ReweightingFlags, flags),
        "counted": _serialise_rejections(counted),
        "reweighting_checks": checks,
    }
    return curve, rejections


def _compute_rejections(roc: Roc, points: WorkingPoints) -> dict[str, Rejection]:
    return {name: roc.compute_rejection(efficiency) for name, efficiency in points.items()}


def _serialise_curve(roc: Roc, rejections: Mapping[str, Rejection]) -> Curve:
    return {
        "auc": roc.compute_auc().value,
        "auc_interval": roc.compute_auc_interval(),
        **_serialise_rejections(rejections),
        "signal_jets": len(roc.signal),
        "background_jets": len(roc.background),
    }


def _serialise_rejections(rejections: Mapping[str, Rejection]) -> Rejections:
    values: WorkingPointValues = {}
    for name, rejection in rejections.items():
        values[name] = rejection.value
        values[f"{name}_interval"] = rejection.interval
        values[f"{name}_is_bound"] = rejection.is_bound
    return cast(Rejections, values)


def _compute_rejection_ratios(
    numerators: Mapping[str, Rejection], denominators: Mapping[str, Rejection]
) -> RejectionRatios:
    values: WorkingPointValues = {}
    for name, numerator in numerators.items():
        ratio, interval = _divide_rejections(numerator, denominators[name])
        values[f"{name}_ratio"] = ratio
        values[f"{name}_ratio_interval"] = interval
    return cast(RejectionRatios, values)


def _divide_rejections(
    numerator: Rejection, denominator: Rejection
) -> tuple[float | None, OpenInterval]:
    """Return the paired ratio and its interval.

    If either rejection is only a bound, the ratio is None and the interval has at most one end.
    """
    if numerator.log_estimate and denominator.log_estimate:
        log_ratio = numerator.log_estimate - denominator.log_estimate
        return math.exp(log_ratio.value), [math.exp(end) for end in log_ratio.interval]
    return None, bound_ratio(numerator.interval, denominator.value, denominator.interval)
