"""The figure of a series' limit estimates against training jets and the networks' sizes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jetray.report.style import BLUE, GREEN, ORANGE
from jetray.report.sweep.panels import add_legend, create_panels, draw_points, set_log_ticks
from jetray.report.sweep.rows import TrialRow
from jetray.report.sweep.table import get_task_title
from jetray.stats.results import get_value
from jetray.stats.scaling.results import Claim, LimitSeries
from jetray.stats.scaling.sizes import SizeName, get_trial_sizes, select_largest_trials

type _RowsBySize = Mapping[int, Sequence[TrialRow]]

_SIZE_LABELS: dict[SizeName, str] = {
    "jets": "training jets per class",
    "density": "parameters of the density",
    "classifier": "parameters of the classifier",
}


class _Line(NamedTuple):
    column: str
    label: str
    colour: str
    marker: str
    shift: float  # a factor on x, so that error bars do not hide each other


_LIMIT = _Line("limit_auc", "limit", "black", "o", 1)
_OPTIMUM = _Line("optimum_auc", "optimum (synthetic jets)", BLUE, "s", 1.04)
_BEST_TAGGER = _Line("best_tagger_auc", "best tagger", ORANGE, "D", 1 / 1.04)


def plot_limit_series(rows: Sequence[TrialRow], series: LimitSeries) -> Figure:
    """Plot a row of panels for each task, with one panel for each size that `series` varies."""
    rows_by_key = {(row.trial["id"], row.signal): row for row in rows}
    extrapolations = series["extrapolations"]
    trials_by_id = {row.trial["id"]: row.trial for row in rows}
    trials = [trials_by_id[trial_id] for trial_id in series["trials"]]
    size_names = [
        name for name in _SIZE_LABELS if len({get_trial_sizes(trial)[name] for trial in trials}) > 1
    ]
    row_height = 2.7 if len(extrapolations) > 1 else 3.5
    column_count = len(size_names)
    figure, panels = create_panels(column_count * len(extrapolations), column_count, row_height)
    for index, (signal, extrapolation) in enumerate(extrapolations.items()):
        task_panels = panels[column_count * index : column_count * (index + 1)]
        for axes, size_name in zip(task_panels, size_names, strict=True):
            rows_by_size = {
                size: [rows_by_key[trial["id"], signal] for trial in largest_trials]
                for size, largest_trials in select_largest_trials(trials, size_name).items()
            }
            axes.sharey(task_panels[0])
            _draw_panel(axes, rows_by_size, extrapolation["auc"])
            axes.set(title=get_task_title(signal), xlabel=_SIZE_LABELS[size_name])
        task_panels[0].set_ylabel("AUC")
    add_legend(figure, panels)
    return figure


def _draw_panel(axes: Axes, rows_by_size: _RowsBySize, extrapolated_auc: Claim) -> None:
    points = [(size, row) for size, rows in rows_by_size.items() for row in rows]
    bounds = [(size, row) for size, row in points if row.columns["limit_auc_is_bound"]]
    estimates = [(size, row) for size, row in points if not row.columns["limit_auc_is_bound"]]
    _draw_line(axes, estimates, _LIMIT)
    _draw_line(axes, [point for point in points if "optimum_auc" in point[1].columns], _OPTIMUM)
    _draw_line(axes, points, _BEST_TAGGER)
    if bounds:
        aucs = [get_value(row.columns, "limit_auc") for _, row in bounds]
        axes.plot([size for size, _ in bounds], aucs, "k^", label="limit, lower bound")
    if "value" in extrapolated_auc:
        low, high = extrapolated_auc["interval"]
        axes.axhspan(low, high, color="grey", alpha=0.2, lw=0, label="limit at infinite data")
        axes.axhline(extrapolated_auc["value"], color="grey", lw=1)
    _, first_row = points[0]
    if true_auc := first_row.get_number("truth_auc"):
        axes.axhline(true_auc, color=GREEN, linestyle="--", lw=1, label="truth")
    axes.set(xscale="log", xlim=(min(rows_by_size) / 1.5, max(rows_by_size) * 1.5))
    set_log_ticks(axes.xaxis)
    axes.ticklabel_format(axis="y", useOffset=False)


def _draw_line(axes: Axes, points: Sequence[tuple[int, TrialRow]], line: _Line) -> None:
    """Draw each point with its interval, and a line through the means over seeds."""
    if not points:
        return
    positions = np.array([line.shift * size for size, _ in points])
    rows = [row for _, row in points]
    style = {"fmt": line.marker, "ms": 4, "color": line.colour, "label": line.label}
    draw_points(axes, positions.tolist(), rows, line.column, **style)
    values = np.array([get_value(row.columns, line.column) for row in rows])
    distinct_positions = np.unique(positions)
    means = [values[positions == position].mean() for position in distinct_positions]
    axes.plot(distinct_positions, means, color=line.colour, lw=1)
