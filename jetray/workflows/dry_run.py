"""`--dry-run`: what a study or a sweep has left to do. It writes nothing and starts no Ray."""

from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple

from rich import box, filesize
from rich.console import Console
from rich.table import Table

from jetray.config import StudyConfig
from jetray.config.auto import SizeRequest
from jetray.console import get_logger
from jetray.storage.directory import Directory
from jetray.workflows.study.cost_model import Cost, Workload, format_duration
from jetray.workflows.study.graph import StudyPlan
from jetray.workflows.study.hardware import detect_hardware
from jetray.workflows.study.size_choice import resolve_sizes
from jetray.workflows.study.size_messages import (
    describe_choice,
    describe_expected_time,
    describe_unused_jets,
)
from jetray.workflows.study.source_steps import TOKENS, get_source_size, split_source_steps
from jetray.workflows.study.sources import SourceScan, find_source_files, scan_sources
from jetray.workflows.study.step_list import list_study_steps
from jetray.workflows.study.training.pretrained import resolve_pretrained_shape
from jetray.workflows.study.user_module import check_user_module
from jetray.workflows.sweep.grid import Sweep
from jetray.workflows.sweep.trial import (
    TRIAL_STARTUP_COST,
    TrialState,
    describe_shortfalls,
    plan_trials,
)
from jetray.workflows.sweep.user_modules import check_trial_modules

logger = get_logger(__name__)

_DONE = "done"
_TO_DO = "to do"
_MIN_LOG_WIDTH = 160  # so that a log file has each row on one line


class _Row(NamedTuple):
    title: str
    state: str
    remaining_cost: Cost


def preview_study(
    config: StudyConfig, run_directory: Directory, size_request: SizeRequest | None = None
) -> None:
    """Print the remaining steps and, with `size_request`, the sizes that a run would choose."""
    config, size_request = resolve_pretrained_shape(run_directory, config, size_request)
    plan = StudyPlan(run_directory, config, find_source_files(config))
    if plan.user_code:
        logger.info(check_user_module(config, plan.user_code))
    source_size = get_source_size(plan)
    notes = []
    if size_request:
        get_hardware = cache(partial(detect_hardware, config.resources))
        is_source_size_exact = plan.truth_spec or plan.is_finished(TOKENS)
        plan, choice = resolve_sizes(plan, source_size, size_request, get_hardware)
        config = plan.config
        notes += describe_choice(config, choice)
        notes += describe_expected_time(plan, source_size, size_request, get_hardware)
        if not is_source_size_exact:
            notes.append("A run chooses after tokenising, so its sizes may differ from these.")
    notes += describe_unused_jets(config, source_size.jet_counts)
    workload = Workload(config, source_size, plan.user_code)
    rows = [
        _Row(
            step.title,
            _describe_progress(plan.get_remaining_fraction(step)),
            plan.estimate_remaining_cost(step, workload),
        )
        for step in list_study_steps()
        if step.is_enabled(config)
    ]
    _print_table(run_directory, "Stage", rows)
    for note in notes:
        print(note)


def preview_sweep(sweep: Sweep, run_directory: Directory) -> None:
    scan_once = cache(scan_sources)

    def scan_source(plan: StudyPlan) -> SourceScan:
        data = plan.config.data
        return scan_once(tuple(plan.files), data.classes, data.not_weights, plan.config.read)

    trials = plan_trials(sweep, run_directory)
    check_trial_modules(trials)
    source_sizes = [(trial, get_source_size(trial.plan, scan_source)) for trial in trials]
    rows = []
    counted_step_keys = set()
    for trial, source_size in source_sizes:
        workload = Workload(trial.plan.config, source_size, trial.plan.user_code)
        cost = Cost() if trial.is_finished else TRIAL_STARTUP_COST
        for step in trial.steps:
            step_key = trial.compute_step_key(step)
            if step_key not in counted_step_keys:
                counted_step_keys.add(step_key)
                cost += trial.plan.estimate_remaining_cost(step, workload)
        title = f"{trial.name} [{', '.join(trial.trial.measures)}]"
        rows.append(_Row(title, _describe_trial_progress(trial), cost))
    _print_table(
        run_directory, "Trial", rows, " Work that trials share counts for the first of them."
    )
    for note in describe_shortfalls(sweep, source_sizes):
        print(note)


def _describe_progress(remaining_fraction: float) -> str:
    if remaining_fraction == 0:
        return _DONE
    if remaining_fraction == 1:
        return _TO_DO
    return f"{1 - remaining_fraction:.0%} done"


def _describe_trial_progress(trial: TrialState) -> str:
    if trial.is_finished:
        return _DONE
    _, later_steps = split_source_steps(trial.steps)
    has_begun = any(
        trial.plan.get_remaining_fraction(step) < 1
        for step in later_steps
        if step.estimate_cost and step.is_enabled(trial.plan.config)
    )
    return "begun" if has_begun else _TO_DO


def _print_table(
    run_directory: Directory, heading: str, rows: Sequence[_Row], note: str = ""
) -> None:
    console = Console(markup=False, highlight=False)
    if not console.is_terminal:
        console.width = max(console.width, _MIN_LOG_WIDTH)
    table = Table(heading, "State", box=box.SIMPLE_HEAD)
    for cost_heading in ("FLOP", "On one core", "On one H100", "Storage"):
        table.add_column(cost_heading, justify="right")
    for row in rows:
        table.add_row(row.title, row.state, *_format_cost(row.remaining_cost))
    table.add_section()
    pending_count = sum(row.state != _DONE for row in rows)
    total_cost = sum((row.remaining_cost for row in rows), Cost())
    table.add_row("Left to do", f"{pending_count} of {len(rows)}", *_format_cost(total_cost))
    console.print(table)
    console.print(
        f"Rough estimates for what {run_directory} still lacks. The H100's time covers only the "
        f"networks.{note}",
        soft_wrap=True,
    )


def _format_cost(cost: Cost) -> list[str]:
    return [
        f"{cost.flops:.1e}" if cost.flops else "",
        format_duration(cost.core_seconds) if cost.core_seconds else "",
        format_duration(cost.gpu_seconds) if cost.gpu_seconds else "",
        filesize.decimal(round(cost.stored_bytes)) if cost.stored_bytes else "",
    ]
