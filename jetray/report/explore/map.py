"""The figures of the t-SNE map: with medoid thumbnails, or coloured by a study's scores."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from jetray.jets import Jets
from jetray.ragged import Array
from jetray.report.axes import flatten_panels, get_root_figure
from jetray.report.canvas import (
    MUTED_COLOUR,
    POINTS_PER_INCH,
    TEXT_COLOUR,
    Canvas,
    DrawingArea,
    Viewport,
    add_colour_legend,
)
from jetray.report.explore.figures import FIGURE_WIDTH, LEGEND_HEIGHT
from jetray.report.explore.labels import ClassPalette

_MISSING_VALUE_COLOUR = "#e4e8ec"
_MIN_ASPECT_RATIO = 0.55  # height / width
_MAP_WIDTH = 9.1  # inches
_MAX_VECTOR_DOTS = 1000  # more are rasterised
_SEPARATION_ITERATIONS = 300


class JetMap(NamedTuple):
    """Jets with their positions on a map, and the style of their thumbnails."""

    jets: Jets  # with the column `label`
    positions: Array  # (jets, 2)
    weights: Array  # (jets,)
    medoid_indices: Sequence[int]
    viewport: Viewport
    palette: ClassPalette


class ColourScale(NamedTuple):
    """One value for each jet, by which to colour a map."""

    title: str
    values: Array
    is_diverging: bool = False  # symmetric around zero

    @property
    def colour_map(self) -> str:
        return "coolwarm" if self.is_diverging else "viridis"

    @property
    def limits(self) -> tuple[float, float]:
        """The range of the scale, from quantiles so that outliers do not compress it."""
        finite_values = self.values[np.isfinite(self.values)]
        if not len(finite_values):
            finite_values = np.zeros(1)
        if self.is_diverging:
            limit = float(np.quantile(np.abs(finite_values), 0.95)) or 1
            return -limit, limit
        low, high = np.quantile(finite_values, [0.01, 0.99]).tolist()
        return low, high if high > low else low + 1


def normalise_positions(positions: Array) -> tuple[Array, float]:
    """Return `positions` scaled and centred in a frame of width 1, and the frame's height."""
    low, high = positions.min(0), positions.max(0)
    max_extent = (high - low).max() or 1
    height = max(_MIN_ASPECT_RATIO, float((high - low)[1] / max_extent))
    return (positions - (low + high) / 2) / max_extent + [0.5, height / 2], height


def compute_dot_sizes(weights: Array) -> Array:
    """Return diameters for a map of width 1. Areas follow `weights`, clipped to stay visible."""
    base_diameter = np.clip(0.48 / np.sqrt(len(weights)), 0.003, 0.016)
    return base_diameter * np.sqrt(np.clip(weights / weights.mean(), 0.2, 9))


def plot_map_with_medoids(
    jet_map: JetMap, colour_scale: ColourScale | None, ax: Axes | None = None
) -> Figure:
    """Draw the map with numbered medoids, coloured by `colour_scale` or, without one, by class."""
    jets, medoid_indices = jet_map.jets, list(jet_map.medoid_indices)
    thumbnail_size = min(0.72, 3.6 / np.sqrt(len(medoid_indices) or 1))
    positions, height = normalise_positions(jet_map.positions)
    map_top = _MAP_WIDTH * height + thumbnail_size + 0.15
    area = DrawingArea(FIGURE_WIDTH, map_top + LEGEND_HEIGHT, ax)
    origin = np.array([(FIGURE_WIDTH - _MAP_WIDTH) / 2, thumbnail_size / 2 + 0.1])
    positions = origin + _MAP_WIDTH * positions

    colours: list[str] | Array
    if colour_scale is None:
        colours = [jet_map.palette.get_colour(label) for label in jets.label]
        medoid_colours = [colours[index] for index in medoid_indices]
        legend = jet_map.palette.build_legend(jets.label)
        add_colour_legend(area.ax, legend, map_top / (map_top + LEGEND_HEIGHT))
    else:
        bar_bounds = (FIGURE_WIDTH / 2 - 2, map_top + LEGEND_HEIGHT - 0.38, 4, 0.12)
        colours = _add_colour_bar(area, colour_scale, bar_bounds)
        medoid_colours = [TEXT_COLOUR] * len(medoid_indices)
    _draw_dots(area, positions, jet_map.weights, _MAP_WIDTH, colours, alpha=0.55)

    anchors = positions[medoid_indices]
    min_distance = thumbnail_size * (1.15 if jet_map.viewport.is_round else 1.35)
    far_corner = origin + _MAP_WIDTH * np.array([1, height])
    centres = _resolve_overlaps(anchors, min_distance, origin, far_corner)
    for rank, (anchor, centre) in enumerate(zip(anchors, centres, strict=True)):
        if np.hypot(*(centre - anchor)) > thumbnail_size / 2:
            line = np.transpose([anchor, centre])
            area.ax.plot(*line, "o-", color=MUTED_COLOUR, lw=0.8, ms=3, markevery=[0], zorder=1)
        area.draw_jet_thumbnail(
            jets[medoid_indices[rank]],
            jet_map.viewport,
            centre,
            thumbnail_size,
            medoid_colours[rank],
        )
        badge = {"boxstyle": "circle,pad=0.18", "facecolor": TEXT_COLOUR, "linewidth": 0}
        x, y = centre + thumbnail_size * np.array([-0.38, 0.38])
        area.add_text(x, y, f"{rank + 1:^2}", size=6.5, color="white", bbox=badge, zorder=4)
    return get_root_figure(area.ax)


