"""An exploration in MLflow: one run for each report."""

from dataclasses import asdict

from jetray.config import ExploreConfig
from jetray.report.explore.results import ExploreResults
from jetray.report.explore.text import list_findings
from jetray.storage.directory import Directory
from jetray.storage.stage import Stage
from jetray.tracking.records import (
    DESCRIPTION_TAG,
    CurvePoint,
    RunRecord,
    RunStatus,
    flatten_metrics,
)


def build_exploration_record(
    output_directory: Directory, config: ExploreConfig, results: ExploreResults, report: Stage
) -> RunRecord:
    """Return the finished run. The dimension curve is three metrics, with one step per scale."""
    dimension = results["dimension"]["all"]
    curves = {
        f"dimension.{key}": [CurvePoint(step, value) for step, value in enumerate(dimension[key])]
        for key in ("scales", "dimensions", "errors")
    }
    metrics = {
        "sample": results["sample"],
        "medoids": results["medoids"],
        "jets": {**results["jets"], "classes": len(results["jets"]["classes"])},
        "mean": {f"anomaly_{moment['order']:g}": moment["mean"] for moment in results["anomaly"]},
    }
    return RunRecord(
        report.name,
        f"explore {output_directory.name}",
        asdict(config),
        status=RunStatus.FINISHED,
        curves=curves,
        metrics=flatten_metrics(metrics),
        tags={DESCRIPTION_TAG: "\n\n".join(list_findings(results))},
        report=report,
        is_immutable=True,
    )
