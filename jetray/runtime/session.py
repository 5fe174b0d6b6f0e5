"""A job's connection to Ray, which runs the tasks of its stages."""

import re
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from jetray.config import ResourcesConfig
from jetray.console import get_logger, show_progress
from jetray.data.files import SourceFile
from jetray.runtime.allocation import Allocation
from jetray.runtime.cluster import open_ray_session
from jetray.runtime.nodes import NodeMonitor
from jetray.runtime.preflight import DRIVER_MARKER_FILE, NodeCheck
from jetray.runtime.tasks import Committable, StageSpec, Task, list_uncommitted
from jetray.storage.directory import Directory, Json
from jetray.storage.stage import ArtifactRecord, Stage, get_commit_path

if TYPE_CHECKING:
    from jetray.runtime.actor_pool import ActorPool

logger = get_logger(__name__)

_SCRATCH_DIRECTORY = ".jetray-scratch"
_SCRATCH_ENTRY_PATTERN = re.compile(r"[0-9a-f]{32}")


class Session(ExitStack):
    """Runs tasks on Ray, which starts only when the first unfinished task needs it.

    Args:
        directory: The job's output directory.
        resources: The resources that the job requests.
        input_files: The files that every node must be able to read.
        include_dashboard: Ray Train needs Ray's dashboard, and other jobs start sooner without it.
    """

    def __init__(
        self,
        directory: Directory,
        resources: ResourcesConfig,
        input_files: Sequence[SourceFile] = (),
        include_dashboard: bool = True,
    ) -> None:
        super().__init__()
        self.directory = directory
        self.train_runs: list[Future[None]] = []  # the latest Ray Train runs
        self.warnings: dict[str, str] = {}  # those that `warn_once` has logged
        self._resources = resources
        self._input_files = input_files
        self._include_dashboard = include_dashboard
        self._extra_node_checks: list[Callable[[], None]] = []
        self._nodes: NodeMonitor | None = None
        self._actor_pool: ActorPool | None = None

    @classmethod
    def from_allocation(
        cls, directory: Directory, allocation: Allocation, check_node: Callable[[], None]
    ) -> Session:
        """Return a session limited to `allocation`, for a process that already runs on Ray."""
        session = cls(directory, allocation.requested)
        session._nodes = NodeMonitor(allocation.requested, check_node, fixed_allocation=allocation)
        session.callback(session.release_actors)
        return session

    def add_node_check(self, check: Callable[[], None]) -> None:
        """Make each node of a cluster call `check` before its first task. Call before `start`."""
        self._extra_node_checks.append(check)

    def start(self) -> NodeMonitor:
        """Start or join Ray and check its nodes, unless that is done. Returns the nodes."""
        if not self._nodes:
            _remove_scratch(self.directory)  # from a job that was killed
            marker_directory = self.directory / _SCRATCH_DIRECTORY / uuid.uuid4().hex
            marker_directory.write(DRIVER_MARKER_FILE, b"")
            self.callback(self._clean_up_scratch, marker_directory)
            ray_session = open_ray_session(self.directory, self._include_dashboard)
            is_external_cluster = self.enter_context(ray_session)
            self.callback(self.release_actors)
            create_check = partial(
                NodeCheck.from_driver,
                self.directory,
                marker_directory,
                self._input_files,
                self._extra_node_checks,
            )
            self._nodes = NodeMonitor.create_checked(
                self._resources, is_external_cluster, create_check
            )
        return self._nodes

    def create_scratch_config(self) -> Json:
        """Return the storage arguments of a Train or Tune `RunConfig`.

        A unique name keeps Ray from resuming an earlier run: only stages record what is finished.
        """
        return {"storage_path": (self.directory / _SCRATCH_DIRECTORY).uri, "name": uuid.uuid4().hex}

    def log_if_finished(self, stage: Stage, title: str) -> bool:
        """Return whether `stage` is finished, and if so log that under `title`."""
        if stage.is_finished:
            logger.info(f"✓ {title}: already done")
        return stage.is_finished

    def warn_once(self, messages_by_topic: Mapping[str, str]) -> None:
        """Log each message, unless this session has already logged one on its topic."""
        for topic, message in messages_by_topic.items():
            if topic not in self.warnings:
                self.warnings[topic] = message
                logger.warning(f"  {message}")

    def run_ranges[Range: Committable](
        self,
        title: str,
        stage: Stage,
        process_range: Callable[[Range], None],
        ranges: Sequence[Range],
    ) -> list[Json]:
        """Call `process_range` on Ray Data for each range that `stage` has not committed.

        `process_range` must commit the range. Returns the commits of all `ranges`.
        """
        if pending_ranges := list_uncommitted(stage, ranges):
            nodes = self.start()
            from jetray.runtime.data import run_read_tasks

            functions = [partial(_run_range, process_range, item) for item in pending_ranges]
            total_size = sum(item.size for item in pending_ranges)
            show_progress(title, total_size, run_read_tasks(functions, nodes))
        return _read_all_commits(stage, ranges)

    def run_stages(self, title: str, *specs: StageSpec) -> list[Stage]:
        """Run the uncommitted tasks of `specs` on the actor pool, and finish their stages."""
        unfinished_specs = list(
            {spec.stage.name: spec for spec in specs if not spec.stage.is_finished}.values()
        )
        if not unfinished_specs:
            logger.info(f"✓ {title}: already done")
        pending = [(spec, task) for spec in unfinished_specs for task in spec.list_pending_tasks()]
        if pending:
            allow_gpu = any(spec.allow_gpu for spec in unfinished_specs)
            allocation = self.start().get_allocation(allow_gpu)
            total_size = sum(task.size for _, task in pending)
            show_progress(title, total_size, self._run_tasks(pending, allocation), specs[0].unit)
        for spec in unfinished_specs:
            commits = _read_all_commits(spec.stage, spec.tasks)
            records = [record for commit in commits for record in commit["files"]]
            spec.stage.write_manifest(records, **spec.summary)
        return [spec.stage for spec in specs]

    def map_tasks[Result](
        self,
        tasks: Sequence[Callable[..., Result]],
        allocation: Allocation,
        create_state: Callable[[], object] | None = None,
    ) -> Iterator[Result]:
        """Run `tasks` on the actor pool, and yield their results in order of completion.

        The actors are reused until a call needs another fraction of a GPU. All calls on one session
        must pass the same `create_state`, which `ActorPool` describes.
        """
        nodes = self.start()
        from jetray.runtime.actor_pool import ActorPool

        if not self._actor_pool or self._actor_pool.gpus_per_actor != allocation.gpus_per_actor:
            self.release_actors()
            selector = nodes.get_label_selector(allocation.use_gpu)
            self._actor_pool = ActorPool(
                allocation.gpus_per_actor, nodes.check_node, create_state, selector
            )
        poll_nodes = partial(nodes.poll, allocation.use_gpu)
        return self._actor_pool.map_tasks(tasks, allocation.actor_count, poll_nodes)

    def release_actors(self) -> None:
        if self._actor_pool:
            self._actor_pool.close()
        self._actor_pool = None

    def _run_tasks(
        self, pending: Sequence[tuple[StageSpec, Task]], allocation: Allocation
    ) -> Iterator[int]:
        """Run and commit each task, log its warnings, and yield its size."""
        functions = [
            partial(_run_and_commit, index, spec.stage, task)
            for index, (spec, task) in enumerate(pending)
        ]
        for index, records in self.map_tasks(functions, allocation):
            spec, task = pending[index]
            if spec.list_warnings:
                for record in records:
                    self.warn_once(spec.list_warnings(record))
            yield task.size

    def _clean_up_scratch(self, marker_directory: Directory) -> None:
        with suppress(OSError):
            if marker_directory.list_names():  # otherwise another job has taken over
                _remove_scratch(self.directory)


