"""Collider observables as Energy Mover's Distances to simpler events, for many jets at once."""

from jetray.observables.angularities import angularity
from jetray.observables.event_isotropy import isotropy
from jetray.observables.event_shapes import broadening, mass, spherocity, thrust
from jetray.observables.jettiness import n_jets, n_jettiness, n_subjettiness
from jetray.observables.lipschitz import additive, lipschitz_bound
from jetray.observables.pileup import pileup_density, subtract_pileup
from jetray.observables.recombination import merging_scale, recombine

__all__ = [
    "additive",
    "angularity",
    "broadening",
    "isotropy",
    "lipschitz_bound",
    "mass",
    "merging_scale",
    "n_jets",
    "n_jettiness",
    "n_subjettiness",
    "pileup_density",
    "recombine",
    "spherocity",
    "subtract_pileup",
    "thrust",
]
