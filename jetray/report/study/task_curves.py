"""A task's stored rejection curves, each with the jets that it was measured on."""

from typing import NamedTuple, cast

from jetray.stats.plot_data import RejectionCurve, TaskPlotData
from jetray.stats.results import SOURCE_CURVE_SUFFIX, Curve, Origin


class TaskCurve(NamedTuple):
    name: str  # a key of the task's results, "reweighted", or an external tagger's name
    is_external: bool  # whether it is an external tagger's, which may have any name
    points: RejectionCurve
    summary: Curve | None  # None for "reweighted", which has no entry in the results


def list_task_curves(task: TaskPlotData, origin: Origin) -> list[TaskCurve]:
    """Return the study's own curves on the test jets of `origin`, then the external taggers'."""
    results = task["results"]
    curves = [
        TaskCurve(name, False, points, cast(Curve | None, results.get(name)))
        for name, points in task["curves"].items()
        if _get_origin(name) == origin
    ]
    for name, tagger in results["taggers"].items():
        key = name + SOURCE_CURVE_SUFFIX if origin == "source" else name
        if key in task["tagger_curves"]:
            summary = tagger["on_source"] if origin == "source" else cast(Curve, tagger)
            curves.append(TaskCurve(name, True, task["tagger_curves"][key], summary))
    return curves


def _get_origin(curve_name: str) -> Origin:
    return "source" if curve_name == "truth" or curve_name.endswith("_on_source") else "synthetic"
