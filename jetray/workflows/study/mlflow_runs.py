"""A study in MLflow: a parent run, and a child run for each network."""

from dataclasses import asdict, replace

from jetray.config import StudyConfig
from jetray.stats.results import StudyResults
from jetray.storage.directory import Directory
from jetray.storage.stage import Stage
from jetray.tracking.records import (
    DESCRIPTION_TAG,
    RunRecord,
    RunStatus,
    build_loss_curves,
    flatten_metrics,
)
from jetray.workflows.study.training.specs import TrainingSpec, TrainingStatus


def build_study_record(
    run_directory: Directory, config: StudyConfig, tokens_stage: Stage
) -> RunRecord:
    params = {key: value for key, value in asdict(config).items() if key != "resources"}
    return RunRecord([params, tokens_stage.name], run_directory.name, params)


def build_network_record(
    study_record: RunRecord, spec: TrainingSpec, status: TrainingStatus
) -> RunRecord:
    params = {
        "architecture": spec.model_config.architecture,
        "head": spec.model_config.head,
        "classes": spec.model_config.classes,
        "network": asdict(spec.model_config.transformer),
        "training": asdict(spec.training_config),
    }
    if spec.user_code:
        params["code_digest"] = spec.user_code.digest
    record = RunRecord(spec.stage.name, spec.name, params, parent=study_record)
    if not spec.stage.is_finished:
        return replace(record, curves=build_loss_curves(status["history"]))
    summary = spec.stage.summary
    return replace(
        record,
        status=RunStatus.FINISHED,
        curves=build_loss_curves(summary["history"]),
        metrics={"best_val_loss": summary["best"]["val_loss"], "parameters": summary["parameters"]},
    )


def add_study_results(study_record: RunRecord, results: StudyResults, report: Stage) -> RunRecord:
    """Return the record of the finished study."""
    verdicts = {signal: task["verdict"] for signal, task in results["tasks"].items()}
    tags = {f"{signal}.verdict": str(verdict["code"]) for signal, verdict in verdicts.items()}
    tags[DESCRIPTION_TAG] = "\n".join(
        f"- {signal}: {verdict['sentence']}" for signal, verdict in verdicts.items()
    )
    metrics = flatten_metrics(
        {**results["tasks"], **results["controls"], "entropy": results["entropy"]}
    )
    return replace(
        study_record, status=RunStatus.FINISHED, metrics=metrics, tags=tags, report=report
    )
