"""Lazy imports of Pythia and FastJet, which are optional dependencies."""

import importlib
from types import ModuleType
from typing import NamedTuple

from jetray.errors import JetrayError


class OptionalFeature(NamedTuple):
    title: str
    packages: tuple[str, ...]


CLUSTERING = OptionalFeature("Clustering", ("fastjet",))
SIMULATION = OptionalFeature("Simulation", ("pythia8mc", "fastjet"))


def import_optional_module(module_name: str, feature: OptionalFeature) -> ModuleType:
    """Import a module, or raise an error with the command that installs `feature`'s packages."""
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        raise JetrayError(
            f"{feature.title} needs {module_name}. Run: pip install {' '.join(feature.packages)}"
        ) from error
