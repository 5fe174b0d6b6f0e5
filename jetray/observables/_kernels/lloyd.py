"""Lloyd's algorithm for the axes of one event, vectorised over its particles."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from jetray.geometry.solver.simd import (
    LANES,
    absolute,
    compile_inline,
    compile_kernel,
    load,
    maximum,
    minimum,
    reduce_add,
    splat,
    sqrt,
    store,
    where,
)
from jetray.observables._kernels.angles import (
    GroundMetric,
    Point,
    compute_angle_power,
    get_point,
    set_row,
    wrap_angle,
)
from jetray.observables._kernels.assignment import MIN_SQUARED_ANGLE
from jetray.observables._kernels.centre import find_centre
from jetray.observables._kernels.particle_arrays import ParticleArrays, compute_squared_angles
from jetray.ragged import Array
from jetray.seeds import hash_splitmix64

_MAX_ITERATIONS = 100
_CACHE_SIZE = 128  # entries in each of the two hash tables


class Workspace(NamedTuple):
    """Buffers for one event at a time. A group is the set of particles assigned to one axis."""

    arrays: ParticleArrays
    weights: Array
    labels: Array  # 0 for a particle that is dropped, else the index of its axis + 1
    removal_costs: Array  # the increase in each particle's cost if its axis is removed
    group_points: Array  # the particles of one group
    trial_axes: Array
    particle_hashes: Array  # pseudorandom numbers, whose sum over a group is the group's hash
    group_hashes: Array  # one for each axis
    centre_cache: Array  # hash table: rows of a group's hash and its centre
    visited_partitions: Array  # hash table: the hashes of partitions into groups

    @classmethod
    def allocate(cls, max_particle_count: int, axis_count: int) -> Self:
        size = max_particle_count + LANES
        weights, removal_costs = np.empty((2, size))
        return cls(
            arrays=ParticleArrays.allocate(max_particle_count),
            weights=weights,
            labels=np.empty(size, np.int64),
            removal_costs=removal_costs,
            group_points=np.empty((size, 4)),
            trial_axes=np.empty((axis_count, 4)),
            particle_hashes=hash_splitmix64(np.arange(size, dtype=np.uint64)) / 2**64,
            group_hashes=np.empty(axis_count),
            centre_cache=np.empty((_CACHE_SIZE, 4)),
            visited_partitions=np.empty(_CACHE_SIZE),
        )


@compile_inline
def clear_caches(workspace: Workspace) -> None:
    for slot in range(_CACHE_SIZE):
        workspace.centre_cache[slot, 0] = -1
        workspace.visited_partitions[slot] = -1


@compile_kernel
def refine_axes(
    particles: Array, axes: Array, workspace: Workspace, metric: GroundMetric, tolerance: float
) -> float:
    """Alternately assign the particles and move each axis to its group's centre. Return the cost.

    The iteration stops at a partition that was visited before, as its outcome is already known.
    """
    beta, _, is_spherical = metric
    centres = workspace.centre_cache
    cost = np.inf
    for _ in range(_MAX_ITERATIONS):
        previous_cost = cost
        cost = assign_labels(len(particles), axes, None, workspace, metric)
        partition_hash = _hash_groups(len(particles), axes, workspace)
        if (
            not cost < previous_cost
            or workspace.visited_partitions[_get_cache_slot(partition_hash)] == partition_hash
        ):
            break
        workspace.visited_partitions[_get_cache_slot(partition_hash)] = partition_hash
        for k in range(len(axes)):
            group_hash = workspace.group_hashes[k]
            if group_hash == 0:
                continue
            slot = _get_cache_slot(group_hash)
            if centres[slot, 0] != group_hash:
                member_count = _gather_group(
                    particles, workspace.labels, k + 1, axes[k, 2], workspace.group_points
                )
                group = workspace.group_points[:member_count]
                x, y, z = find_centre(group, get_point(axes, k), beta, is_spherical, tolerance)[1]
                set_row(centres, slot, group_hash, (x, wrap_angle(y), z))
            set_row(axes, k, 0.0, get_point(centres, slot))
    return cost


@compile_inline
def assign_labels(
    particle_count: int,
    axes: Array,
    candidate: Point | None,
    workspace: Workspace,
    metric: GroundMetric,
) -> float:
    """Fill in `workspace.labels`, and return the cost.

    A `candidate` is an additional axis with the label 0. With one, also fill in `removal_costs`.
    """
    beta, R, _ = metric
    arrays = workspace.arrays
    total_costs = splat(0.0)
    for block in range((particle_count + LANES - 1) // LANES):
        start = block * LANES
        nearest = splat(R * R)  # θ² to the nearest axis
        labels = splat(0)
        if candidate is not None:
            nearest = minimum(nearest, compute_squared_angles(arrays, block, candidate))
        second_nearest = nearest
        for k in range(len(axes)):
            squares = compute_squared_angles(arrays, block, get_point(axes, k))
            labels = where(_is_negative(squares - nearest, arrays), splat(k + 1), labels)
            nearest, second_nearest = (
                minimum(nearest, squares),
                minimum(second_nearest, maximum(nearest, squares)),
            )
        store(workspace.labels, start, labels)
        costs = load(workspace.weights, start) * _compute_angle_powers(nearest, beta, arrays)
        total_costs = total_costs + costs
        if candidate is not None:
            weights = load(workspace.weights, start)
            second_costs = weights * _compute_angle_powers(second_nearest, beta, arrays)
            store(workspace.removal_costs, start, second_costs - costs)
    return reduce_add(total_costs)


@compile_inline
def select_group(values: Any, workspace: Workspace, start: int, k: int) -> Any:
    """Return `values`, with 0 in the lanes of particles that are not assigned to axis `k`."""
    return where(load(workspace.labels, start) ^ splat(k + 1), splat(0.0), values)


@compile_inline
def _is_negative(values: Any, arrays: ParticleArrays) -> Any:
    """Return the sign bit of each lane."""
    store(arrays.scratch, 0, values)
    return load(arrays.scratch_bits, 0) & splat(-(2**63))


@compile_inline
def _compute_angle_powers(squares: Any, beta: float, arrays: ParticleArrays) -> Any:
    """Apply `compute_angle_power` to each lane."""
    if beta == 1:
        return sqrt(squares)
    if beta == 2:
        return squares
    store(arrays.scratch, 0, squares)
    for lane in range(LANES):
        power = compute_angle_power(arrays.scratch[lane], beta)
        arrays.scratch[lane] = power * (arrays.scratch[lane] > MIN_SQUARED_ANGLE)
    return load(arrays.scratch, 0)


@compile_inline
def _get_cache_slot(hash_value: float) -> int:
    return int(hash_value * 2**20) % _CACHE_SIZE


@compile_inline
def _hash_groups(particle_count: int, axes: Array, workspace: Workspace) -> float:
    """Fill in `group_hashes`, and return the hash of the partition.

    A group's hash also depends on which of its particles are unwrapped in φ about its axis.
    """
    partition_hash = 0.0
    for k in range(len(axes)):
        totals = splat(0.0)
        for start in range(0, particle_count, LANES):
            hashes = load(workspace.particle_hashes, start)
            delta_phi = load(workspace.arrays.phi, start) - splat(axes[k, 2])
            is_wrapped = _is_negative(splat(math.pi) - absolute(delta_phi), workspace.arrays)
            hashes = where(is_wrapped, hashes * hashes, hashes)
            totals = totals + select_group(hashes, workspace, start, k)
        workspace.group_hashes[k] = reduce_add(totals)
        partition_hash += math.sqrt(workspace.group_hashes[k])
    return partition_hash


@compile_inline
def _gather_group(particles: Array, labels: Array, label: int, phi: float, points: Array) -> int:
    """Copy a group to `points`, hardest first and unwrapped about `phi`, and return its size."""
    member_count = 0
    for i in range(len(particles) - 1, -1, -1):
        turns = (particles[i, 2] < phi - math.pi) - (particles[i, 2] > phi + math.pi)
        set_row(
            points,
            member_count,
            particles[i, 0],
            (particles[i, 1], particles[i, 2] + 2 * math.pi * turns, particles[i, 3]),
        )
        member_count += labels[i] == label  # branch-free: the row of a non-member is overwritten
    return member_count
