"""The progress of each trial of a sweep, as its stages show it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

from jetray.config.values import error_context
from jetray.data.files import SourceFile
from jetray.stats.scaling.results import TrialMeasurements
from jetray.storage.directory import Directory, compute_key
from jetray.storage.stage import Stage
from jetray.taggers.user_code import read_user_code
from jetray.workflows.study.cost_model import Cost, SourceSize, Workload
from jetray.workflows.study.graph import Spec, Step, StudyPlan, list_config_keys, resolve_steps
from jetray.workflows.study.sources import find_source_files
from jetray.workflows.study.training.pretrained import find_initial_weights
from jetray.workflows.study.training.specs import TrainingSpec
from jetray.workflows.sweep.grid import Sweep, Trial
from jetray.workflows.sweep.measures import list_measure_steps, read_measures

TRIAL_STARTUP_COST = Cost(core_seconds=30)  # of its driver, workers and actors


@dataclass
class TrialState:
    trial: Trial
    plan: StudyPlan
    error_message: str | None = None

    @property
    def name(self) -> str:
        return self.trial.name

    @cached_property
    def measure_steps(self) -> Sequence[Step[Any]]:
        return list_measure_steps(self.trial.measures)

    @cached_property
    def steps(self) -> list[Step[Any]]:
        """The measures and all their dependencies, in order of execution."""
        return resolve_steps(self.measure_steps)

    @property
    def is_finished(self) -> bool:
        return all(map(self.plan.is_finished, self.measure_steps))

    @property
    def is_pending(self) -> bool:
        return not (self.error_message or self.is_finished)

    def mark_ended(self, error_message: str | None) -> None:
        """Record that the trial will not run again in this job. It has failed unless finished."""
        if not self.is_finished:
            self.error_message = (
                error_message
                or f"It has ended, but its stages are not in {self.plan.run_directory}."
            )

    def compute_step_key(self, step: Step[Any]) -> str:
        """Return a key that is equal for trials that share `step`, even before it is ready."""
        truth_name = self.plan.truth_spec.stage.name if self.plan.truth_spec else None
        values = [self.trial.settings[key] for key in list_config_keys([step])]
        return compute_key([step.name, truth_name, values])

    def list_specs(self, step: Step[Any]) -> list[Spec]:
        """Return the specs of `step`, or none if the trial does not have it or it is not ready."""
        if any(step.name == other.name for other in self.steps) and self.plan.is_ready(step):
            return self.plan.list_specs(step)
        return []

    def list_training_specs(self, step: Step[Any]) -> list[TrainingSpec]:
        return [spec for spec in self.list_specs(step) if isinstance(spec, TrainingSpec)]

    def estimate_remaining_seconds(self, workload: Workload) -> float:
        """Return the time that the trial still needs on one core."""
        costs = (self.plan.estimate_remaining_cost(step, workload) for step in self.steps)
        return sum(costs, TRIAL_STARTUP_COST).core_seconds

    def list_finished_measures(self) -> list[Stage]:
        return self.plan.list_stages(*filter(self.plan.is_finished, self.measure_steps))

    def list_finished_stages(self) -> list[Stage]:
        return self.plan.list_stages(*filter(self.plan.is_finished, self.steps))

    def read_results(self) -> TrialMeasurements:
        """Return all that is measured so far."""
        return read_measures(self.list_finished_measures())


def plan_trials(sweep: Sweep, run_directory: Directory) -> list[TrialState]:
    files_by_source: dict[object, list[SourceFile]] = {}
    max_train_jets = max(trial.study.data.train_jets or 0 for trial in sweep.trials)
    read_code_once = cache(read_user_code)
    states = []
    for trial in sweep.trials:
        config = trial.study
        source = config.data.files, config.data.truth
        if source not in files_by_source:
            files_by_source[source] = find_source_files(config)
        # In a closure test, all trials take their jets from one sample of the largest size.
        truth_data = replace(config.data, train_jets=max_train_jets or None)
        truth_config = replace(config, seed=sweep.study.seed, data=truth_data)
        user_code = read_code_once(config.classifier.architecture)
        plan = StudyPlan(run_directory, config, files_by_source[source], truth_config, user_code)
        states.append(TrialState(trial, plan))
    _check_initial_weights(states)
    return states


def _check_initial_weights(trials: Iterable[TrialState]) -> None:
    """Raise, naming the trial, if its `density.init_from` does not suit its density."""
    for trial in trials:
        plan = trial.plan
        with error_context(f"In the trial {trial.name}"):
            find_initial_weights(plan.run_directory, plan.config, plan.config.data.classes)


def describe_shortfalls(
    sweep: Sweep, source_sizes: Iterable[tuple[TrialState, SourceSize]]
) -> list[str]:
    """Return a sentence if an axis requests more training jets than the source has."""
    if "data.train_jets" not in sweep.keys:
        return []
    insufficient_counts = []
    for state, source_size in source_sizes:
        min_count = min(counts["train"] for counts in source_size.jet_counts.values())
        if (state.trial.study.data.train_jets or 0) > min_count:
            insufficient_counts.append(min_count)
    if not insufficient_counts:
        return []
    return [
        f"data.train_jets is beyond the source in {len(insufficient_counts)} of "
        f"{len(sweep.trials)} trials: its smallest class has {min(insufficient_counts):,} "
        "training jets. Those trials use all there are."
    ]
