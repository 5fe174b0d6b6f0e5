"""`jetray sweep`: from source files to the sweep's report."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from jetray.console import get_logger, open_progress_bar
from jetray.errors import JetrayError
from jetray.runtime.errors import translate_ray_errors
from jetray.runtime.log_file import get_ray_log_path
from jetray.runtime.nodes import NodeTimeoutError
from jetray.runtime.session import Session
from jetray.stats.scaling.results import SweepResults, TrialStatus
from jetray.storage.directory import Directory
from jetray.workflows.job import Job, check_output_directory, claim_output_directory, open_job
from jetray.workflows.study.cost_model import Workload
from jetray.workflows.study.graph import Phase, Spec, run_specs
from jetray.workflows.study.run import log_jet_counts
from jetray.workflows.study.run_directory import RUN_OUTPUT
from jetray.workflows.study.source_steps import (
    TOKENS,
    UNBINNED_JETS,
    get_source_size,
    split_source_steps,
)
from jetray.workflows.sweep.grid import Sweep
from jetray.workflows.sweep.mlflow_runs import build_trial_record
from jetray.workflows.sweep.report import SWEEP_OUTPUT, get_sweep_path, publish_sweep
from jetray.workflows.sweep.trial import TrialState, describe_shortfalls, plan_trials
from jetray.workflows.sweep.user_modules import check_trial_modules

logger = get_logger(__name__)


def run_sweep(sweep: Sweep, run_directory: Directory) -> SweepResults:
    """Run each trial's stages that `run_directory` lacks. Returns the sweep's results.json.

    A trial that fails is reported there, and the others continue.
    """
    trials = plan_trials(sweep, run_directory)
    check_trial_modules(trials)
    files = list({file for trial in trials for file in trial.plan.files})
    report_directory = run_directory / get_sweep_path(sweep)
    check_output_directory(report_directory, SWEEP_OUTPUT)  # before `open_job` writes run.json
    with open_job(
        run_directory, RUN_OUTPUT, sweep.study.resources, files, trains_networks=True
    ) as job:
        claim_output_directory(report_directory, SWEEP_OUTPUT)
        for user_code in {trial.plan.user_code for trial in trials if trial.plan.user_code}:
            job.session.add_node_check(user_code.require_installed_packages)
        _run_source_steps(job.session, trials)
        usable_trials = (trial for trial in trials if not trial.error_message)
        notes = describe_shortfalls(sweep, ((t, get_source_size(t.plan)) for t in usable_trials))
        for note in notes:
            logger.warning(f"  {note}")
        if finished_count := sum(trial.is_finished for trial in trials):
            logger.info(f"✓ {finished_count} of {len(trials)} trials: already done")
        if any(trial.is_pending for trial in trials):
            job.session.start()  # an unusable cluster fails the sweep, not one trial
            _run_shared_stages(job.session, trials)
        if pending_trials := [trial for trial in trials if trial.is_pending]:
            _run_pending_trials(job, sweep, pending_trials)
        return publish_sweep(job, sweep, trials, notes)


def require_complete(results: SweepResults) -> None:
    trials = results["trials"]
    if failed_count := sum(trial["status"] == TrialStatus.FAILED for trial in trials):
        raise JetrayError(
            f"{failed_count} of {len(trials)} trials failed. Run the same command to retry only "
            "those."
        )


def _run_source_steps(session: Session, trials: Sequence[TrialState]) -> None:
    """Tokenise each distinct source once. Raises if that fails for every trial."""
    trials_by_source: dict[str, list[TrialState]] = defaultdict(list)
    for trial in trials:
        trials_by_source[trial.compute_step_key(TOKENS)].append(trial)
    for group in trials_by_source.values():
        trial = max(group, key=_needs_unbinned_jets)
        source_steps, _ = split_source_steps(trial.steps)
        with _record_trial_failure(session, group):
            trial.plan.run_steps(session, source_steps)
            log_jet_counts(trial.plan)
    if all(trial.error_message for trial in trials):
        raise JetrayError(trials[0].error_message)


def _needs_unbinned_jets(trial: TrialState) -> bool:
    return UNBINNED_JETS in trial.steps and UNBINNED_JETS.is_enabled(trial.plan.config)


def _run_shared_stages(session: Session, trials: Sequence[TrialState]) -> None:
    """Run each stage that several trials need, on the whole cluster.

    Trials then neither repeat a stage, nor hold resources while they wait for one. A shared
    network's curves are logged to MLflow with each trial that uses it.
    """
    for phase in Phase:
        pending = [(t, _find_pending_specs(t, phase)) for t in trials if t.is_pending]
        trial_counts = Counter(stage_name for _, specs in pending for stage_name in specs)
        shared_specs = {
            stage_name: spec
            for _, specs in pending
            for stage_name, spec in specs.items()
            if trial_counts[stage_name] > 1
        }
        title = f"{phase.value}, for several trials"
        with _record_trial_failure(session, []):
            run_specs(session, title, list(shared_specs.values()))
        # After a failure, running the stages one by one attributes it to the right trials.
        for stage_name, spec in shared_specs.items():
            if not spec.stage.is_finished:
                dependent_trials = [trial for trial, specs in pending if stage_name in specs]
                with _record_trial_failure(session, dependent_trials):
                    run_specs(session, title, [spec])


def _find_pending_specs(trial: TrialState, phase: Phase) -> dict[str, Spec]:
    """Return the trial's unfinished specs in `phase` that are ready to run, by stage name."""
    specs = (spec for step in trial.steps if step.phase is phase for spec in trial.list_specs(step))
    return {spec.stage.name: spec for spec in specs if not spec.stage.is_finished}


