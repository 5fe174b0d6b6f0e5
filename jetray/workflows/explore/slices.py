"""Stages whose tasks each process one slice of a subsample's jets."""

from collections.abc import Callable
from functools import partial

import numpy as np

from jetray.ragged import Array
from jetray.runtime.tasks import Task
from jetray.storage.arrays import load_arrays
from jetray.storage.stage import ArtifactRecord, Stage


def build_slice_tasks(
    process_slice: Callable[[slice], list[ArtifactRecord]],
    jet_count: int,
    jets_per_task: int,
) -> list[Task]:
    """Return tasks that call `process_slice` with consecutive slices of `jet_count` jets."""
    tasks = []
    for start in range(0, jet_count, jets_per_task):
        stop = min(start + jets_per_task, jet_count)
        tasks.append(Task(str(start), stop - start, partial(process_slice, slice(start, stop))))
    return tasks


def load_concatenated_arrays(stage: Stage) -> dict[str, Array]:
    """Return the arrays in the artifacts of `stage` by name, concatenated in task order."""
    chunks = [load_arrays(artifact) for artifact in stage.list_artifacts()]
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