def _remove_scratch(job_directory: Directory) -> None:
    """Remove the entries that sessions create, then the scratch directory if it is empty."""
    scratch_directory = job_directory / _SCRATCH_DIRECTORY
    for name in filter(_SCRATCH_ENTRY_PATTERN.fullmatch, scratch_directory.list_names()):
        scratch_directory.remove(name)
    if scratch_directory.is_local:
        with suppress(OSError):
            Path(scratch_directory.uri).rmdir()
    elif not scratch_directory.list_names():
        job_directory.remove(_SCRATCH_DIRECTORY)


def _read_all_commits(stage: Stage, tasks: Sequence[Committable]) -> list[Json]:
    """Return the commit of each task. Raises if one is missing."""
    if missing_tasks := list_uncommitted(stage, tasks):
        path = get_commit_path(min(task.name for task in missing_tasks))
        raise stage.directory.report_corruption(path, is_missing=True)
    return stage.read_commits(task.name for task in tasks)


def _run_range[Range: Committable](process_range: Callable[[Range], None], item: Range) -> int:
    process_range(item)
    return item.size


def _run_and_commit(index: int, stage: Stage, task: Task) -> tuple[int, list[ArtifactRecord]]:
    records = task.run()
    stage.commit_task(task.name, records)
    return index, records
