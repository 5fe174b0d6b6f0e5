"""The steps of a complete study."""

from typing import Any

from jetray.workflows.study.graph import Step, resolve_steps
from jetray.workflows.study.measurements import list_measurements


def list_study_steps() -> list[Step[Any]]:
    """Return the measurements' steps and all their dependencies, in order of execution."""
    return resolve_steps(measurement.step for measurement in list_measurements())
