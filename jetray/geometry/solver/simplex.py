"""A transportation simplex whose basis is a set of bit masks.

Each edge of the spanning tree has a fixed slot, and each node stores its path to the root as one
bit for each slot. The cycle of an entering edge is then the XOR of two paths, and every step of a
pivot is a pass over a few vectors, almost without branches.

All arithmetic is in integers, with indices in the low bits, so that a minimum is also an argmin.
Supplies are perturbed so that no flow is ever zero. Every pivot thus lowers the cost, and the
method terminates at the optimum with no tolerance and no limit on iterations.

Indices are cast to `np.uint64` in inner loops, which removes Numba's check for negative ones.
"""

import numpy as np

from jetray.geometry.solver.initial_basis import build_initial_plan, quantise_costs, set_penalties
from jetray.geometry.solver.simd import (
    LANES,
    ORDERED_MAX,
    ORDERED_MIN,
    compile_inline,
    compile_kernel,
    extract_mask,
    has_nonzero_lane,
    load,
    ordered_minimum,
    reduce_ordered_min,
    splat,
    store,
    where,
)
from jetray.geometry.solver.workspace import (
    COST_BIAS,
    MAX_NODES,
    NODE_STRIDE,
    Workspace,
    count_index_bits,
    pad_to_lanes,
    partition_workspace,
)
from jetray.ragged import Array

TOLERANCE = 5e-10  # relative to the total weight, or to the value if that is larger
RELATIVE_TOLERANCE = 1e-6  # relative to the value; the tighter bound if that is far below the total
TOTAL_RESOLUTION = 1e-14  # totals with a smaller relative difference are equal
_EPSILON = 2.0**-52
_MIN_SCALE, _MAX_SCALE = 1e-100, 1e100  # of totals and costs, so that no product overflows


@compile_kernel
def compute_tolerance(value: float, total: float, cost_floor: float) -> float:
    """Return the maximum error allowed in `value`. Values below `cost_floor` count as that."""
    return min(TOLERANCE * max(total, value), RELATIVE_TOLERANCE * max(value, cost_floor))


@compile_kernel
def run_simplex(
    memory: Array, n: int, m: int, total: float, max_cost: float, cost_floor: float
) -> float:
    """Return the minimum cost of moving n row weights to m ≤ n column weights.

    Costs lie between 0 and `max_cost`. Each side sums to `total`: its last weight is taken to be
    `total` minus the others. The initial basis is best if the rows are sorted by increasing weight.

    The result is NaN if its error may exceed `compute_tolerance`. The workspace's `edge_rows`,
    `edge_columns` and `edge_flows` are then undefined, and must not be read.
    """
    has_valid_costs = max_cost == 0 or _MIN_SCALE < max_cost < _MAX_SCALE
    if not (has_valid_costs and _MIN_SCALE < total < _MAX_SCALE):
        return np.nan
    workspace = partition_workspace(memory)
    column_bits = count_index_bits(m)
    slot_bits = count_index_bits(n + m - 1)
    index_bits = column_bits + count_index_bits(LANES)
    cost_bits = min(61 - index_bits - column_bits, 51)  # a potential sums up to m costs
    weight_shift = slot_bits + count_index_bits(2 * n + 2)
    cost_scale = 1 / max(max_cost, _MIN_SCALE)
    set_penalties(workspace, n, m, total, cost_scale, cost_bits, index_bits)
    quantise_costs(workspace, n, m, (1 << cost_bits) * cost_scale, index_bits)
    weight_unit = total / (1 << (62 - weight_shift))
    build_initial_plan(workspace, n, m, weight_unit, weight_shift, slot_bits)
    _initialise_tree(workspace, n, m, column_bits)

    # A constant `word_count` lets the compiler unroll the loops over words.
    word_count = (n + m + 62) >> 6
    bit_counts = column_bits, index_bits, slot_bits
    if word_count == 1:
        _pivot_until_optimal(workspace, n, m, 1, bit_counts)
    elif word_count == 2:
        _pivot_until_optimal(workspace, n, m, 2, bit_counts)
    elif word_count == 3:
        _pivot_until_optimal(workspace, n, m, 3, bit_counts)
    elif word_count == 4:
        _pivot_until_optimal(workspace, n, m, 4, bit_counts)
    else:
        _pivot_until_optimal(workspace, n, m, word_count, bit_counts)

    for slot in range(n + m - 1):
        flow = workspace.integer_flows[slot] - ORDERED_MIN
        units = (flow + (1 << weight_shift >> 1)) >> weight_shift  # rounds the perturbations away
        workspace.edge_flows[slot] = weight_unit * units
    value, weight_error = _sum_plan_costs(workspace, n, m), (n + m) * weight_unit
    if max_cost * weight_error > compute_tolerance(min(value, total), total, cost_floor) / 2:
        weight_error = 3 * _recompute_flows(workspace, n, m, total) + (n + m) * total * _EPSILON
        value = _sum_plan_costs(workspace, n, m)
    max_error = max_cost * (total / (1 << cost_bits) + total * TOTAL_RESOLUTION + weight_error)
    return value if max_error <= compute_tolerance(value, total, cost_floor) else np.nan


