"""Synchronising MLflow with a job's output directory, which is the source of truth.

Each call sends only what MLflow lacks. A rerun therefore adds no duplicates, and sends what an
outage lost. A deleted run or experiment stays deleted, and a new one replaces it.
"""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Self

from jetray.console import get_logger
from jetray.errors import format_error
from jetray.storage.directory import Directory, compute_key
from jetray.storage.stage import Stage
from jetray.tracking.artifacts import KEY_TAG, get_artifact_location, relocate_artifacts
from jetray.tracking.environment import (
    get_configured_tracking_uri,
    get_database_path,
    get_tracking_uri,
    prepare_environment,
)
from jetray.tracking.experiments import get_or_create_experiment
from jetray.tracking.records import RunRecord, RunStatus, flatten_mapping
from jetray.tracking.sync_cache import SyncCache

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Experiment, RunInfo

logger = get_logger(__name__)

RETRY_DELAY_SECONDS = 300.0
_DIRECTORY_TAG = "jetray.folder"
_PARENT_TAG = "mlflow.parentRunId"
_MAX_PARAM_LENGTH = 6000  # MLflow's limit


class MlflowLogger:
    """Logs one top-level run and its children. An MLflow failure never ends the job."""

    def __init__(self, directory: Directory) -> None:
        prepare_environment()
        self.directory = directory
        self._database_path = None
        if not get_configured_tracking_uri():
            self._database_path = get_database_path(directory)
        self._sync_cache = SyncCache(self._database_path)
        self._latest_records: dict[str, RunRecord] = {}  # by cache key
        self._open_run_ids: set[str] = set()
        self._experiment_id: str | None = None
        self._root_run_id: str | None = None
        self._next_retry_time = 0.0

    def __enter__(self) -> Self:
        self._sync_cache.load()
        return self

    def __exit__(self, exception_type: type | None, *_: object) -> None:
        if self.is_unavailable:
            return
        is_interrupted = exception_type is KeyboardInterrupt
        with self._suppress_tracking_errors():
            self._terminate_open_runs(RunStatus.KILLED if is_interrupted else RunStatus.FAILED)
        if not (exception_type or self.is_unavailable):
            self._sync_cache.save()

    @property
    def is_unavailable(self) -> bool:
        """Whether a call has failed within the last `RETRY_DELAY_SECONDS`."""
        return time.monotonic() < self._next_retry_time

    @cached_property
    def client(self) -> MlflowClient:
        from mlflow import MlflowClient

        return MlflowClient(get_tracking_uri(self.directory))

    def sync(self, record: RunRecord) -> None:
        """Update a run, unless MLflow is unavailable or already has this state of it."""
        cache_key = _compute_cache_key(record)
        self._latest_records[cache_key] = record
        if self.is_unavailable:
            return
        with self._suppress_tracking_errors():
            state = _summarise_state(record)
            if not self._sync_cache.contains(cache_key, state):
                self._discard_deleted_ids()
                self._send_record(record)
                self._sync_cache.add(cache_key, state)

    def sync_all(self, *final_records: RunRecord) -> None:
        """Update every run of this job at its end, even if an earlier call has just failed."""
        self._next_retry_time = 0.0
        if not self._database_path:  # another user of the server may have deleted runs
            self._sync_cache.clear()
        records = self._latest_records | {
            _compute_cache_key(record): record for record in final_records
        }
        for record in records.values():
            self.sync(record)

    def _send_record(self, record: RunRecord) -> None:
        run_id = self._get_run_id(record)
        if record.is_immutable and run_id not in self._open_run_ids:
            return
        self._log_new_metrics(run_id, record)
        if record.report:
            self._attach_report(run_id, record.report)
        for name, value in record.tags.items():
            self.client.set_tag(run_id, name, value)
        is_ending = record.status is not RunStatus.RUNNING and run_id in self._open_run_ids
        # A trial that had finished can fail later, once it is given more measures.
        if is_ending or record.status is RunStatus.FAILED:
            self.client.set_terminated(run_id, record.status.value)
            self._open_run_ids.discard(run_id)

    def _get_run_id(self, record: RunRecord) -> str:
        """Return the id of the run of `record`. It and its parent are created if necessary."""
        if record.parent is None:
            if not self._root_run_id:
                self._root_run_id = self._open_run(self._find_root_key(record), record)
            return self._root_run_id
        parent_id = self._get_run_id(record.parent)
        if isinstance(record.identity, str):
            key = f"{parent_id}-{record.identity}"
        else:
            key = compute_key([parent_id, *record.identity])
        return self._open_run(key, record, parent_id)

    def _find_root_key(self, record: RunRecord) -> str:
        """Return the hash of the record's identity and the URI of the output directory.

        The directory's database may have the run under the URI from before a move.
        """
        identity = [record.identity] if isinstance(record.identity, str) else record.identity
        if self._database_path:
            query = f"tags.`{_PARENT_TAG}` IS NULL"
            for run in self.client.search_runs([self._get_experiment_id()], query):
                key = compute_key([run.data.tags.get(_DIRECTORY_TAG), *identity])
                if run.data.tags.get(KEY_TAG) == key:
                    return key
        return compute_key([self.directory.uri, *identity])

    def _open_run(self, key: str, record: RunRecord, parent_id: str | None = None) -> str:
        """Find or create the run tagged with `key`, and resume it unless it has finished."""
        from mlflow.entities import Param

        experiment_id = self._get_experiment_id()
        if matching_runs := self.client.search_runs([experiment_id], f"tags.`{KEY_TAG}` = '{key}'"):
            run = matching_runs[0]
        else:
            tags = {KEY_TAG: key, _DIRECTORY_TAG: self.directory.uri}
            if parent_id:
                tags[_PARENT_TAG] = parent_id
            run = self.client.create_run(experiment_id, tags=tags, run_name=record.name)
        run_id = run.info.run_id
        if not run.data.params:
            params = flatten_mapping(record.params)
            self.client.log_batch(
                run_id, params=[Param(name, _format_param(value)) for name, value in params]
            )
        if run.info.status != RunStatus.FINISHED:
            self.client.update_run(run_id, RunStatus.RUNNING.value)
            self._open_run_ids.add(run_id)
        return run_id

    def _get_experiment_id(self) -> str:
        if not self._experiment_id:
            client = self.client  # creates the database
            artifact_location = None
            if self._database_path:
                relocate_artifacts(self._database_path)
                artifact_location = get_artifact_location(self._database_path)
            self._experiment_id = get_or_create_experiment(client, artifact_location)
        return self._experiment_id

    def _log_new_metrics(self, run_id: str, record: RunRecord) -> None:
        """Log the curve points and metrics that the run lacks. MLflow would store repeats."""
        from mlflow.entities import Metric

        timestamp = int(1000 * time.time())
        metrics = []
        for name, points in record.curves.items():
            logged_steps = {point.step for point in self.client.get_metric_history(run_id, name)}
            metrics += [
                Metric(name, value, timestamp, step)
                for step, value in points
                if step not in logged_steps
            ]
        if record.metrics:
            logged_values = self.client.get_run(run_id).data.metrics
            metrics += [
                Metric(name, value, timestamp, 0)
                for name, value in record.metrics.items()
                if logged_values.get(name) != value
            ]
        if metrics:
            self.client.log_batch(run_id, metrics)

    def _attach_report(self, run_id: str, report: Stage) -> None:
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

        # The client caches locations by run id, which the copies of a run directory share.
        location = self.client.get_run(run_id).info.artifact_uri
        repository = get_artifact_repository(location, get_tracking_uri(self.directory))
        with tempfile.TemporaryDirectory() as staging_path:
            for artifact in report.list_artifacts():
                Directory(staging_path).write(artifact.name, artifact.read())
            repository.log_artifacts(staging_path)

    def _discard_deleted_ids(self) -> None:
        """If the experiment or the root run has been deleted, start again with new runs."""
        if self._experiment_id and not _is_active(self.client.get_experiment, self._experiment_id):
            self._experiment_id = None
        if self._root_run_id and not self._is_run_active(self._root_run_id):
            self._terminate_open_runs(RunStatus.KILLED)  # the children of the deleted run
            self._root_run_id = None
            self._sync_cache.clear()

    def _terminate_open_runs(self, status: RunStatus) -> None:
        for run_id in filter(self._is_run_active, self._open_run_ids):
            self.client.set_terminated(run_id, status.value)
        self._open_run_ids.clear()

    def _is_run_active(self, run_id: str) -> bool:
        return _is_active(lambda run_id: self.client.get_run(run_id).info, run_id)

    @contextmanager
    def _suppress_tracking_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._next_retry_time = time.monotonic() + RETRY_DELAY_SECONDS
            logger.warning(
                f"MLflow logging failed: {format_error(error)}. The job continues, and this job or "
                "the next sends the missing records."
            )


def _compute_cache_key(record: RunRecord) -> str:
    return compute_key([record.parent.identity if record.parent else None, record.identity])


def _summarise_state(record: RunRecord) -> object:
    """Return a JSON value that changes whenever the run needs an update."""
    curve_lengths = {name: len(points) for name, points in record.curves.items()}
    report_name = record.report.name if record.report else None
    return [record.status, curve_lengths, dict(record.metrics), dict(record.tags), report_name]


def _is_active(get_entity: Callable[[str], Experiment | RunInfo], entity_id: str) -> bool:
    """Return whether an experiment or run is neither deleted nor removed by `mlflow gc`."""
    from mlflow import MlflowException

    try:
        return get_entity(entity_id).lifecycle_stage == "active"
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return False


def _format_param(value: object) -> str:
    text = ", ".join(map(str, value)) if isinstance(value, tuple) else str(value)
    return text[:_MAX_PARAM_LENGTH]
