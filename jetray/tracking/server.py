"""MLflow's server on loopback, and `jetray mlflow-server`, whose records outlive the machine."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import filelock

from jetray.console import get_logger
from jetray.errors import JetrayError
from jetray.storage.directory import Directory, compute_key
from jetray.storage.local_state import get_state_directory
from jetray.tracking.environment import format_sqlite_uri, prepare_environment
from jetray.tracking.experiments import find_latest_experiment, get_or_create_experiment
from jetray.tracking.snapshots import SnapshottedDatabase

logger = get_logger(__name__)

HOST = "127.0.0.1"  # the server has no authentication
_WORKFLOW_QUERY = "?workflowType=machine_learning"  # not the pages for language models
_PROXIED_ARTIFACT_ROOT = "mlflow-artifacts:/"  # the default of `mlflow server`
SAVE_INTERVAL_SECONDS = 2
_SHUTDOWN_TIMEOUT_SECONDS = 10


def require_free_port(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise JetrayError(f"Port {port} is not free; choose another with --port.") from error


def prepare_server(store_uri: str, port: int, experiment_id: str | None) -> list[str]:
    """Set this process's variables for MLflow's server, announce it, and return its command."""
    prepare_environment()
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    # MLflow's list of experiments drops `workflowType` from its links, so link to the runs.
    page = f"experiments/{experiment_id}/runs" if experiment_id else "experiments"
    logger.info(
        f"MLflow is starting at http://{HOST}:{port}/#/{page}{_WORKFLOW_QUERY} (Ctrl-C stops it)"
    )
    options = [
        "--backend-store-uri",
        store_uri,
        "--host",
        HOST,
        "--port",
        str(port),
        "--workers",
        "1",
    ]
    return [sys.executable, "-m", "mlflow", "server", *options]


def serve_and_save(directory: Directory, port: int) -> None:
    """Serve the records in `directory`, and keep them there, until SIGTERM or Ctrl-C."""
    require_free_port(port)
    _require_writable(directory)
    # SQLite needs a local disk, and `directory` may be on a network file system.
    local_directory = get_state_directory() / "mlflow" / compute_key(directory.uri)
    local_directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(local_directory / "lock").acquire(timeout=0)
    except filelock.Timeout:
        raise JetrayError(f"A server on this machine already serves {directory}.") from None
    with lock:
        database = SnapshottedDatabase(local_directory / "database", directory / "snapshots")
        database.restore()
        store_uri = format_sqlite_uri(database.path)
        command = prepare_server(store_uri, port, _select_experiment(store_uri))
        artifact_directory = directory / "artifacts"
        destination = artifact_directory.uri
        if directory.is_local:
            destination = Path(destination).as_uri()
        _supervise_server([*command, "--artifacts-destination", destination], database)
    logger.info(f"MLflow has stopped. Its records are in {directory}.")


def _select_experiment(store_uri: str) -> str:
    """Return the id of the experiment with the latest run, or else of the one that jobs log to."""
    prepare_environment()
    from mlflow import MlflowException
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    try:
        store = SqlAlchemyStore(store_uri, _PROXIED_ARTIFACT_ROOT)
        return find_latest_experiment(store) or get_or_create_experiment(store)
    except MlflowException as error:
        raise JetrayError(f"Cannot open {store_uri}: {error.message}") from error


def _require_writable(directory: Directory) -> None:
    if not (directory.is_local or directory.uri.startswith("s3://")):
        raise JetrayError(f"The directory must be a path or an s3:// URI, unlike {directory}.")
    if not (directory.is_local or find_spec("boto3")):
        raise JetrayError("MLflow needs boto3 for S3. Run: pip install boto3")
    try:
        directory.probe_write_access()
    except OSError as error:
        raise JetrayError(f"Cannot write to {directory}: {error}") from error


def _supervise_server(command: list[str], database: SnapshottedDatabase) -> None:
    stop_signals: list[int] = []
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda received, _: stop_signals.append(received))
    with _run_server(command) as server:
        has_save_failed = False
        while not stop_signals and server.poll() is None:
            time.sleep(SAVE_INTERVAL_SECONDS)
            try:
                database.save()
                has_save_failed = False
            except OSError as error:
                if not has_save_failed:
                    logger.warning(
                        f"Cannot save to {database.snapshot_directory}: {error}. Retrying."
                    )
                has_save_failed = True
    try:
        database.save()
    except OSError as error:
        raise JetrayError(
            f"Cannot save to {database.snapshot_directory}: {error}. The last changes are only in "
            f"{database.path}; start the server again on this machine to save them."
        ) from error
    if not stop_signals:
        raise JetrayError(f"MLflow's server ended with status {server.returncode}.")


@contextmanager
def _run_server(command: list[str]) -> Iterator[subprocess.Popen[bytes]]:
    """Run `command` in a process group that ends with the block, or with this process.

    After a SIGKILL, no server may keep accepting records that nothing saves, so a watchdog kills
    the group once its input closes. Linux's parent-death signal is unsuitable: it is sent for each
    thread of the parent, and repeated signals can deadlock MLflow's handler.
    """
    watchdog_command = ["sh", "-c", "read -r _; kill -KILL 0"]
    with subprocess.Popen(watchdog_command, stdin=subprocess.PIPE, process_group=0) as watchdog:
        server = subprocess.Popen(command, process_group=watchdog.pid)
        try:
            yield server
        finally:
            server.terminate()
            with suppress(subprocess.TimeoutExpired):
                server.wait(_SHUTDOWN_TIMEOUT_SECONDS)
    server.wait()
