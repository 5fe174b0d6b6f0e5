"""The artifact locations in a run directory's MLflow database.

MLflow stores them as absolute URIs, and has no API that changes them after a move or a copy.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

from jetray.errors import JetrayError
from jetray.tracking.experiments import get_experiment_name

_ARTIFACT_DIRECTORY = "mlflow-artifacts"
KEY_TAG = "jetray.key"
_SELECT_STALE = f"""
    SELECT experiment_id FROM experiments
    WHERE artifact_location GLOB :pattern AND artifact_location != :location
    AND (name = :name OR experiment_id IN (
        SELECT experiment_id FROM runs JOIN tags USING (run_uuid) WHERE key = '{KEY_TAG}'
    ))
"""
_UPDATE_RUNS = f"""
    UPDATE runs SET artifact_uri = :location || '/' || run_uuid || '/artifacts'
    WHERE experiment_id IN ({_SELECT_STALE})
"""
_UPDATE_EXPERIMENTS = f"""
    UPDATE experiments SET artifact_location = :location WHERE experiment_id IN ({_SELECT_STALE})
"""


def get_artifact_location(database: Path) -> str:
    """Return the URI of the artifact directory beside `database`."""
    return database.with_name(_ARTIFACT_DIRECTORY).as_uri()


def relocate_artifacts(database: Path, original: Path | None = None) -> None:
    """Point jetray's experiments and their runs to the artifact directory beside `database`.

    If `database` is a copy, the artifacts are beside its `original`.
    """
    parameters = {
        "name": get_experiment_name(),
        "location": get_artifact_location(original or database),
        "pattern": f"file://*/{_ARTIFACT_DIRECTORY}",
    }
    try:
        with closing(sqlite3.connect(database)) as connection, connection:
            if connection.execute(_SELECT_STALE, parameters).fetchall():
                connection.execute(_UPDATE_RUNS, parameters)
                connection.execute(_UPDATE_EXPERIMENTS, parameters)
    except sqlite3.DatabaseError as error:
        raise JetrayError(
            f"Cannot use the MLflow database {original or database}: {error}."
        ) from error
