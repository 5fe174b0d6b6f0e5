"""Running trials on Ray Tune. Each is a driver with its own allocation of the cluster."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from ray import tune

from jetray.errors import JetrayError
from jetray.runtime.allocation import Allocation
from jetray.runtime.errors import translate_ray_errors, unwrap_ray_error
from jetray.runtime.log_file import get_ray_log_path
from jetray.runtime.ray_compat import HEAD_NODE_RESOURCE
from jetray.runtime.session import Session
from jetray.storage.directory import Directory

MAX_FAILURES = 1  # of a trial's driver; Ray Train and the actors restart by themselves
POLL_INTERVAL_SECONDS = 3
# Drivers only wait, and take no CPU: any fraction would leave the last worker less than one. They
# stay on the head node, which is not preempted.
_DRIVER_RESOURCES = {"memory": 2.0**29, HEAD_NODE_RESOURCE: 0.001}

type TrialFunction = Callable[[Session], None]


def run_trials(
    session: Session,
    trial_functions: Sequence[TrialFunction],
    costs: Sequence[float],
    on_progress: Callable[[list[int]], None],
    on_trial_end: Callable[[int, str | None], None],
) -> None:
    """Run the trials in descending order of `costs`, so that no long one runs alone at the end.

    `on_progress` gets the indices of the running trials. `on_trial_end` gets a trial's index and,
    if it failed, its error message.
    """
    nodes = session.start()
    concurrency, allocations = nodes.get_allocation().split_among_trials(costs)
    session.release_actors()
    trainable = tune.with_parameters(
        _run_trial,
        directory=session.directory,
        trial_functions=trial_functions,
        allocations=allocations,
        check_node=nodes.check_node,
    )
    trial_order = sorted(range(len(trial_functions)), key=lambda index: -costs[index])
    tuner: Any = tune.Tuner(  # Ray's annotations describe its former API
        tune.with_resources(trainable, tune.PlacementGroupFactory([_DRIVER_RESOURCES])),
        param_space={"index": tune.grid_search(trial_order)},
        tune_config=tune.TuneConfig(max_concurrent_trials=concurrency),
        run_config=tune.RunConfig(
            **session.create_scratch_config(),
            failure_config=tune.FailureConfig(MAX_FAILURES),
            callbacks=[_ProgressCallback(session, on_progress, on_trial_end)],
            verbose=0,
        ),
    )
    tuner.fit()


def _run_trial(
    config: dict[str, int],
    directory: Directory,
    trial_functions: Sequence[TrialFunction],
    allocations: Sequence[Allocation],
    check_node: Callable[[], None],
) -> None:
    index = config["index"]
    session = Session.from_allocation(directory, allocations[index], check_node)
    error_message = ""
    try:
        with translate_ray_errors(get_ray_log_path(directory)), session:
            trial_functions[index](session)
    except JetrayError as error:  # reported, not raised: a retry would fail again
        error_message = str(error)
    tune.report({"error_message": error_message, "warnings": list(session.warnings.items())})


class _ProgressCallback(tune.Callback):
    def __init__(
        self,
        session: Session,
        on_progress: Callable[[list[int]], None],
        on_trial_end: Callable[[int, str | None], None],
    ) -> None:
        self._session = session
        self._on_progress = on_progress
        self._on_trial_end = on_trial_end
        self._log_path = get_ray_log_path(session.directory)
        self._next_poll_time = 0.0

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return tune.Callback, ()  # Tune pickles callbacks for `restore`, which jetray never calls

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        if time.monotonic() > self._next_poll_time:
            running_trials = (trial for trial in trials if trial.status == "RUNNING")
            self._on_progress([trial.config["index"] for trial in running_trials])
            self._next_poll_time = time.monotonic() + POLL_INTERVAL_SECONDS

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._session.warn_once(dict(trial.last_result["warnings"]))
        self._on_trial_end(trial.config["index"], trial.last_result["error_message"] or None)

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        error = trial.get_pickled_error() or RuntimeError("its process ended")
        self._on_trial_end(trial.config["index"], str(unwrap_ray_error(error, self._log_path)))
