"""The simulation chain: generator, detector, jet selection and ntuple."""

from importlib import metadata
from numbers import Integral

import awkward as ak
import numpy as np

from jetray.data.optional import SIMULATION, import_optional_module
from jetray.data.simulation.detector import simulate_detector
from jetray.data.simulation.generator import EventGenerator
from jetray.data.simulation.ntuple import build_ntuple
from jetray.data.simulation.processes import get_process
from jetray.data.simulation.selection import select_jets
from jetray.errors import JetrayError
from jetray.jet_classes import CLASSES

# Fixed, so that a longer run begins with the jets of a shorter one.
EVENTS_PER_BATCH = 100


def simulate_jets(class_name: str, jet_count: int, seed: int) -> ak.Array:
    """Simulate `jet_count` jets of one class. The same arguments give the same jets.

    Args:
        class_name: `qcd`, `top`, `w`, `z`, `hgg`, `quark` or `gluon`.
        jet_count: The number of jets.
        seed: Any non-negative integer.

    Returns:
        One record for each jet, with JetClass's 41 branches and `event_no`, which is the same for
        the jets of one event. Quark and gluon jets also have `label_Quark` and `label_Gluon`.

    Example:
        >>> len(simulate_jets("top", 10, seed=0))
        10
    """
    process = get_process(class_name)
    require_integer("The number of jets", jet_count, minimum=1)
    require_integer("The seed", seed, minimum=0)
    rng = np.random.default_rng([seed, *class_name.encode()])
    generator = EventGenerator(process, rng)
    # A random start among 2**62 numbers makes an overlap between two runs improbable.
    first_event_no = int(rng.integers(2**62))

    batches = []
    remaining_count = jet_count
    while remaining_count > 0:
        particles, truth = generator.generate_events(EVENTS_PER_BATCH)
        candidates = simulate_detector(particles, rng)
        jets = select_jets(candidates, truth)
        batch = build_ntuple(jets, candidates, truth, f"label_{CLASSES[class_name].label}")
        batch["event_no"] = first_event_no + jets.event
        batches.append(batch)
        first_event_no += EVENTS_PER_BATCH
        remaining_count -= len(batch)
    return ak.to_packed(ak.concatenate(batches)[:jet_count])


def get_library_versions() -> dict[str, str]:
    """Return the versions of the packages that determine the output, or raise if one is missing."""
    for package in SIMULATION.packages:
        import_optional_module(package, SIMULATION)
    return {package: metadata.version(package) for package in (*SIMULATION.packages, "numpy")}


def require_integer(description: str, value: object, minimum: int) -> None:
    """Raise unless `value` is an integer of at least `minimum`, naming it by `description`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise JetrayError(f"{description} must be an integer of at least {minimum}, not {value!r}.")
