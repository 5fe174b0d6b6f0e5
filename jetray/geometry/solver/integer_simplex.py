"""A transportation simplex in Python's unbounded integers, for any range of weights and costs.

Every float is an integer times a power of two, so nothing is rounded before the result. It is about
a thousand times slower than the compiled solver, and runs only where that cannot bound its error.
"""

import math
from fractions import Fraction

import numpy as np

from jetray.ragged import Array

# A flow below 1 / this of the weights at both of its ends results from the rounding of the inputs,
# as in 0.1 + 0.2 against 0.3. It is dropped, because a prohibitive cost would magnify it.
FLOW_RESOLUTION = 10**13
_MAX_COST_COUNT = 250_000
_MAX_NODE_COUNT = 5000
_PRICING_BLOCK_SIZE = 500  # costs
Edge = tuple[int, int]  # a row index and a column index


def is_within_size_limit(row_count: int, column_count: int) -> bool:
    """Return whether `solve_with_integers` takes at most seconds for a problem of this shape."""
    node_count = row_count + column_count
    return node_count <= _MAX_NODE_COUNT and row_count * column_count <= _MAX_COST_COUNT


def solve_with_integers(a: Array, b: Array, costs: Array, norm: bool) -> tuple[float, Array]:
    """Return the minimum cost, or inf if it overflows, and the (n + 1, m + 1) plan.

    The plan's last row and column belong to the dummy particle, at cost 1. With `norm`, the weights
    `a` and `b` are rescaled to sum to exactly 1, and the dummy has no weight.
    """
    n, m = costs.shape
    weights, weight_unit = _convert_to_integers(np.concatenate([a, b]))
    supplies, demands = weights[:n], weights[n:]
    if norm:
        supply_total, demand_total = supplies.sum(), demands.sum()
        supplies, demands = supplies * demand_total, demands * supply_total
        weight_unit = Fraction(1, supply_total * demand_total)
    surplus = supplies.sum() - demands.sum()
    supplies = np.array([*supplies, max(-surplus, 0)], object)
    demands = np.array([*demands, max(surplus, 0)], object)
    integer_costs, cost_unit = _convert_to_integers(np.pad(costs, (0, 1), constant_values=1))

    rows, columns = np.flatnonzero(supplies), np.flatnonzero(demands)
    basis = _Basis(supplies[rows], demands[columns], integer_costs[np.ix_(rows, columns)])
    basis.pivot_until_optimal()

    total_cost = 0
    plan = np.zeros((n + 1, m + 1))
    for (row, column), flow in basis.get_flows().items():
        i, j = rows[row], columns[column]
        end_weights = [supplies[i]] if i < n else []
        if j < m:
            end_weights.append(demands[j])
        if flow * FLOW_RESOLUTION > min(end_weights):
            total_cost += flow * integer_costs[i, j]
            plan[i, j] = flow * weight_unit
    try:
        return float(total_cost * weight_unit * cost_unit), plan
    except OverflowError:
        return math.inf, plan


def _convert_to_integers(values: Array) -> tuple[Array, Fraction]:
    """Return an object array of integers, and the unit whose product with it equals `values`."""
    mantissas, exponents = np.frexp(values)
    min_exponent = int(exponents.min())
    integers = (mantissas * 2.0**53).astype(np.int64).astype(object)
    return integers << (exponents - min_exponent).astype(object), Fraction(2) ** (min_exponent - 53)


