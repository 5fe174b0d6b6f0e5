"""Generating events with Pythia, as flat arrays."""

from typing import Any

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from jetray.data.optional import SIMULATION, import_optional_module
from jetray.data.simulation.processes import Process
from jetray.data.simulation.records import Particles, Truth
from jetray.data.simulation.selection import JET_RADIUS
from jetray.errors import JetrayError

MAX_PYTHIA_SEED = 900_000_000

# Wider than the jet selection, since radiation and smearing move jets across its limits.
PT_HAT_RANGE = (400.0, 1300.0)
VETO_SCALE = 20.0
VETO_MIN_PT = 450.0
VETO_MAX_RAPIDITY = 2.1

_HARD_OUTGOING_STATUS = 23


class EventGenerator:
    """Proton collisions at 13 TeV with Pythia's default tune, underlying event included."""

    def __init__(self, process: Process, rng: np.random.Generator) -> None:
        pythia8 = import_optional_module("pythia8mc", SIMULATION)
        self._parent_pids = process.parent_pids
        self._pythia = pythia8.Pythia("", False)  # False: no banner
        for setting in (
            "Print:quiet = on",
            "Print:errors = off",
            "Check:event = off",
            "Beams:eCM = 13000",
            "Random:setSeed = on",
            f"Random:seed = {rng.integers(1, MAX_PYTHIA_SEED)}",
            f"PhaseSpace:pTHatMin = {PT_HAT_RANGE[0]}",
            f"PhaseSpace:pTHatMax = {PT_HAT_RANGE[1]}",
            "PhaseSpace:bias2Selection = on",
            f"PhaseSpace:bias2SelectionPow = {process.bias_power}",
            *process.settings,
        ):
            if not self._pythia.readString(setting):
                raise JetrayError(f"This version of Pythia does not accept {setting!r}.")
        self._veto = _create_veto_hook(pythia8)  # Pythia does not keep the Python object alive
        self._pythia.setUserHooksPtr(self._veto)
        if not self._pythia.init():
            raise JetrayError(f"Pythia could not initialise {process.settings[0]!r}.")

    def generate_events(self, event_count: int) -> tuple[Particles, Truth | None]:
        """Return the next events, numbered from 0. A process without parents has no truth."""
        record = self._pythia.nextBatch(event_count).prt
        if len(record) == 0:
            raise JetrayError(f"Pythia failed to generate any of {event_count} events.")
        sizes = ak.to_numpy(ak.num(record))
        event = np.repeat(np.arange(len(sizes)), sizes)
        entries = ak.flatten(record)
        pid = ak.to_numpy(entries["id"]).astype(np.int64)
        status = ak.to_numpy(entries["status"])

        stable_rows = np.flatnonzero(status > 0)
        species, species_index = np.unique(pid[stable_rows], return_inverse=True)
        charges = np.array([self._pythia.particleData.charge(int(code)) for code in species])
        particles = Particles(
            event=event[stable_rows],
            pid=pid[stable_rows],
            charge=charges[species_index],
            momentum=_gather_four_vectors(entries["p"], stable_rows),
            vertex=_gather_four_vectors(entries["vProd"], stable_rows)[:, :3],
        )
        if not self._parent_pids:
            return particles, None

        first_entry = np.cumsum(sizes) - sizes
        mother = ak.to_numpy(entries["mother1"]) + first_entry[event]
        parents, partons = _find_decays(pid, status, mother, self._parent_pids)
        parton_momentum = _gather_four_vectors(entries["p"], partons.ravel())
        truth = Truth(
            event=event[parents],
            pid=pid[parents],
            momentum=_gather_four_vectors(entries["p"], parents),
            parton_pid=pid[partons],
            parton_momentum=parton_momentum.reshape(*partons.shape, 4),
        )
        return particles, truth


def _gather_four_vectors(vectors: ak.Array, rows: NDArray[np.int64]) -> NDArray[np.float64]:
    """Gather rows of a Pythia four-vector column, where a missing vertex is the origin."""
    selected = vectors[rows]
    return np.stack(
        [ak.to_numpy(ak.fill_none(selected[axis], 0.0)) for axis in ("px", "py", "pz", "e")], axis=1
    )


def _find_decays(
    pid: NDArray[np.int64],
    status: NDArray[np.int32],
    mother: NDArray[np.int64],
    parent_pids: tuple[int, ...],
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the rows of the n parents at their decay, and of their (n, k) partons."""
    partons = np.flatnonzero(np.abs(status) == _HARD_OUTGOING_STATUS)
    is_parent = np.isin(np.abs(pid), parent_pids)
    if is_parent[partons].any():
        partons = partons[is_parent[partons]]
        return partons, partons[:, None]
    ancestors = mother[partons]
    while not is_parent[ancestors].all():  # copies of a W separate a top from its light quarks
        ancestors = np.where(is_parent[ancestors], ancestors, mother[ancestors])
    parents = np.unique(ancestors)
    return parents, partons[np.argsort(ancestors, kind="stable")].reshape(len(parents), -1)


def _create_veto_hook(pythia8: Any) -> Any:
    """Return a hook that vetoes events with no hard central jet when the shower is at VETO_SCALE.

    The soft evolution below that scale takes most of an event's generation time.
    """
    finder = pythia8.SlowJet(
        -1,  # power: anti-kT
        JET_RADIUS,
        VETO_MIN_PT,
        25.0,  # etaMax: no cut
        1,  # select: all particles
        2,  # massSet: true masses
        None,  # sjHookPtr: no hook
        False,  # useFJcore, which would print a banner
    )

    class EarlyVeto(pythia8.UserHooks):  # type: ignore[misc]
        def canVetoPT(self) -> bool:
            return True

        def scaleVetoPT(self) -> float:
            return VETO_SCALE

        def doVetoPT(self, _position: int, event: Any) -> bool:
            finder.analyze(event)
            return all(abs(finder.y(jet)) > VETO_MAX_RAPIDITY for jet in range(finder.sizeJet()))

    return EarlyVeto()
