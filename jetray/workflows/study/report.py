"""Publishing a study: its report stage, run.json and its MLflow run."""

from collections.abc import Sequence
from functools import partial
from typing import cast

from jetray.config import StudyConfig, to_yaml
from jetray.console import get_logger
from jetray.stats.results import StudyResults
from jetray.storage.directory import encode_json
from jetray.storage.run_index import RUN_INDEX_FILE, StageRole, StagesByRole
from jetray.storage.stage import Stage
from jetray.workflows.job import CONFIG_FILE, RESULTS_FILE, Job
from jetray.workflows.study.external_taggers import get_origin, measure_tagger
from jetray.workflows.study.held_out_jets import get_held_out_jets
from jetray.workflows.study.measurements import list_measurements
from jetray.workflows.study.mlflow_runs import add_study_results, build_study_record
from jetray.workflows.study.results import NETWORK_ROLES, gather_results
from jetray.workflows.study.sample_description import add_sample_descriptions
from jetray.workflows.study.size_messages import describe_unused_jets
from jetray.workflows.study.tokenization import describe_counts

logger = get_logger(__name__)

VERSION = 6


def publish_study(
    job: Job, config: StudyConfig, stages: StagesByRole, taggers: Sequence[Stage]
) -> StudyResults:
    """Publish the report of `stages` and the external `taggers`, and return its results."""
    stages = {role: list({s.name: s for s in group}.values()) for role, group in stages.items()}
    stages[StageRole.TAGGERS] = list(taggers)
    stages[StageRole.COMPARISONS] = _measure_taggers(job, config, stages)
    stage_names = {role: [stage.name for stage in group] for role, group in stages.items()}
    measurement_roles = [measurement.role for measurement in list_measurements()]
    inputs = [
        artifact
        for role in (*NETWORK_ROLES, *measurement_roles, StageRole.COMPARISONS)
        for stage in stages.get(role, [])
        for artifact in stage.list_artifacts()
    ]
    config_text = to_yaml(config)
    settings = {"config": config_text, "stages": stage_names}
    report = Stage.from_inputs(job.directory, "report", VERSION, settings, inputs)
    stored_results = job.publish_report(
        report,
        partial(_render_files, config, config_text, stages),
        RUN_INDEX_FILE,
        stage_names | {StageRole.REPORT: [report.name]},
    )
    results = cast(StudyResults, stored_results)
    study_record = build_study_record(job.directory, config, stages[StageRole.TOKENS][0])
    job.mlflow.sync_all(add_study_results(study_record, results, report))
    return results


def _measure_taggers(job: Job, config: StudyConfig, stages: StagesByRole) -> list[Stage]:
    """Return a comparison stage for each tagger that has scored this study's test jets."""
    held_out = get_held_out_jets(config, stages)
    comparisons = []
    stored_pairs, measured_pairs = set(), set()  # of a tagger's name and its origin
    for tagger in stages[StageRole.TAGGERS]:
        origin = get_origin(tagger)
        stored_pairs.add((tagger.summary["name"], origin))
        if tagger.summary["jets"] == held_out[origin].key:
            comparisons.append(measure_tagger(job.directory, held_out[origin], tagger))
            measured_pairs.add((tagger.summary["name"], origin))
    for name, origin in sorted(stored_pairs - measured_pairs):
        logger.warning(
            f"  The tagger {name} scored other {origin} test jets than these, so those scores are "
            "left out."
        )
    return comparisons


def _render_files(config: StudyConfig, config_text: str, stages: StagesByRole) -> dict[str, bytes]:
    from jetray.report.study.page import render_study_report  # matplotlib is slow to import

    results, plot_data = gather_results(config, stages)
    add_sample_descriptions(plot_data, config, stages)
    tokens_summary = stages[StageRole.TOKENS][0].summary
    notes = describe_counts(tokens_summary)
    notes += describe_unused_jets(config, tokens_summary["classes"])
    files = render_study_report(results, plot_data, config_text, notes)
    return files | {RESULTS_FILE: encode_json(results), CONFIG_FILE: config_text.encode()}
