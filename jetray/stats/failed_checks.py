"""The description of each failed check: the finding, the measured values and the remedy."""

from typing import NamedTuple

from jetray.jet_classes import get_class_title
from jetray.stats import checks
from jetray.stats.results import (
    CheckCode,
    FailedCheck,
    SourceCurveName,
    StudyResults,
    TaskEvaluation,
    TwoSampleTest,
    VerdictCode,
    get_value,
)
from jetray.stats.separation import compute_separation, convert_to_auc
from jetray.stats.tagging import WORKING_POINTS
from jetray.stats.verdict import VERDICT_CODES, format_auc

SOURCE_CURVE_LABELS: dict[SourceCurveName, str] = {
    "classifier_on_source": "classifier",
    "llr_on_source": "LLR",
    "synthetic_classifier_on_source": "synthetic classifier",
    "mass_on_source": "mass",
    "unbinned_on_source": "unbinned",
}
# The observable of each Kolmogorov–Smirnov test, by the name of the test.
TESTED_OBSERVABLES = {
    "ks_mass": "mass",
    "ks_multiplicity": "multiplicity",
    "ks_pt": "pT",
    "ks_tau21": "τ21",
    "ks_tau32": "τ32",
}


class CheckText(NamedTuple):
    finding: str  # a sentence without its full stop, which the evidence follows
    remedy: str


_ADD_TRAINING_JETS = "Train on more source jets (--data, data.train_jets)"
_IMPROVE_DENSITIES = (
    f"{_ADD_TRAINING_JETS}, or raise density.training.epochs and density.network.width."
)
_IMPROVE_CLASSIFIER = (
    f"{_ADD_TRAINING_JETS}, or strengthen the classifier with controls.source_epochs and "
    "classifier.network.width."
)
_TRAIN_LONGER = "Raise density.training.epochs."
CHECK_TEXTS = {
    CheckCode.OPTIMUM_BELOW_SOURCE: CheckText(
        "The optimum is too low: a tagger on source jets has a higher AUC",
        _IMPROVE_DENSITIES,
    ),
    CheckCode.NULL_CONTROL: CheckText(
        "Training noise raises the optimum: the densities separate two random halves of one "
        "class, whose true AUC is 0.5",
        f"{_ADD_TRAINING_JETS}, or lower density.network.width.",
    ),
    CheckCode.OPTIMUM_ABOVE_SOURCE: CheckText(
        "The optimum may be too high: on source jets, the tagger with the best validation AUC "
        "stays clearly below its AUC",
        _IMPROVE_CLASSIFIER,
    ),
    CheckCode.LLR_BELOW_SOURCE: CheckText(
        "The densities miss information: on source jets, their LLR has a lower AUC than another "
        "tagger",
        _IMPROVE_DENSITIES,
    ),
    CheckCode.SLOPE_TOO_LOW: CheckText(
        "The optimum may be too high: the LLR is overconfident on source jets, where its "
        "calibration slope should be 1",
        f"{_ADD_TRAINING_JETS}, or raise density.training.weight_decay.",
    ),
    CheckCode.SLOPE_TOO_HIGH: CheckText(
        "The optimum may be too low: the LLR is underconfident on source jets, where its "
        "calibration slope should be 1",
        _TRAIN_LONGER,
    ),
    CheckCode.REJECTION_ABOVE_SOURCE: CheckText(
        "The optimum may be too high: on source jets, the tagger with the best validation AUC "
        "stays clearly below its rejection",
        _IMPROVE_CLASSIFIER,
    ),
    CheckCode.CONVERGENCE: CheckText(
        "The densities have not converged: the second half of training still changed them",
        _TRAIN_LONGER,
    ),
    CheckCode.TWO_SAMPLE: CheckText(
        "Two-sample tests tell synthetic jets from source jets",
        _IMPROVE_DENSITIES,
    ),
    CheckCode.TEST_SAMPLE_SIZE: CheckText(
        "There are too few test jets to complete the checks",
        "Test on more jets: data.test_jets (or more files in --data), synthetic.test_jets and "
        "controls.jets.",
    ),
    CheckCode.REWEIGHTING: CheckText(
        "The LLR mispredicts the number of synthetic background jets above a cut, so the "
        "optimum's rejections are counted instead of reweighted",
        "Run `jetray check`, which tests sampling and scoring on this device.",
    ),
}


def list_failed_checks(results: StudyResults, signal: str) -> list[FailedCheck]:
    """Return every check that the task of `signal` fails, in the order of `CheckCode`.

    Two-sample tests have an entry for each of the task's two classes in which one rejects.
    """
    class_names = signal, results["background"]
    controls = results["controls"]
    nulls = [controls["null"][name] for name in class_names]
    tests_by_class = {name: controls["two_sample"][name]["tests"] for name in class_names}
    p_values = [
        test["corrected_p_value"] for tests in tests_by_class.values() for test in tests.values()
    ]
    failures = []
    for code in checks.run_checks(results["tasks"][signal], nulls, p_values):
        if code == CheckCode.TWO_SAMPLE:
            for class_name, tests in tests_by_class.items():
                if evidence := _describe_rejected_tests(tests):
                    failures.append(_build_failure(code, class_name, evidence))
        elif code == CheckCode.NULL_CONTROL:
            failures.append(_build_failure(code, signal, _describe_noise(results, signal)))
        else:
            evidence = _describe_evidence(code, results["tasks"][signal], len(p_values))
            failures.append(_build_failure(code, signal, evidence))
    return failures


