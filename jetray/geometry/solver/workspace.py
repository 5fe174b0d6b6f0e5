"""The memory layout of the compiled simplex, and the problem sizes that it supports."""

from typing import NamedTuple

import numpy as np

from jetray.geometry.solver.simd import (
    LANES,
    ORDERED_MIN,
    bit_length,
    compile_inline,
    compile_kernel,
)
from jetray.ragged import Array

MAX_NODES = 2048  # rows plus columns
NODE_STRIDE = MAX_NODES + 2 * LANES  # columns, then rows, each padded to a multiple of LANES
COST_BOUND = 2**61  # on any sum of m integer costs, and so on potentials and reduced costs
COST_BIAS = COST_BOUND + ORDERED_MIN  # shifts such a sum into the ordered range of `simd`
_MAX_WORD_COUNT = MAX_NODES // 64  # in a mask with one bit for each edge slot


class Workspace(NamedTuple):
    """The arrays of one transport problem. Matrices have the row stride `pad_to_lanes(m)`."""

    # Inputs of `run_simplex`.
    costs: Array
    row_weights: Array
    column_weights: Array
    # Its output: edge k carries edge_flows[k] from edge_rows[k] to edge_columns[k].
    edge_rows: Array
    edge_columns: Array
    edge_flows: Array
    # Its internal state.
    integer_costs: Array
    integer_flows: Array
    potentials: Array
    demands: Array
    paths: Array  # NODE_STRIDE words for each 64 slots
    child_is_row: Array  # one bit for each slot, as in the next two
    cycle: Array
    decreasing: Array
    scratch: Array  # float64; the caller may use it while it fills `costs`


@compile_inline
def pad_to_lanes(count: int) -> int:
    """Round `count` up to a multiple of `LANES`."""
    return (count + LANES - 1) & -LANES


@compile_inline
def count_index_bits(count: int) -> int:
    """Return the number of bits, at least 1, that an index below `count` needs."""
    return bit_length((count - 1) | 1)


@compile_kernel
def is_supported_shape(n: int, m: int) -> bool:
    """Return whether the compiled simplex should solve an n × m problem.

    Each pivot updates all nodes, which is too slow if one side is much longer than the other.
    """
    return n + m <= MAX_NODES and max(n, m) <= max(512, 16 * min(n, m))


@compile_kernel
def compute_workspace_size(n: int, m: int) -> int:
    """Return the length of the int64 buffer for problems up to n × m or m × n."""
    return (_MAX_WORD_COUNT + 14) * NODE_STRIDE + 2 * pad_to_lanes(n) * pad_to_lanes(m) + LANES


@compile_inline
def partition_workspace(memory: Array) -> Workspace:
    """Return views of the int64 buffer `memory`. They have no reference counts: use in kernels."""
    memory = memory[(-np.int64(memory.ctypes.data) >> 3) & 7 :]  # aligned to a cache line
    floats = memory.view(np.float64)
    integer_costs_start = (_MAX_WORD_COUNT + 14) * NODE_STRIDE
    costs_start = integer_costs_start + ((len(memory) - integer_costs_start) >> 4 << 3)
    return Workspace(
        costs=floats[costs_start:],
        row_weights=floats[:NODE_STRIDE],
        column_weights=floats[NODE_STRIDE:],
        edge_rows=memory[2 * NODE_STRIDE :],
        edge_columns=memory[3 * NODE_STRIDE :],
        edge_flows=floats[4 * NODE_STRIDE :],
        integer_costs=memory[integer_costs_start:],
        integer_flows=memory[5 * NODE_STRIDE :],
        potentials=memory[6 * NODE_STRIDE :],
        demands=memory[7 * NODE_STRIDE :],
        child_is_row=memory[8 * NODE_STRIDE :],
        cycle=memory[8 * NODE_STRIDE + _MAX_WORD_COUNT :],
        decreasing=memory[8 * NODE_STRIDE + 2 * _MAX_WORD_COUNT :],
        scratch=floats[9 * NODE_STRIDE :],
        paths=memory[14 * NODE_STRIDE :],
    )
