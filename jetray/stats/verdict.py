"""The verdict on a task's optimum, which the first failed check determines."""

from collections.abc import Sequence

from jetray.stats import checks
from jetray.stats.results import (
    AucEstimate,
    CheckCode,
    SourceCurveName,
    TaskEvaluation,
    TrainingConvergence,
    Verdict,
    VerdictCode,
    get_value,
)
from jetray.stats.separation import SeparationDifference
from jetray.stats.tagging import WORKING_POINTS

# The verdict if this is the first check that fails.
VERDICT_CODES = {
    CheckCode.OPTIMUM_BELOW_SOURCE: VerdictCode.UNDERTRAINED,
    CheckCode.NULL_CONTROL: VerdictCode.INFLATED,
    CheckCode.OPTIMUM_ABOVE_SOURCE: VerdictCode.INFLATED,
    CheckCode.LLR_BELOW_SOURCE: VerdictCode.UNDERTRAINED,
    CheckCode.SLOPE_TOO_LOW: VerdictCode.INFLATED,
    CheckCode.SLOPE_TOO_HIGH: VerdictCode.UNDERTRAINED,
    CheckCode.REJECTION_ABOVE_SOURCE: VerdictCode.INFLATED,
    CheckCode.CONVERGENCE: VerdictCode.UNDERTRAINED,
    CheckCode.TWO_SAMPLE: VerdictCode.MISMODELLED,
    CheckCode.TEST_SAMPLE_SIZE: VerdictCode.INCONCLUSIVE,
}
_SCORE_DESCRIPTIONS: dict[SourceCurveName, str] = {
    "llr_on_source": "the LLR",
    "classifier_on_source": "a classifier trained on them",
    "synthetic_classifier_on_source": "the classifier trained on synthetic jets",
    "mass_on_source": "the mass alone",
}


def compute_verdict(
    task: TaskEvaluation, nulls: Sequence[AucEstimate], p_values: Sequence[float]
) -> Verdict:
    """Return the verdict on `task`, without `failed_checks`.

    `nulls` are the null controls of its two classes, and `p_values` are the corrected p-values of
    their two-sample tests.
    """
    optimum = task["optimum"]
    best = checks.get_best_source_curve(task)
    failures = [code for code in checks.run_checks(task, nulls, p_values) if code in VERDICT_CODES]
    if failures:
        code = VERDICT_CODES[failures[0]]
        reason = _describe_reason(failures[0], task, nulls, p_values)
    else:
        code = VerdictCode.CONSISTENT
        reason = (
            "passes every check, which does not make it a bound on nature: the source's own "
            f"optimum is {task['source_bound']['auc']:.3f} or more"
        )
    return {
        "code": code,
        "sentence": f"The synthetic optimum (AUC {format_auc(optimum)}) {reason}.",
        "beyond_source": SeparationDifference.from_aucs(optimum, best).value,
        "from_noise": checks.estimate_noise_separation(optimum, nulls),
        "tests_rejected": checks.count_rejections(p_values),
    }


def format_auc(curve: AucEstimate) -> str:
    digit_count = 4 if curve["auc"] > 0.99 else 3
    return f"{curve['auc']:.{digit_count}f}"


def _describe_reason(
    check: CheckCode, task: TaskEvaluation, nulls: Sequence[AucEstimate], p_values: Sequence[float]
) -> str:
    """Return the predicate of the verdict's sentence, for a `check` in `VERDICT_CODES`."""
    best = checks.get_best_source_curve(task)
    best_name = _SCORE_DESCRIPTIONS[task["source_bound"]["score"]]
    best_auc = format_auc(best)
    slope = task["calibration"]["slope"]
    match check:
        case CheckCode.OPTIMUM_BELOW_SOURCE:
            return f"is too low: on source jets, {best_name} reaches {best_auc}"
        case CheckCode.NULL_CONTROL:
            worst_null = max(nulls, key=lambda null: null["auc"])
            return (
                "is inflated by the densities' errors, which give two halves of one class an AUC "
                f"of {format_auc(worst_null)}"
            )
        case CheckCode.OPTIMUM_ABOVE_SOURCE:
            return f"looks inflated: on source jets, the best score reaches {best_auc}"
        case CheckCode.LLR_BELOW_SOURCE:
            return (
                f"rests on densities that miss information: on source jets, {best_name} reaches "
                f"{best_auc} and the LLR {format_auc(task['llr_on_source'])}"
            )
        case CheckCode.SLOPE_TOO_LOW:
            return f"looks inflated: on source jets, the LLR's slope is {slope:.2f}, not 1"
        case CheckCode.SLOPE_TOO_HIGH:
            return f"looks too low: on source jets, the LLR's slope is {slope:.2f}, not 1"
        case CheckCode.REJECTION_ABOVE_SOURCE:
            point_name = checks.list_inflated_working_points(task)[0]
            return (
                f"looks inflated in its rejection at {WORKING_POINTS[point_name]:.0%}, "
                f"{get_value(task['optimum'], point_name):,.0f}: on source jets, the best score "
                f"reaches {get_value(best, point_name):,.0f}"
            )
        case CheckCode.CONVERGENCE:
            drift = _describe_drift(task["convergence"])
            return f"has not settled: the second half of training moved {drift}"
        case CheckCode.TWO_SAMPLE:
            return (
                f"is near the {best_auc} reached on source jets, but "
                f"{checks.count_rejections(p_values)} of {len(p_values)} tests tell synthetic jets "
                "from source jets"
            )
        case _:  # TEST_SAMPLE_SIZE
            return (
                "fails no check, but there are too few test jets to confirm it: on source jets, "
                f"the best score reaches {best_auc}"
            )


def _describe_drift(convergence: TrainingConvergence) -> str:
    descriptions = {
        "val_loss": f"the validation loss by {convergence['val_loss_change']:+.1%}",
        "optimum": f"the optimum by {convergence['optimum_change']:+.3f}",
        "llr_on_source": f"the LLR on source jets by {convergence['llr_on_source_change']:+.3f}",
    }
    return " and ".join(descriptions[quantity] for quantity in convergence["moving"])
