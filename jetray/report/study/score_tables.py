"""The tables of all scores: one for source jets, one for synthetic jets, and one for closure."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import cast

from jetray.jet_classes import get_class_title
from jetray.report.study import cells
from jetray.report.study.cells import Cell, Row, RowStyle, Table
from jetray.stats.failed_checks import SOURCE_CURVE_LABELS
from jetray.stats.results import (
    Gap,
    SourceCurve,
    StudyResults,
    TaggerCurve,
    TaskResults,
)

type RowIterator = Callable[[TaskResults, Sequence[str]], Iterator[Row]]


def build_source_table(results: StudyResults, *, is_brief: bool = False) -> Table:
    """Return the limit and every tagger on source jets.

    With `is_brief`, the table omits the classifier trained on synthetic jets, and gives the
    distance to the limit only for the user's taggers.
    """
    iterate_rows = partial(_iterate_source_rows, is_brief=is_brief)
    table = _build_table("On source jets", results, iterate_rows)
    labels = {row.cells[0].value for rows in table.rows_by_signal.values() for row in rows}
    definitions = {
        "to limit": "To limit: the limit's AUC minus that of the tagger above, and the ratio of "
        "their rejections.",
        "gap": "Gap: the classifier's AUC minus that of the tagger above, and the ratio of their "
        "rejections. It is negative in AUC if the tagger is better.",
    }
    caption = " ".join(text for label, text in definitions.items() if label in labels)
    return table._replace(caption=caption)


def build_synthetic_table(results: StudyResults) -> Table:
    caption = (
        "The optimum is exact for jets sampled from the trained densities, and is no bound for "
        "source jets. Gap: the optimum's AUC minus that of the tagger above, and the ratio of "
        "their rejections."
    )
    if any("matched_classifier" in task for task in results["tasks"].values()):
        caption += (
            " Matched: a classifier with the size, recipe and number of training jets of the one "
            "on source jets. It has no row where it is the classifier above."
        )
    table = _build_table("On synthetic jets", results, _iterate_synthetic_rows)
    return table._replace(caption=caption)


def build_closure_tables(results: StudyResults) -> list[Table]:
    """Return the comparison of the estimates with the truth, or nothing if no truth is known."""
    if not any("truth" in task for task in results["tasks"].values()):
        return []
    caption = "Each estimate's AUC minus the true one, and the ratio of their rejections."
    return [_build_table("Closure", results, _iterate_closure_rows)._replace(caption=caption)]


def list_external_source_curves(task: TaskResults) -> list[tuple[str, TaggerCurve]]:
    """Return the label and the curve of each of the user's taggers that scored source jets."""
    return [
        (label_external_tagger(name), tagger["on_source"])
        for name, tagger in task["taggers"].items()
        if "on_source" in tagger
    ]


def label_external_tagger(name: str) -> str:
    """Return `name`, with a mark if a row or curve of the study's own has the same label."""
    reserved = {*SOURCE_CURVE_LABELS.values(), "limit", "truth", "optimum", "matched", "gap"}
    reserved |= {"to limit", "density LLR", "jet mass"}
    return f"{name} (yours)" if name in reserved else name


def _build_table(title: str, results: StudyResults, iterate_rows: RowIterator) -> Table:
    points = results["analysis"]["working_points"]
    rejection_headings = [f"Rejection at {100 * efficiency:g}%" for efficiency in points.values()]
    rows_by_signal = {
        get_class_title(signal): list(iterate_rows(task, ["auc", *points]))
        for signal, task in results["tasks"].items()
    }
    return Table(title, ["Score", "AUC", *rejection_headings], rows_by_signal)


def _build_row(
    label: str,
    format_cell: Callable[[str], Cell],
    keys: Sequence[str],
    style: RowStyle = "",
) -> Row:
    return Row([Cell(label), *map(format_cell, keys)], style)


def _iterate_source_rows(task: TaskResults, keys: Sequence[str], is_brief: bool) -> Iterator[Row]:
    def iterate_distance_rows(curve: SourceCurve) -> Iterator[Row]:
        if "to_limit" in curve:
            format_cell = partial(cells.format_distance, task["limit"], curve["to_limit"])
            yield _build_row("to limit", format_cell, keys, "gap")

    if "limit" in task:
        yield _build_row("limit", partial(cells.format_limit, task["limit"]), keys, "limit")
    else:
        format_bound = partial(cells.format_lower_bound, task["source_bound"])
        yield _build_row("limit", format_bound, keys, "limit")
    if "truth" in task:
        yield _build_row("truth", partial(cells.format_metric, task["truth"]), keys)
    for curve_name, label in SOURCE_CURVE_LABELS.items():
        is_minor = curve_name == "synthetic_classifier_on_source"
        is_cited = curve_name == task["source_bound"]["score"]  # by the checks
        if curve_name not in task or (is_brief and is_minor and not is_cited):
            continue
        yield _build_row(label, partial(cells.format_metric, task[curve_name]), keys)
        if not is_brief:
            yield from iterate_distance_rows(task[curve_name])
    for label, curve in list_external_source_curves(task):
        yield _build_row(label, partial(cells.format_metric, curve), keys)
        yield from iterate_distance_rows(curve)
        yield _build_row("gap", partial(cells.format_gap, curve["gap"]), keys, "gap")


def _iterate_synthetic_rows(task: TaskResults, keys: Sequence[str]) -> Iterator[Row]:
    yield _build_row("optimum", partial(cells.format_metric, task["optimum"]), keys)
    yield _build_row("classifier", partial(cells.format_metric, task["classifier"]), keys)
    yield _build_row("gap", partial(cells.format_gap, task["gap"]), keys, "gap")
    if task.get("matched_classifier", task["classifier"]) != task["classifier"]:
        yield _build_row("matched", partial(cells.format_metric, task["matched_classifier"]), keys)
    for name, tagger in task["taggers"].items():
        if "gap" in tagger:
            label = label_external_tagger(name)
            yield _build_row(label, partial(cells.format_metric, tagger), keys)
            yield _build_row("gap", partial(cells.format_gap, tagger["gap"]), keys, "gap")


def _iterate_closure_rows(task: TaskResults, keys: Sequence[str]) -> Iterator[Row]:
    gaps = cast(Mapping[str, Gap], task["closure"])
    for name in ("limit", "optimum"):
        if name in gaps:  # jetray 0.1.0 estimated no limit
            yield _build_row(f"{name} − truth", partial(cells.format_gap, gaps[name]), keys)
