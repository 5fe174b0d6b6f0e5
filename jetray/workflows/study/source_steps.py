"""The steps of a study that read the source jets."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from jetray.config import StudyConfig
from jetray.density.tokenizer import Binning
from jetray.jet_classes import SPLITS
from jetray.storage.run_index import StageRole
from jetray.workflows.study import bin_edges, tokenization
from jetray.workflows.study.cost_model import DEFAULT_CONSTITUENT_COUNT, SourceSize, Workload
from jetray.workflows.study.graph import DriverSpec, Phase, Step, StudyPlan
from jetray.workflows.study.shards import (
    SlicesByClass,
    list_source_slices,
    load_binning,
)
from jetray.workflows.study.sources import SourceScan

_SOURCE_KEYS = (
    "data.files",
    "data.truth",
    "data.not_weights",
    "data.background",
    "data.signals",
    "binning",
    "read",
)


def _build_bin_edges(plan: StudyPlan) -> DriverSpec:
    source_key = tokenization.build_source_key(plan.config, plan.files)
    stage = bin_edges.get_edges_stage(plan.run_directory, source_key)
    return DriverSpec(
        stage,
        lambda session: bin_edges.fit_edges(session, stage, plan.config, lambda: plan.source_scan),
    )


def _build_tokens(plan: StudyPlan, is_unbinned: bool = False) -> DriverSpec:
    if truth_spec := plan.truth_spec:
        return DriverSpec(
            truth_spec.stage, lambda session: session.run_stages("Drawing source jets", truth_spec)
        )
    fitted_edges = plan.get_stage(BIN_EDGES).summary if BIN_EDGES.is_enabled(plan.config) else {}
    binning = bin_edges.build_binning(plan.config.binning, **fitted_edges)
    job = tokenization.Tokenization(
        plan.run_directory, plan.config, plan.files, binning, is_unbinned
    )
    return DriverSpec(job.stage, lambda session: job.run(session, lambda: plan.source_scan))


def has_unbinned_control(config: StudyConfig) -> bool:
    return config.controls.unbinned


BIN_EDGES = Step(
    "bin_edges",
    "Fitted bin edges",
    Phase.BIN_EDGES,
    _build_bin_edges,
    config_keys=_SOURCE_KEYS,
    is_enabled=lambda config: config.binning.edges == "fitted" and not config.data.truth,
)
TOKENS = Step(
    "tokens",
    "Source jets as tokens",
    Phase.TOKENISING,
    _build_tokens,
    dependencies=(BIN_EDGES,),
    estimate_cost=Workload.estimate_tokenising,
    role=StageRole.TOKENS,
)
UNBINNED_JETS = Step(
    "unbinned_jets",
    "Unbinned source jets",
    Phase.READING_UNBINNED,
    partial(_build_tokens, is_unbinned=True),
    dependencies=(TOKENS,),
    config_keys=("controls.unbinned",),
    estimate_cost=partial(Workload.estimate_tokenising, is_unbinned=True),
    role=StageRole.TOKENS,
    is_enabled=has_unbinned_control,
)


def split_source_steps(steps: list[Step[Any]]) -> tuple[list[Step[Any]], list[Step[Any]]]:
    """Return the steps that read the source, and the others."""
    last_position = UNBINNED_JETS.phase.position
    source_steps = [step for step in steps if step.phase.position <= last_position]
    return source_steps, [step for step in steps if step.phase.position > last_position]


def get_binning(plan: StudyPlan) -> Binning:
    return load_binning(plan.get_stage(TOKENS))


def select_source_jets(
    plan: StudyPlan, split: str, source: Step[DriverSpec] = TOKENS
) -> SlicesByClass:
    return list_source_slices(plan.config, plan.get_stage(source), split)


def get_source_size(
    plan: StudyPlan, scan_source: Callable[[StudyPlan], SourceScan] = lambda plan: plan.source_scan
) -> SourceSize:
    """Return the size of the source, from its stage if possible, or else from `scan_source`."""
    if plan.truth_spec:
        summary = plan.truth_spec.summary
    elif plan.is_finished(TOKENS):
        summary = plan.get_stage(TOKENS).summary
    else:
        return SourceSize(scan_source(plan).expected_counts)
    totals = sum(map(Counter, summary["classes"].values()), Counter[str]())
    mean_count = totals["constituents"] / sum(totals[split] for split in SPLITS)
    return SourceSize(summary["classes"], mean_count or DEFAULT_CONSTITUENT_COUNT)
