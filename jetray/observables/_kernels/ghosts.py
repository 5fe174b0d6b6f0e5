"""The optimal transport of weight from particles to nearby ghosts.

The cost is (θ / R)^β for each unit of weight that a ghost receives, and 1 for each unit of its
demand that is not met. So only pairs within R matter, and the cost matrix is sparse.
"""

import numpy as np
from scipy.sparse import coo_matrix

from jetray.errors import JetrayError
from jetray.geometry.solver.simd import compile_kernel
from jetray.observables._kernels.angles import compute_angle_power, compute_squared_angle, get_point
from jetray.ragged import Array

_MAX_PAIRS = 2 * 10**7  # POT needs several gigabytes for this many
_MAX_ITERATIONS = 10**12
_WEIGHT_TOLERANCE = 1e-14  # relative to the total weight


def compute_remaining_weights(particles: Array, ghosts: Array, beta: float, R: float) -> Array:
    """Return each particle's weight after the transport to `ghosts`. Both arrays are (rows, 4)."""
    import ot  # slow to import

    weights = particles[:, 0]
    n, m = len(particles), len(ghosts)
    rows, columns, costs = _find_pairs(particles, ghosts, beta, R)
    if not len(costs):
        return weights
    # A dummy row supplies any ghost at cost 1, and a dummy column absorbs any particle at cost 0.
    rows = np.concatenate([rows, np.full(m, n), np.arange(n + 1)])
    columns = np.concatenate([columns, np.arange(m), np.full(n + 1, m)])
    costs = np.concatenate([costs, np.ones(m), np.zeros(n + 1)])
    demands = np.minimum(ghosts[:, 0], weights.sum())  # a larger demand would only lose precision
    total = weights.sum() + demands.sum()
    sources = np.append(weights, demands.sum()) / total
    sinks = np.append(demands, weights.sum()) / total
    cost_matrix = coo_matrix((costs, (rows, columns)))
    plan, log = ot.emd(sources, sinks, cost_matrix, _MAX_ITERATIONS, log=True)
    if log["warning"]:
        raise JetrayError(f"POT found no optimal plan: {log['warning']}")
    transported = total * np.bincount(plan.row, plan.data * (plan.col < m), n + 1)[:n]
    remaining = weights - transported
    return np.where((transported > 0) & (remaining < _WEIGHT_TOLERANCE * total), 0, remaining)


def _find_pairs(
    particles: Array, ghosts: Array, beta: float, R: float
) -> tuple[Array, Array, Array]:
    """Return the particle index, the ghost index and the cost of each pair within `R`.

    `ghosts` must be sorted by ascending rapidity.
    """
    ghost_ranges = np.searchsorted(ghosts[:, 1], particles[:, 1:2] + [-R, R])
    pair_count = _fill_pairs(
        np.empty((2, 0), np.int64), np.empty(0), particles, ghosts, ghost_ranges, beta, R
    )
    if pair_count > _MAX_PAIRS:
        raise JetrayError(
            f"{pair_count:,} pairs of a particle and a ghost are within R={R:g}, which exceeds the "
            f"limit of {_MAX_PAIRS:,}. Lower R, or raise ghost_area"
        )
    indices = np.empty((2, pair_count), np.int64)
    costs = np.empty(pair_count)
    _fill_pairs(indices, costs, particles, ghosts, ghost_ranges, beta, R)
    return indices[0], indices[1], costs


@compile_kernel
def _fill_pairs(
    indices: Array,
    costs: Array,
    particles: Array,
    ghosts: Array,
    ghost_ranges: Array,
    beta: float,
    R: float,
) -> int:
    """Write as many pairs as fit in `indices` and `costs`, and return the number of all pairs."""
    pair_count = 0
    for i in range(len(particles)):
        point = get_point(particles, i)
        for ghost in range(ghost_ranges[i, 0], ghost_ranges[i, 1]):
            squared = compute_squared_angle(point, get_point(ghosts, ghost))
            if squared < R * R:
                if pair_count < len(costs):
                    indices[0, pair_count], indices[1, pair_count] = i, ghost
                    costs[pair_count] = compute_angle_power(squared / (R * R), beta)
                pair_count += 1
    return pair_count
