"""Compiled EMDs between packed events. NaN marks a pair that `solve_transport` must solve."""

import numba
import numpy as np

from jetray.geometry.metric import CostParameters, PackingOptions
from jetray.geometry.packing import pack_event
from jetray.geometry.solver.ground_cost import fill_costs
from jetray.geometry.solver.simd import compile_inline, compile_kernel
from jetray.geometry.solver.simplex import TOTAL_RESOLUTION, run_simplex
from jetray.geometry.solver.workspace import (
    MAX_NODES,
    compute_workspace_size,
    is_supported_shape,
    pad_to_lanes,
    partition_workspace,
)
from jetray.ragged import Array


@numba.njit(cache=True, nogil=True)
def needs_dummy_particle(total: float, other_total: float) -> bool:
    """Return whether `total` is below `other_total` by more than rounding."""
    return other_total - total > TOTAL_RESOLUTION * other_total


@compile_kernel
def compute_cost_floor(min_weight: float, max_cost: float, beta: float) -> float:
    """Return the EMD below which an absolute error is accepted in place of a relative one.

    It is the cost of moving the lightest particle by the largest distance. Nearly identical events
    thus stay in the compiled solver. A high β makes that cost far larger than a typical EMD.
    """
    return min_weight * max_cost if beta <= 2 else 0.0


@compile_kernel
def _solve_packed_pair(
    memory: Array,
    a: Array,
    total_a: float,
    b: Array,
    total_b: float,
    cost_parameters: CostParameters,
) -> float:
    """Return the EMD of the (particles, 4) events `a` and `b`, or NaN."""
    if not (len(a) and len(b)):
        return total_a + total_b
    if total_a == total_b and _is_same_event(a, b):
        return 0.0
    # The lighter event gets one more node, branch-free.
    n = len(a) + needs_dummy_particle(total_a, total_b)
    m = len(b) + needs_dummy_particle(total_b, total_a)
    if not is_supported_shape(n, m):
        return np.nan
    # A canonical order of the events makes the result bitwise symmetric.
    if n < m or (n == m and _is_ordered_before(a, b)):
        a, total_a, n, b, total_b, m = b, total_b, m, a, total_a, n
    workspace = partition_workspace(memory)
    stride = pad_to_lanes(m)
    space, R, beta = cost_parameters
    max_cost = fill_costs(workspace.costs, stride, a, b, workspace.scratch, space, R, beta)
    cost_floor = compute_cost_floor(min(a[0, 0], b[0, 0]), max_cost, beta)
    for i in range(len(a)):
        workspace.row_weights[i] = a[i, 0]
    for j in range(len(b)):
        workspace.column_weights[j] = b[j, 0]
    if n > len(a):
        workspace.costs[len(a) * stride : n * stride] = 1.0
    if m > len(b):
        workspace.costs[len(b) : n * stride : stride] = 1.0
    if n + m > len(a) + len(b):
        max_cost = max(max_cost, 1.0)
    return run_simplex(memory, n, m, max(total_a, total_b), max_cost, cost_floor)


@compile_inline
def _is_same_event(a: Array, b: Array) -> bool:
    return len(a) == len(b) and not _is_ordered_before(a, b) and not _is_ordered_before(b, a)


@compile_inline
def _is_ordered_before(a: Array, b: Array) -> bool:
    """Return whether `a` is lexicographically smaller than `b`."""
    for i in range(min(len(a), len(b))):
        for k in range(4):
            if a[i, k] != b[i, k]:
                return a[i, k] < b[i, k]
    return len(a) < len(b)


@numba.njit(cache=True, nogil=True)
def solve_table_pair(
    a: Array, b: Array, packing_options: PackingOptions, cost_parameters: CostParameters
) -> float:
    """Pack two (particles, columns) tables and return their EMD, which is NaN for invalid ones."""
    coordinate_count = packing_options[1]
    if len(a) + len(b) > 4 * MAX_NODES or min(a.shape[1], b.shape[1]) <= coordinate_count:
        return np.nan
    particles = np.empty((len(a) + len(b), 4))
    origins = np.empty(len(a) + len(b), np.int64)
    n, total_a = pack_event(a, particles, origins, packing_options)
    m, total_b = pack_event(b, particles[len(a) :], origins, packing_options)
    if n < 0 or m < 0 or n + m > MAX_NODES:
        return np.nan
    memory = np.empty(compute_workspace_size(n + 1, m + 1), np.int64)
    packed_a, packed_b = particles[:n], particles[len(a) : len(a) + m]
    return _solve_packed_pair(memory, packed_a, total_a, packed_b, total_b, cost_parameters)


@numba.njit(cache=True, nogil=True)
def solve_block(
    row_events: tuple[Array, Array, Array],
    rows: Array,
    column_events: tuple[Array, Array, Array],
    columns: Array,
    upper_only: bool,
    cost_parameters: CostParameters,
) -> Array:
    """Return the EMDs between the indices `rows` and `columns` of two (particles, offsets, totals).

    With `upper_only`, a pair is solved only if its row index is below its column index.
    """
    a, a_offsets, a_totals = row_events
    b, b_offsets, b_totals = column_events
    distances = np.zeros((len(rows), len(columns)))
    max_n, max_m = _count_max_nodes(a_offsets, rows), _count_max_nodes(b_offsets, columns)
    memory = np.empty(compute_workspace_size(max_n, max_m), np.int64)
    for row, i in enumerate(rows):
        row_event = a[a_offsets[i] : a_offsets[i + 1]]
        for column, j in enumerate(columns):
            if i < j or not upper_only:
                column_event = b[b_offsets[j] : b_offsets[j + 1]]
                distances[row, column] = _solve_packed_pair(
                    memory, row_event, a_totals[i], column_event, b_totals[j], cost_parameters
                )
    return distances


@compile_inline
def _count_max_nodes(offsets: Array, indices: Array) -> int:
    """Return the maximum node count of the events `indices`, with the dummy particle."""
    max_particle_count = 0
    for i in indices:
        max_particle_count = max(max_particle_count, offsets[i + 1] - offsets[i])
    return min(max_particle_count + 1, MAX_NODES)
