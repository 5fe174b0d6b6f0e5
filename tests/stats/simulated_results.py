"""Study results from Gaussian scores, in which the densities' errors are known.

Jets are unit Gaussians in two dimensions. The means of a task's source classes differ by
`TRUE_SHIFT`. Each model is linear, and is defined by its estimate of that shift.
"""

import copy
import json
from functools import cache

import numpy as np

from jetray.stats import tagging, transfer
from jetray.stats.checks import check_convergence
from jetray.stats.failed_checks import TESTED_OBSERVABLES, list_failed_checks
from jetray.stats.roc import Roc
from jetray.stats.verdict import compute_verdict

TRUE_SHIFT = np.array([2.0, 0.0])
TEST_NAMES = [*TESTED_OBSERVABLES, "sliced_wasserstein", "classifier", "kernel", "energy"]


def sample_jets(generator, shift, jet_count):
    """Return signal and background jets whose means differ by `shift`."""
    return [generator.normal(size=(jet_count, 2)) + sign * np.array(shift) / 2 for sign in (1, -1)]


def score_jets(samples, shift):
    return Roc(*(jets @ np.array(shift) for jets in samples))


def simulate_task(
    density_shift=TRUE_SHIFT,
    classifier_shift=TRUE_SHIFT,
    null_shift=0.05,
    midpoint_shift=None,
    midpoint_loss=100.0,
    signal_like_fraction=0,
    jet_count=5000,
    seed=0,
):
    """Return a simulated task and a null control.

    `midpoint_shift` and `midpoint_loss` describe the densities halfway through training, which ends
    at a loss of 100. `signal_like_fraction` of the source's background is distributed as signal.
    """
    generator = np.random.default_rng(seed)
    synthetic = sample_jets(generator, density_shift, jet_count)
    validation = sample_jets(generator, TRUE_SHIFT, jet_count)
    test = sample_jets(generator, TRUE_SHIFT, jet_count)
    for _, background in (validation, test):
        background[: int(signal_like_fraction * jet_count)] += TRUE_SHIFT
    shifts = {"llr_on_source": density_shift, "classifier_on_source": classifier_shift}
    validation_rocs = {name: score_jets(validation, shift) for name, shift in shifts.items()}
    test_rocs = {name: score_jets(test, shift) for name, shift in shifts.items()}
    optimum = score_jets(synthetic, density_shift)
    task = tagging.measure_task(optimum, optimum, test_rocs)

    if midpoint_shift is None:
        midpoint_shift = density_shift
    midpoint_synthetic = sample_jets(generator, midpoint_shift, jet_count)
    midpoint = {
        "optimum": tagging.summarise_roc(score_jets(midpoint_synthetic, midpoint_shift)),
        "llr_on_source": tagging.summarise_roc(score_jets(test, midpoint_shift)),
        "val_loss": midpoint_loss,
    }
    task["convergence"] = check_convergence([midpoint, task | {"val_loss": 100.0}])
    task["calibration"] = transfer.fit_calibration(test_rocs["llr_on_source"])
    points = tagging.name_working_points()
    task["source_bound"] = transfer.compute_lower_bound(validation_rocs, test_rocs, points)
    halves = sample_jets(generator, [null_shift, 0], jet_count)
    return task, tagging.summarise_roc(score_jets(halves, [1, 0]))


@cache
def simulate_cached_task(scenario_json):
    return simulate_task(**json.loads(scenario_json))


def simulate_results(scenarios, rejected_tests=None):
    """Return results without limits, for the arguments of `simulate_task` by signal.

    `rejected_tests` has the names of the two-sample tests that reject, by class.
    """
    tasks, nulls = {}, {}
    for signal, scenario in scenarios.items():
        tasks[signal], nulls[signal] = copy.deepcopy(simulate_cached_task(json.dumps(scenario)))
    _, nulls["qcd"] = copy.deepcopy(simulate_cached_task("{}"))
    two_sample = {}
    for class_name in nulls:
        rejected_names = (rejected_tests or {}).get(class_name, [])
        tests = {
            name: {"effect": 0.74, "corrected_p_value": 0.025 if name in rejected_names else 0.5}
            for name in TEST_NAMES
        }
        two_sample[class_name] = {"tests": tests}
    cuts = dict.fromkeys(["min_pt", "max_pt", "min_mass", "max_mass"])
    results = {
        "background": "qcd",
        "confidence": 0.95,
        "analysis": {"working_points": tagging.name_working_points(), **cuts},
        "tasks": tasks,
        "controls": {"null": nulls, "two_sample": two_sample},
    }
    for signal, task in tasks.items():
        p_values = [
            test["corrected_p_value"]
            for class_name in (signal, "qcd")
            for test in two_sample[class_name]["tests"].values()
        ]
        task["taggers"] = {}
        task["verdict"] = compute_verdict(task, [nulls[signal], nulls["qcd"]], p_values)
        task["verdict"]["failed_checks"] = list_failed_checks(results, signal)
    return results


def add_limits(results, auc=0.9412, r50=61.3):
    """Give each task a limit with intervals of ±0.008 in AUC and ±20% in rejection."""
    for task in results["tasks"].values():
        task["limit"] = {"auc": auc, "auc_interval": [auc - 0.008, auc + 0.008]}
        task["limit"]["auc_is_bound"] = False
        for name, value in (("r50", r50), ("r30", 4 * r50)):
            task["limit"] |= {name: value, f"{name}_interval": [0.8 * value, 1.2 * value]}
            task["limit"][f"{name}_is_bound"] = False
        task["matched_classifier"] = task["classifier"]
        for name, curve in task.items():
            if name.endswith("_on_source"):
                curve["to_limit"] = compute_distance(task["limit"], curve)
    return results


def add_source_tagger(task, name, auc):
    """Add a tagger of the user's, with the rejections of `classifier_on_source`."""
    curve = task["classifier_on_source"] | {"auc": auc, "auc_interval": [auc - 0.006, auc + 0.006]}
    curve["gap"] = compute_distance(task["classifier_on_source"], curve)
    if "limit" in task:
        curve["to_limit"] = compute_distance(task["limit"], curve)
    task["taggers"][name] = {"on_source": curve}


def compute_distance(reference, curve):
    """Return the gap from `reference` to `curve`, with the uncertainty of `reference` alone."""
    gap = {
        "auc": reference["auc"] - curve["auc"],
        "auc_interval": [end - curve["auc"] for end in reference["auc_interval"]],
    }
    for name in ("r50", "r30"):
        ends = reference[f"{name}_interval"]
        gap[f"{name}_ratio"] = reference[name] / curve[name]
        gap[f"{name}_ratio_interval"] = [end and end / curve[name] for end in ends]
    return gap
