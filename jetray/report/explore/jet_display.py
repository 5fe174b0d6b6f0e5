"""The figures of one jet or event, and of the optimal transport between two."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from jetray.jets import wrap_phi
from jetray.ragged import Array
from jetray.report.axes import get_root_figure, get_size_inches
from jetray.report.canvas import MUTED_COLOUR, TEXT_COLOUR, Canvas
from jetray.report.formatting import format_number
from jetray.report.style import BLUE, ORANGE

_MAX_DOT_AREA = 2500  # in points², of a particle with all the pT, at `_PANEL_HEIGHT`
_MIN_DOT_AREA = 2
_PANEL_HEIGHT = 4.4  # inches


def plot_particles(jet: Array, radius: float | None, title: str, ax: Axes | None = None) -> Figure:
    """Draw the (n, 3) particles of `jet`, and a circle of `radius` around its axis."""
    ax, (jet,) = _create_plane([jet], radius, ax)
    total_pt = jet[:, 0].sum()
    _draw_particles(ax, jet, total_pt, BLUE)
    ax.set_title(
        title or f"{len(jet):,} particles, ΣpT = {format_number(total_pt)}", parse_math=False
    )
    return get_root_figure(ax)


def plot_flow(a: Array, b: Array, flow: Array, distance: float, ax: Axes | None = None) -> Figure:
    """Draw two jets, and lines for the (len(a), len(b)) `flow`, which has the unit of their pT."""
    ax, (a, b) = _create_plane([a, b], None, ax)
    total_pt = max(a[:, 0].sum(), b[:, 0].sum()) or 1
    _draw_flow_lines(ax, a, b, flow, total_pt)
    _draw_particles(ax, a, total_pt, ORANGE)
    _draw_particles(ax, b, total_pt, BLUE)
    ax.set_title(f"EMD = {format_number(distance)}", loc="left")
    text_style: Any = {"ha": "right", "va": "bottom"}
    second = ax.text(1, 1.02, "● second", color=BLUE, transform=ax.transAxes, **text_style)
    ax.annotate("● first  ", (0, 0), xycoords=second, color=ORANGE, **text_style)
    return get_root_figure(ax)


def _draw_flow_lines(ax: Axes, a: Array, b: Array, flow: Array, total_pt: float) -> None:
    rows, columns = np.nonzero(flow > 1e-12 * total_pt)
    if not len(rows):
        return
    starts, ends = a[rows, 1:], b[columns, 1:]
    delta_y, delta_phi = (ends - starts).T
    displacements = np.column_stack([delta_y, wrap_phi(delta_phi)])
    segments = np.stack([starts, starts + displacements], axis=1)

    # A line that crosses φ = ±π needs a second segment, which enters at the opposite edge.
    is_wrapped = abs(starts + displacements - ends)[:, 1] > 1
    entering_segments = np.stack([ends - displacements, ends], axis=1)[is_wrapped]
    pt_fractions = flow[rows, columns] / total_pt
    strengths = np.sqrt(np.append(pt_fractions, pt_fractions[is_wrapped]) / pt_fractions.max())
    lines = LineCollection(
        [*segments, *entering_segments],
        colors=TEXT_COLOUR,
        capstyle="round",
        zorder=3,
        linewidths=0.4 + 2.6 * strengths,
        alpha=0.25 + 0.65 * strengths,
    )
    ax.add_collection(lines)


def _create_plane(
    jets: Sequence[Array], radius: float | None, ax: Axes | None
) -> tuple[Axes, list[Array]]:
    """Return (y, φ) axes that contain `jets`, and the jets with φ unwrapped around their centre.

    Whole events are shown around the origin, with the full range of φ.
    """
    pt, y, phi = np.concatenate(jets).T
    weights = pt / (pt.sum() or 1)
    centre = np.array([weights @ y, np.angle(weights @ np.exp(1j * phi))])
    extent = np.hypot(y - centre[0], wrap_phi(phi - centre[1])).max(initial=0)
    is_event = extent > np.pi * 0.8 and radius is None
    if is_event:
        centre = np.zeros(2)
        half_ranges = np.array([max(1.05 * abs(y).max(), np.pi), np.pi])
    else:
        half_ranges = np.full(2, 1.1 * max(extent, radius or 0, 0.1))

    aspect_ratio = min(half_ranges[0] / half_ranges[1], 2)  # width / height
    if ax is None:
        width = _PANEL_HEIGHT * aspect_ratio
        ax = Canvas(width + 1, _PANEL_HEIGHT + 1).add_panel(0.8, 0.55, width, _PANEL_HEIGHT)
    min_y, min_phi = centre - half_ranges
    max_y, max_phi = centre + half_ranges
    ax.set(xlim=(min_y, max_y), ylim=(min_phi, max_phi), box_aspect=1 / aspect_ratio)
    ax.apply_aspect()
    ax.set(xlabel="rapidity y", ylabel="azimuth φ", axisbelow=True)
    if radius:
        circle = Circle(tuple(centre), radius, fill=False, color=MUTED_COLOUR, linestyle="--")
        ax.add_patch(circle)
    unwrapped_jets = [
        np.column_stack([jet[:, :2], centre[1] + wrap_phi(jet[:, 2] - centre[1])]) for jet in jets
    ]
    return ax, unwrapped_jets


def _draw_particles(ax: Axes, jet: Array, total_pt: float, colour: str) -> None:
    _, height = get_size_inches(ax)
    max_area = _MAX_DOT_AREA * (height / _PANEL_HEIGHT) ** 2
    areas = np.maximum(max_area * jet[:, 0] / (total_pt or 1), _MIN_DOT_AREA)
    ax.scatter(jet[:, 1], jet[:, 2], areas, colour, alpha=0.6, linewidths=0, zorder=2)
