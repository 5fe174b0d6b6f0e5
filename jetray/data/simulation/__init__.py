"""Jets in JetClass's format, from Pythia 8, a simple detector and FastJet."""

from jetray.data.simulation.chain import get_library_versions, require_integer, simulate_jets
from jetray.data.simulation.processes import PROCESSES, get_process

# Increment this if a seed's jets change, so that no directory mixes files of two versions.
VERSION = 1

__all__ = [
    "PROCESSES",
    "VERSION",
    "get_library_versions",
    "get_process",
    "require_integer",
    "simulate_jets",
]
