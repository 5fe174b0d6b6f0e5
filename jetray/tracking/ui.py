"""`jetray ui`: MLflow's pages for a run."""

import os
import sys
from pathlib import Path

from jetray.console import get_logger
from jetray.errors import JetrayError
from jetray.storage.directory import Directory, compute_key
from jetray.storage.local_state import get_state_directory
from jetray.storage.run_index import EXPLORE_INDEX_FILE, RUN_INDEX_FILE
from jetray.tracking.artifacts import relocate_artifacts
from jetray.tracking.environment import (
    DATABASE_FILE,
    format_sqlite_uri,
    get_configured_tracking_uri,
    get_database_path,
    prepare_environment,
)
from jetray.tracking.experiments import find_latest_experiment
from jetray.tracking.server import prepare_server, require_free_port

logger = get_logger(__name__)


def serve_ui(job_directory: Directory, port: int) -> None:
    """Replace this process with MLflow's server, unless the runs are on a server already."""
    configured_uri = get_configured_tracking_uri()
    if configured_uri and configured_uri.startswith(("http://", "https://")):
        logger.info(
            "MLFLOW_TRACKING_URI names a server, so the runs are there: open it in a browser."
        )
        return
    has_index = any(map(job_directory.contains, (RUN_INDEX_FILE, EXPLORE_INDEX_FILE)))
    if not configured_uri and not (has_index and get_database_path(job_directory).exists()):
        raise JetrayError(
            f"{job_directory} holds no tracked study. Give the directory of a study, sweep or "
            "exploration."
        )
    require_free_port(port)
    store_uri = configured_uri or _prepare_database(get_database_path(job_directory))
    prepare_environment()
    from mlflow import MlflowClient

    experiment_id = find_latest_experiment(MlflowClient(store_uri))
    os.execv(sys.executable, prepare_server(store_uri, port, experiment_id))


def _prepare_database(database_path: Path) -> str:
    """Return the URI of the database or, if it is read-only, of a relocated copy."""
    served_path = database_path
    if not (os.access(database_path, os.W_OK) and os.access(database_path.parent, os.W_OK)):
        copy_directory = get_state_directory() / "read-only-runs" / compute_key(str(database_path))
        Directory(copy_directory).write(DATABASE_FILE, database_path.read_bytes())
        served_path = copy_directory / DATABASE_FILE
        logger.info(
            f"{database_path} is read-only. Serving a copy, whose changes last until it stops."
        )
    relocate_artifacts(served_path, database_path)
    return format_sqlite_uri(served_path)