def _build_failure(code: CheckCode, class_name: str, evidence: str) -> FailedCheck:
    finding, remedy = CHECK_TEXTS[code]
    verdict_code = VERDICT_CODES.get(code)
    return {
        "code": code,
        "jet_class": class_name,
        "evidence": evidence,
        "sentence": f"{finding} ({get_class_title(class_name)}: {evidence}).",
        "remedy": remedy,
        "invalidates_optimum": verdict_code in (VerdictCode.INFLATED, VerdictCode.UNDERTRAINED),
    }


def _describe_evidence(code: CheckCode, task: TaskEvaluation, two_sample_test_count: int) -> str:
    """Return the measured values of a failed check that involves only `task`."""
    optimum = task["optimum"]
    best = checks.get_best_source_curve(task)
    best_label = SOURCE_CURVE_LABELS[task["source_bound"]["score"]]
    match code:
        case CheckCode.OPTIMUM_BELOW_SOURCE | CheckCode.OPTIMUM_ABOVE_SOURCE:
            return f"optimum {format_auc(optimum)}, {best_label} {format_auc(best)}"
        case CheckCode.LLR_BELOW_SOURCE:
            return f"LLR {format_auc(task['llr_on_source'])}, {best_label} {format_auc(best)}"
        case CheckCode.SLOPE_TOO_LOW | CheckCode.SLOPE_TOO_HIGH:
            return f"slope {task['calibration']['slope']:.2f}"
        case CheckCode.REJECTION_ABOVE_SOURCE:
            return " and ".join(
                f"optimum {get_value(optimum, name):.0f}, {best_label} {get_value(best, name):.0f} "
                f"at {WORKING_POINTS[name]:.0%}"
                for name in checks.list_inflated_working_points(task)
            )
        case CheckCode.CONVERGENCE:
            convergence = task["convergence"]
            changes = {
                "val_loss": f"validation loss {convergence['val_loss_change']:+.1%}",
                "optimum": f"optimum's AUC {convergence['optimum_change']:+.3f}",
                "llr_on_source": f"LLR's source AUC {convergence['llr_on_source_change']:+.3f}",
            }
            return ", ".join(changes[quantity] for quantity in convergence["moving"])
        case CheckCode.TEST_SAMPLE_SIZE:
            quantities = checks.list_unchecked_quantities(task, two_sample_test_count)
            source_count = best["signal_jets"] + best["background_jets"]
            synthetic_count = optimum["signal_jets"] + optimum["background_jets"]
            return (
                f"{' and '.join(quantities)} unconfirmed by {source_count:,} source and "
                f"{synthetic_count:,} synthetic jets"
            )
        case _:  # REWEIGHTING
            worst = min(checks.list_reweighting_failures(task), key=lambda check: check["p_value"])
            return (
                f"{worst['expected']:,.1f} predicted, {worst['counted']:,} counted, "
                f"p = {worst['p_value']:.1g}"
            )


def _describe_noise(results: StudyResults, signal: str) -> str:
    """Return the higher AUC of the task's null controls, and the AUC that noise adds."""
    nulls = {name: results["controls"]["null"][name] for name in (signal, results["background"])}
    worst_class = max(nulls, key=lambda name: nulls[name]["auc"])
    optimum = results["tasks"][signal]["optimum"]
    noise_separation = checks.estimate_noise_separation(optimum, list(nulls.values()))
    noiseless_auc = convert_to_auc(compute_separation(optimum["auc"]) - noise_separation)
    return (
        f"AUC {format_auc(nulls[worst_class])} within {get_class_title(worst_class)}, which adds "
        f"{optimum['auc'] - noiseless_auc:.2g} to the optimum's"
    )


def _describe_rejected_tests(tests: dict[str, TwoSampleTest]) -> str:
    """Return the number of `tests` that reject and what differs, or "" if none rejects."""
    rejected = {
        name: test
        for name, test in tests.items()
        if test["corrected_p_value"] <= checks.SIGNIFICANCE_LEVEL
    }
    if not rejected:
        return ""
    observables = [label for name, label in TESTED_OBSERVABLES.items() if name in rejected]
    differences = ", ".join(observables) or "joint distributions only"
    evidence = f"{len(rejected)} of {len(tests)} tests, in {differences}"
    if "classifier" in rejected:
        evidence += f", BDT AUC {rejected['classifier']['effect']:.2f}"
    return evidence