@compile_inline
def _sum_plan_costs(workspace: Workspace, n: int, m: int) -> float:
    value = 0.0
    for slot in range(n + m - 1):
        flow = workspace.edge_flows[slot]
        offset = workspace.edge_rows[slot] * pad_to_lanes(m) + workspace.edge_columns[slot]
        value += flow * workspace.costs[offset]
    return value


@compile_inline
def _recompute_flows(workspace: Workspace, n: int, m: int, total: float) -> float:
    """Set `edge_flows` from the unrounded weights, leaf by leaf. Return the total negative flow.

    A tree that is optimal for the rounded weights is optimal for any that give it no negative flow.
    """
    remaining = workspace.scratch
    degrees = workspace.demands
    slots = workspace.potentials  # for each node, the XOR of the slots of its edges
    remaining[n - 1] = remaining[n + m - 1] = total
    for node in range(n + m):
        degrees[node] = slots[node] = 0
        if node != n - 1 and node != n + m - 1:
            remaining[node] = (
                workspace.row_weights[node] if node < n else workspace.column_weights[node - n]
            )
            remaining[n - 1 if node < n else n + m - 1] -= remaining[node]
    for slot in range(n + m - 1):
        for node in (workspace.edge_rows[slot], n + workspace.edge_columns[slot]):
            degrees[node], slots[node] = degrees[node] + 1, slots[node] ^ slot
    negative_flow = 0.0
    for first_node in range(n + m):
        leaf = first_node
        while degrees[leaf] == 1:
            slot = slots[leaf]
            other = n + workspace.edge_columns[slot] if leaf < n else workspace.edge_rows[slot]
            flow = max(remaining[leaf], 0.0)
            negative_flow = negative_flow - min(remaining[leaf], 0.0)
            workspace.edge_flows[slot] = flow
            remaining[other] -= remaining[leaf]
            degrees[leaf], degrees[other], slots[other] = 0, degrees[other] - 1, slots[other] ^ slot
            leaf = other
    return negative_flow


@compile_inline
def _initialise_tree(workspace: Workspace, n: int, m: int, column_bits: int) -> None:
    """Set the paths and potentials. In reverse order of the slots, a parent precedes its child.

    An edge's reduced cost is its cost + its row's potential − its column's. The potentials are
    offset so that its low bits contain the row's lane in its pricing block, and the column.
    """
    paths, potentials = workspace.paths, workspace.potentials
    stride = pad_to_lanes(m)
    edge_count = n + m - 1
    word_count = (n + m + 62) >> 6
    for offset in range(0, stride + n, LANES):
        store(potentials, offset, splat(0))
        for word in range(word_count):
            store(paths, word * NODE_STRIDE + offset, splat(0))
    for offset in range(0, word_count, LANES):
        store(workspace.child_is_row, offset, splat(0))
    for slot in range(edge_count - 1, -1, -1):
        row, column = stride + workspace.edge_rows[slot], workspace.edge_columns[slot]
        is_row = (
            slot == edge_count - 1 or workspace.edge_rows[slot] != workspace.edge_rows[slot + 1]
        )
        child, parent = (row, column) if is_row else (column, row)
        cost = workspace.integer_costs[workspace.edge_rows[slot] * stride + column]
        potentials[child] = potentials[parent] + (-cost if is_row else cost)
        for word in range(word_count):
            paths[word * NODE_STRIDE + child] = paths[word * NODE_STRIDE + parent]
        paths[(slot >> 6) * NODE_STRIDE + child] |= 1 << (slot & 63)
        workspace.child_is_row[slot >> 6] |= np.int64(is_row) << (slot & 63)  # branch-free
    for j in range(m):
        potentials[j] -= j
    block_count = pad_to_lanes(n) // LANES
    for lane in range(LANES):
        for i in range(lane * block_count, (lane + 1) * block_count):
            potentials[stride + i] += lane << column_bits


