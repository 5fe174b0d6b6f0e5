"""A study's failed checks, grouped over its tasks, and the advice on what to quote."""

from collections.abc import Sequence
from typing import NamedTuple

from jetray.jet_classes import get_class_title
from jetray.report.study.headline import has_limits
from jetray.stats.checks import count_rejections
from jetray.stats.failed_checks import CHECK_TEXTS, list_failed_checks
from jetray.stats.results import CheckCode, FailedCheck, StudyResults


class CheckGroup(NamedTuple):
    """One check, with all the tasks or classes that fail it."""

    finding: str
    evidence: list[str]  # an item for each task or class, such as "top: slope 0.58"
    remedy: str


class CheckSummary(NamedTuple):
    advice: str  # which number to quote, and which groups invalidate the optimum
    groups: list[CheckGroup]  # `advice` numbers them from 1


def build_check_summary(results: StudyResults) -> CheckSummary:
    failures_by_signal = {
        signal: _get_failed_checks(results, signal) for signal in results["tasks"]
    }
    failures = [failure for group in failures_by_signal.values() for failure in group]
    groups = []
    invalidating_numbers = []
    for code in CheckCode:
        if matches := [failure for failure in failures if failure["code"] == code]:
            groups.append(_build_group(results, code, matches))
            if matches[0]["invalidates_optimum"]:
                invalidating_numbers.append(str(len(groups)))
    invalid_signals = [
        get_class_title(signal)
        for signal, task_failures in failures_by_signal.items()
        if any(failure["invalidates_optimum"] for failure in task_failures)
    ]

    advice = "Quote only the lower bound."
    tasks = results["tasks"].values()
    if has_limits(results) and not all(task["limit"]["auc_is_bound"] for task in tasks):
        advice = (
            "Quote the limit with its interval. It starts from taggers on source jets, and "
            "its interval allows for the densities' errors."
        )
    if invalid_signals:
        subject = "check {} makes" if len(invalidating_numbers) == 1 else "checks {} make"
        advice += (
            f" Failed {subject.format(_join_words(invalidating_numbers))} the synthetic optimum "
            f"unquotable for {_join_words(invalid_signals)}."
        )
    elif groups:
        advice += " The failed checks leave the synthetic optimum unconfirmed."
    else:
        advice += " No check failed, but the synthetic optimum is exact only for synthetic jets."
    return CheckSummary(advice, _abbreviate_remedies(groups))


def _get_failed_checks(results: StudyResults, signal: str) -> list[FailedCheck]:
    verdict = results["tasks"][signal]["verdict"]
    if "failed_checks" in verdict:
        return verdict["failed_checks"]
    return list_failed_checks(results, signal)  # jetray 0.1.0 stored only the measurements


def _build_group(
    results: StudyResults, code: CheckCode, failures: Sequence[FailedCheck]
) -> CheckGroup:
    finding = CHECK_TEXTS[code].finding
    if code == CheckCode.TWO_SAMPLE:
        samples = results["controls"]["two_sample"].values()
        p_values = [
            test["corrected_p_value"] for sample in samples for test in sample["tests"].values()
        ]
        finding += f": {count_rejections(p_values)} of {len(p_values)} reject"
    # Every task repeats the two-sample tests of the background.
    evidence_by_class = {failure["jet_class"]: failure["evidence"] for failure in failures}
    evidence = [
        f"{get_class_title(class_name)}: {evidence_by_class[class_name]}"
        for class_name in (*results["tasks"], results["background"])
        if class_name in evidence_by_class
    ]
    return CheckGroup(f"{finding}.", evidence, failures[0]["remedy"])


def _abbreviate_remedies(groups: Sequence[CheckGroup]) -> list[CheckGroup]:
    """Replace each repeated remedy by a reference to the first group that has it."""
    remedies = [group.remedy for group in groups]
    abbreviated = list(groups)
    for index, remedy in enumerate(remedies):
        first_index = remedies.index(remedy)
        if first_index < index:
            abbreviated[index] = groups[index]._replace(remedy=f"As for check {first_index + 1}.")
    return abbreviated


def _join_words(words: Sequence[str]) -> str:
    """Return `words` as a list in prose.

    >>> _join_words(["1"]), _join_words(["1", "2", "4"])
    ('1', '1, 2 and 4')
    """
    if len(words) == 1:
        return words[0]
    return f"{', '.join(words[:-1])} and {words[-1]}"
