"""The soft-drop mass and N-subjettiness that JetClass stores for each jet (arXiv:2202.03772)."""

import math
from typing import NamedTuple

import numpy as np

from jetray.jets import Jets, compute_pt_y_phi
from jetray.observables._kernels.declustering import compute_groomed_masses, compute_one_pass_tau
from jetray.observables._kernels.merging import MergeResult, merge_particles
from jetray.ragged import Array, iterate_row_blocks

MAX_AXIS_COUNT = 4
_JET_RADIUS = 0.8
_Z_CUT = 0.1
# The values of β at which the cheapest step of `merge_particles` is that of these algorithms.
_KT_BETA = 1.0
_CAMBRIDGE_BETA = math.inf
_BLOCK_SIZE = 2**16  # constituents


class Substructure(NamedTuple):
    soft_drop_mass: Array  # (jets,) in GeV
    tau: Array  # (MAX_AXIS_COUNT, jets) τ_1, τ_2, …


def compute_substructure(jets: Jets) -> Substructure:
    """Return the observables of `jets`, whose constituents must have a finite, non-zero pT.

    Soft drop (arXiv:1402.2657) has β = 0 and z_cut = 0.1, on the Cambridge/Aachen tree.
    τ_N = Σ pT min_k ΔR_k / (0.8 Σ pT), where the N axes are the exclusive kT jets after one pass
    of minimisation (arXiv:1108.2701). It is 0 for a jet with at most N constituents.

    >>> jet = Jets.from_relative(np.array([50.0, 50]), np.array([0, 0.4]), np.zeros(2),
    ...                          np.array([2]), np.zeros((2, 1)))
    >>> mass, tau = compute_substructure(jet)
    >>> mass.round(1).tolist(), tau.round(6).tolist()
    ([20.1], [[0.25], [0.0], [0.0], [0.0]])
    """
    masses = np.zeros(len(jets))
    tau = np.zeros((len(jets), MAX_AXIS_COUNT))
    for start, stop in iterate_row_blocks(jets.offsets, _BLOCK_SIZE):
        block = jets[start:stop]
        particles = np.zeros((block.p4.shape[1], 4))
        particles[:, :3] = compute_pt_y_phi(block.p4)
        tree = _recluster_jets(block, particles, _CAMBRIDGE_BETA)
        compute_groomed_masses(tree.p4, tree.steps, block.offsets, _Z_CUT, masses[start:stop])
        tree = _recluster_jets(block, particles, _KT_BETA)
        compute_one_pass_tau(particles, tree.p4, tree.steps, block.offsets, tau[start:stop])
    return Substructure(masses, tau.T / _JET_RADIUS)


def _recluster_jets(jets: Jets, particles: Array, beta: float) -> MergeResult:
    """Merge each jet into one particle in the E scheme."""
    p4 = jets.p4.astype(np.float64)
    return merge_particles(particles, jets.offsets, 1, beta, math.inf, 1, "E", p4)
