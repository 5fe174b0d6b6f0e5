"""The layout, points and legends that a sweep's figures share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator

from jetray.ragged import Array
from jetray.report.style import create_panel_grid
from jetray.report.sweep.rows import TrialRow

_MAX_LEGEND_ENTRIES = 18
_LEGEND_HEIGHT = 0.5  # inches


def create_panels(
    panel_count: int, column_count: int, row_height: float
) -> tuple[Figure, list[Axes]]:
    """Return a panel grid with margins for a legend above it and for long AUC tick labels."""
    figure, panels = create_panel_grid(panel_count, column_count, row_height)
    width, height = figure.get_size_inches()
    height += _LEGEND_HEIGHT
    figure.set_figheight(height)
    figure.subplots_adjust(
        left=0.95 / width, bottom=0.55 / height, top=1 - 0.9 / height, wspace=0.3
    )
    return figure, panels


def draw_points(
    axes: Axes,
    positions: Sequence[float],
    rows: Sequence[TrialRow | None],
    column: str,
    **style: Any,
) -> None:
    """Draw `column` of each row at its x position. A missing row or value leaves a gap."""

    def read_column(name: str) -> Array:
        return np.array([None if row is None else row.get_number(name) for row in rows], float)

    values = read_column(column)
    errors = None
    # Almost all of a loss's error is common to the trials, so error bars would mislead.
    if not is_loss_column(column):
        low, high = read_column(f"{column}_low"), read_column(f"{column}_high")
        errors = np.maximum([values - low, high - values], 0)
    axes.errorbar(positions, values, errors, elinewidth=0.7, **style)


def is_loss_column(column: str) -> bool:
    return column.endswith("_loss")


def set_log_ticks(axis: Axis) -> None:
    """Label more ticks per decade the fewer decades `axis` spans."""
    low, high = axis.get_view_interval()
    if high > 300 * low:
        multiples = [1]
    elif high > 10 * low:
        multiples = [1, 3]
    else:
        multiples = [1, 2, 3, 5, 7]
    axis.set_major_locator(LogLocator(subs=multiples))
    axis.set_major_formatter(EngFormatter(sep="") if high > 100 else "{x:g}")
    axis.set_minor_formatter("")


def add_legend(figure: Figure, panels: Sequence[Axes]) -> None:
    """Add one legend with the distinct labels of `panels`, unless there are too many."""
    handles_by_label: dict[str, Artist] = {}
    for axes in panels:
        handles, labels = axes.get_legend_handles_labels()
        handles_by_label.update(zip(labels, handles, strict=True))
    if 0 < len(handles_by_label) <= _MAX_LEGEND_ENTRIES:
        figure.legend(
            handles_by_label.values(), handles_by_label, ncols=6, loc="upper center", fontsize=8
        )
