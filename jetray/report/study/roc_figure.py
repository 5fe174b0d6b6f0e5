"""One task's ROC figure, for the test jets of one origin."""

from collections.abc import Sequence
from itertools import cycle, product
from typing import NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.legend import Legend
from matplotlib.transforms import offset_copy

from jetray.ragged import Array
from jetray.report.axes import get_root_figure
from jetray.report.canvas import POINTS_PER_INCH, NotebookFigure, add_legend
from jetray.report.paper_style import COLUMN_WIDTH, PAPER_STYLE
from jetray.report.study.roc_labels import (
    count_auc_decimals,
    format_limit_label,
    format_task_title,
    list_selection_lines,
)
from jetray.report.study.score_tables import label_external_tagger
from jetray.report.study.task_curves import TaskCurve, list_task_curves
from jetray.report.style import BLUE, GREEN, ORANGE
from jetray.stats.plot_data import RejectionCurve, SampleDescription, StudyPlotData, TaskPlotData
from jetray.stats.results import (
    AnalysisSettings,
    Limit,
    Origin,
    StudyResults,
    WorkingPoints,
    get_interval,
    get_value,
    is_lower_bound,
)

type _Point = tuple[float, float]  # a signal efficiency, and a background rejection


class _LineStyle(NamedTuple):
    label: str
    colour: str
    dashes: str = "-"


class _Series(NamedTuple):
    style: _LineStyle
    points: RejectionCurve
    auc: float | None


# The study's own curves that are drawn, in the order of the legend.
_CURVE_STYLES = {
    "truth": _LineStyle("truth", "#e69f00"),
    "optimum": _LineStyle("optimum", BLUE),
    "reweighted": _LineStyle("optimum, reweighted", BLUE, ":"),
    "unbinned_on_source": _LineStyle("unbinned classifier", "#56b4e9", "-."),
    "classifier": _LineStyle("classifier", ORANGE),
    "classifier_on_source": _LineStyle("classifier", ORANGE),
    "llr_on_source": _LineStyle("density LLR", GREEN, "--"),
    "mass_on_source": _LineStyle("jet mass", "grey", ":"),
}
_TAGGER_COLOURS = "#882255", "#332288", "#999933", "#cc79a7", "#663300"
_TAGGER_DASHES = "-", "--", "-."
# The reweighted optimum can extend many decades beyond the working points.
_MAX_REWEIGHTED_FACTOR = 30  # times the optimum's rejection at 30% efficiency

_MARGINS = 0.5, 0.36, 0.1, 0.22  # inches: left, bottom, right and top
_BASE_HEIGHT = 2.7  # inches, without the legend
_LEGEND_ROW_HEIGHT = 0.14  # inches
_FONT_SIZE = "small"
_LINE_SPACING = 1.35  # in font sizes, like the next two
_TEXT_PADDING = 0.9
_ARROW_LENGTH = 1.8
_MIN_CURVE_HEIGHT = 0.25  # the fraction of the axes' height that the legend cannot take


def plot_task_roc(
    results: StudyResults,
    plot_data: StudyPlotData,
    signal: str,
    origin: Origin,
    ax: Axes | None = None,
) -> Figure:
    """Plot background rejection against signal efficiency, on the test jets of `origin`.

    A new figure has mplhep's style and a column's width. `ax` keeps the caller's style.
    """
    task = plot_data["tasks"][signal]
    series = _list_series(results, task, origin)
    if ax is not None:
        _draw_task(ax, results, task, signal, origin, series)
        return get_root_figure(ax)
    with matplotlib.style.context(["default", PAPER_STYLE]):
        height = _BASE_HEIGHT + _LEGEND_ROW_HEIGHT * max(len(series), 5)
        figure = NotebookFigure(figsize=(COLUMN_WIDTH, height), dpi=200)
        left, bottom, right, top = _MARGINS
        figure.subplots_adjust(
            left / COLUMN_WIDTH, bottom / height, 1 - right / COLUMN_WIDTH, 1 - top / height
        )
        _draw_task(figure.add_subplot(), results, task, signal, origin, series)
        figure.draw_without_rendering()  # creates the ticks, which read the style only then
    return figure


