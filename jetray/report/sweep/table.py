"""A sweep's summary table and its findings as sentences, for the terminal and for the report."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from rich import box
from rich.console import Console
from rich.table import Table

from jetray.jet_classes import get_class_title
from jetray.report.formatting import count_decimals
from jetray.report.sweep.rows import TrialRow, build_rows
from jetray.stats.scaling.results import (
    ALL_CLASSES,
    Claim,
    NetworkType,
    PredictionName,
    ScalingFit,
    Series,
    SweepResults,
    TrialStatus,
)

NETWORK_LABELS = {
    NetworkType.DENSITY: "densities",
    NetworkType.CLASSIFIER: "classifiers",
    NetworkType.SOURCE_CLASSIFIER: "classifiers on source jets",
}
PARAMETER_SYMBOLS: dict[Literal["alpha", "beta", "asymptote"], str] = {
    "alpha": "α",
    "beta": "β",
    "asymptote": "L∞",
}
PREDICTION_LABELS: dict[PredictionName, str] = {
    "larger_model": "10× the size",
    "more_data": "10× the data",
    "both": "10× both",
}
_NON_TERMINAL_WIDTH = 200  # characters


class _Column(NamedTuple):
    heading: str
    format_spec: str = ""


_COLUMNS = {
    "density_loss": _Column("Loss", ".2f"),
    "signal": _Column("Signal"),
    "limit_auc": _Column("Limit", ".4f"),
    "limit_auc_interval": _Column("Limit's interval"),
    "optimum_auc": _Column("Optimum", ".4f"),
    "llr_on_source_auc": _Column("LLR on source", ".4f"),
    "null_signal_auc": _Column("Null", ".3f"),
    "classifier_auc": _Column("Classifier", ".4f"),
    "classifier_on_source_auc": _Column("Classifier on source", ".4f"),
    "verdict": _Column("Verdict"),
}


class SummaryTable(NamedTuple):
    headings: list[str]
    rows_by_trial: dict[str, list[list[str]]]  # by trial name: the cells of each task


def build_summary_table(results: SweepResults) -> SummaryTable:
    """Return the formatted columns that at least one trial measured."""
    rows = [_add_limit_interval(row) for row in build_rows(results)]
    columns = {
        name: column
        for name, column in _COLUMNS.items()
        if any(name in row.columns for row in rows)
    }
    if not any(name.endswith("_auc") for name in columns):
        del columns["signal"]
    rows_by_trial: dict[str, list[list[str]]] = {}
    for row in rows:
        trial_label = row.trial["name"]
        if row.trial["status"] == TrialStatus.FAILED:
            trial_label += " (failed)"
        trial_rows = rows_by_trial.setdefault(trial_label, [])
        values = row.columns | {"signal": get_task_title(row.signal)}
        if trial_rows:  # the loss averages over all classes, so only a trial's first row has it
            values.pop("density_loss", None)
        if not trial_rows or any(name.endswith("_auc") for name in values):
            cells = [
                format(values[name], column.format_spec) if name in values else ""
                for name, column in columns.items()
            ]
            trial_rows.append(cells)
    return SummaryTable([column.heading for column in columns.values()], rows_by_trial)


def _add_limit_interval(row: TrialRow) -> TrialRow:
    """Return `row` with the interval of its limit as text, if it has a limit."""
    if "limit_auc" not in row.columns:
        return row
    text = "lower bound"
    if not row.columns["limit_auc_is_bound"]:
        text = f"[{row.get_number('limit_auc_low'):.4f}, {row.get_number('limit_auc_high'):.4f}]"
    return row._replace(columns=row.columns | {"limit_auc_interval": text})


def print_sweep(results: SweepResults) -> None:
    """Print the summary table and the findings."""
    console = Console(markup=False, highlight=False)
    if not console.is_terminal:
        console.width = max(console.width, _NON_TERMINAL_WIDTH)
    summary = build_summary_table(results)
    caption = "Held-out loss in nats per jet, and AUCs"
    table = Table("Trial", *summary.headings, box=box.SIMPLE_HEAD, caption=caption)
    for trial_label, rows in summary.rows_by_trial.items():
        for cells in rows:
            table.add_row(trial_label if cells is rows[0] else "", *cells)
    console.print(table)
    for sentence in results["findings"]:
        console.print(sentence, soft_wrap=True)


def list_findings(results: SweepResults) -> list[str]:
    """Return sentences on the limits, the optima, the fits, the best settings and failures."""
    findings = list(_describe_limit_extrapolations(results))
    for series in results["series"]:
        for signal, convergence in series["limits"].items():
            prefix = _append_qualifier(get_task_title(signal), series["name"])
            findings.append(f"{prefix}: {convergence['sentence']}")
        for task_name, fit in series["fits"].items():
            findings.append(f"{format_fit_title(series, task_name)}: {_describe_fit(fit)}")
    findings += _describe_best_training_settings(results)
    for trial in results["trials"]:
        if trial["problem"]:
            findings.append(f"{trial['name']} failed. {trial['problem']}")
    return findings


def get_task_title(task_name: str) -> str:
    """Return the title of a signal class, or an empty string for `ALL_CLASSES`."""
    return "" if task_name == ALL_CLASSES else get_class_title(task_name)


def format_fit_title(series: Series, task_name: str) -> str:
    qualifier = ", ".join(filter(None, [get_task_title(task_name), series["name"]]))
    return _append_qualifier(f"Loss of the {NETWORK_LABELS[series['network']]}", qualifier)


def format_claim(claim: Claim) -> str:
    """Return the value and its interval at the interval's precision, or why there is no value."""
    if "reason" in claim:
        return f"not given: {claim['reason']}"
    low, high = claim["interval"]
    spec = f".{count_decimals(high - low, minimum=0, maximum=6)}f"
    return f"{claim['value']:{spec}} [{low:{spec}}, {high:{spec}}]"


