"""The text of a ROC figure: the description of its jets, and the AUCs in its legend."""

from jetray.jet_classes import get_class_title
from jetray.report.formatting import count_decimals, round_bound
from jetray.stats.plot_data import SampleDescription
from jetray.stats.results import AnalysisSettings, Limit, TaskResults

_PT = r"$\mathdefault{p_T}$"
_ALGORITHM_TITLES = {
    "antikt": r"anti-$\mathdefault{k_T}$",
    "kt": r"$\mathdefault{k_T}$",
    "cambridge": "C/A",
}


def format_task_title(signal: str, background: str) -> str:
    return f"{get_class_title(signal)} against {get_class_title(background)}"


def list_selection_lines(sample: SampleDescription, analysis: AnalysisSettings) -> list[str]:
    """Return mathtext for the jet definition, if it is known, the pT range and any mass window."""
    definition = []
    if sample.algorithm:
        definition.append(_ALGORITHM_TITLES[sample.algorithm])
    if sample.radius:
        definition.append(f"R = {sample.radius:g}")
    pt_name = f"binned {_PT}" if sample.is_pt_binned else _PT
    pt_range = _format_range(pt_name, *sample.pt_range)
    lines = [f"{' '.join(definition)}, {pt_range}" if definition else pt_range]
    if analysis["min_mass"] or analysis["max_mass"]:
        lines.append(_format_range("binned mass", analysis["min_mass"], analysis["max_mass"]))
    return lines


def count_auc_decimals(task: TaskResults) -> int:
    """Return the decimals of all the task's AUCs, from the precision of its source classifier's."""
    low, high = task.get("classifier_on_source", task["classifier"])["auc_interval"]
    return count_decimals(high - low, minimum=3, maximum=5)


def format_limit_label(limit: Limit, decimal_count: int) -> str:
    """Return the legend's text for `limit`: its AUC as a bound, or with its interval."""
    spec = f".{decimal_count}f"
    low, high = limit["auc_interval"]
    if limit["auc_is_bound"] or low is None or high is None:
        return f"limit, AUC ≥ {round_bound(limit['auc'], decimal_count, is_lower=True):{spec}}"
    return f"limit, AUC {limit['auc']:{spec}} [{low:{spec}}, {high:{spec}}]"


def _format_range(name: str, low: float | None, high: float | None) -> str:
    if low and high:
        return f"{low:g} < {name} < {high:g} GeV"
    return f"{name} > {low:g} GeV" if low else f"{name} < {high:g} GeV"