def _list_series(results: StudyResults, task: TaskPlotData, origin: Origin) -> list[_Series]:
    curves = list_task_curves(task, origin)
    study_curves = {curve.name: curve for curve in curves if not curve.is_external}
    tagger_styles = _choose_tagger_styles(results)
    styled_curves = [
        (style, study_curves[name]) for name, style in _CURVE_STYLES.items() if name in study_curves
    ]
    styled_curves += [(tagger_styles[curve.name], curve) for curve in curves if curve.is_external]
    series = []
    for style, curve in styled_curves:
        if curve.summary is not None:
            series.append(_Series(style, curve.points, curve.summary["auc"]))
        elif _is_optimum_reweighted(task):
            series.append(_Series(style, _truncate_reweighted_curve(task, curve), None))
    return series


def _choose_tagger_styles(results: StudyResults) -> dict[str, _LineStyle]:
    """Return styles by external tagger. Each has one style in all figures of the study."""
    names = dict.fromkeys(name for task in results["tasks"].values() for name in task["taggers"])
    styles = cycle(product(_TAGGER_DASHES, _TAGGER_COLOURS))
    return {
        name: _LineStyle(label_external_tagger(name), colour, dashes)
        for name, (dashes, colour) in zip(names, styles, strict=False)
    }


def _is_optimum_reweighted(task: TaskPlotData) -> bool:
    """Return whether the results rely on reweighting, which they do not if it fails its check."""
    optimum = task["results"]["optimum"]
    return optimum["r50_is_reweighted"] or optimum["r30_is_reweighted"]


def _truncate_reweighted_curve(task: TaskPlotData, curve: TaskCurve) -> RejectionCurve:
    max_rejection = _MAX_REWEIGHTED_FACTOR * task["results"]["optimum"]["r30"]
    points = curve.points
    start = sum(rejection > max_rejection for rejection in points["rejection"])  # they decrease
    return {
        "efficiency": points["efficiency"][start:],
        "rejection": points["rejection"][start:],
        "interval": points["interval"][start:],
    }


def _draw_task(
    ax: Axes,
    results: StudyResults,
    task: TaskPlotData,
    signal: str,
    origin: Origin,
    series: Sequence[_Series],
) -> None:
    ax.set(xlabel="Signal efficiency", ylabel="Background rejection", xlim=(0, 1), yscale="log")
    title = format_task_title(signal, results["background"])
    ax.set_title(title, loc="left", fontsize="medium", fontweight="bold", parse_math=False)
    ax.set_title(f"{origin} jets", loc="right", fontsize=_FONT_SIZE)

    decimal_count = count_auc_decimals(task["results"])
    handles: list[Artist] = []
    labels = []
    top_points: list[_Point] = []
    if origin == "source" and "limit" in task["results"]:
        limit = task["results"]["limit"]
        handle, top_points = _draw_limit(ax, limit, results["analysis"]["working_points"])
        handles.append(handle)
        labels.append(format_limit_label(limit, decimal_count))
    for style, points, auc in series:
        handles.append(_draw_curve(ax, points, style))
        labels.append(style.label if auc is None else f"{style.label}, AUC {auc:.{decimal_count}f}")
        upper_ends = np.fmax(points["rejection"], _get_band(points)[1])
        top_points += zip(points["efficiency"], upper_ends, strict=True)

    line_count = 0
    if "sample" in task:
        line_count = _draw_description(ax, task["sample"], origin, results["analysis"])
    legend_top = _get_font_size() * (_TEXT_PADDING + _LINE_SPACING * line_count)
    legend = add_legend(
        ax,
        handles,
        labels,
        loc="upper right",
        bbox_to_anchor=(1, 1),
        bbox_transform=offset_copy(
            ax.transAxes,
            get_root_figure(ax),
            x=-_get_font_size() / 2,
            y=-legend_top,
            units="points",
        ),
        fontsize=_FONT_SIZE,
        labelspacing=0.25,
        borderaxespad=0,
        borderpad=0.6,
    )
    ax.set_ylim(1, _compute_max_rejection(ax, top_points, legend))


