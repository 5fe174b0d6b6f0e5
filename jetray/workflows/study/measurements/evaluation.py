"""Each task's ROC curves, gap and information, and each class's null control and histograms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from jetray.config import StudyConfig
from jetray.density.tokenizer import Binning
from jetray.jet_classes import get_half_class_names
from jetray.runtime.tasks import StageSpec, Task
from jetray.stats import checks, information, tagging, transfer
from jetray.stats.results import (
    AucEstimate,
    CheckpointMetrics,
    SampleInformation,
    TaskEvaluation,
    TaskInformation,
)
from jetray.stats.reweighting import compute_reweighted_rejection
from jetray.stats.roc import Roc
from jetray.storage.run_index import StageRole
from jetray.storage.stage import Artifact, ArtifactRecord, Stage
from jetray.workflows.study import source_steps, steps
from jetray.workflows.study.analysis import Analysis
from jetray.workflows.study.graph import Measurement, Phase, ResultFragment, Step, StudyPlan
from jetray.workflows.study.histograms import compute_llr_histograms, compute_shape_histograms
from jetray.workflows.study.scoring import list_prefix_lengths
from jetray.workflows.study.shards import count_jets, list_shard_slices, list_source_slices
from jetray.workflows.study.source_scores import SOURCE_LOGIT_STEPS, UNBINNED_CURVE, SourceScores

VERSION = 2
_INPUT_STEPS = (  # their order is part of the stage's key
    source_steps.TOKENS,
    steps.SYNTHETIC_TEST,
    steps.SYNTHETIC_LOGITS,
    steps.SOURCE_LOG_PROBS,
    *SOURCE_LOGIT_STEPS.values(),
    steps.NULL_SAMPLE,
    steps.SNAPSHOTS,
    steps.SYNTHETIC_PREFIXES,
    steps.SOURCE_PREFIXES,
)


class _Snapshot(NamedTuple):
    densities: Mapping[str, Artifact]
    synthetic_jets: Stage
    source_log_probs: Stage


@dataclass(frozen=True)
class Evaluation:
    """The input stages, and the tasks that write to `stage`. It is sent to the actors."""

    stage: Stage
    analysis: Analysis
    binning: Binning
    tokens: Stage
    synthetic_jets: Stage  # the test jets, with their log-likelihoods
    synthetic_logits: Stage
    source_scores: SourceScores
    null_sample: Stage
    snapshots: Sequence[_Snapshot]
    synthetic_prefixes: Stage
    source_prefixes: Stage

    def measure_task(self, task: tuple[str, str]) -> list[ArtifactRecord]:
        signal, _ = task
        cuts, working_points = self.analysis.cuts, self.analysis.working_points
        optimum = cuts.load_llr_roc(self.synthetic_jets, task)
        classifier = cuts.load_logit_roc(self.synthetic_logits, task)
        source_rocs, source_bound = self.source_scores.load_curves(task)
        source_llr = source_rocs["llr_on_source"]
        convergence_points = [self._measure_snapshot(item, task) for item in self.snapshots]
        task_curves = tagging.measure_task(optimum, classifier, source_rocs, working_points)
        auc_gap = task_curves["gap"]["auc"]
        results: TaskEvaluation = {
            **task_curves,  # type: ignore[typeddict-item]  # the optional keys are set below
            "calibration": transfer.fit_calibration(source_llr),
            "source_bound": source_bound,
            "convergence": checks.check_convergence(convergence_points),
            "information": self._measure_information(task, optimum, source_llr, auc_gap),
        }
        if UNBINNED_CURVE in source_rocs:
            unbinned_auc = source_rocs[UNBINNED_CURVE].compute_auc()
            binning_cost = unbinned_auc - source_rocs["classifier_on_source"].compute_auc()
            results["binning_cost"] = {
                "auc": binning_cost.value,
                "auc_interval": binning_cost.interval,
            }

        rocs = {"optimum": optimum, "classifier": classifier, **source_rocs}
        curves = {
            name: tagging.compute_rejection_curve(roc.compute_rejection)
            for name, roc in rocs.items()
        }
        curves["reweighted"] = tagging.compute_rejection_curve(
            partial(compute_reweighted_rejection, optimum)
        )
        if self.analysis.config.data.truth:
            truth = cuts.load_llr_roc(self.tokens, task)
            closure = tagging.measure_closure(truth, source_llr, task_curves, working_points)
            results["truth"] = closure["truth"]
            results["closure"] = closure["closure"]
            curves["truth"] = tagging.compute_rejection_curve(truth.compute_rejection)
        content = {
            "results": results,
            "curves": curves,
            "llr": compute_llr_histograms(optimum, source_llr),
        }
        path = f"task-{signal}.json"
        return [self.stage.write_json_artifact(path, content, kind="task", jet_class=signal)]

    def measure_class(self, class_name: str) -> list[ArtifactRecord]:
        cuts = self.analysis.cuts
        entropy = {}
        for origin, stage in (
            ("synthetic", self.synthetic_jets),
            ("source", self.source_scores.log_probs),
        ):
            shard_slices = list_shard_slices(stage, class_name, "test")
            columns = cuts.read_columns(shard_slices, f"log_prob_{class_name}", "constituents")
            entropy[origin] = information.compute_entropy(*columns)
        null_llr = cuts.load_llr_roc(self.null_sample, get_half_class_names(class_name))
        source_slices = list_source_slices(self.analysis.config, self.tokens, "test")[class_name]
        synthetic_slices = list_shard_slices(self.synthetic_jets, class_name, "test")
        content = {
            "null": self.analysis.summarise_optimum(null_llr),
            "entropy": entropy,
            "shapes": compute_shape_histograms(self.binning, cuts, source_slices, synthetic_slices),
        }
        path = f"class-{class_name}.json"
        return [self.stage.write_json_artifact(path, content, kind="class", jet_class=class_name)]

    def _measure_snapshot(self, snapshot: _Snapshot, task: tuple[str, str]) -> CheckpointMetrics:
        def average_metadata(key: str) -> float:
            return sum(snapshot.densities[class_name].metadata[key] for class_name in task) / 2

        def measure_auc(stage: Stage) -> AucEstimate:
            roc = self.analysis.cuts.load_llr_roc(stage, task)
            return {"auc": roc.compute_auc().value, "auc_interval": roc.compute_auc_interval()}

        return {
            "epoch": average_metadata("epoch"),
            "val_loss": average_metadata("val_loss"),
            "optimum": measure_auc(snapshot.synthetic_jets),
            "llr_on_source": measure_auc(snapshot.source_log_probs),
        }

    def _measure_information(
        self, task: tuple[str, str], optimum: Roc, source_llr: Roc, auc_gap: float
    ) -> TaskInformation:
        """Return the divergences, and how the LLR builds up over a jet's first constituents."""
        lengths = list_prefix_lengths(self.binning)

        def measure_origin(llr: Roc, prefix_stage: Stage) -> SampleInformation:
            prefix_rocs = {
                length: self.analysis.cuts.load_llr_roc(
                    prefix_stage, task, prefix=f"first_{length}"
                )
                for length in lengths
            }
            return {
                **information.compute_divergences(llr),
                **information.compute_build_up(prefix_rocs),
            }

        synthetic = measure_origin(optimum, self.synthetic_prefixes)
        aucs = synthetic["build_up"]["auc"]
        classifier_auc = aucs[-1] - max(0, auc_gap)
        return {
            "synthetic": synthetic,
            "source": measure_origin(source_llr, self.source_prefixes),
            "constituents_for_classifier": information.find_first_crossing(
                lengths, aucs, classifier_auc
            ),
        }


