"""The ground cost (θ / R)^β between particles."""

import numpy as np

from jetray.geometry.metric import PERIODIC, SPHERE
from jetray.geometry.solver.simd import (
    LANES,
    absolute,
    compile_inline,
    compile_kernel,
    load,
    maximum,
    minimum,
    reduce_max,
    splat,
    sqrt,
    store,
)
from jetray.geometry.solver.workspace import pad_to_lanes
from jetray.ragged import Array

# Within these limits, the squares of R and of the distances neither overflow nor underflow.
_MIN_R, _MAX_R = 1e-30, 1e30
_MIN_MAX_COST = 1e-100
_MIN_DISTANCE = 1e-150


@compile_kernel
def fill_costs(
    costs: Array,
    stride: int,
    rows: Array,
    columns: Array,
    scratch: Array,
    space: int,
    R: float,
    beta: float,
) -> float:
    """Fill `costs` between the (n, 4) `rows` and the (m, 4) `columns`. Return the maximum.

    `scratch` needs `3 * pad_to_lanes(m)` elements. A cost that overflows is inf. No cost is NaN,
    which the maximum would skip.
    """
    n, m = len(rows), len(columns)
    padded_m = pad_to_lanes(m)
    for j in range(padded_m):
        for axis in range(3):
            scratch[axis * padded_m + j] = columns[min(j, m - 1), axis + 1]
    # Angles are within ±π, so an infinite period does not change their differences.
    period = splat(2 * np.pi if space == PERIODIC else np.inf)
    max_costs = splat(0.0)
    # The vector loop stores the final costs if this is set, and otherwise the squared distances.
    is_vectorised = space != SPHERE and (beta == 1 or beta == 2) and _MIN_R < R < _MAX_R
    scale = splat(1 / (R if beta == 1 else R * R) if is_vectorised else 1.0)
    for i in range(n):
        x, y, z = splat(rows[i, 1]), splat(rows[i, 2]), splat(rows[i, 3])
        for offset in range(0, padded_m, LANES):
            dx = load(scratch, offset) - x
            dz = load(scratch, 2 * padded_m + offset) - z
            dy = absolute(load(scratch, padded_m + offset) - y)
            dy = minimum(period - dy, dy)  # in this order, inf − inf gives dy
            squared = dx * dx + dy * dy + dz * dz
            cost = (sqrt(squared) if is_vectorised and beta == 1 else squared) * scale
            max_costs = maximum(max_costs, cost)
            store(costs, i * stride + offset, cost)
    if is_vectorised and _MIN_MAX_COST < reduce_max(max_costs) < np.inf:
        return reduce_max(max_costs)

    max_cost = 0.0
    for i in range(n):
        for j in range(m):
            theta = np.sqrt(costs[i * stride + j])
            if is_vectorised or not _MIN_DISTANCE < theta < np.inf:
                theta = _compute_distance(rows[i], columns[j], space)
            if space == SPHERE:
                theta = _compute_angle(theta, rows[i], columns[j])
            pair_cost = theta / R if beta == 1 else (theta / R) ** beta
            costs[i * stride + j] = pair_cost
            max_cost = max(max_cost, pair_cost)
    return max_cost


@compile_inline
def _compute_distance(a: Array, b: Array, space: int) -> float:
    """Return the distance between two particles without squaring, which could overflow."""
    dy = abs(a[2] - b[2])
    if space == PERIODIC:
        dy = min(dy, 2 * np.pi - dy)
    return np.hypot(np.hypot(a[1] - b[1], dy), a[3] - b[3])


@compile_inline
def _compute_angle(chord: float, a: Array, b: Array) -> float:
    """Return the angle between two unit vectors. Unlike arccos, this is precise near 0 and π."""
    sum_length = np.sqrt((a[1] + b[1]) ** 2 + (a[2] + b[2]) ** 2 + (a[3] + b[3]) ** 2)
    return 2 * np.arctan2(chord, sum_length)
