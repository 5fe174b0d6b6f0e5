"""Publishing a sweep: its report stage, the copies in sweeps/<name>, and its MLflow runs."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import cast

from jetray.config import to_yaml
from jetray.errors import JetrayError
from jetray.stats.scaling.results import SweepResults
from jetray.storage.directory import encode_json
from jetray.storage.stage import Stage
from jetray.workflows.job import CONFIG_FILE, RESULTS_FILE, Job, OutputSpec
from jetray.workflows.sweep.grid import Sweep
from jetray.workflows.sweep.loader import sweep_to_yaml
from jetray.workflows.sweep.mlflow_runs import build_finished_sweep_record, build_trial_record
from jetray.workflows.sweep.results import gather_sweep_results
from jetray.workflows.sweep.trial import TrialState

VERSION = 3
SWEEP_OUTPUT = OutputSpec(
    "jetray sweep",
    "sweep.json",
    required_keys={"stages": list},
    initial_record={"stages": [], "outputs": []},
)


def get_sweep_path(sweep: Sweep) -> str:
    """Return the directory of the sweep's report, relative to the run directory."""
    return f"sweeps/{sweep.name}"


def publish_sweep(
    job: Job, sweep: Sweep, trials: Sequence[TrialState], notes: Sequence[str]
) -> SweepResults:
    """Publish the report, with `notes` before its findings, and return its results."""
    trial_states = [
        (trial.error_message, [stage.name for stage in trial.list_finished_stages()])
        for trial in trials
    ]
    measure_stages = (stage for trial in trials for stage in trial.list_finished_measures())
    inputs = [artifact for stage in measure_stages for artifact in stage.list_artifacts()]
    settings = {"name": sweep.name, "config": sweep_to_yaml(sweep), "trials": trial_states}
    report = Stage.from_inputs(job.directory, "sweep-report", VERSION, settings, inputs)
    stage_names = {report.name}.union(*(names for _, names in trial_states))
    results = job.publish_report(
        report,
        partial(_render_files, sweep, trials, notes),
        SWEEP_OUTPUT.record_file,
        sorted(stage_names),
        subdirectory=get_sweep_path(sweep),
    )
    records = []
    for trial in trials:
        with suppress(OSError, JetrayError):  # a later job logs a trial that is unreadable now
            records.append(build_trial_record(sweep, trial))
    records.append(build_finished_sweep_record(sweep, trials, results["findings"], report))
    job.mlflow.sync_all(*records)
    return cast(SweepResults, results)


def _render_files(
    sweep: Sweep, trials: Sequence[TrialState], notes: Sequence[str]
) -> dict[str, bytes]:
    from jetray.report.sweep.page import render_sweep_report  # matplotlib is slow to import
    from jetray.report.sweep.rows import to_parquet
    from jetray.report.sweep.table import list_findings

    results = gather_sweep_results(sweep, trials)
    results["findings"] = [*notes, *list_findings(results)]
    config_text = sweep_to_yaml(sweep)
    return render_sweep_report(results, config_text) | {
        RESULTS_FILE: encode_json(results),
        "trials.parquet": to_parquet(results),
        CONFIG_FILE: config_text.encode(),
        **{f"trials/{trial.id}.yaml": to_yaml(trial.study).encode() for trial in sweep.trials},
    }
