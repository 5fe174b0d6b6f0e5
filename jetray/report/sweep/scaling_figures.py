"""Figures of a sweep's quantities against the networks' parameters, training data and compute."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any, Literal, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jetray.ragged import Array
from jetray.report.style import ORANGE
from jetray.report.sweep.panels import (
    add_legend,
    create_panels,
    draw_points,
    is_loss_column,
    set_log_ticks,
)
from jetray.report.sweep.rows import TrialRow
from jetray.report.sweep.table import get_task_title
from jetray.stats.results import get_value
from jetray.stats.scaling.results import ALL_CLASSES, NetworkType, Series, SizeAxisName

type _ScaleKey = Literal["parameters", "jets", "flops"]
type _RowsByTrialId = dict[str, TrialRow]

_SCALE_LABELS: dict[_ScaleKey, str] = {
    "parameters": "parameters",
    "jets": "training jets per class",
    "flops": "training FLOP",
}
_LINE_STYLES = "-", "--", ":", "-."
_GRID_MARKERS = ("x", ORANGE), ("+", "black"), ("1", "#cc79a7"), ("2", "#882255")
# Sizes within this factor count as equal: a shared network is slightly larger than one per class.
_SAME_SIZE_FACTOR = 1.05


class Quantity(NamedTuple):
    """A column of the trials' table, and how to plot it."""

    column: str
    label: str
    is_per_task: bool = True
    is_logarithmic: bool = False


_GAPS = {
    "gap": Quantity("gap_auc", "optimum − classifier, AUC"),
    "rejection-gap": Quantity(
        "gap_r50_ratio", "optimum / classifier,\nrejection at 50%", is_logarithmic=True
    ),
}
# For each type of network, the quantities by figure name.
QUANTITIES = {
    NetworkType.DENSITY: {
        "loss": Quantity("density_loss", "held-out loss [nats per jet]", is_per_task=False),
        "optimum": Quantity("optimum_auc", "optimum, AUC"),
        "llr-on-source": Quantity("llr_on_source_auc", "LLR on source jets, AUC"),
        "null": Quantity("null_signal_auc", "null control, AUC"),
        **_GAPS,
    },
    NetworkType.CLASSIFIER: {"loss": Quantity("classifier_loss", "cross-entropy [nats]"), **_GAPS},
    NetworkType.SOURCE_CLASSIFIER: {
        "loss": Quantity("source_classifier_loss", "cross-entropy [nats]"),
        "auc": Quantity("classifier_on_source_auc", "AUC on source jets"),
    },
}


def plot_scaling(
    rows: Sequence[TrialRow],
    all_series: Sequence[Series],
    network_type: NetworkType,
    quantity: Quantity,
) -> Figure | None:
    """Plot `quantity` in one row of panels for each task, or return None if it is not measured."""
    if quantity.column == "null_signal_auc":  # the background has a null control too
        rows = [*map(_convert_to_background_row, rows), *rows]
    rows = [
        row
        for row in rows
        if row.get_number(quantity.column) is not None and network_type in row.trial["networks"]
    ]
    tasks = _group_rows_by_task(rows, all_series, network_type, quantity)
    if not tasks:
        return None
    networks = [row.trial["networks"][network_type] for row in rows]
    sizes = np.array([[network["parameters"], network["jets"]] for network in networks])
    if np.all(sizes.max(0) < _SAME_SIZE_FACTOR * sizes.min(0)):
        return _plot_across_tasks(tasks, quantity)

    column_count = len(_SCALE_LABELS)
    row_height = 2.5 if len(tasks) > 1 else 3.5
    figure, panels = create_panels(column_count * len(tasks), column_count, row_height)
    for index, (task_name, task_rows) in enumerate(tasks.items()):
        task_panels = panels[column_count * index : column_count * (index + 1)]
        for axes, (x_key, x_label) in zip(task_panels, _SCALE_LABELS.items(), strict=True):
            panel = _ScalingPanel(axes, network_type, x_key, quantity.column)
            panel.draw_task(task_name, task_rows, all_series)
            positions = [network[x_key] for network in networks]
            limits = min(positions) / 1.5, max(positions) * 1.5
            axes.set(xscale="log", xlabel=x_label, xlim=limits)
            set_log_ticks(axes.xaxis)
            _set_y_scale(axes, quantity)
        task_panels[0].set_ylabel(quantity.label)
        task_panels[1].set_title(get_task_title(task_name))
    add_legend(figure, panels[:2])
    return figure


def _convert_to_background_row(row: TrialRow) -> TrialRow:
    """Return a row that has the background and its null control in place of the signal's."""
    null_columns = {
        name.replace("background", "signal"): value
        for name, value in row.columns.items()
        if name.startswith("null_background")
    }
    return TrialRow(row.trial, row.trial["background"], row.columns | null_columns)


def _group_rows_by_task(
    rows: Sequence[TrialRow],
    all_series: Sequence[Series],
    network_type: NetworkType,
    quantity: Quantity,
) -> dict[str, _RowsByTrialId]:
    """Group the rows to plot: those of `all_series`, and others that are comparable and new."""

    def get_stage_name(row: TrialRow) -> str:
        return row.trial["networks"][network_type]["stages"][0]

    series_trial_ids = {trial_id for series in all_series for trial_id in series["trials"]}
    series_stages = {get_stage_name(row) for row in rows if row.trial["id"] in series_trial_ids}
    tasks: dict[str, _RowsByTrialId] = {}
    for row in rows:
        if row.trial["id"] not in series_trial_ids:
            # Such a classifier is measured on the synthetic jets of other densities.
            is_comparable = network_type != NetworkType.CLASSIFIER
            if not is_comparable or get_stage_name(row) in series_stages:
                continue
        task_name = row.signal if quantity.is_per_task else ALL_CLASSES
        tasks.setdefault(task_name, {})[row.trial["id"]] = row
    return tasks


