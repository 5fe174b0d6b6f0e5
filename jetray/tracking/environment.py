"""Where MLflow stores a job's runs, and the environment variables that it gets."""

import os
from pathlib import Path
from urllib.parse import quote

from jetray.storage.directory import Directory
from jetray.storage.local_state import get_local_directory

DATABASE_FILE = "mlflow.db"
SYNC_CACHE_FILE = ".mlflow-receipts"
_OFFLINE_ENVIRONMENT = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
_DEFAULT_ENVIRONMENT = {
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # An unreachable server would otherwise block each call for minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
}


def prepare_environment() -> None:
    """Turn off MLflow's telemetry and shorten its timeouts. Call it before importing MLflow."""
    os.environ.update(_DEFAULT_ENVIRONMENT | dict(os.environ) | _OFFLINE_ENVIRONMENT)


def get_configured_tracking_uri() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def get_tracking_uri(job_directory: Directory) -> str:
    """Return MLFLOW_TRACKING_URI, or else the URI of the job's database."""
    return get_configured_tracking_uri() or format_sqlite_uri(get_database_path(job_directory))


def get_database_path(job_directory: Directory) -> Path:
    return get_local_directory(job_directory) / DATABASE_FILE


def format_sqlite_uri(database_path: Path) -> str:
    return f"sqlite:///{quote(str(database_path))}"


def has_foreign_database(directory: Directory) -> bool:
    """Return whether a job in `directory` would log to a database that jetray did not create."""
    if not directory.is_local or get_configured_tracking_uri():
        return False
    return directory.contains(DATABASE_FILE) and not directory.contains(SYNC_CACHE_FILE)
