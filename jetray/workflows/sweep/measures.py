"""What a sweep can measure of a trial. Each measure is a small stage with keys of results.json."""

import json
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from jetray.config import StudyConfig
from jetray.config.keys import KEYS
from jetray.jet_classes import get_half_class_names
from jetray.runtime.tasks import StageSpec, Task
from jetray.stats import tagging, transfer
from jetray.stats.results import SourceCurve
from jetray.stats.roc import Roc
from jetray.stats.scaling.losses import compute_mean_loss
from jetray.stats.scaling.results import (
    ALL_CLASSES,
    MeanLoss,
    MeasuredLoss,
    NetworkType,
    TrialMeasurements,
    TrialTask,
)
from jetray.storage.directory import Json
from jetray.storage.run_index import StagesByRole
from jetray.storage.stage import ArtifactRecord, Stage
from jetray.workflows.study import matched_steps, steps
from jetray.workflows.study.analysis import Analysis
from jetray.workflows.study.graph import Phase, Step, StudyPlan, list_config_keys, resolve_steps
from jetray.workflows.study.kinematic_cuts import KinematicCuts
from jetray.workflows.study.measurements import evaluation, limit, two_sample
from jetray.workflows.study.results import gather_results, merge_nested
from jetray.workflows.study.shards import list_shard_slices

VERSION = 3
_WINDOW_KEYS = ("analysis.min_pt", "analysis.max_pt", "analysis.min_mass", "analysis.max_mass")
_VERDICT_DEPENDENCIES = tuple(module.MEASUREMENT.step for module in (evaluation, limit, two_sample))
_LIMIT_LOGIT_STEPS = {"classifier_on_source": steps.SOURCE_LOGITS}


class Measure(NamedTuple):
    step: Step[StageSpec]
    implied_names: tuple[str, ...]  # the measures that are needed to interpret this one
    ignored_keys: tuple[str, ...]  # config keys that change its stages, but not its results


def _measure_loss(analysis: Analysis, log_prob_stage: Stage) -> Json:
    losses = {}
    for class_name in analysis.config.data.classes:
        shard_slices = list_shard_slices(log_prob_stage, class_name, "test")
        (log_probs,) = analysis.cuts.read_columns(shard_slices, f"log_prob_{class_name}")
        losses[class_name] = -log_probs
    loss: MeasuredLoss = {
        **compute_mean_loss(list(losses.values())),
        "classes": {name: float(class_losses.mean()) for name, class_losses in losses.items()},
        "constituents": _compute_mean_constituent_count(analysis.config, log_prob_stage),
    }
    return {"losses": {NetworkType.DENSITY: {ALL_CLASSES: loss}}}


def _measure_optimum(analysis: Analysis, synthetic_stage: Stage, log_prob_stage: Stage) -> Json:
    tasks: dict[str, TrialTask] = {}
    for signal, background in analysis.config.data.tasks:
        optimum = analysis.cuts.load_llr_roc(synthetic_stage, (signal, background))
        source_llr = analysis.cuts.load_llr_roc(log_prob_stage, (signal, background))
        source_curve = tagging.summarise_roc(source_llr, analysis.working_points)
        tasks[signal] = {
            "optimum": analysis.summarise_optimum(optimum),
            "llr_on_source": cast(SourceCurve, source_curve),
            "calibration": transfer.fit_calibration(source_llr),
        }
    return {"tasks": tasks}


def _measure_null(analysis: Analysis, null_stage: Stage) -> Json:
    null_controls = {}
    for class_name in analysis.config.data.classes:
        llr = analysis.cuts.load_llr_roc(null_stage, get_half_class_names(class_name))
        null_controls[class_name] = analysis.summarise_optimum(llr)
    return {"controls": {"null": null_controls}}


def _measure_gap(analysis: Analysis, synthetic_stage: Stage, logit_stage: Stage) -> Json:
    tasks: dict[str, TrialTask] = {}
    losses: dict[str, MeasuredLoss] = {}
    constituent_count = _compute_mean_constituent_count(analysis.config, logit_stage)
    for signal, background in analysis.config.data.tasks:
        optimum = analysis.cuts.load_llr_roc(synthetic_stage, (signal, background))
        classifier = analysis.cuts.load_logit_roc(logit_stage, (signal, background))
        metrics = tagging.measure_task(optimum, classifier, {}, analysis.working_points)
        tasks[signal] = {"classifier": metrics["classifier"], "gap": metrics["gap"]}
        losses[signal] = {
            **_compute_classifier_loss(classifier),
            "floor": optimum.compute_cross_entropy().value,
            "constituents": constituent_count,
        }
    return {"tasks": tasks, "losses": {NetworkType.CLASSIFIER: losses}}


def _measure_source_classifier(analysis: Analysis, logit_stage: Stage) -> Json:
    tasks: dict[str, TrialTask] = {}
    losses: dict[str, MeasuredLoss] = {}
    constituent_count = _compute_mean_constituent_count(analysis.config, logit_stage)
    for signal, background in analysis.config.data.tasks:
        classifier = analysis.cuts.load_logit_roc(logit_stage, (signal, background))
        metrics = tagging.summarise_roc(classifier, analysis.working_points)
        tasks[signal] = {"classifier_on_source": cast(SourceCurve, metrics)}
        losses[signal] = {**_compute_classifier_loss(classifier), "constituents": constituent_count}
    return {"tasks": tasks, "losses": {NetworkType.SOURCE_CLASSIFIER: losses}}


