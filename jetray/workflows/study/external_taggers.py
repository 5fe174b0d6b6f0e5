"""The stages of users' taggers: their scores for the test jets of one origin, and their gaps."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import cast

from jetray.stats import tagging
from jetray.stats.results import Origin, TaggerCurve
from jetray.stats.roc import Roc
from jetray.storage.arrays import load_arrays, pack_arrays
from jetray.storage.directory import STAGES_DIRECTORY, Directory, compute_digest
from jetray.storage.run_index import RUN_INDEX_FILE, StageRole
from jetray.storage.stage import Stage
from jetray.workflows.study.analysis import Analysis
from jetray.workflows.study.held_out_jets import HeldOutJets
from jetray.workflows.study.tagger_scores import TaskScores

VERSION = 2
COMPARISON_VERSION = 3


def list_stored_taggers(run_directory: Directory) -> list[Stage]:
    names = run_directory.read_json(RUN_INDEX_FILE)["stages"].get(StageRole.TAGGERS, [])
    stages = (Stage(run_directory / STAGES_DIRECTORY / name) for name in names)
    return [stage for stage in stages if stage.is_finished]


def get_origin(tagger: Stage) -> Origin:
    """Return which test jets `tagger` scored. A stage of version 1 has only synthetic ones."""
    return cast(Origin, tagger.summary.get("origin", "synthetic"))


def store_tagger(
    run_directory: Directory,
    held_out: HeldOutJets,
    name: str,
    scores_by_signal: Mapping[str, TaskScores],
) -> Stage:
    summary = {
        "name": name,
        "origin": held_out.origin,
        "jets": held_out.key,
        "signals": list(scores_by_signal),
    }
    digests = [
        compute_digest(array.tobytes())
        for scores in scores_by_signal.values()
        for array in (scores.signal, scores.background)
    ]
    stage = Stage.from_inputs(run_directory, "tagger", VERSION, [summary, digests])
    records = []
    for signal, scores in scores_by_signal.items():
        content = pack_arrays(signal=scores.signal, background=scores.background)
        records.append(stage.write_artifact(f"{signal}.npz", content, jet_class=signal))
    stage.write_manifest(records, **summary)
    return stage


def measure_tagger(run_directory: Directory, held_out: HeldOutJets, tagger: Stage) -> Stage:
    """Return the finished stage that compares `tagger` with the reference, within the cuts."""
    config = held_out.config
    settings = [tagger.summary["name"], asdict(config.analysis)]
    inputs = [*tagger.list_artifacts(), *held_out.reference_stage.list_artifacts()]
    stage = Stage.from_inputs(run_directory, "comparison", COMPARISON_VERSION, settings, inputs)
    if stage.is_finished:
        return stage
    analysis = Analysis(config)
    compare_roc = _compare_with_classifier if held_out.origin == "source" else _compare_with_optimum
    records = []
    for artifact in tagger.list_artifacts():
        signal = artifact.metadata["jet_class"]
        task = signal, config.data.background
        signal_mask, background_mask = (
            analysis.cuts.compute_mask(held_out.list_reference_slices(name)) for name in task
        )
        scores = load_arrays(artifact)
        roc = Roc(scores["signal"][signal_mask], scores["background"][background_mask])
        content = {
            "results": compare_roc(analysis, held_out.reference_stage, task, roc),
            "curve": tagging.compute_rejection_curve(roc.compute_rejection),
        }
        records.append(stage.write_json_artifact(f"{signal}.json", content, jet_class=signal))
    stage.write_manifest(records, name=tagger.summary["name"], origin=held_out.origin)
    return stage


def _compare_with_optimum(
    analysis: Analysis, test_stage: Stage, task: tuple[str, str], roc: Roc
) -> TaggerCurve:
    optimum = analysis.cuts.load_llr_roc(test_stage, task)
    metrics = tagging.measure_task(optimum, roc, {}, analysis.working_points)
    # A tagger's score need not be a log-ratio, so its cross-entropy is meaningless.
    gap = {k: value for k, value in metrics["gap"].items() if not k.startswith("cross_entropy")}
    return cast(TaggerCurve, {**metrics["classifier"], "gap": gap})


def _compare_with_classifier(
    analysis: Analysis, logits_stage: Stage, task: tuple[str, str], roc: Roc
) -> TaggerCurve:
    points = analysis.working_points
    classifier = analysis.cuts.load_logit_roc(logits_stage, task)
    gap = tagging.compute_paired_gap(classifier, roc, points)
    return cast(TaggerCurve, {**tagging.summarise_roc(roc, points), "gap": gap})
