"""Observables from undoing the steps of `merge_particles`, which has merged each jet completely.

After the last step, a removed row of `p4` has the softer branch of its step, and the remaining row
has the jet. Subtracting the softer branch from the row that it was merged into undoes a step. The
functions do that in place.
"""

import math

import numpy as np

from jetray.geometry.solver.simd import compile_inline, compile_kernel
from jetray.observables._kernels.angles import wrap_angle
from jetray.observables._kernels.merge_rules import convert_to_particle
from jetray.ragged import Array

# The defaults of one-pass minimisation in FastJet's Nsubjettiness, which JetClass uses.
_ACCURACY = 1e-4  # the mean shift of the axes at convergence, and the softening of 1 / ΔR
_MAX_ITERATIONS = 1000


@compile_kernel
def compute_groomed_masses(
    p4: Array, steps: Array, offsets: Array, z_cut: float, masses: Array
) -> None:
    """Fill in each jet's mass after soft drop with β = 0. Empty jets are skipped."""
    for jet in range(len(masses)):
        start, stop = offsets[jet], offsets[jet + 1]
        if start == stop:
            continue
        root = start + steps[stop - 2, 1] if stop - start > 1 else start
        for step in range(stop - 2, start - 1, -1):
            softer = start + steps[step, 0]
            if start + steps[step, 1] != root:  # within a branch that has been dropped
                continue
            softer_pt = math.hypot(p4[softer, 0], p4[softer, 1])
            harder_pt = math.hypot(p4[root, 0] - p4[softer, 0], p4[root, 1] - p4[softer, 1])
            if softer_pt > z_cut * (softer_pt + harder_pt):
                break
            _subtract_row(p4, root, softer)
        squared_mass = p4[root, 3] ** 2 - p4[root, 0] ** 2 - p4[root, 1] ** 2 - p4[root, 2] ** 2
        masses[jet] = math.sqrt(max(squared_mass, 0))


def compute_one_pass_tau(
    particles: Array, p4: Array, steps: Array, offsets: Array, tau: Array
) -> None:
    """Fill in the (jets, N) `tau` with Σ pT min ΔR / Σ pT, for jets of more than N particles."""
    axes, sums = np.empty((2, tau.shape[1], 3))
    _compute_tau(particles, p4, steps, offsets, tau, axes, sums)


@compile_kernel
def _compute_tau(
    particles: Array, p4: Array, steps: Array, offsets: Array, tau: Array, axes: Array, sums: Array
) -> None:
    for jet in range(len(tau)):
        start, stop = offsets[jet], offsets[jet + 1]
        last_step = stop - 2
        for axis_count in range(1, min(tau.shape[1] + 1, stop - start)):
            if axis_count > 1:
                step = last_step - (axis_count - 2)
                _subtract_row(p4, start + steps[step, 1], start + steps[step, 0])
            for k in range(axis_count):  # the remaining row, and the rows of the undone steps
                row = steps[last_step, 1] if k == 0 else steps[last_step - (k - 1), 0]
                _, (axes[k, 0], axes[k, 1], _) = convert_to_particle(p4, start + row)
            for _iteration in range(_MAX_ITERATIONS):
                if _update_axes(particles[start:stop], axes[:axis_count], sums) <= _ACCURACY:
                    break
            tau[jet, axis_count - 1] = _compute_mean_angle(particles[start:stop], axes[:axis_count])


@compile_inline
def _subtract_row(p4: Array, row: int, subtracted_row: int) -> None:
    for k in range(4):
        p4[row, k] -= p4[subtracted_row, k]


@compile_inline
def _find_nearest_axis(axes: Array, y: float, phi: float) -> tuple[int, float]:
    """Return the index of the axis nearest to (y, φ), and its squared angle."""
    nearest, min_squared_angle = 0, np.inf
    for k in range(len(axes)):
        squared_angle = (y - axes[k, 0]) ** 2 + wrap_angle(phi - axes[k, 1]) ** 2
        if squared_angle < min_squared_angle:
            nearest, min_squared_angle = k, squared_angle
    return nearest, min_squared_angle


@compile_inline
def _update_axes(particles: Array, axes: Array, sums: Array) -> float:
    """Move each axis by one Weiszfeld step towards its particles, and return the mean shift."""
    for k in range(len(axes)):
        sums[k, 0] = sums[k, 1] = sums[k, 2] = 0
    for i in range(len(particles)):
        y, phi = particles[i, 1], particles[i, 2]
        k, squared_angle = _find_nearest_axis(axes, y, phi)
        weight = particles[i, 0] / math.sqrt(squared_angle + _ACCURACY**2)
        sums[k, 0] += weight * (y - axes[k, 0])
        sums[k, 1] += weight * wrap_angle(phi - axes[k, 1])
        sums[k, 2] += weight
    total_shift = 0.0
    for k in range(len(axes)):
        if sums[k, 2] > 0:
            dy, dphi = sums[k, 0] / sums[k, 2], sums[k, 1] / sums[k, 2]
            axes[k, 0] += dy
            axes[k, 1] = wrap_angle(axes[k, 1] + dphi)
            total_shift += math.sqrt(dy * dy + dphi * dphi)
    return total_shift / len(axes)


@compile_inline
def _compute_mean_angle(particles: Array, axes: Array) -> float:
    """Return the pT-weighted mean angle to the nearest axis."""
    cost = total_pt = 0.0
    for i in range(len(particles)):
        _, squared_angle = _find_nearest_axis(axes, particles[i, 1], particles[i, 2])
        cost += particles[i, 0] * math.sqrt(squared_angle)
        total_pt += particles[i, 0]
    return cost / total_pt
