"""Selecting the MLflow experiment to log to, and the one to link to."""

import os
from itertools import count
from typing import TYPE_CHECKING

from jetray.console import get_logger

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

logger = get_logger(__name__)


def get_experiment_name() -> str:
    return os.environ.get("MLFLOW_EXPERIMENT_NAME") or "jetray"


def get_or_create_experiment(
    store: MlflowClient | SqlAlchemyStore, artifact_location: str | None = None
) -> str:
    """Return the id of the configured experiment or, if it is deleted, of its replacement.

    A deleted experiment keeps its name, so replacements are named `NAME (2)`, `NAME (3)`, etc.
    Restoring it instead would restore all of its runs, including those of other users.
    """
    configured_name = name = get_experiment_name()
    suffixes = count(2)
    while experiment := store.get_experiment_by_name(name):
        if experiment.lifecycle_stage == "active":
            return experiment.experiment_id
        name = f"{configured_name} ({next(suffixes)})"
    if name != configured_name:
        logger.info(
            f"The MLflow experiment '{configured_name}' is deleted. Logging to '{name}' instead."
        )
    return store.create_experiment(name, artifact_location)


def find_latest_experiment(store: MlflowClient | SqlAlchemyStore) -> str | None:
    """Return the id of the experiment with the most recently started active run, if any."""
    from mlflow.entities import ViewType

    experiment_ids = [experiment.experiment_id for experiment in store.search_experiments()]
    runs = store.search_runs(
        experiment_ids, "", ViewType.ACTIVE_ONLY, max_results=1, order_by=["start_time DESC"]
    )
    return runs[0].info.experiment_id if runs else None