class _Basis:
    """A spanning tree of flows. Nodes 0 to n − 1 are the rows, and the columns follow.

    Each row gets one extra unit, which the last column takes. Then no flow is zero, every pivot
    lowers the cost, and the method cannot cycle.
    """

    def __init__(self, supplies: Array, demands: Array, costs: Array) -> None:
        self.costs = costs
        self.row_count = len(supplies)
        self.flow_scale = 2 * self.row_count + 2  # so that rounding removes the extra units
        remaining = [*(supplies * self.flow_scale + 1), *(demands * self.flow_scale)]
        remaining[-1] += self.row_count
        self.flows: dict[Edge, int] = {}
        self.neighbours: list[set[int]] = [set() for _ in remaining]
        for index in np.argsort(costs, axis=None, kind="stable").tolist():
            row, column = divmod(index, len(demands))
            if flow := min(remaining[row], remaining[self.row_count + column]):
                remaining[row] -= flow
                remaining[self.row_count + column] -= flow
                self._add_edge(row, column, flow)
        self.parents = [-1] * len(remaining)
        self.depths = [0] * len(remaining)
        self.potentials = np.zeros(len(remaining), object)
        for child in self.neighbours[0]:
            self._attach_subtree(child, 0)

    def pivot_until_optimal(self) -> None:
        """Pivot until no block of rows has a negative reduced cost."""
        n, m = self.costs.shape
        rows_per_block = max(1, _PRICING_BLOCK_SIZE // m)
        block_count = math.ceil(n / rows_per_block)
        block = 0
        optimal_block_count = 0
        while optimal_block_count < block_count:
            rows = slice(block * rows_per_block, min((block + 1) * rows_per_block, n))
            reduced_costs = self.costs[rows] - self.potentials[rows, None] - self.potentials[n:]
            row, column = divmod(int(reduced_costs.argmin()), m)
            if reduced_costs[row, column] < 0:
                self._pivot_on_edge(rows.start + row, column)
                optimal_block_count = 0
            else:
                optimal_block_count += 1
            block = (block + 1) % block_count

    def get_flows(self) -> dict[Edge, int]:
        """Return each edge's flow without the extra units."""
        scale = self.flow_scale
        return {edge: (flow + scale // 2) // scale for edge, flow in self.flows.items()}

    def _pivot_on_edge(self, row: int, column: int) -> None:
        """Add the edge (row, column), and remove the first edge of its cycle to reach zero flow."""
        ends = row, self.row_count + column
        nodes = list(ends)
        increasing: list[Edge] = []
        decreasing: dict[Edge, int] = {}  # with the index of the end whose path has the edge
        while nodes[0] != nodes[1]:
            side = 0 if self.depths[nodes[0]] >= self.depths[nodes[1]] else 1
            node = nodes[side]
            edge = self._get_edge(node, self.parents[node])
            if (node < self.row_count) == (side == 0):
                decreasing[edge] = side
            else:
                increasing.append(edge)
            nodes[side] = self.parents[node]
        leaving = min(decreasing, key=self.flows.__getitem__)
        step = self.flows[leaving]
        for edge in decreasing:
            self.flows[edge] -= step
        for edge in increasing:
            self.flows[edge] += step
        self._remove_edge(*leaving)
        self._add_edge(row, column, step)
        self._attach_subtree(ends[decreasing[leaving]], ends[1 - decreasing[leaving]])

    def _attach_subtree(self, root: int, parent: int) -> None:
        """Set the parents, depths and potentials of `root` and of its descendants."""
        stack = [(root, parent)]
        while stack:
            node, parent = stack.pop()
            self.parents[node] = parent
            self.depths[node] = self.depths[parent] + 1
            cost = self.costs[self._get_edge(node, parent)]
            self.potentials[node] = cost - self.potentials[parent]
            stack.extend((child, node) for child in self.neighbours[node] if child != parent)

    def _get_edge(self, node: int, other: int) -> Edge:
        return min(node, other), max(node, other) - self.row_count

    def _add_edge(self, row: int, column: int, flow: int) -> None:
        self.flows[row, column] = flow
        self.neighbours[row].add(self.row_count + column)
        self.neighbours[self.row_count + column].add(row)

    def _remove_edge(self, row: int, column: int) -> None:
        del self.flows[row, column]
        self.neighbours[row].remove(self.row_count + column)
        self.neighbours[self.row_count + column].remove(row)