def _get_band(points: RejectionCurve) -> Array:
    """Return the (2, points) lower and upper ends of the intervals. An unknown end is NaN."""
    return np.array(points["interval"], float).reshape(-1, 2).T


def _draw_curve(ax: Axes, points: RejectionCurve, style: _LineStyle) -> Artist:
    efficiencies = points["efficiency"]
    low, high = _get_band(points)
    ax.fill_between(efficiencies, low, high, color=style.colour, alpha=0.15, linewidth=0)
    (line,) = ax.plot(
        efficiencies, points["rejection"], style.dashes, color=style.colour, label=style.label
    )
    return line


def _draw_limit(ax: Axes, limit: Limit, points: WorkingPoints) -> tuple[Artist, list[_Point]]:
    """Draw a point with its interval, or an arrow for a bound. Also returns their upper ends."""
    efficiencies = list(points.values())
    rejections = [get_value(limit, name) for name in points]
    is_estimated = [not is_lower_bound(limit, name) for name in points]
    (markers,) = ax.plot(
        efficiencies,
        rejections,
        "o",
        color="black",
        zorder=4,
        label="limit",
        markevery=is_estimated,
    )
    top_points = []
    for name, efficiency, rejection in zip(points, efficiencies, rejections, strict=True):
        low, high = get_interval(limit, name)
        if is_lower_bound(limit, name) or high is None:
            ax.annotate(
                "",
                (efficiency, rejection),
                (0, _ARROW_LENGTH * _get_font_size()),
                textcoords="offset points",
                arrowprops={"arrowstyle": "<|-", "color": "black", "shrinkA": 0, "shrinkB": 0},
                zorder=4,
            )
        ends = [low or rejection, high or rejection]
        ax.plot([efficiency] * 2, ends, "_-", color="black", zorder=4)
        top_points.append((efficiency, ends[1]))
    return markers, top_points


def _draw_description(
    ax: Axes, sample: SampleDescription, origin: Origin, analysis: AnalysisSettings
) -> int:
    """Write the sample's name and selection in the upper left corner. Returns the line count."""
    name = sample.name if origin == "source" else f"Modelled on: {sample.name}"
    lines = [name, *list_selection_lines(sample, analysis)]
    for index, line in enumerate(lines):
        ax.annotate(
            line,
            (0, 1),
            (_TEXT_PADDING, -_TEXT_PADDING - 1 - _LINE_SPACING * index),
            xycoords="axes fraction",
            textcoords="offset fontsize",
            fontsize=_FONT_SIZE,
            parse_math=index > 0,  # the name is a user's text
        )
    return len(lines)


def _compute_max_rejection(ax: Axes, points: Sequence[_Point], legend: Legend) -> float:
    """Return the upper y limit with which `points` stay below the description and `legend`."""
    box = legend.get_window_extent().transformed(ax.transAxes.inverted())
    clearance = _ARROW_LENGTH * _get_font_size() * ax.figure.dpi / POINTS_PER_INCH / ax.bbox.height
    max_exponent = 1.0
    for efficiency, rejection in points:
        is_below_legend = efficiency > box.x0 - clearance
        max_height = max((box.y0 if is_below_legend else box.y1) - clearance, _MIN_CURVE_HEIGHT)
        max_exponent = max(max_exponent, np.log10(rejection) / max_height)
    return 10**max_exponent


def _get_font_size() -> float:
    """Return the size of the description and the legend in points, in the current style."""
    return FontProperties(size=_FONT_SIZE).get_size_in_points()
