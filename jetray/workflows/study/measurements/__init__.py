"""The measurements of a study. Each module here defines one, as `MEASUREMENT`.

A new module needs no registration: studies, dry runs and reports all use `list_measurements`.
"""

import pkgutil
from functools import cache
from importlib import import_module

from jetray.workflows.study.graph import Measurement


@cache
def list_measurements() -> list[Measurement]:
    """Return every measurement, in the order of their phases."""
    modules = (import_module(f"{__name__}.{info.name}") for info in pkgutil.iter_modules(__path__))
    measurements = (module.MEASUREMENT for module in modules)
    return sorted(measurements, key=lambda measurement: measurement.step.phase.position)
