"""The types of a study's step graph, and the plan that walks it.

A study, a sweep's trial and a dry run all use the same `Step` objects. `steps.py` and
`matched_steps.py` declare those that make jets, networks and scores, and `measurements/` those that
compute results from them.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

from jetray.config import StudyConfig
from jetray.config.keys import KEYS, is_in_sections
from jetray.data.files import SourceFile
from jetray.runtime.session import Session
from jetray.runtime.tasks import StageSpec
from jetray.storage.directory import Directory, Json
from jetray.storage.run_index import StagesByRole
from jetray.storage.stage import Stage
from jetray.taggers.user_code import UserCode, read_user_code
from jetray.workflows.study.cost_model import Cost, Workload
from jetray.workflows.study.sources import SourceScan, scan_sources
from jetray.workflows.study.training.driver import StatusCallback, train_networks
from jetray.workflows.study.training.specs import TrainingSpec
from jetray.workflows.study.truth import build_truth_stage


class Phase(Enum):
    """Groups of steps, in order of execution, with the titles of their progress bars.

    The steps of one phase run together, since each Ray Train run takes seconds to start. A step's
    dependencies must be in earlier phases.
    """

    BIN_EDGES = "Fitting bin edges"
    TOKENISING = "Tokenising"
    READING_UNBINNED = "Reading unbinned jets"
    TRAINING_DENSITIES = "Training the densities"
    SAMPLING = "Sampling"
    SCORING = "Scoring with the densities"
    SAMPLING_NULL = "Sampling the null control"
    SNAPSHOTS = "Following the checkpoints"
    TRAINING_CLASSIFIERS = "Training the classifiers"
    TAGGING = "Tagging"
    EVALUATING = "Evaluating"
    EMD = "Measuring EMDs"
    TWO_SAMPLE = "Testing synthetic against source jets"
    TRIAL_MEASURES = "Measuring"

    @property
    def position(self) -> int:
        return list(Phase).index(self)


@dataclass(frozen=True)
class DriverSpec:
    """A stage that a function on the driver computes, in one or more passes over the source."""

    stage: Stage
    run: Callable[[Session], object]  # returns at once if the stage is finished

    def get_completed_fraction(self) -> float:
        return 0


type Spec = StageSpec | TrainingSpec | DriverSpec


@dataclass(frozen=True)
class Step[Output]:
    """One node of the graph.

    Attributes:
        name: Identifies the step, also across processes.
        title: Its row in the table of `--dry-run`.
        phase: When it runs.
        build: Returns its `Output`: a `Spec`, a mapping of specs, or a list of named tuples of
            specs. It is called only when all `dependencies` are finished, since their digests go
            into its keys.
        dependencies: The steps whose output it reads.
        config_keys: The keys and sections that it reads, beyond those of its dependencies. A
            sweep's trials share the step if they agree on all of these.
        estimate_cost: Its cost from scratch. None if that is negligible.
        role: The key under which run.json lists its stages, if it does.
        is_enabled: Whether a config has this step. A disabled step has no stages.
    """

    name: str
    title: str
    phase: Phase
    build: Callable[[StudyPlan], Output]
    dependencies: tuple[Step[Any], ...] = ()
    config_keys: tuple[str, ...] = ()
    estimate_cost: Callable[[Workload], Cost] | None = None
    role: str | None = None
    is_enabled: Callable[[StudyConfig], bool] = lambda _: True
    declaration_index: int = field(default_factory=count().__next__, init=False)

    def __post_init__(self) -> None:
        for dependency in self.dependencies:
            if dependency.phase.position >= self.phase.position:
                raise ValueError(f"{self.name} must be in a later phase than {dependency.name}")


class ResultFragment(NamedTuple):
    """What one measurement adds to a study's output. Nested mappings are merged by key."""

    results: Json  # for results.json
    plot_data: Json  # for the figures only


@dataclass(frozen=True)
class Measurement:
    """A step of every study, and the function that reads its finished stage for the report."""

    step: Step[StageSpec]
    collect_results: Callable[[StudyConfig, Stage], ResultFragment]

    def __post_init__(self) -> None:
        if not self.step.role:  # `jetray compare` finds the stage in run.json
            raise ValueError(f"The measurement {self.step.name} needs a role")

    @property
    def role(self) -> str:
        return self.step.role or ""


def resolve_steps(goals: Iterable[Step[Any]]) -> list[Step[Any]]:
    """Return `goals` and all their dependencies, in order of execution."""
    steps_by_name: dict[str, Step[Any]] = {}
    stack = list(goals)
    while stack:
        step = stack.pop()
        if step.name not in steps_by_name:
            steps_by_name[step.name] = step
            stack += step.dependencies
    return sorted(
        steps_by_name.values(), key=lambda step: (step.phase.position, step.declaration_index)
    )


