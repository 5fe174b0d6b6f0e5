"""A study's HTML report."""

from collections.abc import Sequence

from jetray.jet_classes import get_class_title
from jetray.report.html import render_page
from jetray.report.study import cells, score_tables
from jetray.report.study.check_summary import build_check_summary
from jetray.report.study.curve_table import encode_curve_files
from jetray.report.study.gallery import format_network_title, plot_study_figures
from jetray.report.study.headline import build_headline
from jetray.stats.checks import SIGNIFICANCE_LEVEL
from jetray.stats.failed_checks import SOURCE_CURVE_LABELS, TESTED_OBSERVABLES
from jetray.stats.plot_data import StudyPlotData
from jetray.stats.results import StudyResults

_TEST_LABELS = {
    **{name: f"KS, {observable}" for name, observable in TESTED_OBSERVABLES.items()},
    "sliced_wasserstein": "sliced Wasserstein [σ]",
    "classifier": "classifier, a BDT [AUC]",
    "kernel": "kernel ratio [nats]",
    "energy": "energy distance",
}


def render_study_report(
    results: StudyResults, plot_data: StudyPlotData, config_yaml: str, notes: Sequence[str]
) -> dict[str, bytes]:
    """Return the report's files by path. `notes` are sentences about the source data."""
    class_titles = {name: get_class_title(name) for name in plot_data["shapes"]}
    network_titles = [format_network_title(network) for network in results["networks"]]
    tasks = results["tasks"].values()
    page_files = render_page(
        "report.html.jinja",
        plot_study_figures(results, plot_data),
        results=results,
        headline=build_headline(results),
        checks=build_check_summary(results),
        source_table=score_tables.build_source_table(results),
        synthetic_table=score_tables.build_synthetic_table(results),
        closure_tables=score_tables.build_closure_tables(results),
        format_estimate=cells.format_estimate,
        format_lower_bound=cells.format_lower_bound,
        source_curve_labels=SOURCE_CURVE_LABELS,
        significance_level=SIGNIFICANCE_LEVEL,
        test_labels=_TEST_LABELS,
        is_closure_test=any("truth" in task for task in tasks),
        has_binning_cost=any("binning_cost" in task for task in tasks),
        class_titles=class_titles,
        networks=zip(network_titles, results["networks"], strict=True),
        notes=notes,
        config=config_yaml,
    )
    return page_files | encode_curve_files(results, plot_data)