def _plot_across_tasks(tasks: Mapping[str, _RowsByTrialId], quantity: Quantity) -> Figure:
    """Plot a quantity that was measured at only one size and data volume against the task."""
    figure, (axes,) = create_panels(1, column_count=2, row_height=3.3)
    points_by_grid: dict[str, list[tuple[float, TrialRow]]] = {}
    for task_index, task_rows in enumerate(tasks.values()):
        for row_index, row in enumerate(task_rows.values()):
            offset = 0.6 * ((row_index + 0.5) / len(task_rows) - 0.5)
            points_by_grid.setdefault(row.trial["grids"][0], []).append((task_index + offset, row))
    for (name, points), (marker, colour) in zip(points_by_grid.items(), cycle(_GRID_MARKERS)):
        positions, rows = zip(*points, strict=True)
        style = {"fmt": marker, "ms": 7, "color": colour, "label": name}
        draw_points(axes, positions, rows, quantity.column, **style)
    axes.set_xticks(range(len(tasks)), [get_task_title(task_name) for task_name in tasks])
    axes.set_ylabel(quantity.label)
    _set_y_scale(axes, quantity)
    add_legend(figure, [axes])
    return figure


@dataclass(frozen=True)
class _ScalingPanel:
    """One column of the trials' table against the networks' parameters, jets or compute."""

    axes: Axes
    network_type: NetworkType
    x_key: _ScaleKey
    column: str

    def draw_task(self, task_name: str, rows: _RowsByTrialId, all_series: Sequence[Series]) -> None:
        """Draw each series as lines, the remaining trials as crosses, and the optimum's loss."""
        remaining_rows = dict(rows)
        for series, line_style in zip(all_series, cycle(_LINE_STYLES)):
            series_rows = [rows[trial_id] for trial_id in series["trials"] if trial_id in rows]
            if len(series_rows) < 2:
                continue
            for trial_id in series["trials"]:
                remaining_rows.pop(trial_id, None)
            fitted_losses = self._get_fitted_losses(series, task_name)
            for label, colour, line_rows in self._split_into_lines(series_rows):
                if len(all_series) > 1:
                    label = f"{series['name']}: {label}"
                self._draw_markers(line_rows, fmt="o", ms=4, color=colour, label=label)
                self._draw_mean_line(line_rows, fitted_losses, line_style, colour)
        self._draw_crosses(list(remaining_rows.values()))
        floors = {row.get_number(f"{self.network_type}_floor") for row in rows.values()}
        if is_loss_column(self.column) and len(floors) == 1:
            (floor,) = floors
            if floor:
                self.axes.axhline(floor, color="grey", linestyle=":", label="optimum")

    def _get_fitted_losses(self, series: Series, task_name: str) -> dict[str, float]:
        """Return the law's loss by trial id, if this panel shows a loss that has a fitted law."""
        if not is_loss_column(self.column) or task_name not in series["fits"]:
            return {}
        losses = series["fits"][task_name]["fitted"]
        return dict(zip(series["trials"], losses, strict=True)) if losses else {}

    def _split_into_lines(
        self, rows: Sequence[TrialRow]
    ) -> Iterator[tuple[str, Array, list[TrialRow]]]:
        """Yield the label, colour and rows of each value of the size that is not on the x axis."""
        fixed_key: SizeAxisName = "jets" if self.x_key == "parameters" else "parameters"
        colour_map = colormaps["Greens" if fixed_key == "jets" else "Blues"]
        rows_by_size: dict[int, list[TrialRow]] = {}
        for row in rows:
            size = row.trial["networks"][self.network_type][fixed_key]
            rows_by_size.setdefault(size, []).append(row)
        colours = colour_map(np.linspace(1, 0.4, len(rows_by_size))[::-1])
        for size, colour in zip(sorted(rows_by_size), colours, strict=True):
            yield f"{size:,} {fixed_key}", colour, sorted(rows_by_size[size], key=self._get_x)

    def _draw_mean_line(
        self,
        rows: Sequence[TrialRow],
        fitted_losses: Mapping[str, float],
        line_style: str,
        colour: Array,
    ) -> None:
        """Draw the fitted losses, or without a fit the measured values, averaged over seeds."""
        values_by_x: dict[float, list[float]] = {}
        for row in rows:
            value = fitted_losses.get(row.trial["id"], get_value(row.columns, self.column))
            values_by_x.setdefault(self._get_x(row), []).append(value)
        means = [np.mean(values) for values in values_by_x.values()]
        self.axes.plot(list(values_by_x), means, line_style, c=colour, lw=1)

    def _draw_crosses(self, rows: Sequence[TrialRow]) -> None:
        """Draw trials that belong to no line, with one marker for each grid."""
        rows_by_grid: dict[str, list[TrialRow]] = {}
        for row in rows:
            rows_by_grid.setdefault(row.trial["grids"][0], []).append(row)
        for (name, grid_rows), (marker, colour) in zip(rows_by_grid.items(), cycle(_GRID_MARKERS)):
            self._draw_markers(grid_rows, fmt=marker, ms=7, color=colour, label=name)

    def _draw_markers(self, rows: Sequence[TrialRow], **style: Any) -> None:
        draw_points(self.axes, [self._get_x(row) for row in rows], rows, self.column, **style)

    def _get_x(self, row: TrialRow) -> float:
        return row.trial["networks"][self.network_type][self.x_key]


def _set_y_scale(axes: Axes, quantity: Quantity) -> None:
    if quantity.is_logarithmic:
        axes.set_yscale("log")
        set_log_ticks(axes.yaxis)
