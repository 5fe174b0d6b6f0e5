"""Publishing an exploration: its report stage, its tables and its MLflow run."""

from collections.abc import Sequence
from functools import partial
from typing import cast

from jetray.config import to_yaml
from jetray.report.explore.results import ExploreResults
from jetray.storage.directory import encode_json
from jetray.storage.run_index import EXPLORE_INDEX_FILE
from jetray.storage.stage import Stage
from jetray.workflows.explore.mlflow_runs import build_exploration_record
from jetray.workflows.explore.results import FinishedExploration
from jetray.workflows.explore.tables import (
    JET_TABLE_FILE,
    MAP_TABLE_FILE,
    encode_map_table,
    write_jet_table,
)
from jetray.workflows.job import CONFIG_FILE, RESULTS_FILE, Job

VERSION = 4


def publish_exploration(
    job: Job, exploration: FinishedExploration, intermediate_stages: Sequence[Stage]
) -> ExploreResults:
    """Publish the report and the tables, and return the content of results.json.

    The index lists `intermediate_stages` too, although the report does not read them.
    """
    stage_names = [stage.name for stage in (*intermediate_stages, *exploration.stages)]
    settings = [to_yaml(exploration.config), stage_names]
    inputs = [artifact for stage in exploration.stages for artifact in stage.list_artifacts()]
    report = Stage.from_inputs(job.directory, "report", VERSION, settings, inputs)
    write_table = partial(
        write_jet_table, job.directory, exploration.scores, exploration.observables[0]
    )
    stored_results = job.publish_report(
        report,
        partial(_render_files, exploration),
        EXPLORE_INDEX_FILE,
        [*stage_names, report.name],
        streamed_outputs={JET_TABLE_FILE: write_table},
    )
    results = cast(ExploreResults, stored_results)
    job.mlflow.sync_all(
        build_exploration_record(job.directory, exploration.config, results, report)
    )
    return results


def _render_files(exploration: FinishedExploration) -> dict[str, bytes]:
    from jetray.report.explore.page import render_explore_report  # matplotlib is slow to import

    results = exploration.build_results()
    config_text = to_yaml(exploration.config)
    return render_explore_report(results, exploration.build_plot_data(), config_text) | {
        RESULTS_FILE: encode_json(results),
        CONFIG_FILE: config_text.encode(),
        MAP_TABLE_FILE: encode_map_table(
            exploration.map_jets, exploration.map_columns, exploration.scores.shards
        ),
    }
