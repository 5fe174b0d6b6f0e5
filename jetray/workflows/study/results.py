"""Gathering the measurements into results.json, and their curves for the report."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from jetray.config import StudyConfig
from jetray.stats.estimates import CONFIDENCE
from jetray.stats.failed_checks import list_failed_checks
from jetray.stats.gaps import compose_limit_gap
from jetray.stats.optimum_bounds import clip_optimum_intervals
from jetray.stats.plot_data import StudyPlotData
from jetray.stats.results import SOURCE_CURVE_SUFFIX, NetworkSummary, StudyResults
from jetray.stats.tagging import name_working_points
from jetray.stats.verdict import compute_verdict
from jetray.storage.directory import Json
from jetray.storage.run_index import StageRole, StagesByRole
from jetray.storage.stage import Stage
from jetray.workflows.study.measurements import list_measurements

NETWORK_ROLES = (StageRole.DENSITIES, StageRole.CLASSIFIERS, StageRole.CONTROL_NETWORKS)


def gather_results(config: StudyConfig, stages: StagesByRole) -> tuple[StudyResults, StudyPlotData]:
    """Return the content of results.json, and the data that only the figures need."""
    working_points = name_working_points(config.analysis.working_points)
    class_counts = stages[StageRole.TOKENS][0].summary["classes"]
    # One network may have two roles: `classifier` can also be the matched classifier.
    network_stages = list({s.name: s for role in NETWORK_ROLES for s in stages[role]}.values())
    results: Any = {
        "background": config.data.background,
        "confidence": CONFIDENCE,
        "analysis": asdict(config.analysis) | {"working_points": working_points},
    }
    plot_data: Any = {"histories": [stage.summary for stage in network_stages]}
    for measurement in list_measurements():
        # A run from an earlier version may lack a measurement.
        for stage in stages.get(measurement.role, []):
            fragment = measurement.collect_results(config, stage)
            results = merge_nested(results, fragment.results)
            plot_data = merge_nested(plot_data, fragment.plot_data)
    results["data"] = {name: class_counts[name] for name in config.data.classes}
    results["networks"] = list(map(_describe_network, network_stages))
    _add_verdicts(results)
    _add_external_taggers(results, plot_data, stages.get(StageRole.COMPARISONS, []))
    clip_optimum_intervals(results)
    for signal, task in results["tasks"].items():
        plot_data["tasks"][signal]["results"] = task
    return results, plot_data


def merge_nested(base: Json, update: Json) -> Json:
    """Return `base` with the values of `update`. Dictionaries in both are merged likewise.

    >>> merge_nested({"a": {"x": 1}, "b": 2}, {"a": {"y": 3}, "b": 4})
    {'a': {'x': 1, 'y': 3}, 'b': 4}
    """
    merged = dict(base)
    for key, value in update.items():
        is_nested = isinstance(base.get(key), dict) and isinstance(value, dict)
        merged[key] = merge_nested(base[key], value) if is_nested else value
    return merged


def _add_verdicts(results: StudyResults) -> None:
    controls = results["controls"]
    for signal, task in results["tasks"].items():
        class_names = signal, results["background"]
        null_controls = [controls["null"][name] for name in class_names]
        p_values = [
            test["corrected_p_value"]
            for name in class_names
            for test in controls["two_sample"][name]["tests"].values()
        ]
        task["verdict"] = compute_verdict(task, null_controls, p_values)
        task["verdict"]["failed_checks"] = list_failed_checks(results, signal)


def _add_external_taggers(
    results: StudyResults, plot_data: StudyPlotData, comparisons: Sequence[Stage]
) -> None:
    points = results["analysis"]["working_points"]
    for signal, task in results["tasks"].items():
        task["taggers"] = {}
        plot_data["tasks"][signal]["tagger_curves"] = {}
    for stage in comparisons:
        tagger_name = stage.summary["name"]
        for signal, content in stage.read_json_by_class().items():
            tagger = results["tasks"][signal]["taggers"].setdefault(tagger_name, {})
            curves = plot_data["tasks"][signal]["tagger_curves"]
            if stage.summary.get("origin") == "source":
                task, curve = results["tasks"][signal], content["results"]
                if "limit" in task:  # jetray 0.1.0 estimated none
                    curve["to_limit"] = compose_limit_gap(
                        task["limit"], task["classifier_on_source"], curve, curve["gap"], points
                    )
                tagger["on_source"] = curve
                curves[tagger_name + SOURCE_CURVE_SUFFIX] = content["curve"]
            else:
                tagger.update(content["results"])
                curves[tagger_name] = content["curve"]


def _describe_network(stage: Stage) -> NetworkSummary:
    summary = stage.summary
    return {
        "kind": stage.list_artifacts()[0].metadata["kind"],
        "classes": summary["network"]["classes"],
        "parameters": summary["parameters"],
        "jets": summary["jets"],
        "workers": summary["workers"],
        "precision": summary["precision"],
        "best": summary["best"],
    }
