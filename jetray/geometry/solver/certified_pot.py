"""POT's solver, for large problems. A plan is accepted only if the dual bounds its error."""

from collections.abc import Iterator

import numba
import numpy as np

from jetray.errors import JetrayError
from jetray.geometry.solver.integer_simplex import FLOW_RESOLUTION
from jetray.geometry.solver.simplex import TOTAL_RESOLUTION, compute_tolerance
from jetray.ragged import Array

_MAX_ITERATIONS = 10**12
_OPTIMAL_RESULT_CODE = 1
_MIN_RESOLVED_WEIGHT = 1e-9  # of the total; POT's flows have absolute errors near 1e-16
_EPSILON = 2.0**-52


def solve_with_pot(
    a: Array, b: Array, costs: Array, cost_floor: float, norm: bool
) -> tuple[float, Array]:
    """Return the minimum cost and the plan, for weights that sum to 1 on each side.

    The cost is NaN if its error may exceed `compute_tolerance`. `norm` is as in `solve_transport`.
    """
    import ot  # slow to import

    max_cost = float(costs.max())
    costs = np.ascontiguousarray(costs)
    unresolved_weight = 0.0
    if not norm:  # totals that count as equal may differ by entire particles of small weight
        small_weight_sum = sum(side[side < TOTAL_RESOLUTION].sum() for side in (a, b))
        unresolved_weight = min(float(small_weight_sum), TOTAL_RESOLUTION)
    for solver_costs, cost_unit in _generate_solver_costs(a, b, costs, max_cost):
        plan, log = ot.emd(a, b, solver_costs, _MAX_ITERATIONS, log=True, center_dual=False)
        if log["result_code"] != _OPTIMAL_RESULT_CODE:
            raise JetrayError(f"POT found no optimal plan: {log['warning']}")
        with np.errstate(over="ignore", invalid="ignore"):  # inf and NaN fail the comparison
            row_potentials = (log["u"] - log["u"][a.argmax()]) * cost_unit
            value, error = _evaluate_plan(plan, a, b, costs, row_potentials, max_cost)
        if error + max_cost * unresolved_weight <= compute_tolerance(value, 1.0, cost_floor):
            return value, plan
    return np.nan, plan


def _generate_solver_costs(
    a: Array, b: Array, costs: Array, max_cost: float
) -> Iterator[tuple[Array, float]]:
    """Yield cost matrices for POT, each with its unit.

    POT's precision is relative to the larger of 1 and the maximum cost. Rescaling, and clipping the
    costs that no optimal plan uses, restores it.
    """
    if max_cost == 0 or 1e-3 < max_cost < 1e15:
        yield costs, 1.0
    else:
        yield costs / max_cost, max_cost
    lower_bound = float(max(a @ costs.min(axis=1), b @ costs.min(axis=0)))
    reference_cost = lower_bound or float(costs.min(initial=np.inf, where=costs > 0))
    # The costs that an optimal plan uses are usually near one of the two ends of the range.
    limits = [reference_cost * 10.0**exponent for exponent in range(3, 16, 3)]
    limits += [max_cost / 10.0**exponent for exponent in range(2, 11, 2)]
    for limit in limits:
        if 0 < limit < max_cost:
            yield np.minimum(costs, limit) / limit, limit


@numba.njit(cache=True, nogil=True)
def _evaluate_plan(
    plan: Array, a: Array, b: Array, costs: Array, row_potentials: Array, max_cost: float
) -> tuple[float, float]:
    """Zero the flows that result from rounding. Return the plan's cost and a bound on its error."""
    column_potentials = np.full(len(b), np.inf)
    column_residuals = b.copy()
    value = dual_value = dual_magnitude = residual = 0.0
    for i in range(len(a)):
        row_residual = a[i]
        for j in range(len(b)):
            column_potentials[j] = min(column_potentials[j], costs[i, j] - row_potentials[i])
        for j in range(len(b)):
            if plan[i, j] != 0:
                if plan[i, j] * FLOW_RESOLUTION <= min(a[i], b[j]):
                    plan[i, j] = 0
                value += plan[i, j] * costs[i, j]
                row_residual -= plan[i, j]
                column_residuals[j] -= plan[i, j]
        dual_value += a[i] * row_potentials[i]
        dual_magnitude += a[i] * abs(row_potentials[i])
        if a[i] < _MIN_RESOLVED_WEIGHT:
            residual += abs(row_residual)
    for j in range(len(b)):
        dual_value += b[j] * column_potentials[j]
        dual_magnitude += b[j] * abs(column_potentials[j])
        if b[j] < _MIN_RESOLVED_WEIGHT:
            residual += abs(column_residuals[j])
    # No cost is negative, so a plan of cost 0 is optimal.
    error = abs(value - dual_value) + 4 * _EPSILON * dual_magnitude if value else 0.0
    return value, error + max_cost * residual  # the plan may omit a very light particle
