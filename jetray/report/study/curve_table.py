"""curves.parquet: the points of a study's ROC curves, one in each row."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, cast

import pyarrow as pa
import pyarrow.parquet as pq

from jetray.report.study.task_curves import TaskCurve, list_task_curves
from jetray.stats.plot_data import StudyPlotData
from jetray.stats.results import (
    Origin,
    Rejections,
    StudyResults,
    WorkingPoints,
    get_interval,
    get_value,
    is_lower_bound,
)
from jetray.storage.run_index import CURVES_FILE

_ORIGINS: tuple[Origin, ...] = "source", "synthetic"
_SCHEMA = pa.schema(
    {
        "task": pa.string(),
        "origin": pa.string(),
        "curve": pa.string(),
        "efficiency": pa.float64(),
        "rejection": pa.float64(),
        "rejection_low": pa.float64(),
        "rejection_high": pa.float64(),
        "is_bound": pa.bool_(),
    }
)


class _Point(NamedTuple):
    efficiency: float
    rejection: float
    rejection_low: float | None
    rejection_high: float | None
    is_bound: bool


def encode_curve_files(results: StudyResults, plot_data: StudyPlotData) -> dict[str, bytes]:
    """Return the content of curves.parquet, by its path."""
    working_points = results["analysis"]["working_points"]
    rows = []
    for signal, task in plot_data["tasks"].items():
        for origin in _ORIGINS:
            points_by_curve = {}
            if origin == "source" and "limit" in task["results"]:
                limit = task["results"]["limit"]
                points_by_curve["limit"] = list(_iterate_working_points(limit, working_points))
            for curve in list_task_curves(task, origin):
                name = f"taggers.{curve.name}" if curve.is_external else curve.name
                points_by_curve[name] = _list_curve_points(curve, working_points)
            rows += [
                {"task": signal, "origin": origin, "curve": name, **point._asdict()}
                for name, points in points_by_curve.items()
                for point in sorted(points)
            ]
    sink = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist(rows, _SCHEMA), sink)
    return {CURVES_FILE: sink.getvalue().to_pybytes()}


def _list_curve_points(curve: TaskCurve, working_points: WorkingPoints) -> list[_Point]:
    """Return the stored points, and the working points that they lack, which may be bounds."""
    stored = curve.points
    points = [
        _Point(efficiency, rejection, low, high, is_bound=False)
        for efficiency, rejection, (low, high) in zip(
            stored["efficiency"], stored["rejection"], stored["interval"], strict=True
        )
    ]
    if curve.summary is None:
        return points
    # The stored points of an exact LLR are counted, but its summary may be reweighted.
    summary: Mapping[str, object] = curve.summary
    counted = cast(Rejections, summary.get("counted", summary))
    missing_points = {
        name: efficiency
        for name, efficiency in working_points.items()
        if efficiency not in stored["efficiency"]
    }
    return [*points, *_iterate_working_points(counted, missing_points)]


def _iterate_working_points(rejections: Rejections, points: WorkingPoints) -> Iterator[_Point]:
    for name, efficiency in points.items():
        low, high = get_interval(rejections, name)
        is_bound = is_lower_bound(rejections, name)
        yield _Point(efficiency, get_value(rejections, name), low, high, is_bound)
