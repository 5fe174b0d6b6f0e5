"""Optimal plans for any cost matrix, by the fastest solver that can bound its error."""

import math

import numba
import numpy as np

from jetray.errors import JetrayError
from jetray.geometry.metric import CostParameters, Metric
from jetray.geometry.solver.certified_pot import solve_with_pot
from jetray.geometry.solver.ground_cost import fill_costs
from jetray.geometry.solver.integer_simplex import is_within_size_limit, solve_with_integers
from jetray.geometry.solver.kernels import compute_cost_floor, needs_dummy_particle
from jetray.geometry.solver.simd import LANES, compile_inline
from jetray.geometry.solver.simplex import run_simplex
from jetray.geometry.solver.workspace import (
    compute_workspace_size,
    is_supported_shape,
    pad_to_lanes,
    partition_workspace,
)
from jetray.ragged import Array

_MAX_COST_COUNT = 10**8  # POT needs several gigabytes for this many
_MIN_POT_COST_COUNT = 100  # with fewer, `solve_with_integers` takes about a millisecond


def compute_event_distance(a: Array, b: Array, metric: Metric) -> float:
    """Return the EMD of two packed events of any size. It is bitwise symmetric in `a` and `b`."""
    a, b = sorted((a, b), key=lambda event: (len(event), event.tobytes()))
    return solve_event_transport(a, b, metric)[0]


def solve_event_transport(a: Array, b: Array, metric: Metric) -> tuple[float, Array]:
    """Return the result of `solve_transport` for two packed events."""
    n, m = len(a), len(b)
    if n * m > _MAX_COST_COUNT:
        raise JetrayError(f"{n:,} × {m:,} particles exceed the limit of {_MAX_COST_COUNT:,} pairs")
    costs = _compute_ground_costs(a, b, metric.cost_parameters)
    return solve_transport(a[:, 0], b[:, 0], costs, metric.norm, float(metric.beta))


@numba.njit(cache=True, nogil=True)
def _compute_ground_costs(a: Array, b: Array, cost_parameters: CostParameters) -> Array:
    """Return the (n, m) costs (θ / R)^β between the particles of two packed events."""
    n, m = len(a), len(b)
    costs = np.empty(n * m + LANES)  # each row's last vector extends into the next row
    if n and m:
        fill_costs(costs, m, a, b, np.empty(3 * (m + LANES)), *cost_parameters)
    return costs[: n * m].reshape(n, m)


def solve_transport(
    a: Array, b: Array, costs: Array, norm: bool, beta: float = math.inf
) -> tuple[float, Array]:
    """Return the minimum cost of moving the weights `a` to the weights `b`, and the plan.

    The lighter side gets a dummy particle at cost 1, which adds a last row or column to the plan.
    `norm` states that both sides are normalised. Pass `beta` if `costs` are ground costs.
    """
    total_a, total_b = float(a.sum()), float(b.sum())
    total = max(total_a, total_b)
    if not total:
        return 0.0, np.zeros(costs.shape)
    max_cost = float(costs.max(initial=0))
    if not max_cost < math.inf:
        raise JetrayError("(θ / R)^β overflows")
    min_weight = float(min(a.min(initial=total), b.min(initial=total)))
    has_exact_fallback = is_within_size_limit(*costs.shape)
    if has_exact_fallback or beta == math.inf:
        cost_floor = compute_cost_floor(min_weight / total, max_cost, beta)
    else:  # an absolute bound, which nearly identical large events can meet
        cost_floor = max_cost

    supplies, demands, padded_costs = a, b, costs
    if not norm and needs_dummy_particle(total_a, total_b):
        supplies = np.append(a, total_b - total_a)
        padded_costs = np.concatenate([costs, np.ones((1, len(b)))], axis=0)
    elif not norm and needs_dummy_particle(total_b, total_a):
        demands = np.append(b, total_a - total_b)
        padded_costs = np.concatenate([costs, np.ones((len(a), 1))], axis=1)

    value, plan = _solve_with_floats(
        supplies / total, demands / total, padded_costs, cost_floor, norm
    )
    if not math.isnan(value):
        value, plan = value * total, plan * total
    elif has_exact_fallback:
        value, plan = solve_with_integers(a, b, costs, norm)
        plan = plan[: len(supplies), : len(demands)]
    else:
        raise JetrayError(
            f"the weights ({min_weight:.3g} of a total of {total:.3g}) or the costs (up to "
            f"{max_cost:.3g}) span too wide a range for {len(a):,} × {len(b):,} particles"
        )
    if value == math.inf:
        raise JetrayError("the EMD overflows float64; rescale the weights or the costs")
    return value, plan


def _solve_with_floats(
    a: Array, b: Array, costs: Array, cost_floor: float, norm: bool
) -> tuple[float, Array]:
    """Try the kernel and then POT, on weights that sum to 1. The value is NaN if both fail."""
    value = math.nan
    plan = np.empty((0, 0))
    if is_supported_shape(len(a), len(b)):
        if len(a) < len(b):
            value, plan = _solve_with_kernel(b, a, costs.T.copy(), cost_floor)
            plan = plan.T
        else:
            value, plan = _solve_with_kernel(a, b, costs.copy(), cost_floor)
    if math.isnan(value) and costs.size >= _MIN_POT_COST_COUNT:
        return solve_with_pot(a, b, costs, cost_floor, norm)
    return value, plan


@numba.njit(cache=True, nogil=True)
def _solve_with_kernel(a: Array, b: Array, costs: Array, cost_floor: float) -> tuple[float, Array]:
    memory = np.empty(compute_workspace_size(len(a), len(b)), np.int64)
    plan = np.zeros(costs.shape)
    return _fill_plan(plan, memory, a, b, costs, cost_floor), plan


@compile_inline
def _fill_plan(
    plan: Array, memory: Array, a: Array, b: Array, costs: Array, cost_floor: float
) -> float:
    """Write the optimal flows into the zeroed `plan`, and return the result of `run_simplex`."""
    n, m = costs.shape
    workspace = partition_workspace(memory)
    max_cost = 0.0
    for i in range(n):
        workspace.row_weights[i] = a[i]
        for j in range(m):
            weight, cost = b[j], costs[i, j]
            workspace.column_weights[j] = weight
            workspace.costs[i * pad_to_lanes(m) + j] = cost
            max_cost = max(max_cost, costs[i, j])
    value = run_simplex(memory, n, m, 1.0, max_cost, cost_floor)
    if math.isnan(value):  # the edges are undefined
        return value
    for slot in range(n + m - 1):
        flow = max(workspace.edge_flows[slot], 0.0)
        plan[workspace.edge_rows[slot], workspace.edge_columns[slot]] = flow
    return value