def _run_pending_trials(job: Job, sweep: Sweep, trials: Sequence[TrialState]) -> None:
    """Run the stages that belong to a single trial, on Ray Tune."""
    from jetray.runtime.tune import run_trials

    plans = [trial.plan for trial in trials]
    workloads = [Workload(plan.config, get_source_size(plan), plan.user_code) for plan in plans]
    initial_seconds = list(
        map(TrialState.estimate_remaining_seconds, trials, workloads, strict=True)
    )
    remaining_seconds = list(initial_seconds)

    def track_trial(trial: TrialState) -> None:
        with suppress(OSError, JetrayError):  # it is logged again when the sweep is published
            job.mlflow.sync(build_trial_record(sweep, trial))

    with open_progress_bar("Trials", len(trials), "trials") as update_progress:

        def on_progress(running_indices: list[int]) -> None:
            with suppress(OSError):  # the trials continue while the driver cannot read their stages
                for index in running_indices:
                    trial = trials[index]
                    remaining_seconds[index] = trial.estimate_remaining_seconds(workloads[index])
                    track_trial(trial)
            update_progress(len(trials) * (1 - sum(remaining_seconds) / sum(initial_seconds)))

        def on_trial_end(index: int, error_message: str | None) -> None:
            trial = trials[index]
            remaining_seconds[index] = 0
            trial.mark_ended(error_message)
            track_trial(trial)  # first, so that a trial that is reported is also in MLflow
            if trial.error_message:
                logger.warning(f"✗ {trial.name}: {trial.error_message}")
            else:
                logger.info(f"✓ {trial.name}")

        update_progress(0)
        functions = [partial(trial.plan.run_steps, steps=trial.steps) for trial in trials]
        run_trials(job.session, functions, initial_seconds, on_progress, on_trial_end)


@contextmanager
def _record_trial_failure(session: Session, trials: Sequence[TrialState]) -> Iterator[None]:
    """Turn an error in the block into the failure of `trials`, so that the others continue."""
    try:
        with translate_ray_errors(get_ray_log_path(session.directory)):
            yield
    except NodeTimeoutError:
        raise
    except JetrayError as error:
        session.release_actors()
        for trial in trials:
            trial.mark_ended(str(error))