def _append_qualifier(text: str, qualifier: str) -> str:
    return f"{text} ({qualifier})" if qualifier else text


def _describe_limit_extrapolations(results: SweepResults) -> Iterator[str]:
    for series in results.get("limit_series", []):
        for signal, extrapolation in series["extrapolations"].items():
            prefix = _append_qualifier(get_task_title(signal), series["name"])
            sentence = f"The limit's AUC at infinite data is {format_claim(extrapolation['auc'])}."
            if "reason" in extrapolation["auc"]:
                sentence += f" It is at least {extrapolation['lower_bound']:.4f}."
            yield f"{prefix}: {sentence}"


def _describe_fit(fit: ScalingFit) -> str:
    sentences = []
    for key, symbol in PARAMETER_SYMBOLS.items():
        verb = "=" if "value" in fit[key] else "is"
        sentences.append(f"{symbol} {verb} {format_claim(fit[key])}.")
    for name, label in PREDICTION_LABELS.items():
        prediction = fit["predictions"][name]
        if "value" in prediction:
            sentences.append(f"{label} would give {format_claim(prediction)}.")
    return " ".join(sentences)


def _describe_best_training_settings(results: SweepResults) -> Iterator[str]:
    """Yield the point with the lowest loss on each line along an axis of training settings."""
    losses = {
        trial["id"]: trial["networks"][NetworkType.DENSITY]["losses"][ALL_CLASSES]["loss"]
        for trial in results["trials"]
        if NetworkType.DENSITY in trial["networks"]
    }
    for axis in results["other_axes"]:
        if not all(key.startswith("density.training.") for key in axis["keys"]):
            continue
        for line_name, trial_ids in axis["lines"].items():
            candidates = [
                (losses[trial_id], point_label)
                for trial_id, point_label in zip(trial_ids, axis["points"], strict=True)
                if trial_id in losses
            ]
            if candidates:
                _, best_label = min(candidates)
                prefix = _append_qualifier("The densities' loss", line_name)
                yield f"{prefix} is lowest at {best_label}."
