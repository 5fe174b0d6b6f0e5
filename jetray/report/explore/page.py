"""Rendering an exploration's report."""

import numpy as np
from matplotlib.figure import Figure

from jetray.report.canvas import TEXT_COLOUR, Viewport, use_figure_style
from jetray.report.explore import text
from jetray.report.explore.data import PlotData
from jetray.report.explore.figures import (
    DimensionSeries,
    format_moment_title,
    plot_dimension_curves,
    plot_extreme_jets,
    plot_histogram_with_medoids,
    plot_medoid_grid,
    plot_score_distributions,
)
from jetray.report.explore.interactive import build_interactive_map_data
from jetray.report.explore.labels import (
    MAX_CLASS_COLOURS,
    ClassPalette,
    format_label,
    shorten_label,
    shorten_paths,
)
from jetray.report.explore.map import ColourScale, JetMap, plot_map_with_medoids, plot_score_maps
from jetray.report.explore.results import DimensionCurves, ExploreResults, get_mean_emd_results
from jetray.report.html import render_page


def render_explore_report(
    results: ExploreResults, plot_data: PlotData, config_yaml: str
) -> dict[str, bytes]:
    """Return the report's files by name."""
    jet_map = _build_jet_map(results, plot_data)
    columns = plot_data.map_columns
    colour_scales = [
        ColourScale(title, columns[name]) for name, title in results["observables"].items()
    ]
    colour_scales.append(ColourScale("Mean EMD [GeV]", columns["anomaly_1"]))
    with use_figure_style():
        figures = _plot_figures(results, plot_data, jet_map, colour_scales[0])
        for number, signal_scales in enumerate(_build_tagger_scales(results, plot_data), 1):
            figures[f"scores-{number}"] = plot_score_maps(jet_map, signal_scales)
            colour_scales += signal_scales
    return render_page(
        "explore.html.jinja",
        figures,
        results=results,
        mean_emd=get_mean_emd_results(results),
        map_data=build_interactive_map_data(jet_map, colour_scales),
        config_yaml=config_yaml,
        text=text,
        format_label=format_label,
        shorten_paths=shorten_paths,
    )


def _build_jet_map(results: ExploreResults, plot_data: PlotData) -> JetMap:
    jets, columns, space = plot_data.map_jets, plot_data.map_columns, results["space"]
    are_centred_jets = space["centre"] and not space["are_events"]
    return JetMap(
        jets=jets,
        positions=np.column_stack([columns["map_x"], columns["map_y"]]),
        weights=jets.stands_for,
        medoid_indices=plot_data.medoid_indices,
        viewport=Viewport.from_jets(jets, are_centred_jets, space["radius"]),
        palette=ClassPalette(results["jets"]["classes"]),
    )


def _plot_figures(
    results: ExploreResults, plot_data: PlotData, jet_map: JetMap, observable: ColourScale
) -> dict[str, Figure]:
    """Return the figures that need no study, by name. `observable` is the histogram's."""
    viewport, palette = jet_map.viewport, jet_map.palette
    histogram = results["histogram"]
    medoids = jet_map.jets[np.array(jet_map.medoid_indices)]
    medoid_fractions = [medoid["share"] for medoid in results["medoids"]["jets"]]
    extreme_jets = {
        f"{format_moment_title(moment['order'])} [GeV]": jets
        for moment, jets in zip(results["anomaly"], plot_data.extreme_jets, strict=True)
    }
    figures = {
        "histogram": plot_histogram_with_medoids(
            histogram["edges"],
            histogram["shares"],
            histogram["errors"],
            observable.title,
            plot_data.bin_medoids,
            viewport,
            palette,
        ),
        "map": plot_map_with_medoids(jet_map, None if palette.has_multiple_classes else observable),
        "medoids": plot_medoid_grid(medoids, medoid_fractions, viewport, palette),
        "anomaly": plot_score_distributions(results["anomaly"], palette),
        "extremes": plot_extreme_jets(extreme_jets, viewport, palette),
    }
    if curves := _list_dimension_series(results["dimension"], palette):
        figures["dimension"] = plot_dimension_curves(curves, results["dimension"]["leading_log"])
    return figures


def _list_dimension_series(curves: DimensionCurves, palette: ClassPalette) -> list[DimensionSeries]:
    """Return the curves of all jets and of the coloured classes, except those without points."""
    candidates = [("all jets", TEXT_COLOUR, curves["all"])]
    for label in list(palette.ranks)[:MAX_CLASS_COLOURS]:
        if label in curves["classes"]:
            curve = curves["classes"][label]
            candidates.append((shorten_label(label), palette.get_colour(label), curve))
    return [
        DimensionSeries(title, colour, curve["scales"], curve["dimensions"], curve["errors"])
        for title, colour, curve in candidates
        if curve["scales"]
    ]


def _build_tagger_scales(results: ExploreResults, plot_data: PlotData) -> list[list[ColourScale]]:
    """Return the scales of the LLR and of the classifier's residual, for each signal."""
    if not results["study"]:
        return []
    scales = []
    for signal in results["study"]["tasks"]:
        title = shorten_label(signal)
        llr = plot_data.map_columns[f"llr_{signal}"]
        residuals = plot_data.map_columns[f"departure_{signal}"]
        scales.append(
            [
                ColourScale(f"LLR, {title}", llr, is_diverging=True),
                ColourScale(f"Departure, {title}", residuals, is_diverging=True),
            ]
        )
    return scales
