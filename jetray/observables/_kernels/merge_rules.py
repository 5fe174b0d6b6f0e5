"""The cost of merging two particles, and the particle that results.

The merge distance of particle i to particle j is the θ² by which i alone could move for the cost
of merging the two.
"""

import math

import numpy as np

from jetray.geometry.solver.simd import compile_inline
from jetray.observables._kernels.angles import (
    Point,
    compute_angle_power,
    compute_squared_angle,
    get_point,
    wrap_angle,
)
from jetray.ragged import Array

SCHEMES = ("closest", "wta", "E")
CLOSEST_SCHEME, WTA_SCHEME, E_SCHEME = range(len(SCHEMES))
MergeRule = tuple[float, float, int]  # β, R, and the index of the scheme in SCHEMES

_MAX_BETA = 1e12  # keeps weights as a tie-breaker at β = ∞, so that the softest is dropped first


@compile_inline
def compute_step_key(weight: float, merge_distance: float, beta: float) -> float:
    """Return a step's cost at R = 1, or for β > 1 its β-th root, which cannot overflow."""
    if beta <= 1:
        return weight * compute_angle_power(merge_distance, beta)
    if beta == 2:
        return math.sqrt(weight) * math.sqrt(merge_distance)
    return weight ** (1 / min(beta, _MAX_BETA)) * math.sqrt(merge_distance)


@compile_inline
def get_min_distance_ratio(beta: float) -> float:
    """Return a lower bound on the merge distance divided by θ²."""
    return 1.0 if beta <= 1 else 0.5 if beta <= 2 else 0.25


@compile_inline
def compute_merge_distance(particles: Array, i: int, j: int, beta: float, limit: float) -> float:
    """Return the merge distance of `i` to `j`, or a lower bound on it that is at least `limit`."""
    squared = compute_squared_angle(get_point(particles, i), get_point(particles, j))
    bound = squared * get_min_distance_ratio(beta)
    if beta <= 1 or beta == np.inf or bound >= limit:
        return bound
    weight_ratio = min(1.0, particles[i, 0] / particles[j, 0])
    if beta == 2:
        return squared / (1 + weight_ratio)
    return squared * (1 + weight_ratio ** (1 / (beta - 1))) ** (2 / beta - 2)


@compile_inline
def combine_particles(
    particles: Array, p4: Array, harder: int, softer: int, beta: float, scheme: int
) -> tuple[float, Point]:
    """Return the merged weight and position. The E scheme also updates `p4[harder]`."""
    weight = particles[harder, 0] + particles[softer, 0]
    y, phi, z = get_point(particles, harder)
    if scheme == CLOSEST_SCHEME:
        ratio = (particles[softer, 0] / particles[harder, 0]) ** (1 / (beta - 1))
        y += (particles[softer, 1] - y) * ratio / (1 + ratio)
        phi = wrap_angle(phi + wrap_angle(particles[softer, 2] - phi) * ratio / (1 + ratio))
    elif scheme == E_SCHEME:
        for k in range(4):
            p4[harder, k] += p4[softer, k]
        return convert_to_particle(p4, harder)
    return weight, (y, phi, z)


@compile_inline
def convert_to_particle(p4: Array, row: int) -> tuple[float, Point]:
    """Return the pT and the position on the cylinder of the four-vector `p4[row]`."""
    px, py, pz, energy = p4[row, 0], p4[row, 1], p4[row, 2], p4[row, 3]
    pt = max(math.sqrt(px * px + py * py), 1e-100)  # merged momenta may cancel
    y = math.asinh(pz / math.sqrt(max(energy * energy - pz * pz, pt * pt)))
    return pt, (y, math.atan2(py, px), 0.0)
