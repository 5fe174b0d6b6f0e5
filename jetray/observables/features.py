"""The features by which a study compares two samples of jets."""

import math

import numpy as np

from jetray.jets import Jets, compute_pt_y_phi
from jetray.observables._arrays import divide_where_positive
from jetray.observables._kernels.assignment import assign_to_axes
from jetray.observables._kernels.merging import reduce_particles
from jetray.ragged import Array, sum_rows

_MAX_AXIS_COUNT = 3


def compute_tested_observables(jets: Jets) -> dict[str, Array]:
    """Return mass, multiplicity, pT, τ21 and τ32 by name. A ratio is 0 where it would be 0 / 0."""
    tau = compute_wta_subjettiness(jets)
    tau21, tau32 = divide_where_positive(tau[1:], tau[:-1])
    return {
        "mass": jets.mass,
        "multiplicity": jets.counts,
        "pt": jets.pt,
        "tau21": tau21,
        "tau32": tau32,
    }


def compute_shape_features(jets: Jets) -> Array:
    """Return (jets, 9): pT dispersion, 3 leading pT fractions, 4 angularities and planar flow."""
    pt, eta, phi = jets.relative()
    offsets, counts = jets.offsets, jets.counts
    pt_fractions = pt / np.repeat(sum_rows(pt, offsets), counts)

    def compute_mean(values: Array) -> Array:
        return sum_rows(pt_fractions * values, offsets)

    eta = eta - np.repeat(compute_mean(eta), counts)
    phi = phi - np.repeat(compute_mean(phi), counts)
    radii = np.hypot(eta, phi)
    dispersion = compute_mean(pt_fractions)
    leading_fractions = [pt_fractions[offsets[:-1] + np.minimum(i, counts - 1)] for i in range(3)]
    angularities = [compute_mean(radii**beta) for beta in (0.5, 1, 2, 3)]
    determinant = compute_mean(eta**2) * compute_mean(phi**2) - compute_mean(eta * phi) ** 2
    planar_flow = 4 * determinant / (compute_mean(radii**2) + 1e-9) ** 2
    return np.stack([dispersion, *leading_fractions, *angularities, planar_flow], axis=1)


def compute_wta_subjettiness(jets: Jets) -> Array:
    """Return τ_N = Σ pT min_k ΔR_k for N = 1, 2, 3, with the shape (3, jets).

    The axes are the exclusive kT jets with winner-take-all recombination.

    >>> jet = Jets.from_relative(np.array([9.0, 1]), np.array([0, 0.5]), np.zeros(2),
    ...                          np.array([2]), np.zeros((2, 1)))
    >>> compute_wta_subjettiness(jet).round(9).tolist()
    [[0.5], [0.0], [0.0]]
    """
    particles = np.pad(compute_pt_y_phi(jets.p4), ((0, 0), (0, 1)))
    axes, axis_offsets = particles, jets.offsets
    tau = np.zeros((_MAX_AXIS_COUNT, len(jets)))
    for axis_count in range(_MAX_AXIS_COUNT, 0, -1):
        axes, axis_offsets = reduce_particles(
            axes, axis_offsets, axis_count, beta=1.0, R=math.inf, threads=1
        )
        assignment = assign_to_axes(
            particles, jets.offsets, axes, axis_offsets, beta=1.0, R=math.inf, threads=1
        )
        tau[axis_count - 1] = assignment.costs
    return tau