def _measure_limit(analysis: Analysis, inputs: limit.LimitInputs) -> Json:
    tasks: dict[str, TrialTask] = {}
    for signal, background in analysis.config.data.tasks:
        tasks[signal] = inputs.measure_task((signal, background)).results
    return {"tasks": tasks}


def _measure_verdict(analysis: Analysis, stages: StagesByRole) -> Json:
    results, _ = gather_results(analysis.config, stages)
    return {"tasks": results["tasks"], "controls": results["controls"]}


def _compute_mean_constituent_count(config: StudyConfig, score_stage: Stage) -> float:
    """Return the mean over classes, without cuts. It determines the cost of training."""
    means = []
    for class_name in config.data.classes:
        shard_slices = list_shard_slices(score_stage, class_name, "test")
        (counts,) = KinematicCuts({}).read_columns(shard_slices, "constituents")
        means.append(counts.mean())
    return float(np.mean(means))


def _compute_classifier_loss(classifier: Roc) -> MeanLoss:
    losses = [np.logaddexp(0, -classifier.signal), np.logaddexp(0, classifier.background)]
    return compute_mean_loss(losses, classifier.compute_cross_entropy().rare_influence)


def _write_measure(stage: Stage, compute_measure: Callable[[], Json]) -> list[ArtifactRecord]:
    return [stage.write_json_artifact("measure.json", compute_measure())]


def _declare_measure(
    name: str,
    title: str,
    compute_measure: Callable[..., Json],
    dependencies: tuple[Step[Any], ...],
    implied_names: tuple[str, ...] = (),
    config_keys: tuple[str, ...] = ("analysis",),
    get_arguments: Callable[[StudyPlan], list[Any]] | None = None,
    ignored_keys: tuple[str, ...] = (),
    version: int = VERSION,
) -> Measure:
    """Return a measure. `compute_measure` takes an `Analysis`, then the dependencies' stages.

    `get_arguments` returns other arguments in place of those stages.
    """

    def build_stage(plan: StudyPlan) -> StageSpec:
        analysis = Analysis(plan.config)
        input_stages = plan.list_stages(*dependencies)
        stage = analysis.get_stage(plan.run_directory, f"measure-{name}", version, input_stages)
        arguments = get_arguments(plan) if get_arguments else input_stages
        run = partial(_write_measure, stage, partial(compute_measure, analysis, *arguments))
        return StageSpec(stage, [Task(name, 1, run)], unit="measures")

    step = Step(name, title, Phase.TRIAL_MEASURES, build_stage, dependencies, config_keys)
    return Measure(step, implied_names, ignored_keys)


MEASURES = {
    measure.step.name: measure
    for measure in (
        _declare_measure(
            "loss",
            "Held-out loss",
            _measure_loss,
            (steps.SOURCE_LOG_PROBS,),
            config_keys=_WINDOW_KEYS,
        ),
        _declare_measure(
            "optimum",
            "LLR curves",
            _measure_optimum,
            (steps.SYNTHETIC_TEST, steps.SOURCE_LOG_PROBS),
            implied_names=("loss",),
        ),
        _declare_measure(
            "null",
            "Null control",
            _measure_null,
            (steps.NULL_SAMPLE,),
            implied_names=("loss", "optimum"),
        ),
        _declare_measure(
            "gap",
            "Gap",
            _measure_gap,
            (steps.SYNTHETIC_TEST, steps.SYNTHETIC_LOGITS),
            implied_names=("loss", "optimum"),
        ),
        _declare_measure(
            "source",
            "Curves of source classifiers",
            _measure_source_classifier,
            (steps.SOURCE_LOGITS,),
        ),
        _declare_measure(
            "limit",
            "Limit",
            _measure_limit,
            limit.list_input_steps(_LIMIT_LOGIT_STEPS),
            implied_names=("loss", "optimum", "source"),
            get_arguments=lambda plan: [limit.LimitInputs.from_plan(plan, _LIMIT_LOGIT_STEPS)],
            ignored_keys=matched_steps.SAMPLE_SIZE_KEYS,
            version=VERSION + limit.VERSION,  # increases if either does
        ),
        _declare_measure(
            "verdict",
            "Verdicts",
            _measure_verdict,
            _VERDICT_DEPENDENCIES,
            implied_names=("loss", "optimum", "null", "gap", "source", "limit"),
            get_arguments=lambda plan: [
                plan.group_stages_by_role(resolve_steps(_VERDICT_DEPENDENCIES))
            ],
        ),
    )
}


def list_measure_steps(measure_names: Iterable[str]) -> list[Step[StageSpec]]:
    """Return the steps of these measures and of those that they imply, in a fixed order.

    >>> [step.name for step in list_measure_steps(["gap"])]
    ['loss', 'optimum', 'gap']
    """
    names = {other for name in measure_names for other in (name, *MEASURES[name].implied_names)}
    return [measure.step for name, measure in MEASURES.items() if name in names]


def list_measure_keys(measure_names: Iterable[str]) -> list[str]:
    """Return the config keys that affect these measures, or those that they imply."""
    keys = {
        key
        for step in list_measure_steps(measure_names)
        for key in list_config_keys([step])
        if key not in MEASURES[step.name].ignored_keys
    }
    return [key for key in KEYS if key in keys]


def read_measures(stages: Iterable[Stage]) -> TrialMeasurements:
    """Return the merged contents of one trial's finished measure stages."""
    merged: Json = {"tasks": {}, "controls": {}, "losses": {}}
    for stage in stages:
        merged = merge_nested(merged, json.loads(stage.list_artifacts()[0].read()))
    return cast(TrialMeasurements, merged)
