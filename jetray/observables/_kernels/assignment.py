"""The EMD to fixed axes of free weight: each particle moves to its nearest axis, or is dropped."""

from typing import NamedTuple

import numpy as np

from jetray.errors import JetrayError
from jetray.geometry.parallel import map_event_ranges
from jetray.geometry.solver.simd import compile_kernel
from jetray.observables._arrays import divide_where_positive
from jetray.observables._kernels.angles import compute_angle_power, compute_squared_angle, get_point
from jetray.ragged import Array

# A smaller θ² counts as 0: it is the rounding error of unwrapping φ, which a small β would magnify.
MIN_SQUARED_ANGLE = 1e-26


class AxisAssignment(NamedTuple):
    costs: Array  # for each event, Σ weight · min(R, θ)^β
    axes: Array  # (axes, 4): the weight assigned to each axis, and its three coordinates
    offsets: Array  # of each event in `axes`
    labels: Array  # each particle's row in `axes`, or −1 if it is dropped


def assign_to_axes(
    particles: Array,
    offsets: Array,
    axes: Array,
    axis_offsets: Array,
    beta: float,
    R: float,
    threads: int | None,
) -> AxisAssignment:
    """Assign each particle to the nearest axis of its event, if that is within `R`."""
    assignment = AxisAssignment(
        costs=np.zeros(len(offsets) - 1),
        axes=axes.copy(),
        offsets=axis_offsets,
        labels=np.full(len(particles), -1),
    )

    def assign_range(first_event: int, stop_event: int) -> None:
        _assign_events(*assignment, particles, offsets, first_event, stop_event, beta, R)

    map_event_ranges(assign_range, offsets, threads)
    return assignment


def normalise_costs(costs: Array, beta: float, R: float, totals: Array | None) -> Array:
    """Return `costs` with θ in units of `R`, divided by `totals` unless that is None."""
    with np.errstate(all="ignore"):
        values = validate_finite_costs(costs / np.float64(R) ** beta)
    return values if totals is None else divide_where_positive(values, totals, np.nan)


def validate_finite_costs(costs: Array) -> Array:
    is_finite = np.isfinite(costs)
    if not is_finite.all():
        raise JetrayError(f"Jet {is_finite.argmin()}: (θ / R)^β overflows.")
    return costs


@compile_kernel
def _assign_events(
    costs: Array,
    axes: Array,
    axis_offsets: Array,
    labels: Array,
    particles: Array,
    offsets: Array,
    first_event: int,
    stop_event: int,
    beta: float,
    R: float,
) -> None:
    for event in range(first_event, stop_event):
        start, stop = offsets[event], offsets[event + 1]
        first_axis = axis_offsets[event]
        event_axes = axes[first_axis : axis_offsets[event + 1]]
        costs[event] = assign_particles(
            particles[start:stop], event_axes, labels[start:stop], beta, R
        )
        for i in range(start, stop):
            labels[i] += first_axis * (labels[i] >= 0)


@compile_kernel
def assign_particles(particles: Array, axes: Array, labels: Array, beta: float, R: float) -> float:
    """Fill in one event's `labels` and the weights of its `axes`, and return its cost."""
    cost = 0.0
    for k in range(len(axes)):
        axes[k, 0] = 0.0
    for i in range(len(particles)):
        label = -1
        min_squared = R * R
        for k in range(len(axes)):
            squared = compute_squared_angle(get_point(particles, i), get_point(axes, k))
            label = k if squared < min_squared else label
            min_squared = min(min_squared, squared)
        labels[i] = label
        cost += (
            particles[i, 0]
            * compute_angle_power(min_squared, beta)
            * (min_squared > MIN_SQUARED_ANGLE)
        )
        if label >= 0:
            axes[label, 0] += particles[i, 0]
    return cost
