"""An estimate of a transport problem's potentials, from a few Sinkhorn iterations in float32.

A simplex that starts from the estimate needs fewer than half the pivots. It determines only the
initial basis, so its error cannot change a distance.
"""

from typing import Any, NamedTuple

import numpy as np

from jetray.geometry.solver.simd import (
    LANES,
    absolute,
    approximate_exp2,
    approximate_log2,
    compile_inline,
    load,
    maximum,
    minimum,
    reduce_add,
    reduce_add_each,
    splat,
    sqrt,
    store,
)
from jetray.ragged import Array

# The entropic regularisation of each round, relative to the spread of the costs. A round starts
# from the potentials of the previous one.
_REGULARISATIONS = (0.5, 0.175, 0.06)
_ITERATIONS_PER_ROUND = 3
_MAX_EXPONENT = 24  # keeps products within the range of float32


class SinkhornState(NamedTuple):
    """Two n × m matrices, and vectors of the n rows followed by the m columns, all padded."""

    # Inputs: costs of at most 1, and positive marginals that sum to 1 on each side.
    costs: Array
    marginals: Array
    # The output: where the plan has flow, a cost is about its row's plus its column's potential.
    potentials: Array
    # Internal state.
    kernel: Array
    scalings: Array
    totals: Array


@compile_inline
def estimate_potentials(state: SinkhornState, n: int, m: int) -> None:
    """Fill `state.potentials`. Both `n` and `m` must be multiples of `LANES`."""
    spread = _initialise_potentials(state, n, m) + 1e-9
    for regularisation in _REGULARISATIONS:
        _fill_kernel(state, n, m, _splat_float32(1 / (regularisation * spread)))
        for offset in range(0, n + m, LANES):
            store(state.scalings, offset, load(state.marginals, offset))
        for iteration in range(_ITERATIONS_PER_ROUND):
            _sum_rows(state.kernel, n, m, state.scalings, state.totals)
            _update_scalings(state, 0, n, iteration > 0)
            _sum_columns(state.kernel, n, m, state.scalings, state.totals)
            _update_scalings(state, n, n + m, True)
        for offset in range(0, n + m, LANES):
            update = approximate_log2(load(state.scalings, offset) / load(state.marginals, offset))
            store(
                state.potentials,
                offset,
                load(state.potentials, offset) + update * _splat_float32(regularisation * spread),
            )


@compile_inline
def _splat_float32(value: float) -> Any:
    return splat(np.float32(value))


@compile_inline
def _initialise_potentials(state: SinkhornState, n: int, m: int) -> float:
    """Set the potentials from the mean costs of rows and columns. Return the mean |residual|."""
    marginals, potentials = state.marginals, state.potentials
    _sum_rows(state.costs, n, m, marginals, potentials)
    _sum_columns(state.costs, n, m, marginals, potentials)
    mean = spread = _splat_float32(0)
    for offset in range(0, n, LANES):
        mean = mean + load(marginals, offset) * load(potentials, offset)
    for offset in range(0, n, LANES):
        store(potentials, offset, load(potentials, offset) - splat(reduce_add(mean)))
    for i in range(n):
        row_spread = _splat_float32(0)
        for j in range(0, m, LANES):
            residuals = absolute(_compute_residuals(state, n, m, i, j))
            row_spread = row_spread + residuals * load(marginals, n + j)
        spread = spread + row_spread * splat(marginals[np.uint64(i)])
    return reduce_add(spread)


@compile_inline
def _compute_residuals(state: SinkhornState, n: int, m: int, i: int, j: int) -> Any:
    """Return the potentials minus the costs, for row `i` and the eight columns from `j`."""
    potentials = splat(state.potentials[np.uint64(i)]) + load(state.potentials, n + j)
    return potentials - load(state.costs, i * m + j)


@compile_inline
def _fill_kernel(state: SinkhornState, n: int, m: int, inverse_regularisation: Any) -> None:
    min_exponent, max_exponent = _splat_float32(-_MAX_EXPONENT), _splat_float32(_MAX_EXPONENT)
    for j in range(0, m, LANES):
        for i in range(n):
            exponent = _compute_residuals(state, n, m, i, j) * inverse_regularisation
            clipped = minimum(maximum(exponent, min_exponent), max_exponent)
            store(state.kernel, i * m + j, approximate_exp2(clipped))


@compile_inline
def _update_scalings(state: SinkhornState, start: int, stop: int, overrelax: bool) -> None:
    """Match the marginals of the nodes from `start` to `stop`.

    `overrelax` multiplies the step in log space by 1.5, which converges faster.
    """
    for offset in range(start, stop, LANES):
        scaling = load(state.marginals, offset) / load(state.totals, offset)
        if overrelax:
            scaling = scaling * sqrt(scaling / load(state.scalings, offset))
        store(state.scalings, offset, scaling)


@compile_inline
def _sum_rows(matrix: Array, n: int, m: int, weights: Array, out: Array) -> None:
    """Set `out[:n]` to `matrix @ weights[n:]`."""
    for first_row in range(0, n, LANES):
        a = b = c = d = e = f = g = h = _splat_float32(0)  # one register for each of eight rows
        for j in range(0, m, LANES):
            w = load(weights, n + j)
            offset = first_row * m + j
            a = a + w * load(matrix, offset)
            b = b + w * load(matrix, offset + m)
            c = c + w * load(matrix, offset + 2 * m)
            d = d + w * load(matrix, offset + 3 * m)
            e = e + w * load(matrix, offset + 4 * m)
            f = f + w * load(matrix, offset + 5 * m)
            g = g + w * load(matrix, offset + 6 * m)
            h = h + w * load(matrix, offset + 7 * m)
        store(out, first_row, reduce_add_each((a, b, c, d, e, f, g, h)))


@compile_inline
def _sum_columns(matrix: Array, n: int, m: int, weights: Array, out: Array) -> None:
    """Set `out[n:]` to `weights[:n] @ matrix`."""
    for j in range(0, m, LANES):
        total = _splat_float32(0)
        for first_row in range(0, n, LANES):
            subtotal = _splat_float32(0)  # a separate accumulator shortens the dependency chain
            for lane in range(LANES):
                i = first_row + lane
                subtotal = subtotal + splat(weights[np.uint64(i)]) * load(matrix, i * m + j)
            total = total + subtotal
        store(out, n + j, total)
