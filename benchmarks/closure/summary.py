"""The errors and the coverage of the limit, from the trials' stored scores."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import numpy as np

from benchmarks.closure.trial import TWIN
from jetray.stats.limit import LimitCurves, estimate_limit
from jetray.stats.optimum_bounds import RANDOM_AUC
from jetray.stats.results import Limit, get_interval, get_value, is_lower_bound
from jetray.stats.roc import Roc
from jetray.stats.separation import compute_separation
from jetray.stats.tagging import WORKING_POINTS, measure_task
from jetray.stats.transfer import compute_lower_bound

_SOURCE_CURVES = ("llr_on_source", "classifier_on_source", "synthetic_classifier_on_source")


class Trial(NamedTuple):
    truth: str
    train_jet_count: int
    seed: int

    def get_path(self, directory: Path) -> Path:
        return directory / f"{self.truth}-{self.train_jet_count}-{self.seed}.npz"


class TaskResult(NamedTuple):
    trial: Trial
    signal: str
    limit: Limit
    curves: LimitCurves
    true_values: dict[str, float]  # by `auc` and by working point

    def compute_error(self, auc: float) -> float:
        """Return the separation of `auc` minus the true one."""
        return compute_separation(auc) - compute_separation(self.true_values["auc"])

    def covers_truth(self, key: str) -> bool:
        low, high = get_interval(self.limit, key)
        return (low or 0) <= self.true_values[key] <= (high or math.inf)

    @property
    def half_width(self) -> float:
        low, high = self.limit["auc_interval"]
        return (compute_separation(high or 1) - compute_separation(low or RANDOM_AUC)) / 2


def get_reference_path(directory: Path, truth_name: str) -> Path:
    return directory / f"{truth_name}.npz"


def iterate_tasks(directory: Path, trial: Trial) -> Iterator[TaskResult]:
    scores = np.load(trial.get_path(directory))
    reference = np.load(get_reference_path(directory, trial.truth))
    for signal in dict.fromkeys(key.rpartition("/")[2] for key in scores):
        val_rocs, test_rocs = (
            {name: Roc(*scores[f"{name}/{split}/{signal}"]) for name in _SOURCE_CURVES}
            for split in ("val", "test")
        )
        curves = LimitCurves(
            *(Roc(*scores[f"{name}/test/{signal}"]) for name in LimitCurves._fields)
        )
        bound = compute_lower_bound(val_rocs, test_rocs, WORKING_POINTS)
        true_values = {name: 1 / efficiency for name, efficiency in WORKING_POINTS.items()}
        true_values["auc"] = RANDOM_AUC
        if signal != TWIN:
            true_roc = Roc(*reference[f"truth/test/{signal}"])
            true_curve = measure_task(true_roc, true_roc, {})["optimum"]
            true_values = {key: get_value(true_curve, key) for key in true_values}
        limit = estimate_limit(curves, bound, WORKING_POINTS).limit
        yield TaskResult(trial, signal, limit, curves, true_values)


def print_summary(directory: Path, trials: Sequence[Trial]) -> None:
    tasks = [task for trial in trials for task in iterate_tasks(directory, trial)]
    groups = defaultdict(list)
    distinct_tasks = [task for task in tasks if task.signal != TWIN]
    for task in distinct_tasks:
        groups[f"Truth {task.trial.truth}"].append(task)
    for task in distinct_tasks:
        groups[f"{task.trial.train_jet_count:,} jets"].append(task)
    groups["All"] = distinct_tasks
    print("| Tasks | Count | Error of the limit | Of the optimum | Of the classifier ", end="")
    print("| Bias | Half-width | AUC covered | R50 covered | R30 covered |")
    for title, group in groups.items():
        print("|", " | ".join([title, *_format_statistics(group)]), "|")
    twins = [task for task in tasks if task.signal == TWIN]
    covered_count = sum(task.covers_truth("auc") for task in twins)
    print(f"Identical classes: {covered_count} of {len(twins)} intervals include an AUC of 0.5")


def _format_statistics(tasks: Sequence[TaskResult]) -> list[str]:
    """Return a row's cells. Errors are the means of |error in d|, and half-widths are medians."""
    errors = [task.compute_error(task.limit["auc"]) for task in tasks]
    optimum_errors = [task.compute_error(task.curves.optimum.compute_auc().value) for task in tasks]
    classifier_errors = [
        task.compute_error(task.curves.classifier_on_source.compute_auc().value) for task in tasks
    ]
    cells = [str(len(tasks))]
    cells += [f"{fmean(map(abs, e)):.3f}" for e in (errors, optimum_errors, classifier_errors)]
    cells += [f"{fmean(errors):+.3f}", f"{median(task.half_width for task in tasks):.3f}"]
    cells.append(f"{fmean(task.covers_truth('auc') for task in tasks):.0%}")
    for name in WORKING_POINTS:
        estimated_tasks = [task for task in tasks if not is_lower_bound(task.limit, name)]
        covered_count = sum(task.covers_truth(name) for task in estimated_tasks)
        cells.append(f"{covered_count} of {len(estimated_tasks)}")
    return cells
