"""The figures of `jetray explore`, for any jets.

Each is a matplotlib figure: a notebook displays it, and `savefig` writes it. `jets` is anything
that `emds` accepts, and `centre` has the same meaning as there. A `label` column colours the jets.

With `ax`, a function draws in those axes, in the caller's style, and returns their figure. The
sizes of dots and thumbnails follow the size that the axes have during the call.
"""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from jetray.errors import JetrayError
from jetray.geometry.analysis.dimension import Dimension, compute_leading_log_curves
from jetray.geometry.analysis.medoids import Medoids
from jetray.geometry.analysis.representatives import Representatives
from jetray.geometry.centring import load_tables
from jetray.geometry.distances import emd, load_event_pair
from jetray.geometry.inputs import wrap_single_event
from jetray.geometry.metric import Metric
from jetray.geometry.options import DistanceOptions
from jetray.report.canvas import TEXT_COLOUR, use_figure_style
from jetray.report.explore.data import ExtremeJets
from jetray.report.explore.figures import (
    DimensionSeries,
    plot_dimension_curves,
    plot_extreme_jets,
    plot_histogram_with_medoids,
)
from jetray.report.explore.inputs import (
    build_jet_map,
    load_plot_inputs,
    select_particles,
    validate_jet_values,
)
from jetray.report.explore.interactive import build_interactive_map_data
from jetray.report.explore.jet_display import plot_flow, plot_particles
from jetray.report.explore.labels import ClassPalette, shorten_label
from jetray.report.explore.map import ColourScale, plot_map_with_medoids
from jetray.report.html import render_template
from jetray.report.saving import save_page

_MAX_EXTREME_JETS = 10


def plot_jet(
    jet: Any, radius: float | None = None, title: str = "", *, ax: Axes | None = None
) -> Figure:
    """Plot one jet or whole event in the (y, φ) plane, with dot areas proportional to pT.

    Args:
        jet: An (n, 3) array of pT, rapidity and φ, or a one-jet slice of `Jets`. It is not centred.
        radius: The radius of a circle to draw around the jet's axis.
        title: By default, the particle count and the total pT.
        ax: The axes to draw in. By default, those of a new figure.

    Returns:
        The figure.

    Raises:
        JetrayError: If `jet` is not one valid jet.

    >>> plot_jet([[90, 0.1, 3.1], [10, 0.3, -3.1]], radius=0.4).axes[1].get_title()
    '2 particles, ΣpT = 100'
    """
    (table,) = load_tables([wrap_single_event(jet, "The jet")], Metric(), False, ["The jet".format])
    particles, _ = select_particles(table)
    with use_figure_style(ax):
        return plot_particles(particles, radius, title, ax)


