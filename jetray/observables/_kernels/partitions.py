"""The optimal axes of a small event, by branch and bound over the partitions of its particles."""

import math

import numba
import numpy as np

from jetray.geometry.solver.simd import compile_inline
from jetray.observables._kernels.angles import (
    GroundMetric,
    Point,
    compute_angle_power,
    get_point,
    set_row,
    wrap_angle,
)
from jetray.observables._kernels.assignment import assign_particles
from jetray.observables._kernels.centre import COARSE_TOLERANCE, FINE_TOLERANCE, find_centre
from jetray.ragged import Array

MAX_EXACT_PARTICLES = 8


@numba.njit(cache=True, nogil=True)
def find_exact_axes(
    particles: Array,
    offsets: Array,
    axes: Array,
    axis_offsets: Array,
    is_final: Array,
    metric: GroundMetric,
) -> None:
    """Fill in each event's rows of `axes`, at the fine tolerance where `is_final`.

    `particles` should be ordered hardest first, which prunes the search earliest.
    """
    subset_cache = np.empty((1 << MAX_EXACT_PARTICLES, 4))  # each subset's cost and centre
    points = np.empty((MAX_EXACT_PARTICLES, 4))
    stack = np.empty((3, MAX_EXACT_PARTICLES), np.int64)
    path_costs = np.empty(MAX_EXACT_PARTICLES)
    for event in range(len(offsets) - 1):
        event_particles = particles[offsets[event] : offsets[event + 1]]
        event_axes = axes[axis_offsets[event] : axis_offsets[event + 1]]
        for k in range(len(event_axes)):
            set_row(event_axes, k, 0.0, get_point(event_particles, k))
        if len(event_axes) < len(event_particles):
            tolerance = FINE_TOLERANCE if is_final[event] else COARSE_TOLERANCE
            _search_partitions(
                event_particles,
                event_axes,
                subset_cache,
                points,
                stack,
                path_costs,
                metric,
                tolerance,
            )


@compile_inline
def _search_partitions(
    particles: Array,
    axes: Array,
    subset_cache: Array,
    points: Array,
    stack: Array,
    path_costs: Array,
    metric: GroundMetric,
    tolerance: float,
) -> None:
    """Search depth first: particle `depth` is added to each of the n groups, and then dropped.

    The cost never decreases with depth, so a path is pruned once it exceeds the best cost.
    """
    beta, R, is_spherical = metric
    n = len(axes)
    labels = stack[0]  # each particle's group, or n if it is dropped
    group_counts = stack[1]  # the number of non-empty groups before each depth
    members = stack[2]  # each group's particles, as a bit mask
    best_cost = assign_particles(particles, axes, labels, beta, R)
    for subset in range(1 << len(particles)):
        subset_cache[subset, 0] = np.nan if subset else 0.0
    for k in range(n):
        members[k] = 0
    depth = 0
    labels[0] = -1
    group_counts[0] = 0
    path_costs[0] = 0.0
    while depth >= 0:
        k = labels[depth]
        if 0 <= k < n:
            members[k] ^= 1 << depth
        k = n if group_counts[depth] <= k < n else k + 1  # empty groups are interchangeable
        if k > n:
            depth -= 1
            continue
        labels[depth] = k
        if k == n:
            cost = path_costs[depth] + particles[depth, 0] * compute_angle_power(R * R, beta)
        else:
            previous_group_cost = subset_cache[members[k], 0]
            members[k] ^= 1 << depth
            if math.isnan(subset_cache[members[k], 0]):
                group_cost, axis = _solve_group(
                    particles, members[k], points, beta, is_spherical, tolerance
                )
                set_row(subset_cache, members[k], group_cost, axis)
            cost = path_costs[depth] + (subset_cache[members[k], 0] - previous_group_cost)
        if cost < best_cost and depth + 1 < len(particles):
            depth += 1
            labels[depth] = -1
            path_costs[depth] = cost
            group_counts[depth] = group_counts[depth - 1] + (k == group_counts[depth - 1] and k < n)
        elif cost < best_cost:
            best_cost = cost
            for k in range(n):
                if members[k]:
                    set_row(axes, k, 0.0, get_point(subset_cache, members[k]))


@compile_inline
def _solve_group(
    particles: Array, members: int, points: Array, beta: float, is_spherical: bool, tolerance: float
) -> tuple[float, Point]:
    """Return the minimum cost of the particles in the bit mask `members`, and their axis."""
    member_count = 0
    min_phi, max_phi = np.inf, -np.inf
    for i in range(len(particles)):
        if members >> i & 1:
            set_row(points, member_count, particles[i, 0], get_point(particles, i))
            points[member_count, 2] = points[0, 2] + wrap_angle(particles[i, 2] - points[0, 2])
            min_phi = min(min_phi, points[member_count, 2])
            max_phi = max(max_phi, points[member_count, 2])
            member_count += 1
    if member_count == 1:
        return 0.0, get_point(points, 0)
    # A group that spans at most π in φ has one minimum. A wider group is unwrapped from each of its
    # particles in turn. On the sphere, each particle is tried as the initial axis.
    is_wide = not is_spherical and max_phi - min_phi > math.pi
    best_cost, best_axis = np.inf, get_point(points, 0)
    for start in range(member_count if is_wide or is_spherical else 1):
        for i in range(member_count if is_wide else 0):
            points[start, 2] = wrap_angle(points[start, 2])
            delta_phi = wrap_angle(points[i, 2] - points[start, 2])
            points[i, 2] = points[start, 2] + delta_phi + 2 * math.pi * (delta_phi < 0)
        cost, axis = find_centre(
            points[:member_count], get_point(points, start), beta, is_spherical, tolerance
        )
        if cost < best_cost:
            best_cost, best_axis = cost, (axis[0], wrap_angle(axis[1]), axis[2])
    return best_cost, best_axis
