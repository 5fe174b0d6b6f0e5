"""The start of the simplex: integer costs, and a greedy plan guided by estimated potentials."""

from typing import Any

import numpy as np

from jetray.geometry.solver.simd import (
    LANES,
    ORDERED_MAX,
    ORDERED_MIN,
    compile_inline,
    extract_mask,
    load,
    narrow,
    ordered_minimum,
    reduce_ordered_min,
    round_to_int64,
    splat,
    store,
    where,
)
from jetray.geometry.solver.sinkhorn import SinkhornState, estimate_potentials
from jetray.geometry.solver.workspace import (
    COST_BIAS,
    COST_BOUND,
    NODE_STRIDE,
    Workspace,
    count_index_bits,
    pad_to_lanes,
)
from jetray.ragged import Array

_MIN_WARM_START_COLUMNS = 20  # with fewer, Sinkhorn takes longer than the pivots that it saves
_MIN_MARGINAL = 1e-7  # Sinkhorn needs positive marginals, even in the padding


@compile_inline
def set_penalties(
    workspace: Workspace,
    n: int,
    m: int,
    total: float,
    cost_scale: float,
    cost_bits: int,
    index_bits: int,
) -> None:
    """Store in `potentials` the penalty that `build_initial_plan` adds to each column's costs.

    The low bits of a penalty contain the index of its column.
    """
    for j in range(pad_to_lanes(m)):
        workspace.potentials[j] = ORDERED_MIN + j
    if m >= _MIN_WARM_START_COLUMNS:
        _estimate_column_potentials(workspace, n, m, total, cost_scale)
        for j in range(m):  # clipped, so that a saturated column costs more than any other
            penalty = 1.5 - workspace.scratch[j]
            penalty = min(penalty, 2.0) if penalty > 0 else 0.0  # also 0 for a NaN estimate
            workspace.potentials[j] += int(penalty * (1 << cost_bits)) << index_bits


@compile_inline
def _estimate_column_potentials(
    workspace: Workspace, n: int, m: int, total: float, cost_scale: float
) -> None:
    """Store the estimates in `scratch`. This overwrites `integer_costs` and `paths`."""
    padded_n, stride = pad_to_lanes(n), pad_to_lanes(m)
    matrices = workspace.integer_costs.view(np.float32)
    vectors = workspace.paths.view(np.float32)
    state = SinkhornState(
        costs=matrices,
        marginals=vectors,
        potentials=vectors[NODE_STRIDE:],
        kernel=matrices[padded_n * stride :],
        scalings=vectors[2 * NODE_STRIDE :],
        totals=vectors[3 * NODE_STRIDE :],
    )
    for row_start in range(0, n * stride, stride):
        for j in range(0, stride, LANES):
            costs = load(workspace.costs, row_start + j) * splat(cost_scale)
            masked_costs = where(_build_column_mask(j, m), costs, splat(0.0))
            store(state.costs, row_start + j, narrow(masked_costs))
    for offset in range(n * stride, padded_n * stride, LANES):
        store(state.costs, offset, narrow(splat(0.0)))
    _fill_marginals(state.marginals, workspace.row_weights, n, total)
    _fill_marginals(state.marginals[padded_n:], workspace.column_weights, m, total)
    estimate_potentials(state, padded_n, stride)
    for j in range(m):
        workspace.scratch[j] = state.potentials[padded_n + j]


@compile_inline
def _fill_marginals(marginals: Array, weights: Array, count: int, total: float) -> None:
    """Normalise `weights`. The last one is the remainder of `total`, as in `run_simplex`."""
    remaining = 1.0
    scale = 1 / total
    for i in range(count - 1):
        marginal = weights[i] * scale + _MIN_MARGINAL
        remaining = remaining - weights[i] * scale
        marginals[i] = marginal
    for i in range(count - 1, pad_to_lanes(count)):
        marginals[i] = max(remaining, 0) + _MIN_MARGINAL
        remaining = 0


@compile_inline
def _build_column_mask(j: int, m: int) -> Any:
    """Return which of the eight columns from `j` are not padding."""
    return extract_mask(255 if j + LANES <= m else (1 << (m & (LANES - 1))) - 1, 0)


@compile_inline
def quantise_costs(workspace: Workspace, n: int, m: int, scale: float, index_bits: int) -> None:
    """Fill `integer_costs`, with `index_bits` low bits of zero, and `COST_BOUND` as padding."""
    stride = pad_to_lanes(m)
    for row_start in range(0, n * stride, stride):
        for j in range(0, stride, LANES):
            scaled_costs = load(workspace.costs, row_start + j) * splat(scale)
            integer_costs = round_to_int64(scaled_costs) << splat(index_bits)
            masked_costs = where(_build_column_mask(j, m), integer_costs, splat(COST_BOUND))
            store(workspace.integer_costs, row_start + j, masked_costs)
    for offset in range(n * stride, pad_to_lanes(n) * stride, LANES):
        store(workspace.integer_costs, offset, splat(COST_BOUND))


@compile_inline
def build_initial_plan(
    workspace: Workspace, n: int, m: int, weight_unit: float, weight_shift: int, slot_bits: int
) -> None:
    """Assign each row's supply, in order, to the cheapest columns that are not saturated.

    Each edge exhausts its row or its column. Every node gets one extra unit, so that none is empty.
    Every row also gets a perturbation, which the last column absorbs, so that no set of rows can
    exactly saturate a set of columns.
    """
    stride = pad_to_lanes(m)
    total_units = 1 << (62 - weight_shift)
    perturbation = 1 << slot_bits

    # Rounding the cumulative weights gives both sides the same total.
    weight = 0.0
    previous_units = 0
    for j in range(m):
        weight += workspace.column_weights[j]
        units = min(int(weight / weight_unit), total_units) if j < m - 1 else total_units
        workspace.demands[j] = (units - previous_units + 1) << weight_shift
        previous_units = units
    workspace.demands[m - 1] += ((n - m) << weight_shift) + n * perturbation

    penalties = workspace.potentials
    weight = 0.0
    previous_units = 0
    slot = 0
    for i in range(n):
        weight += workspace.row_weights[i]
        units = min(int(weight / weight_unit), total_units) if i < n - 1 else total_units
        supply = ((units - previous_units + 1) << weight_shift) + perturbation
        previous_units = units
        while supply > 0:
            min_costs = splat(ORDERED_MAX)
            for offset in range(0, stride, LANES):
                costs = load(workspace.integer_costs, i * stride + offset)
                min_costs = ordered_minimum(min_costs, costs + load(penalties, offset))
            j = reduce_ordered_min(min_costs) & ((1 << count_index_bits(m)) - 1)
            flow = min(supply, workspace.demands[j])
            supply -= flow
            workspace.demands[j] -= flow
            penalties[j] = penalties[j] if workspace.demands[j] else COST_BIAS  # branch-free
            encoded_flow = flow + slot + ORDERED_MIN
            workspace.edge_rows[slot] = i
            workspace.edge_columns[slot] = j
            workspace.integer_flows[slot] = encoded_flow
            slot += 1
