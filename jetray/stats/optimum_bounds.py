"""Restricting the stored intervals of optima to the values that an optimum can have."""

from collections.abc import Iterator

from jetray.stats.results import AucEstimate, StudyResults
from jetray.stats.scaling.results import TrialResults

RANDOM_AUC = 0.5


def clip_optimum_intervals(results: StudyResults | TrialResults) -> None:
    """Raise each end of each optimum's and limit's AUC interval to `RANDOM_AUC`, in place.

    No optimal test is worse than a random score, so this preserves the coverage. Call it after
    computing the verdicts, which derive standard errors from the widths of the intervals.
    """
    for curve in _iterate_optima(results):
        curve["auc_interval"] = [max(RANDOM_AUC, end) for end in curve["auc_interval"]]
    for task in results["tasks"].values():
        if bound := task.get("source_bound"):  # jetray 0.1.0 stored it unclipped
            bound["auc"] = max(RANDOM_AUC, bound["auc"])
        if limit := task.get("limit"):
            ends = limit["auc_interval"]
            limit["auc_interval"] = [None if end is None else max(RANDOM_AUC, end) for end in ends]


def _iterate_optima(results: StudyResults | TrialResults) -> Iterator[AucEstimate]:
    yield from results["controls"].get("null", {}).values()
    for task in results["tasks"].values():
        if "optimum" in task:
            yield task["optimum"]
        if "truth" in task:
            yield task["truth"]
        if "convergence" in task:
            for checkpoint in task["convergence"]["checkpoints"]:
                yield checkpoint["optimum"]