def plot_score_maps(
    jet_map: JetMap, colour_scales: Sequence[ColourScale], axes: Sequence[Axes] | None = None
) -> Figure:
    """Draw the map once for each of `colour_scales`, side by side or in `axes`."""
    panel_width = FIGURE_WIDTH / len(colour_scales)
    width = panel_width - 0.7
    positions, height = normalise_positions(jet_map.positions)
    positions = np.array([0.35, 0.1]) + width * positions
    panel_height = width * height + 0.9
    if axes is None:
        canvas = Canvas(FIGURE_WIDTH, panel_height)
        lefts = panel_width * np.arange(len(colour_scales))
        axes = [canvas.add_panel(left, 0, panel_width, panel_height) for left in lefts]
    for ax, scale in zip(flatten_panels(axes, len(colour_scales)), colour_scales, strict=True):
        area = DrawingArea(panel_width, panel_height, ax)
        colours = _add_colour_bar(area, scale, (0.75, width * height + 0.5, width - 0.8, 0.12))
        # Draw the largest magnitudes last, and omit NaN, whose colour resembles that of zero.
        order = np.argsort(abs(scale.values))[: np.count_nonzero(~np.isnan(scale.values))]
        _draw_dots(area, positions[order], jet_map.weights[order], 1.2 * width, colours[order])
    return get_root_figure(area.ax)


def _draw_dots(
    area: DrawingArea,
    positions: Array,
    weights: Array,
    map_width: float,
    colours: list[str] | Array,
    alpha: float = 1,
) -> None:
    sizes = (POINTS_PER_INCH * area.scale * map_width * compute_dot_sizes(weights)) ** 2
    x, y = positions.T
    rasterized = len(positions) > _MAX_VECTOR_DOTS
    area.ax.scatter(
        x, y, sizes, colours, alpha=alpha, linewidths=0, zorder=0, rasterized=rasterized
    )


def _add_colour_bar(
    area: DrawingArea, scale: ColourScale, bounds: tuple[float, float, float, float]
) -> Array:
    """Draw the colour bar of `scale` within `bounds`, and return the (jets, 4) RGBA colours."""
    mappable = ScalarMappable(Normalize(*scale.limits), scale.colour_map)
    mappable.set_cmap(mappable.get_cmap().with_extremes(bad=_MISSING_VALUE_COLOUR))
    bar_ax = area.ax.inset_axes(bounds, transform=area.ax.transData)
    area.ax.figure.colorbar(mappable, bar_ax, orientation="horizontal", format="{x:g}")
    bar_ax.set_title(scale.title, size=10 * area.text_scale, pad=4, parse_math=False)
    bar_ax.tick_params(labelsize=8 * area.text_scale, top=False, direction="out")
    return mappable.to_rgba(scale.values)


def _resolve_overlaps(anchors: Array, min_distance: float, low: Array, high: Array) -> Array:
    """Return points near `anchors`, between `low` and `high`, that repel up to `min_distance`."""
    angles = np.arange(len(anchors))
    points = anchors + 1e-3 * np.column_stack([np.cos(angles), np.sin(angles)])  # breaks ties
    for _ in range(_SEPARATION_ITERATIONS):
        differences = points[:, None] - points
        distances = np.hypot(differences[..., 0], differences[..., 1])
        repulsion = np.maximum(min_distance - distances, 0) / np.maximum(distances, 1e-9)
        points = (points + 0.3 * (differences * repulsion[..., None]).sum(1)).clip(low, high)
    return points