def _build_stage(plan: StudyPlan) -> StageSpec:
    config = plan.config
    analysis = Analysis(config)
    input_stages = plan.list_stages(*_INPUT_STEPS)
    snapshots = zip(
        steps.list_snapshot_weights(plan), plan.get_output(steps.SNAPSHOTS), strict=True
    )
    evaluation = Evaluation(
        stage=analysis.get_stage(plan.run_directory, "evaluation", VERSION, input_stages),
        analysis=analysis,
        binning=source_steps.get_binning(plan),
        tokens=plan.get_stage(source_steps.TOKENS),
        synthetic_jets=plan.get_stage(steps.SYNTHETIC_TEST),
        synthetic_logits=plan.get_stage(steps.SYNTHETIC_LOGITS),
        source_scores=SourceScores.from_plan(plan, SOURCE_LOGIT_STEPS),
        null_sample=plan.get_stage(steps.NULL_SAMPLE),
        snapshots=[
            _Snapshot(densities, specs.synthetic_jets.stage, specs.source_log_probs.stage)
            for densities, specs in snapshots
        ],
        synthetic_prefixes=plan.get_stage(steps.SYNTHETIC_PREFIXES),
        source_prefixes=plan.get_stage(steps.SOURCE_PREFIXES),
    )
    tasks = [
        Task(f"task-{signal}", 0, partial(evaluation.measure_task, (signal, background)))
        for signal, background in config.data.tasks
    ]
    source_jets = source_steps.select_source_jets(plan, "test")
    synthetic_jets = steps.select_synthetic_jets(plan, "test")
    for name in config.data.classes:
        jet_count = count_jets(source_jets[name]) + count_jets(synthetic_jets[name])
        tasks.append(Task(f"class-{name}", jet_count, partial(evaluation.measure_class, name)))
    return StageSpec(evaluation.stage, tasks)


def _collect_results(config: StudyConfig, stage: Stage) -> ResultFragment:
    tasks = stage.read_json_by_class(kind="task")
    classes = stage.read_json_by_class(kind="class")
    results = {
        "tasks": {signal: task["results"] for signal, task in tasks.items()},
        "controls": {"null": {name: content["null"] for name, content in classes.items()}},
        "entropy": {name: content["entropy"] for name, content in classes.items()},
    }
    shapes = {name: content["shapes"] for name, content in classes.items()}
    return ResultFragment(results, plot_data={"tasks": tasks, "shapes": shapes})


MEASUREMENT = Measurement(
    Step(
        "evaluation",
        "Evaluation",
        Phase.EVALUATING,
        _build_stage,
        dependencies=_INPUT_STEPS,
        config_keys=("analysis",),
        role=StageRole.EVALUATION,
    ),
    _collect_results,
)
