"""Figures along the axes of a sweep that set neither a network's size nor its training data."""

from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jetray.jet_classes import get_class_title
from jetray.report.sweep.panels import add_legend, create_panels, draw_points
from jetray.report.sweep.rows import TrialRow
from jetray.stats.scaling.results import OtherAxis


class _PanelSpec(NamedTuple):
    column: str
    title: str
    signal: str


def plot_other_axis(rows: Sequence[TrialRow], axis: OtherAxis) -> Figure | None:
    """Plot the densities' loss and each task's AUCs along `axis`, if any of them is measured."""
    rows_by_key = {(row.trial["id"], row.signal): row for row in rows}
    trial_ids = {trial_id for line in axis["lines"].values() for trial_id in line}
    axis_rows = [row for row in rows if row.trial["id"] in trial_ids]
    specs = [
        spec
        for spec in _list_panel_specs(rows)
        if any(row.signal == spec.signal and spec.column in row.columns for row in axis_rows)
    ]
    if not specs:
        return None
    column_count = min(3, max(2, len(specs)))
    figure, panels = create_panels(len(specs), column_count, row_height=2.7)
    for axes, spec in zip(panels, specs, strict=True):
        for label, line in axis["lines"].items():
            line_rows = [rows_by_key.get((trial_id, spec.signal)) for trial_id in line]
            draw_points(axes, range(len(line)), line_rows, spec.column, fmt="o-", ms=4, label=label)
        axes.set_title(spec.title)
        _set_point_ticks(axes, axis["points"])
        axes.ticklabel_format(axis="y", useOffset=False)
    add_legend(figure, panels[:1])
    return figure


def _list_panel_specs(rows: Sequence[TrialRow]) -> list[_PanelSpec]:
    signals = list(dict.fromkeys(row.signal for row in rows))
    specs = [_PanelSpec("density_loss", "densities' loss", signals[0])]
    for curve_name in ("limit", "optimum", "classifier"):
        for signal in signals:
            title = f"{get_class_title(signal)}: {curve_name}"
            specs.append(_PanelSpec(f"{curve_name}_auc", title, signal))
    return specs


def _set_point_ticks(axes: Axes, point_labels: Sequence[str]) -> None:
    """Label the x ticks. If all labels have the form `key=value` with one key, it is the title."""
    keys, _, values = zip(*(label.rpartition("=") for label in point_labels), strict=True)
    if len(set(keys)) == 1:
        axes.set_xlabel(keys[0])
        axes.set_xticks(range(len(values)), values)
    else:
        axes.set_xticks(range(len(point_labels)), point_labels)
