"""Checking and measuring the axes that a caller passes to a plot function."""

from collections.abc import Sequence
from typing import cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jetray.errors import JetrayError


def validate_axes(ax: object) -> None:
    """Raise unless `ax` is None or one `Axes`."""
    if ax is not None and not isinstance(ax, Axes):
        raise JetrayError(f"ax must be one matplotlib Axes, not {type(ax).__name__}.")


def flatten_panels(axes: Sequence[Axes], panel_count: int) -> list[Axes]:
    """Return `axes`, which may be a grid, in row-major order. Raises for a different count."""
    panels = np.ravel(np.array(axes, object)).tolist()
    if len(panels) != panel_count:
        raise JetrayError(f"axes must have {panel_count} matplotlib Axes, not {len(panels)}.")
    return panels


def get_root_figure(ax: Axes) -> Figure:
    """Return the figure of `ax`, also if `ax` is in a subfigure."""
    return cast(Figure, ax.get_figure(root=True))


def get_size_inches(ax: Axes) -> tuple[float, float]:
    """Return the current width and height of `ax`."""
    return ax.bbox.width / ax.figure.dpi, ax.bbox.height / ax.figure.dpi
