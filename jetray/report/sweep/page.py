"""A sweep's HTML report."""

from collections.abc import Sequence

import matplotlib
from matplotlib.figure import Figure

from jetray.report.html import render_page
from jetray.report.style import STYLE
from jetray.report.sweep import table
from jetray.report.sweep.axis_figures import plot_other_axis
from jetray.report.sweep.limit_figures import plot_limit_series
from jetray.report.sweep.rows import build_rows
from jetray.report.sweep.scaling_figures import QUANTITIES, plot_scaling
from jetray.stats.scaling.results import NetworkType, SweepResults


def render_sweep_report(results: SweepResults, config_yaml: str) -> dict[str, bytes]:
    """Return the report's files by path."""
    network_types = list(dict.fromkeys(series["network"] for series in results["series"]))
    # Labels contain users' text, in which a dollar sign must not start a formula.
    with matplotlib.rc_context(STYLE | {"text.parse_math": False}):
        figures = _plot_figures(results, network_types)
    return render_page(
        "sweep.html.jinja",
        figures,
        results=results,
        network_types=network_types,
        quantities=QUANTITIES,
        network_labels=table.NETWORK_LABELS,
        parameter_symbols=table.PARAMETER_SYMBOLS,
        prediction_labels=table.PREDICTION_LABELS,
        get_task_title=table.get_task_title,
        format_claim=table.format_claim,
        format_fit_title=table.format_fit_title,
        summary=table.build_summary_table(results),
        config=config_yaml,
    )


def _plot_figures(results: SweepResults, network_types: Sequence[NetworkType]) -> dict[str, Figure]:
    """Return the figures by name, except those of quantities that no trial measured."""
    rows = build_rows(results)
    figures = {}
    for number, limit_series in enumerate(results.get("limit_series", []), 1):
        figures[f"limit-{number}"] = plot_limit_series(rows, limit_series)
    for network_type in network_types:
        all_series = [series for series in results["series"] if series["network"] == network_type]
        for name, quantity in QUANTITIES[network_type].items():
            if figure := plot_scaling(rows, all_series, network_type, quantity):
                figures[f"{network_type}-{name}"] = figure
    for number, axis in enumerate(results["other_axes"], 1):
        if figure := plot_other_axis(rows, axis):
            figures[f"axis-{number}"] = figure
    return figures
