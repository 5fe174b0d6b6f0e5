"""A study's headline: each task's limit, its best tagger on source jets, and their distance."""

from typing import NamedTuple

from jetray.jet_classes import get_class_title
from jetray.report.study import cells
from jetray.report.study.cells import Cell, Row, Table
from jetray.report.study.score_tables import list_external_source_curves
from jetray.stats.failed_checks import SOURCE_CURVE_LABELS
from jetray.stats.results import SourceCurve, StudyResults, TaskResults

# The headings of the best tagger's value and of its distance to the limit, by metric.
_HEADINGS = {"auc": ("Its AUC", "Limit − tagger"), "r50": ("Its rejection", "Limit / tagger")}


class Headline(NamedTuple):
    title: str
    tables: list[Table]  # the AUC, then the rejection at 50%
    notes: list[str]  # paragraphs


def build_headline(results: StudyResults) -> Headline:
    title = f"Tagging limits against {get_class_title(results['background'])}"
    if cuts := describe_kinematic_cuts(results):
        title += f", for jets with {cuts}"
    tables = [
        _build_table(results, "auc", "AUC on source jets"),
        _build_table(results, "r50", "Rejection at 50% signal efficiency"),
    ]
    return Headline(title, tables, [*_describe_limits(results), *_describe_excesses(results)])


def has_limits(results: StudyResults) -> bool:
    """Return whether the study estimated limits. jetray 0.1.0 did not."""
    return all("limit" in task for task in results["tasks"].values())


def describe_kinematic_cuts(results: StudyResults) -> str:
    """Return text such as "pT ≥ 200 GeV, mass < 90 GeV", which is empty without cuts."""
    analysis = results["analysis"]
    limits = {
        "pT ≥": analysis["min_pt"],
        "pT <": analysis["max_pt"],
        "mass ≥": analysis["min_mass"],
        "mass <": analysis["max_mass"],
    }
    return ", ".join(f"{text} {limit:g} GeV" for text, limit in limits.items() if limit is not None)


def select_best_tagger(task: TaskResults) -> tuple[str, SourceCurve]:
    """Return the label and the curve of the tagger with the highest AUC on source test jets.

    The unbinned control is no candidate, because the limit is for binned jets.
    """
    candidates = [
        (label, task[curve_name])
        for curve_name, label in SOURCE_CURVE_LABELS.items()
        if curve_name in task and curve_name != "unbinned_on_source"
    ]
    candidates += list_external_source_curves(task)
    return max(candidates, key=lambda candidate: candidate[1]["auc"])


def _build_table(results: StudyResults, key: str, title: str) -> Table:
    """Return one row for each task, for a `key` of `_HEADINGS`."""
    value_heading, distance_heading = _HEADINGS[key]
    headings = ["Limit", "Best tagger", value_heading]
    if has_limits(results):
        headings.append(distance_heading)
    rows_by_signal = {}
    for signal, task in results["tasks"].items():
        label, curve = select_best_tagger(task)
        tagger_cells = Cell(label), Cell(cells.format_metric(curve, key).value)
        if has_limits(results):
            limit = task["limit"]
            distance = Cell("unknown")
            if "to_limit" in curve:
                distance = cells.format_distance(limit, curve["to_limit"], key)
            row = Row([cells.format_limit(limit, key), *tagger_cells, distance])
        else:
            row = Row([cells.format_lower_bound(task["source_bound"], key), *tagger_cells])
        rows_by_signal[get_class_title(signal)] = [row]
    return Table(title, headings, rows_by_signal)


def _describe_limits(results: StudyResults) -> list[str]:
    """Return the definitions that the tables need, and what to do about a missing estimate."""
    definitions = (
        "The limit estimates the best performance that any tagger can reach on your jets (the "
        "source jets) from their binned constituent kinematics. The best tagger is the one with "
        "the highest AUC on source test jets."
    )
    bound = f"“At least” is the measured lower bound, at {results['confidence']:.0%} confidence."
    if not has_limits(results):
        return [
            definitions,
            f"{bound} These results are from a version of jetray that did not estimate the limit. "
            "To add the estimate, run `jetray run RUN/config.yaml --out RUN`, where RUN is the "
            "run directory.",
        ]
    limits = [task["limit"] for task in results["tasks"].values()]
    if any(cells.is_limit_bound(limit, key) for limit in limits for key in ("auc", "r50")):
        return [
            definitions,
            f"{bound} The jets do not constrain that limit from above: use more source jets "
            "(--data, data.test_jets).",
        ]
    return [definitions]


def _describe_excesses(results: StudyResults) -> list[str]:
    """Return a paragraph about any of the user's taggers that significantly exceed the limit."""
    signals_by_tagger: dict[str, list[str]] = {}
    for signal, task in results["tasks"].items():
        for label, curve in list_external_source_curves(task):
            if "to_limit" not in curve or task["limit"]["auc_is_bound"]:
                continue
            _, max_distance = curve["to_limit"]["auc_interval"]
            if max_distance < 0:
                signals_by_tagger.setdefault(label, []).append(get_class_title(signal))
    if not signals_by_tagger:
        return []
    taggers = "; ".join(
        f"{label} for {', '.join(signals)}" for label, signals in signals_by_tagger.items()
    )
    return [
        f"Significantly above the limit: {taggers}. Such a tagger uses more than the binned "
        "kinematics, or has trained on the test jets. If neither is true, the limit is too low."
    ]
