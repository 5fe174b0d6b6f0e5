"""The matplotlib style, colours and panel layout that all figures share."""

import math
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jetray.report.axes import flatten_panels, get_root_figure

STYLE: dict[Any, Any] = {
    "font.size": 10,
    "axes.titlesize": 11,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "xtick.direction": "in",
    "ytick.direction": "in",
    "xtick.top": True,
    "ytick.right": True,
    "pdf.fonttype": 42,
    "svg.hashsalt": "jetray",
}
# From Okabe and Ito's palette, which colour-blind readers can distinguish.
BLUE = "#0072b2"
ORANGE = "#d55e00"
GREEN = "#009e73"

_PAGE_WIDTH = 10  # inches


def create_panel_grid(
    panel_count: int,
    column_count: int = 2,
    row_height: float = 3.7,
    axes: Sequence[Axes] | None = None,
) -> tuple[Figure, list[Axes]]:
    """Return a figure and its panels in row-major order. A full row spans the page's width.

    `row_height` is in inches. The margins are fixed, because a layout engine takes longer than
    the plotting. With `axes`, those are the panels, and no figure is created.
    """
    if axes is not None:
        panels = flatten_panels(axes, panel_count)
        return get_root_figure(panels[0]), panels
    used_column_count = min(panel_count, column_count)
    row_count = math.ceil(panel_count / column_count)
    width = _PAGE_WIDTH * used_column_count / column_count
    height = row_height * row_count
    figure = Figure(figsize=(width, height))
    figure.subplots_adjust(
        left=0.8 / width,
        right=1 - 0.15 / width,
        bottom=0.55 / height,
        top=1 - 0.4 / height,
        wspace=0.24,
        hspace=0.85 / (row_height - 0.85),
    )
    panels = [figure.add_subplot(row_count, used_column_count, i + 1) for i in range(panel_count)]
    return figure, panels