def plot_transport(
    a: Any,
    b: Any,
    R: float = 1.0,
    beta: float = 1.0,
    norm: bool = False,
    *,
    centre: bool | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot two jets, and the optimal flow of `emd` between them (arXiv:1902.02346).

    A line's width and opacity grow with the pT that it carries. The excess pT of the harder jet
    has no line.

    Args:
        a: An (n, 3) array of pT, rapidity and φ, or a one-jet slice of `Jets`.
        b: The second jet.
        R: The angle at which moving pT costs as much as creating it.
        beta: The exponent of the angle.
        norm: Whether to divide each jet's pT by its total.
        centre: Whether to centre each jet, as in `emd`.
        ax: The axes to draw in. By default, those of a new figure.

    Returns:
        The figure, with the EMD as its title.

    Raises:
        JetrayError: If a jet, `R` or `beta` is invalid.

    >>> plot_transport([[100, 0, 0]], [[80, 0.3, 0]], R=0.5).axes[1].get_title("left")
    'EMD = 68.0'
    """
    table_a, table_b = load_event_pair(a, b, DistanceOptions.from_options(centre=centre))
    a, _ = select_particles(table_a)
    b, _ = select_particles(table_b)
    distance, flow = emd(a, b, R, beta, norm, return_flow=True)
    if norm:
        a, b = (jet / [jet[:, 0].sum(), 1, 1] for jet in (a, b))
    with use_figure_style(ax):
        return plot_flow(a, b, flow[: len(a), : len(b)], distance, ax)


def plot_histogram(
    jets: Any,
    found: Representatives,
    title: str = "",
    *,
    centre: bool | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot a histogram with each bin's medoids on its bar (arXiv:1908.08542).

    Args:
        jets: The jets that were passed to `representative_jets`.
        found: The result of `representative_jets`.
        title: The label of the x axis.
        centre: Whether to centre each jet, as in `emds`.
        ax: The axes to draw in. By default, those of a new figure.

    Returns:
        The figure.

    Raises:
        JetrayError: If `jets` is empty or invalid.

    >>> from jetray import representative_jets
    >>> jets = [[[1, y, 0]] for y in (0, 0.1, 0.2)]
    >>> figure = plot_histogram(jets, representative_jets(jets, [1, 1, 3], [0, 2, 4]), "mass")
    """
    jets, viewport, palette = load_plot_inputs(jets, centre)
    bin_medoids = [jets[indices] for indices in found.medoids]
    with use_figure_style(ax):
        return plot_histogram_with_medoids(
            found.edges, found.shares, found.errors, title, bin_medoids, viewport, palette, ax
        )


def plot_map(
    jets: Any,
    positions: ArrayLike,
    medoids: Medoids | None = None,
    colour: ArrayLike | None = None,
    title: str = "",
    weights: Any = None,
    *,
    centre: bool | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot a map with one dot for each jet, and thumbnails of the medoids.

    Args:
        jets: The jets on the map.
        positions: Their (jets, 2) positions, as from `embed`.
        medoids: The result of `k_medoids`.
        colour: One value for each jet. By default, dots are coloured by class.
        title: The title of the colour bar.
        weights: One for each jet, shown as its dot's area. By default, the column `weight` of
            `Jets`; False gives equal weights.
        centre: Whether to centre each jet, as in `emds`.
        ax: The axes to draw in. By default, those of a new figure.

    Returns:
        The figure.

    Raises:
        JetrayError: If `jets` is empty or invalid, or an array does not match it.

    >>> figure = plot_map([[[1, 0, 0]], [[1, 0.1, 0]]], [[0, 0], [1, 1]], colour=[3, 4])
    """
    jet_map = build_jet_map(jets, positions, medoids, weights, centre)
    colour_scale = None
    if colour is not None:
        colour_scale = ColourScale(title, validate_jet_values(colour, jet_map.jets, "colour"))
    with use_figure_style(ax):
        return plot_map_with_medoids(jet_map, colour_scale, ax)


def save_map(
    path: str | os.PathLike[str],
    jets: Any,
    positions: ArrayLike,
    medoids: Medoids | None = None,
    colours: Mapping[str, ArrayLike] | None = None,
    weights: Any = None,
    *,
    centre: bool | None = None,
) -> None:
    """Write an interactive `plot_map` as one offline HTML file, which shows each jet on hover.

    Args:
        path: The file to write. An existing file is backed up, unless it is an unedited map.
        jets: The jets on the map.
        positions: Their (jets, 2) positions, as from `embed`.
        medoids: The result of `k_medoids`.
        colours: The entries of the page's colour menu: one value for each jet, by title.
        weights: As in `plot_map`.
        centre: Whether to centre each jet, as in `emds`.

    Raises:
        JetrayError: If `jets` is empty or invalid, or an array does not match it.

    >>> save_map("map.html", jets, embed(jets), colours={"mass": jets.mass})  # doctest: +SKIP
    """
    jet_map = build_jet_map(jets, positions, medoids, weights, centre)
    colour_scales = [
        ColourScale(str(title), validate_jet_values(values, jet_map.jets, str(title)))
        for title, values in (colours or {}).items()
    ]
    map_data = build_interactive_map_data(jet_map, colour_scales)
    save_page(path, render_template("map_page.html.jinja", map_data=map_data))


def plot_anomalies(
    jets: Any,
    scores: ArrayLike,
    title: str = "mean EMD",
    *,
    centre: bool | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot the jets with the lowest and the highest scores (arXiv:1908.08542).

    Args:
        jets: The jets to rank.
        scores: One for each jet, as from `emd_moments`. Jets with NaN are omitted.
        title: The name of the score.
        centre: Whether to centre each jet, as in `emds`.
        ax: The axes to draw in. By default, those of a new figure.

    Returns:
        The figure.

    Raises:
        JetrayError: If `jets` is empty or invalid, or `scores` does not match it.

    >>> figure = plot_anomalies([[[1, 0, 0]], [[1, 0.1, 0]]], [0.2, 0.3])
    """
    jets, viewport, palette = load_plot_inputs(jets, centre)
    scores = validate_jet_values(scores, jets, "scores")
    jets = replace(jets, columns={**jets.columns, "score": scores})
    order = np.argsort(scores)[: np.count_nonzero(~np.isnan(scores))]
    jet_count = min(len(order) // 2, _MAX_EXTREME_JETS)
    extreme_jets = ExtremeJets(jets[order[:jet_count]], jets[order[::-1][:jet_count]])
    with use_figure_style(ax):
        return plot_extreme_jets({title: extreme_jets}, viewport, palette, ax)


def plot_dimension(
    found: Dimension | Mapping[str, Dimension],
    pt: float | None = None,
    R: float = 1.0,
    *,
    ax: Axes | None = None,
) -> Figure:
    """Plot the correlation dimension against the energy scale (arXiv:1902.02346).

    Args:
        found: One result of `correlation_dimension`, or several by name.
        pt: The jets' pT in GeV. If it is set, the curves of `leading_log_dimension` are added.
        R: The jet radius for those curves.
        ax: The axes to draw in. By default, those of a new figure.

    Returns:
        The figure.

    Raises:
        JetrayError: If no curve has any points.

    >>> figure = plot_dimension(Dimension([20, 40], [3, 2], [0.2, 0.1]), pt=400, R=0.5)
    """
    if isinstance(found, Mapping):
        palette = ClassPalette(found)
        curves = [
            DimensionSeries(shorten_label(name), palette.get_colour(name), *dimension)
            for name, dimension in found.items()
        ]
    else:
        curves = [DimensionSeries("all jets", TEXT_COLOUR, *found)]
    curves = [curve for curve in curves if len(curve.scales)]
    if not curves:
        raise JetrayError("No scale has enough pairs for a dimension, so there is nothing to draw.")
    with use_figure_style(ax):
        return plot_dimension_curves(curves, compute_leading_log_curves(pt, R) if pt else {}, ax)
