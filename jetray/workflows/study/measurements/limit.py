"""Each task's estimate of the source's own limit, and the gap from it to each source curve."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, cast

from jetray.config import StudyConfig
from jetray.runtime.tasks import StageSpec, Task
from jetray.stats import gaps, tagging
from jetray.stats.limit import LimitCurves, estimate_limit
from jetray.stats.plot_data import RejectionCurve
from jetray.stats.results import SourceCurve
from jetray.stats.scaling.results import TrialTask
from jetray.storage.directory import Json
from jetray.storage.run_index import StageRole
from jetray.storage.stage import ArtifactRecord, Stage
from jetray.workflows.study import matched_steps, source_steps, steps
from jetray.workflows.study.graph import Measurement, Phase, ResultFragment, Step, StudyPlan
from jetray.workflows.study.source_scores import SOURCE_LOGIT_STEPS, LogitSteps, SourceScores

VERSION = 4  # also covers `stats.limit` and `stats.gaps`


class MeasuredLimit(NamedTuple):
    results: TrialTask  # the limit, and the curves and the bound that it is compared with
    matched_curve: RejectionCurve


@dataclass(frozen=True)
class LimitInputs:
    """The stages that the estimate reads. It is sent to the actors."""

    synthetic_jets: Stage  # the test jets, with their log-likelihoods
    matched_logits: Stage  # of the same jets
    source_scores: SourceScores

    @classmethod
    def from_plan(cls, plan: StudyPlan, logit_steps: LogitSteps) -> LimitInputs:
        """Return the inputs. `logit_steps` must include `classifier_on_source`."""
        return cls(
            plan.get_stage(steps.SYNTHETIC_TEST),
            plan.get_stage(matched_steps.MATCHED_LOGITS),
            SourceScores.from_plan(plan, logit_steps),
        )

    def measure_task(self, task: tuple[str, str]) -> MeasuredLimit:
        analysis = self.source_scores.analysis
        cuts, points = analysis.cuts, analysis.working_points
        source_rocs, bound = self.source_scores.load_curves(task)
        rocs = LimitCurves(
            optimum=cuts.load_llr_roc(self.synthetic_jets, task),
            matched_classifier=cuts.load_logit_roc(self.matched_logits, task),
            llr_on_source=source_rocs["llr_on_source"],
            classifier_on_source=source_rocs["classifier_on_source"],
        )
        estimate = estimate_limit(rocs, bound, points)
        classifier: SourceCurve = {
            **tagging.summarise_roc(rocs.classifier_on_source, points),
            "to_limit": estimate.classifier_gap,
        }
        results: Json = {
            "limit": estimate.limit,
            "matched_classifier": tagging.summarise_roc(rocs.matched_classifier, points),
            "source_bound": bound,
            "classifier_on_source": classifier,
        }
        for name, roc in source_rocs.items():
            if name == "classifier_on_source":
                continue
            curve = tagging.summarise_roc(roc, points)
            paired_gap = tagging.compute_paired_gap(rocs.classifier_on_source, roc, points)
            to_limit = gaps.compose_limit_gap(estimate.limit, classifier, curve, paired_gap, points)
            results[name] = {**curve, "to_limit": to_limit}
        if analysis.config.data.truth:
            truth = cuts.load_llr_roc(self.source_scores.tokens, task)
            results["truth"] = tagging.measure_task(truth, truth, {}, points)["optimum"]
        matched_curve = tagging.compute_rejection_curve(rocs.matched_classifier.compute_rejection)
        return MeasuredLimit(cast(TrialTask, results), matched_curve)


def list_input_steps(logit_steps: LogitSteps) -> tuple[Step[Any], ...]:
    """Return the steps that `LimitInputs.from_plan` reads. Their order is part of a stage's key."""
    return (
        source_steps.TOKENS,
        steps.SYNTHETIC_TEST,
        matched_steps.MATCHED_LOGITS,
        steps.SOURCE_LOG_PROBS,
        *logit_steps.values(),
    )


def _write_task(stage: Stage, inputs: LimitInputs, task: tuple[str, str]) -> list[ArtifactRecord]:
    signal, _ = task
    measured, matched_curve = inputs.measure_task(task)
    # The evaluation stage has the other keys, and they are merged in results.json.
    results: Json = {key: measured[key] for key in ("limit", "matched_classifier")}
    for name, curve in cast(Json, measured).items():
        if "to_limit" in curve:
            results[name] = {"to_limit": curve["to_limit"]}
    if "truth" in measured:
        points = inputs.source_scores.analysis.working_points
        limit_gap = gaps.compute_unpaired_gap(measured["limit"], measured["truth"], points)
        results["closure"] = {"limit": limit_gap}
    content = {"results": results, "curves": {"matched_classifier": matched_curve}}
    return [stage.write_json_artifact(f"{signal}.json", content, jet_class=signal)]


def _build_stage(plan: StudyPlan) -> StageSpec:
    inputs = LimitInputs.from_plan(plan, SOURCE_LOGIT_STEPS)
    input_stages = plan.list_stages(*list_input_steps(SOURCE_LOGIT_STEPS))
    analysis = inputs.source_scores.analysis
    stage = analysis.get_stage(plan.run_directory, "limit", VERSION, input_stages)
    tasks = [
        Task(signal, 0, partial(_write_task, stage, inputs, (signal, background)))
        for signal, background in plan.config.data.tasks
    ]
    return StageSpec(stage, tasks)


def _collect_results(config: StudyConfig, stage: Stage) -> ResultFragment:
    tasks = stage.read_json_by_class()
    results = {signal: content["results"] for signal, content in tasks.items()}
    plot_data = {signal: {"curves": content["curves"]} for signal, content in tasks.items()}
    return ResultFragment({"tasks": results}, {"tasks": plot_data})


MEASUREMENT = Measurement(
    Step(
        "limit_estimate",
        "Limit",
        Phase.EVALUATING,
        _build_stage,
        dependencies=list_input_steps(SOURCE_LOGIT_STEPS),
        config_keys=("analysis",),
        role=StageRole.LIMIT,
    ),
    _collect_results,
)
