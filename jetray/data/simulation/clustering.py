"""The calls to FastJet: jets, soft-drop mass and N-subjettiness."""

import awkward as ak
import numpy as np

from jetray.data.clustering import build_cluster_sequence
from jetray.data.simulation.records import Floats, Integers

# Large enough to merge all constituents of a jet into one tree.
_RECLUSTERING_RADIUS = 10.0


def cluster_anti_kt(momentum: Floats, sizes: Integers, radius: float, min_pt: float) -> ak.Array:
    """Cluster events of `sizes` particles; return (events, jets, constituents) local indices."""
    return build_cluster_sequence(momentum.T, sizes, "antikt", radius).constituent_index(min_pt)


def compute_substructure(momentum: Floats, sizes: Integers, radius: float) -> tuple[Floats, Floats]:
    """Return the soft-drop mass (n,) and tau_1 to tau_4 (n, 4) of jets of `sizes` constituents.

    Soft drop has beta = 0 and z_cut = 0.1. N-subjettiness is normalised, with beta = 1 and
    one-pass kT axes.
    """
    sequence = build_cluster_sequence(momentum.T, sizes, "cambridge", _RECLUSTERING_RADIUS)
    groomed = sequence.exclusive_jets_softdrop_grooming(beta=0.0, symmetry_cut=0.1, R0=radius)
    taus = sequence.njettiness(njets=[1, 2, 3, 4], beta=1.0, R0=radius)
    # Rounding can give a negative mass for a jet that is groomed to one massless particle.
    return np.maximum(ak.to_numpy(groomed["msoftdrop"]), 0.0), ak.to_numpy(taus)
