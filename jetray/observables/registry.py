"""Observables with their standard settings, for callers that select one by name."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from jetray.jets import Jets
from jetray.observables._arrays import divide_where_positive
from jetray.observables.angularities import angularity
from jetray.observables.event_isotropy import isotropy
from jetray.observables.event_shapes import broadening, spherocity, thrust
from jetray.observables.jettiness import n_subjettiness
from jetray.ragged import Array


class Observable(NamedTuple):
    title: str  # an axis label, with the unit
    compute: Callable[[Jets], Array]


def _compute_tau_ratio(n: int, jets: Jets) -> Array:
    return divide_where_positive(n_subjettiness(jets, n), n_subjettiness(jets, n - 1))


OBSERVABLES_BY_NAME: dict[str, Observable] = {
    "mass": Observable("Mass [GeV]", lambda jets: jets.mass),
    "pt": Observable("pT [GeV]", lambda jets: jets.pt),
    "multiplicity": Observable("Constituents", lambda jets: jets.counts),
    "width": Observable("Width", partial(angularity, axis="jet", norm=True)),
    "tau21": Observable("τ21", partial(_compute_tau_ratio, 2)),
    "tau32": Observable("τ32", partial(_compute_tau_ratio, 3)),
    "thrust": Observable("Thrust", thrust),
    "transverse_thrust": Observable("Transverse thrust", partial(thrust, transverse=True)),
    "spherocity": Observable("Spherocity", spherocity),
    "transverse_spherocity": Observable(
        "Transverse spherocity", partial(spherocity, transverse=True)
    ),
    "broadening": Observable("Broadening", broadening),
    "isotropy": Observable("Isotropy on the sphere", isotropy),
    "ring_isotropy": Observable("Isotropy on the ring", partial(isotropy, geometry="ring")),
}
