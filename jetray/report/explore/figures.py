"""The figures of the histogram, medoids, anomalies and dimension of a set of jets.

Lengths are in inches. Each function draws in `ax`, or in `axes`, or else in a new figure.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator
from numpy.typing import ArrayLike

from jetray.jets import Jets
from jetray.ragged import Array
from jetray.report.axes import flatten_panels, get_root_figure, get_size_inches
from jetray.report.canvas import (
    MUTED_COLOUR,
    TEXT_COLOUR,
    Canvas,
    DrawingArea,
    Viewport,
    add_colour_legend,
    add_legend,
    draw_jet_thumbnail,
)
from jetray.report.explore.data import ExtremeJets
from jetray.report.explore.labels import ClassPalette, shorten_label
from jetray.report.explore.results import LeadingLogCurves, ScoreDistribution
from jetray.report.formatting import format_number

FIGURE_WIDTH = 10
LEGEND_HEIGHT = 0.55
_LEFT_MARGIN = 0.8
_BOTTOM_MARGIN = 0.55
_PANEL_WIDTH = 9.05
_PANEL_HEIGHT = 2.6  # of an anomaly panel, and of the histogram's highest bar
_BAR_COLOUR = "#d5dde5"
_MAX_EXTREME_THUMBNAILS = 5  # at each end of a ranking
_MIN_THUMBNAIL_SCALE = 0.55  # narrow axes get fewer thumbnails, rather than smaller ones than this
_PARTON_LINE_STYLES = {"quark": "--", "gluon": ":"}


class DimensionSeries(NamedTuple):
    """One measured curve in the figure of the correlation dimension."""

    title: str
    colour: str
    scales: Sequence[float] | Array
    dimensions: Sequence[float] | Array
    errors: Sequence[float] | Array


def plot_histogram_with_medoids(
    edges: ArrayLike,
    fractions: ArrayLike,
    errors: ArrayLike,
    title: str,
    bin_medoids: Sequence[Jets],
    viewport: Viewport,
    palette: ClassPalette,
    ax: Axes | None = None,
) -> Figure:
    """Draw a histogram with each bin's medoids stacked on its bar, the first one lowest."""
    edges, fractions, errors = np.array(edges), np.array(fractions), np.array(errors)
    widths = np.diff(edges)
    bar_tops = fractions + errors
    max_bar_top = bar_tops.max() or 1
    medoid_counts = np.array([len(jets) for jets in bin_medoids])
    panel_width = _PANEL_WIDTH if ax is None else get_size_inches(ax)[0]
    thumbnail_size = min(widths.min() / widths.sum() * panel_width, 0.85)
    legend = palette.build_legend(label for jets in bin_medoids for label in jets.label)
    if ax is None:
        max_bar_height = _PANEL_HEIGHT
        stack_tops = bar_tops / max_bar_top * max_bar_height + thumbnail_size * medoid_counts
        height = stack_tops.max() + 0.16
        canvas = Canvas(FIGURE_WIDTH, _BOTTOM_MARGIN + height + _get_top_margin(legend))
        ax = canvas.add_panel(_LEFT_MARGIN, _BOTTOM_MARGIN, panel_width, height)
    else:
        _, height = get_size_inches(ax)
        thumbnail_size = min(thumbnail_size, 0.55 * height / max(medoid_counts.max(), 1))
        max_bar_height = 0.92 * height - thumbnail_size * medoid_counts.max()
    fraction_per_inch = max_bar_top / max_bar_height

    ax.bar(edges[:-1], fractions, widths, align="edge", color=_BAR_COLOUR, edgecolor="white")
    bin_centres = (edges[1:] + edges[:-1]) / 2
    ax.errorbar(bin_centres, fractions, errors, fmt="none", color=MUTED_COLOUR, lw=1)
    max_tick_count = max(2, round(1.8 * panel_width))
    x_ticks = edges[:: 1 + len(edges) // max_tick_count]
    ax.set(xlim=edges[[0, -1]], ylim=(0, height * fraction_per_inch), xticks=x_ticks)
    ax.set_xlabel(title, parse_math=False)
    y_ticks = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(0, max_bar_top)
    ax.set_yticks([y for y in y_ticks if y < 1.04 * max_bar_top])
    ax.set_ylabel("share of jets", y=min(0.5, max_bar_height / 2 / height), ha="center")
    ax.xaxis.set_major_formatter("{x:.4g}")
    _remove_top_and_right_spines(ax)

    for x, bar_top, jets in zip(bin_centres, bar_tops, bin_medoids, strict=True):
        for level, (jet, label) in enumerate(zip(jets, jets.label, strict=True)):
            y = bar_top + fraction_per_inch * thumbnail_size * (level + 0.57)
            colour = palette.get_colour(label)
            draw_jet_thumbnail(ax, jet, viewport, (x, y), 0.94 * thumbnail_size, colour)
    add_colour_legend(ax, legend)
    return get_root_figure(ax)


def plot_medoid_grid(
    medoids: Jets,
    fractions: Sequence[float],
    viewport: Viewport,
    palette: ClassPalette,
    ax: Axes | None = None,
) -> Figure:
    """Draw the medoids in rows, each with its rank and its fraction of the weight."""
    column_count = 9
    row_height = 1.5
    row_count = math.ceil(len(medoids) / column_count)
    area = DrawingArea(FIGURE_WIDTH, row_height * row_count, ax)
    for index, (jet, label) in enumerate(zip(medoids, medoids.label, strict=True)):
        row, column = divmod(index, column_count)
        x = (column + 0.5) * FIGURE_WIDTH / column_count
        y = row_height * (row_count - row) - 0.55
        area.draw_jet_thumbnail(jet, viewport, (x, y), 1, palette.get_colour(label))
        area.add_text(x, y - 0.62, f"{index + 1}: {fractions[index]:.1%}", size=9)
        if palette.has_multiple_classes:
            area.add_text(x, y - 0.78, shorten_label(label, 14), size=8, color=MUTED_COLOUR)
    return get_root_figure(area.ax)


def plot_score_distributions(
    distributions: Sequence[ScoreDistribution],
    palette: ClassPalette,
    axes: Sequence[Axes] | None = None,
) -> Figure:
    """Draw a panel for each order of the anomaly score, with a line for each class."""
    legend = palette.build_legend(distributions[0]["class_shares"])
    if legend:
        legend = {_BAR_COLOUR: "all jets"} | legend
    if axes is None:
        height = 3.2 + _get_top_margin(legend)
        canvas = Canvas(FIGURE_WIDTH, height)
        panel_gap = 0.2
        stride = (_PANEL_WIDTH + panel_gap) / len(distributions)
        panels = [
            canvas.add_panel(left, _BOTTOM_MARGIN, stride - panel_gap, _PANEL_HEIGHT)
            for left in _LEFT_MARGIN + stride * np.arange(len(distributions))
        ]
        add_colour_legend(canvas.overlay, legend, 1 - LEGEND_HEIGHT / height)
    else:
        panels = flatten_panels(axes, len(distributions))
        add_colour_legend(panels[0], legend)
    fractions = np.array([distribution["shares"] for distribution in distributions])
    y_limits = fractions[fractions > 0].min() / 2, 2 * fractions.max()
    first_bin = max(0, np.flatnonzero(fractions.any(0))[0] - 1)
    for ax, distribution in zip(panels, distributions, strict=True):
        edges = distribution["edges"]
        ax.set_yscale("log")
        ax.stairs(distribution["shares"], edges, fill=True, color=_BAR_COLOUR)
        for label, class_fractions in distribution["class_shares"].items():
            ax.stairs(class_fractions, edges, color=palette.get_colour(label), linewidth=1.2)
        x_label = f"{format_moment_title(distribution['order'])} [GeV]"
        ax.set(xlabel=x_label, xlim=(edges[first_bin], edges[-1]), ylim=y_limits)
        is_first_panel = ax is panels[0]
        ax.set(ylabel="share of jets" if is_first_panel else "", axisbelow=True)
        _set_plain_log_ticks(ax.yaxis)
        ax.tick_params(labelleft=is_first_panel)
    return get_root_figure(panels[0])


def plot_extreme_jets(
    jets_by_title: Mapping[str, ExtremeJets],
    viewport: Viewport,
    palette: ClassPalette,
    ax: Axes | None = None,
) -> Figure:
    """Draw a row for each ranking: typical jets on the left, and anomalous jets on the right."""
    thumbnail_size = 0.86
    thumbnail_stride = 0.93
    row_height = 1.7
    width: float = FIGURE_WIDTH
    if ax is not None:
        width = float(np.clip(get_size_inches(ax)[0] / _MIN_THUMBNAIL_SCALE, 4.5, FIGURE_WIDTH))
    middle = width / 2
    thumbnail_count = min(int((middle - 0.3) / thumbnail_stride), _MAX_EXTREME_THUMBNAILS)
    top = row_height * len(jets_by_title)
    area = DrawingArea(width, top, ax)
    area.add_text(0.1, top - 0.17, "← more typical", ha="left", color=MUTED_COLOUR)
    area.add_text(width - 0.1, top - 0.17, "more anomalous →", ha="right", color=MUTED_COLOUR)
    title_offset = 0.63 if width == FIGURE_WIDTH else 0.93  # above the two texts, if it is narrow
    for row, (title, extreme_jets) in enumerate(jets_by_title.items()):
        y = top - 0.8 - row * row_height
        area.add_text(middle, y + (title_offset if row == 0 else 0.63), title, size=11)
        area.add_text(middle, y, "…", size=14, color=MUTED_COLOUR)
        for jets, direction in ((extreme_jets.typical, -1), (extreme_jets.anomalous, 1)):
            for rank in range(min(len(jets), thumbnail_count)):
                x = middle + direction * (middle - 0.55 - rank * thumbnail_stride)
                label = jets.label[rank]
                colour = palette.get_colour(label)
                area.draw_jet_thumbnail(jets[rank], viewport, (x, y), thumbnail_size, colour)
                area.add_text(x, y - 0.55, format_number(jets.score[rank]), size=9)
                if palette.has_multiple_classes:
                    area.add_text(x, y - 0.73, shorten_label(label, 13), size=8, color=MUTED_COLOUR)
    return get_root_figure(area.ax)


def plot_dimension_curves(
    curves: Sequence[DimensionSeries], leading_log: LeadingLogCurves, ax: Axes | None = None
) -> Figure:
    """Draw `curves` with error bands. One in `TEXT_COLOUR` is thicker, and above the others."""
    legend_position: dict[str, object] = {"loc": "upper right"}
    if ax is None:
        ax = Canvas(FIGURE_WIDTH, 4.8).add_panel(_LEFT_MARGIN, _BOTTOM_MARGIN, 6.7, 4.1)
        legend_position = {"loc": "upper left", "bbox_to_anchor": (1.01, 1)}
    ax.set(xscale="log", axisbelow=True)
    handles: list[Artist] = []
    titles = []
    for curve in curves:
        scales = np.array(curve.scales)
        dimensions = np.array(curve.dimensions)
        errors = np.array(curve.errors)
        (line,) = ax.plot(scales, dimensions, ".-", color=curve.colour, markersize=4, lw=1.3)
        if curve.colour == TEXT_COLOUR:
            line.set(zorder=3, linewidth=2)
        ax.fill_between(
            scales, dimensions - errors, dimensions + errors, color=curve.colour, alpha=0.13, lw=0
        )
        handles.append(line)
        titles.append(curve.title)
    if leading_log:
        for parton, line_style in _PARTON_LINE_STYLES.items():
            handles += ax.plot(
                leading_log["scales"], leading_log[parton], line_style, color=MUTED_COLOUR, lw=1.6
            )
            titles.append(f"{parton}s, leading log")

    all_scales = np.concatenate([curve.scales for curve in curves])
    max_dimension = max(np.add(curve.dimensions, curve.errors).max() for curve in curves)
    ax.set(xlabel="energy scale Q [GeV]", ylabel="correlation dimension")
    ax.set_xlim(all_scales.min() / 1.3, all_scales.max() * 1.3)
    ax.set_ylim(0, max(1.05 * max_dimension, 3))
    _set_plain_log_ticks(ax.xaxis)
    add_legend(ax, handles, titles, **legend_position)
    return get_root_figure(ax)


def format_moment_title(order: float) -> str:
    return "mean EMD" if order == 1 else f"moment of order {order:g}"


def _get_top_margin(legend: Mapping[str, str]) -> float:
    return LEGEND_HEIGHT if legend else 0.1


def _set_plain_log_ticks(axis: Axis) -> None:
    """Set enough ticks for the range of `axis`, with labels that do not need mathtext."""
    low, high = axis.get_view_interval()
    if high < 10 * low:
        multiples = [1, 2, 3, 5, 7]
    elif high < 500 * low:
        multiples = [1, 2, 5]
    else:
        multiples = [1]
    axis.set_major_locator(LogLocator(subs=multiples))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter("")


def _remove_top_and_right_spines(ax: Axes) -> None:
    ax.grid(False)
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(which="both", top=False, right=False, direction="out")