@compile_inline
def _pivot_until_optimal(
    workspace: Workspace, n: int, m: int, word_count: int, bit_counts: tuple[int, int, int]
) -> None:
    """Price the blocks of rows cyclically, until none has a negative reduced cost."""
    column_bits, index_bits, slot_bits = bit_counts
    block_count = pad_to_lanes(n) // LANES
    optimal_block_count = 0
    block = 0
    while optimal_block_count < block_count:
        min_cost = _price_block(workspace, pad_to_lanes(m), block, block_count)
        if min_cost < 0:
            index = min_cost & ((1 << index_bits) - 1)
            i = block + (index >> column_bits) * block_count
            j = index & ((1 << column_bits) - 1)
            _pivot_on_edge(workspace, n, m, word_count, i, j, min_cost - index, slot_bits)
        next_block = block + 1 if block + 1 < block_count else 0
        optimal_block_count = 0 if min_cost < 0 else optimal_block_count + 1
        block = next_block


@compile_inline
def _price_block(workspace: Workspace, stride: int, block: int, block_count: int) -> int:
    """Return the minimum reduced cost of eight rows, evenly spaced in the order of weight."""
    j = 0
    min_costs = splat(COST_BIAS)
    while j < stride:
        column_minima = splat(ORDERED_MAX)
        for lane in range(LANES):
            i = block + lane * block_count
            row_potential = splat(workspace.potentials[np.uint64(stride + i)]) + splat(COST_BIAS)
            costs = load(workspace.integer_costs, i * stride + j)
            column_minima = ordered_minimum(column_minima, costs + row_potential)
        min_costs = ordered_minimum(min_costs, column_minima - load(workspace.potentials, j))
        j += LANES
    return reduce_ordered_min(min_costs) - COST_BIAS


@compile_inline
def _pivot_on_edge(
    workspace: Workspace,
    n: int,
    m: int,
    word_count: int,
    i: int,
    j: int,
    reduced_cost: int,
    slot_bits: int,
) -> None:
    """Add the edge from row `i` to column `j` to the tree, and remove one edge of its cycle."""
    paths, flows = workspace.paths, workspace.integer_flows
    stride = pad_to_lanes(m)
    row = np.uint64(stride + i)

    # Flows around the cycle alternately decrease and increase. The smallest decreasing one leaves.
    min_flows = sentinel = splat(ORDERED_MAX)
    for word in range(word_count):
        column_path = paths[word * NODE_STRIDE + j]
        workspace.cycle[word] = paths[np.uint64(word * NODE_STRIDE) + row] ^ column_path
        decreasing = workspace.cycle[word] & (column_path ^ workspace.child_is_row[word])
        workspace.decreasing[word] = decreasing
        for lane in range(0, 64, LANES):
            is_decreasing = extract_mask(decreasing, lane)
            candidates = where(is_decreasing, load(flows, 64 * word + lane), sentinel)
            min_flows = ordered_minimum(min_flows, candidates)
    leaving_flow = reduce_ordered_min(min_flows) - ORDERED_MIN
    slot = leaving_flow & ((1 << slot_bits) - 1) & (MAX_NODES - 1)
    step = splat(leaving_flow - slot)
    slot_word, slot_mask = slot >> 6, 1 << (slot & 63)

    # The entering edge takes over the slot and the flow of the leaving edge.
    is_on_column_path = (paths[slot_word * NODE_STRIDE + j] & slot_mask) != 0
    subtree_root = np.uint64(j) if is_on_column_path else row
    leaving_row = np.uint64(stride + workspace.edge_rows[slot])
    leaving_column = np.uint64(workspace.edge_columns[slot])
    workspace.edge_rows[slot], workspace.edge_columns[slot] = i, j
    workspace.cycle[slot_word] ^= slot_mask
    for word in range(word_count):
        cycle, decreasing = workspace.cycle[word], workspace.decreasing[word]
        base = np.uint64(word * NODE_STRIDE)
        workspace.child_is_row[word] ^= paths[base + subtree_root] & ~(
            paths[base + leaving_row] | paths[base + leaving_column]
        )
        for lane in range(0, 64, LANES):
            flow = load(flows, 64 * word + lane)
            new_flow = where(extract_mask(decreasing, lane), flow - step, flow + step)
            store(flows, 64 * word + lane, where(extract_mask(cycle, lane), new_flow, flow))

    # Attach the subtree of the leaving edge to the entering edge.
    shift = splat(reduced_cost if is_on_column_path else -reduced_cost)
    for offset in range(0, stride + n, LANES):
        is_in_subtree = load(paths, slot_word * NODE_STRIDE + offset) & splat(slot_mask)
        # With up to four words, this branch would cost more than it saves.
        if word_count > 4 and not has_nonzero_lane(is_in_subtree):
            continue
        potential = load(workspace.potentials, offset)
        store(workspace.potentials, offset, where(is_in_subtree, potential + shift, potential))
        for word in range(word_count):
            path = load(paths, word * NODE_STRIDE + offset)
            new_path = where(is_in_subtree, path ^ splat(workspace.cycle[word]), path)
            store(paths, word * NODE_STRIDE + offset, new_path)
