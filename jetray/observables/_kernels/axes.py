"""The closest event of n particles: the axes that minimise Σ weight · min(R, θ)^β.

Recombination reduces an event to a few particles, whose optimal axes are found exactly. Those axes
are refined on the full event, and then exchanged for other subjets while that lowers the cost.
Every step is infrared and collinear safe, which random initial axes would not be.
"""

import math

import numpy as np

from jetray.geometry.metric import SPHERE
from jetray.geometry.packing import PackedEvents
from jetray.geometry.parallel import map_event_ranges
from jetray.geometry.solver.simd import (
    LANES,
    compile_inline,
    compile_kernel,
    load,
    reduce_add,
    splat,
)
from jetray.observables._kernels.angles import GroundMetric, Point, get_point, set_row, wrap_angle
from jetray.observables._kernels.assignment import AxisAssignment, assign_to_axes
from jetray.observables._kernels.centre import COARSE_TOLERANCE, FINE_TOLERANCE
from jetray.observables._kernels.lloyd import (
    Workspace,
    assign_labels,
    clear_caches,
    refine_axes,
    select_group,
)
from jetray.observables._kernels.merging import reduce_particles
from jetray.observables._kernels.partitions import MAX_EXACT_PARTICLES, find_exact_axes
from jetray.ragged import Array, compute_offsets, sort_rows

_EXTRA_SUBJET_COUNT = 8  # candidates for an exchange, in addition to two for each axis
_MAX_COST_RATIO = 1.3  # an exchange is refined only if it raises the cost by less than this factor
_MIN_RELATIVE_GAIN = 1e-9  # an exchange is accepted only if it lowers the cost by this fraction


def find_closest_axes(
    events: PackedEvents, axis_count: int, beta: float, R: float, threads: int | None
) -> AxisAssignment:
    """Find the axes of each event, and assign its particles to them.

    In an event of at most `axis_count` particles, each particle is an axis. With an infinite `R`,
    no particle is dropped.
    """
    particles, offsets = events.particles, events.offsets
    axis_count = min(axis_count, len(particles) + 1)
    metric = beta, R, events.metric.space == SPHERE
    subjet_count = 2 * axis_count + _EXTRA_SUBJET_COUNT
    subjets, subjet_offsets = reduce_particles(particles, offsets, subjet_count, beta, R, threads)
    seed_count = max(axis_count, MAX_EXACT_PARTICLES)
    seeds, seed_offsets = reduce_particles(subjets, subjet_offsets, seed_count, beta, R, threads)
    seeds = np.ascontiguousarray(sort_rows(seeds.T, seeds[:, 0], seed_offsets).T)
    axis_offsets = compute_offsets(np.minimum(np.diff(offsets), axis_count))
    axes = np.empty((axis_offsets[-1], 4))

    def optimise_range(first_event: int, stop_event: int) -> None:
        event_range = slice(first_event, stop_event + 1)
        particle_counts = np.diff(offsets[event_range])
        is_final = particle_counts <= MAX_EXACT_PARTICLES
        find_exact_axes(
            seeds, seed_offsets[event_range], axes, axis_offsets[event_range], is_final, metric
        )
        _improve_axes(
            particles,
            offsets[event_range],
            subjets,
            subjet_offsets[event_range],
            axes,
            axis_offsets[event_range],
            metric,
            Workspace.allocate(particle_counts.max(), axis_count),
        )

    map_event_ranges(optimise_range, offsets, threads)
    return assign_to_axes(particles, offsets, axes, axis_offsets, beta, R, threads)


@compile_kernel
def _improve_axes(
    particles: Array,
    offsets: Array,
    subjets: Array,
    subjet_offsets: Array,
    axes: Array,
    axis_offsets: Array,
    metric: GroundMetric,
    workspace: Workspace,
) -> None:
    """Improve the axes of each event that is too large to have been solved exactly."""
    arrays = workspace.arrays
    for event in range(len(offsets) - 1):
        event_particles = particles[offsets[event] : offsets[event + 1]]
        event_axes = axes[axis_offsets[event] : axis_offsets[event + 1]]
        if len(event_particles) <= max(len(event_axes), MAX_EXACT_PARTICLES):
            continue
        for i in range(len(event_particles) + LANES):
            workspace.weights[i] = event_particles[i, 0] if i < len(event_particles) else 0.0
            point = get_point(event_particles, min(i, len(event_particles) - 1))
            arrays.y[i], arrays.phi[i], arrays.z[i] = point
        if len(event_axes) > 1 or not _is_convex(event_particles, event_axes, metric):
            event_subjets = subjets[subjet_offsets[event] : subjet_offsets[event + 1]]
            _search_exchanges(event_particles, event_subjets, event_axes, workspace, metric)
        clear_caches(workspace)
        refine_axes(event_particles, event_axes, workspace, metric, FINE_TOLERANCE)


@compile_inline
def _search_exchanges(
    particles: Array, subjets: Array, axes: Array, workspace: Workspace, metric: GroundMetric
) -> None:
    """Exchange axes for subjets, until none of `subjets` lowers the cost."""
    clear_caches(workspace)
    best_cost = refine_axes(particles, axes, workspace, metric, COARSE_TOLERANCE)
    trial_axes = workspace.trial_axes[: len(axes)]
    subjet_index = 0
    failure_count = 0
    while failure_count < len(subjets):
        subjet_index = (subjet_index + 1) % len(subjets)
        failure_count = failure_count + 1
        for k in range(len(axes)):
            set_row(trial_axes, k, 0.0, get_point(axes, k))
        candidate = get_point(subjets, subjet_index)
        cost = _exchange_axis(len(particles), trial_axes, candidate, workspace, metric)
        if cost < best_cost * _MAX_COST_RATIO:
            cost = refine_axes(particles, trial_axes, workspace, metric, COARSE_TOLERANCE)
            if cost < best_cost * (1 - _MIN_RELATIVE_GAIN):
                best_cost = cost
                failure_count = 0
                for k in range(len(axes)):
                    set_row(axes, k, 0.0, get_point(trial_axes, k))


@compile_inline
def _is_convex(particles: Array, axes: Array, metric: GroundMetric) -> bool:
    """Return whether the cost of a single axis has no minimum other than that near `axes[0]`."""
    beta, R, is_spherical = metric
    for i in range(len(particles)):
        if abs(wrap_angle(particles[i, 2] - axes[0, 2])) > math.pi / 2:
            return False
    return beta >= 1 and np.inf == R and not is_spherical


@compile_inline
def _exchange_axis(
    particle_count: int, axes: Array, candidate: Point, workspace: Workspace, metric: GroundMetric
) -> float:
    """Replace the axis with the lowest removal cost by `candidate`, and return the new cost."""
    cost = assign_labels(particle_count, axes, candidate, workspace, metric)
    for k in range(len(axes)):
        totals = splat(0.0)
        for start in range(0, particle_count, LANES):
            removal_costs = load(workspace.removal_costs, start)
            totals = totals + select_group(removal_costs, workspace, start, k)
        axes[k, 0] = reduce_add(totals)
    removed_index = 0
    for k in range(len(axes)):
        removed_index = k if axes[k, 0] < axes[removed_index, 0] else removed_index
    cost += axes[removed_index, 0]
    set_row(axes, removed_index, 0.0, candidate)
    return cost
