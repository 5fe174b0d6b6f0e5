"""Starting Ray Train runs for a study's networks, and monitoring them from the driver."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from jetray.console import get_logger, open_progress_bar
from jetray.density.gpu.accelerated_paths import describe_fallbacks
from jetray.errors import JetrayError
from jetray.runtime.allocation import WorkerGroupConfig
from jetray.runtime.ray_compat import is_worker_startup_timeout
from jetray.runtime.session import Session
from jetray.storage.stage import COMMITS_DIRECTORY, MANIFEST_FILE
from jetray.workflows.study.training.specs import ERROR_FILE, TrainingSpec, TrainingStatus

if TYPE_CHECKING:
    import torch

logger = get_logger(__name__)

_NETWORK_COUNT_FILE = f"{COMMITS_DIRECTORY}/company.json"
_LOCAL_POLL_INTERVAL_SECONDS = 0.5
_REMOTE_POLL_INTERVAL_SECONDS = 2

type StatusCallback = Callable[[TrainingSpec, TrainingStatus], None]


def train_networks(
    session: Session,
    title: str,
    specs: Sequence[TrainingSpec],
    on_status: StatusCallback | None = None,
) -> None:
    """Train the unfinished networks. `on_status` also gets the final status of every network."""
    specs = list({spec.stage.name: spec for spec in specs}.values())

    def report_status(spec: TrainingSpec) -> int:
        status = spec.read_status()
        session.warn_once(describe_fallbacks(status.get("fallbacks", {})))
        if on_status:
            on_status(spec, status)
        return status["step"]

    wait(session.train_runs)  # after one network has failed, the others continue
    pending_specs = [spec for spec in specs if not spec.stage.is_finished]
    if pending_specs:
        session.release_actors()
        for spec in pending_specs:
            spec.stage.directory.remove(ERROR_FILE)
        pending_specs.sort(key=lambda spec: -spec.step_count)
        total_step_count = sum(spec.step_count for spec in pending_specs)
        with open_progress_bar(title, total_step_count, "steps") as update_progress:
            _schedule_train_runs(
                session,
                pending_specs,
                lambda: update_progress(sum(map(report_status, pending_specs))),
            )
    else:
        logger.info(f"✓ {title}: already done")
    for spec in specs:
        report_status(spec)


@dataclass(frozen=True)
class _TrainRun:
    specs: Sequence[TrainingSpec]
    future: Future[None]
    initial_step_count: int
    initial_lost_node_count: int


def _schedule_train_runs(
    session: Session, specs: Sequence[TrainingSpec], on_poll: Callable[[], None]
) -> None:
    """Start and restart Ray Train runs until every network is finished.

    On one machine all networks share a run, since each run takes seconds to start. On a cluster
    each network has a separate run, which starts when there is capacity, is unaffected when another
    loses a node, and releases its nodes when it ends.
    """
    nodes = session.start()
    network_count = _record_initial_network_count(specs)
    batch_size = specs[0].training_config.batch_size
    worker_groups = nodes.get_allocation().plan_worker_groups(network_count, batch_size)
    queue = deque([specs] if worker_groups.is_single_train_run else ([spec] for spec in specs))
    is_local = session.directory.is_local
    poll_interval = _LOCAL_POLL_INTERVAL_SECONDS if is_local else _REMOTE_POLL_INTERVAL_SECONDS
    runs: list[_TrainRun] = []
    while queue or runs:
        while queue and len(runs) < worker_groups.group_count:
            runs.append(_start_run(session, worker_groups, queue.popleft()))
        session.train_runs = [run.future for run in runs]
        ended_futures = wait(session.train_runs, poll_interval, FIRST_COMPLETED).done
        nodes.poll(worker_groups.use_gpu, worker_groups.world_size)
        with suppress(OSError):  # the workers continue while the driver cannot reach the storage
            _raise_worker_errors([spec for run in runs for spec in run.specs])
            on_poll()
        for run in [run for run in runs if run.future in ended_futures]:
            runs.remove(run)
            unfinished_specs = [
                spec for spec in run.specs if MANIFEST_FILE not in spec.stage.directory.list_names()
            ]
            if not unfinished_specs:
                continue
            _raise_unless_retryable(run, nodes.lost_node_count)
            queue.appendleft(unfinished_specs)
            with suppress(JetrayError):  # if no node remains, `nodes.poll` waits for one
                allocation = nodes.get_allocation()
                if not allocation.can_fit_worker_group(worker_groups):
                    worker_groups = allocation.plan_worker_groups(network_count, batch_size)


def _start_run(
    session: Session, worker_groups: WorkerGroupConfig, specs: Sequence[TrainingSpec]
) -> _TrainRun:
    from jetray.runtime.train import start_train_run

    nodes = session.start()
    initial_step_count = _count_completed_steps(specs)
    queues = _assign_queues(specs, worker_groups.group_count)
    future = start_train_run(
        partial(run_train_loop, queues),
        replace(worker_groups, group_count=len(queues)),
        nodes,
        session.create_scratch_config(),
    )
    return _TrainRun(specs, future, initial_step_count, nodes.lost_node_count)


def run_train_loop(queues: Sequence[Sequence[TrainingSpec]], device: torch.device) -> None:
    """Run on each worker. The import is deferred, so that the driver does not load torch."""
    from jetray.workflows.study.training.worker import train_queue

    train_queue(queues, device)


def _assign_queues(specs: Sequence[TrainingSpec], group_count: int) -> list[list[TrainingSpec]]:
    """Assign each network in turn to the process group with the fewest steps so far."""
    queues: list[list[TrainingSpec]] = [[] for _ in range(min(group_count, len(specs)))]
    for spec in specs:
        min(queues, key=lambda queue: sum(other.step_count for other in queue)).append(spec)
    return queues


def _count_completed_steps(specs: Sequence[TrainingSpec]) -> int:
    return sum(spec.read_status()["step"] for spec in specs)


def _raise_worker_errors(specs: Sequence[TrainingSpec]) -> None:
    for spec in specs:
        if spec.stage.directory.contains(ERROR_FILE):
            message = spec.stage.directory.read_json(ERROR_FILE)["problem"]
            raise JetrayError(f"While training the {spec.name}: {message}")


def _raise_unless_retryable(run: _TrainRun, lost_node_count: int) -> None:
    """Raise the error that ended `run` early, unless a new run may get further."""
    _raise_worker_errors(run.specs)
    is_retryable = (
        is_worker_startup_timeout(run.future.exception())
        or lost_node_count > run.initial_lost_node_count
        or _count_completed_steps(run.specs) > run.initial_step_count
    )
    if not is_retryable:
        run.future.result()
        directory = run.specs[0].stage.directory
        raise JetrayError(f"Training has ended, but {directory} is not finished.")


def _record_initial_network_count(specs: Sequence[TrainingSpec]) -> int:
    """Store and return how many networks were pending when these first started.

    A resumed job then plans the same world size, and so has the same rounding.
    """
    directories = [spec.stage.directory for spec in specs]
    stored_counts = [
        directory.read_json(_NETWORK_COUNT_FILE)["networks"]
        for directory in directories
        if directory.contains(_NETWORK_COUNT_FILE)
    ]
    network_count = max([len(specs), *stored_counts])
    for directory in directories:
        directory.write_json(_NETWORK_COUNT_FILE, {"networks": network_count})
    return network_count