def list_config_keys(goals: Iterable[Step[Any]]) -> list[str]:
    """Return the config keys on which the outputs of `goals` depend."""
    sections = [section for step in resolve_steps(goals) for section in step.config_keys]
    return [key for key in KEYS if is_in_sections(key, *sections)]


class StudyPlan:
    """The stages of the steps for one config in one run directory, and how far each has come.

    Args:
        run_directory: Where the stages are.
        config: The study.
        files: Its source files. A closure test has none.
        truth_config: A closure test draws its source jets as for this config, if it is given, so
            that a sweep's trials can share them.
        user_code: The code of the config's architecture, if a sweep has read it already.
    """

    def __init__(
        self,
        run_directory: Directory,
        config: StudyConfig,
        files: Sequence[SourceFile],
        truth_config: StudyConfig | None = None,
        user_code: UserCode | None = None,
    ) -> None:
        self.run_directory = run_directory
        self.config = config
        self.files = files
        self.user_code = user_code or read_user_code(config.classifier.architecture)
        self.truth_spec = None
        if config.data.truth:
            self.truth_spec = build_truth_stage(run_directory, truth_config or config)
        self._outputs_by_step_name: dict[str, Any] = {}
        self._finished_step_names: set[str] = set()

    @cached_property
    def source_scan(self) -> SourceScan:
        """The contents of the source files. The first use opens every file."""
        data = self.config.data
        return scan_sources(self.files, sorted(data.classes), data.not_weights, self.config.read)

    def get_output[Output](self, step: Step[Output]) -> Output:
        """Return the result of `step.build`. The step must be enabled and ready."""
        if step.name not in self._outputs_by_step_name:
            self._outputs_by_step_name[step.name] = step.build(self)
        return self._outputs_by_step_name[step.name]

    def list_specs(self, step: Step[Any]) -> list[Spec]:
        """Return the specs of a ready step."""
        if not step.is_enabled(self.config):
            return []
        return list(_iterate_specs(self.get_output(step)))

    def list_stages(self, *steps: Step[Any]) -> list[Stage]:
        return [spec.stage for step in steps for spec in self.list_specs(step)]

    def get_stage[Output: (StageSpec, DriverSpec)](self, step: Step[Output]) -> Stage:
        return self.get_output(step).stage

    def group_stages_by_role(self, steps: Iterable[Step[Any]]) -> StagesByRole:
        """Return the stages as run.json lists them: within a role, in order of declaration."""
        stages_by_role: StagesByRole = {}
        for step in sorted(steps, key=lambda step: step.declaration_index):
            if step.role:
                stages_by_role.setdefault(step.role, []).extend(self.list_stages(step))
        return stages_by_role

    def is_ready(self, step: Step[Any]) -> bool:
        return all(map(self.is_finished, step.dependencies))

    def is_finished(self, step: Step[Any]) -> bool:
        if step.name in self._finished_step_names:
            return True
        if self.is_ready(step) and all(stage.is_finished for stage in self.list_stages(step)):
            self._finished_step_names.add(step.name)
        return step.name in self._finished_step_names

    def get_remaining_fraction(self, step: Step[Any]) -> float:
        if self.is_finished(step):
            return 0
        if not self.is_ready(step):
            return 1
        specs = self.list_specs(step)
        fractions = (1 if s.stage.is_finished else s.get_completed_fraction() for s in specs)
        return 1 - sum(fractions) / len(specs)

    def estimate_remaining_cost(self, step: Step[Any], workload: Workload) -> Cost:
        if not (step.estimate_cost and step.is_enabled(self.config)):
            return Cost()
        return step.estimate_cost(workload) * self.get_remaining_fraction(step)

    def run_steps(
        self, session: Session, steps: Sequence[Step[Any]], on_status: StatusCallback | None = None
    ) -> None:
        """Run the unfinished stages of `steps`, whose other dependencies must be finished."""
        for phase in Phase:
            specs = [
                spec for step in steps if step.phase is phase for spec in self.list_specs(step)
            ]
            run_specs(session, phase.value, specs, on_status)


def run_specs(
    session: Session, title: str, specs: Sequence[Spec], on_status: StatusCallback | None = None
) -> None:
    """Run each spec on its executor: the driver, Ray Train or the actor pool."""
    for spec in specs:
        if isinstance(spec, DriverSpec):
            spec.run(session)
    if training_specs := [spec for spec in specs if isinstance(spec, TrainingSpec)]:
        train_networks(session, title, training_specs, on_status)
    if stage_specs := [spec for spec in specs if isinstance(spec, StageSpec)]:
        session.run_stages(title, *stage_specs)


def _iterate_specs(output: Any) -> Iterator[Spec]:
    if isinstance(output, StageSpec | TrainingSpec | DriverSpec):
        yield output
    elif isinstance(output, Mapping):  # classes that share a network have the same spec
        yield from {spec.stage.name: spec for spec in output.values()}.values()
    else:
        for item in output:
            yield from _iterate_specs(item)
