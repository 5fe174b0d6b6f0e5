"""Seeded fuzz tests of the solvers over the full range of float64."""

import math
from fractions import Fraction

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment, linprog

import jetray
from jetray import JetrayError, emd, emds
from jetray.geometry.solver.integer_simplex import solve_with_integers
from tests.geometry.oracle import JET_FACTORIES, compute_pot_emd, make_jet


def compute_rational_emd(a, b, costs, norm):
    """Return the EMD as a Fraction, by successive shortest paths with Bellman–Ford."""
    supplies, demands = ([Fraction(x) for x in side] for side in (a, b))
    if norm:
        supplies, demands = ([x / sum(side) for x in side] for side in (supplies, demands))
    surplus = sum(supplies) - sum(demands)
    supplies, demands = [*supplies, max(-surplus, 0)], [*demands, max(surplus, 0)]
    padded_costs = np.pad(costs, (0, 1), constant_values=1)
    costs = {edge: Fraction(float(cost)) for edge, cost in np.ndenumerate(padded_costs)}
    flows = dict.fromkeys(costs, 0)
    while any(supplies):
        # For each node that can be reached: the distance, and the edges of the shortest path.
        row_paths = {i: (0, []) for i, supply in enumerate(supplies) if supply}
        column_paths = {}
        is_changed = True
        while is_changed:
            is_changed = False
            for (i, j), cost in costs.items():
                if i in row_paths and (
                    j not in column_paths or row_paths[i][0] + cost < column_paths[j][0]
                ):
                    column_paths[j] = row_paths[i][0] + cost, [*row_paths[i][1], (i, j)]
                    is_changed = True
                if flows[i, j] and j in column_paths:
                    distance = column_paths[j][0] - cost
                    if i not in row_paths or distance < row_paths[i][0]:
                        row_paths[i] = distance, [*column_paths[j][1], (i, j)]
                        is_changed = True
        _, path = min(column_paths[j] for j, demand in enumerate(demands) if demand)
        row, column = path[0][0], path[-1][1]
        step = min(supplies[row], demands[column], *(flows[edge] for edge in path[1::2]))
        supplies[row] -= step
        demands[column] -= step
        for index, edge in enumerate(path):
            flows[edge] += -step if index % 2 else step
    return sum(flows[edge] * cost for edge, cost in costs.items())


def sample_values(random, shape, max_exponent):
    """Return values of one scale, of two scales or of all scales, sometimes with ties and zeros."""
    exponents = random.uniform(-max_exponent, max_exponent, random.choice([1, 2, 50]))
    has_ties = random.random() < 0.3
    mantissas = random.integers(1, 4, shape) if has_ties else random.uniform(0.1, 1, shape)
    values = mantissas * 2.0 ** np.round(random.choice(exponents, shape) * math.log2(10))
    return values * (random.random(shape) >= random.choice([0, 0.3]))


def check_random_cost_matrix(seed, max_size=5):
    random = np.random.default_rng(seed)
    n, m = random.integers(1, max_size + 1, 2)
    norm = bool(random.integers(2))
    weights = sample_values(random, n + m, random.choice([0, 10, 140 if norm else 300]))
    a, b = weights[:n], weights[n:]
    costs = sample_values(random, (n, m), random.choice([0, 10, 30, 300]))
    if norm and not (a.any() and b.any()):
        with pytest.raises(JetrayError, match="total weight of zero"):
            emd(a, b, norm=True, dists=costs)
        return
    expected = compute_rational_emd(a, b, costs, norm)
    if expected > Fraction(np.finfo(float).max):
        with pytest.raises(JetrayError, match="overflows"):
            emd(a, b, norm=norm, dists=costs)
        return
    actual, flow = emd(a, b, norm=norm, dists=costs, return_flow=True)
    assert actual == pytest.approx(float(expected), rel=1e-6, abs=1e-305), seed
    total = 1 if norm else max(a.sum(), b.sum())
    assert flow.min() >= 0
    assert flow.sum(1)[:n] == pytest.approx(a / a.sum() if norm else a, abs=1e-9 * total), seed
    assert flow.sum(0)[:m] == pytest.approx(b / b.sum() if norm else b, abs=1e-9 * total), seed


def check_random_events(seed):
    """Scaling the weights scales the EMD, and scaling R with the coordinates preserves it."""
    random = np.random.default_rng(seed)
    make_event = JET_FACTORIES[random.choice(list(JET_FACTORIES))]
    a, b = (make_event(random, random.choice([1, 2, 3, 8, 9, 25])) for _ in "ab")
    options = {"beta": random.choice([0.5, 1, 2, 3]), "norm": bool(random.integers(2))}
    expected = compute_pot_emd(a, b, periodic_phi=False, **options)
    total = 1 if options["norm"] else max(a[:, 0].sum(), b[:, 0].sum())
    weight_scale, length_scale = 10.0 ** (random.uniform(-280, 280, 2) * random.integers(2, size=2))
    a, b = (event * [weight_scale, length_scale, length_scale] for event in (a, b))
    options |= {"R": length_scale, "periodic_phi": False}
    values = [emd(a, b, **options), emd(b, a, return_flow=True, **options)[0]]
    values.append(emds([a, b], threads=1, **options)[0, 1])
    actual = np.array(values) / (1 if options["norm"] else weight_scale)
    assert actual == pytest.approx(expected, rel=1e-9, abs=1e-9 * total), seed


def test_emd_matches_rational_oracle_on_extreme_cost_matrices():
    for seed in range(300):
        check_random_cost_matrix(seed)


def test_emd_is_scale_invariant():
    for seed in range(100):
        check_random_events(seed)


@pytest.mark.parametrize("cost", [1e99, 1e100, 1e308])
def test_emd_ignores_unused_huge_costs(cost):
    value, flow = emd([1, 1], [1, 1], dists=[[0.5, cost], [cost, 0.5]], return_flow=True)
    assert (value, flow.tolist()) == (1, [[1, 0], [0, 1]])


@pytest.mark.parametrize("size", [12, 60])
@pytest.mark.parametrize(
    ("scale", "prohibitive_cost"), [(1, 1e300), (1e-20, 1), (1e-250, 1e-200), (1e250, 1e300)]
)
def test_emd_matches_assignment_with_two_cost_scales(size, scale, prohibitive_cost):
    random = np.random.default_rng(size)
    costs = np.where(random.random((size, size)) < 0.2, np.inf, random.random((size, size)))
    expected = scale * costs[linear_sum_assignment(costs)].sum()
    dists = np.minimum(scale * costs, prohibitive_cost)
    actual = emd(np.ones(size), np.ones(size), dists=dists)
    assert actual == pytest.approx(expected, rel=1e-9, abs=0)


@pytest.mark.parametrize("norm", [False, True])
def test_prohibitive_costs_do_not_magnify_weight_rounding(norm):
    dists = [[0.5, 1e100], [0.5, 1e100], [1e100, 0.5]]
    assert emd([0.1, 0.2, 0.7], [0.3, 0.7], norm=norm, dists=dists) == pytest.approx(0.5)


def test_emd_resolves_small_values_at_high_beta():
    random = np.random.default_rng(0)
    a, b = (np.vstack([make_jet(random, 5, spread=0.01), [1, 1, 1]]) for _ in "ab")
    a[:, 0] = b[:, 0] = 1
    costs = np.hypot(*(a[:, None, k] - b[:, k] for k in (1, 2))) ** 12
    expected = costs[linear_sum_assignment(costs)].sum()
    assert emd(a, b, beta=12) == pytest.approx(expected, rel=1e-6, abs=0)


@pytest.mark.parametrize(("n", "m"), [(30, 30), (70, 2), (1, 40)])
def test_integer_simplex_matches_linprog_on_degenerate_problems(n, m):
    random = np.random.default_rng(n)
    a, b, costs = np.full(n, float(m)), np.full(m, float(n)), random.integers(4, size=(n, m)) / 4
    constraints = np.vstack([np.kron(np.eye(n), np.ones(m)), np.kron(np.ones(n), np.eye(m))])
    expected = linprog(costs.ravel(), A_eq=constraints, b_eq=[*a, *b]).fun
    assert solve_with_integers(a, b, costs, norm=False)[0] == pytest.approx(expected)


def test_emd_accepts_large_event_with_negligible_particle():
    event = np.vstack([make_jet(np.random.default_rng(0), 520), [1e-100, 0, 0]])
    assert emd(event, event, return_flow=True)[0] == pytest.approx(0, abs=1e-9)


def test_emd_raises_if_no_solver_can_bound_its_error():
    weights, dists = np.append(np.ones(5100), 1e-50), np.ones((5101, 1))
    dists[-1] = 1e100
    with pytest.raises(JetrayError, match="span too wide a range for 5,101 × 1"):
        emd(weights, [1], norm=True, dists=dists)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_nearest_matches_matrix_at_extreme_scales(scale):
    random = np.random.default_rng(0)
    events = [make_jet(random, 3) * [1, scale, 0] for _ in range(12)]
    expected = np.sort(emds(events, norm=True), axis=1)[:, 1:4]
    assert np.array_equal(jetray.nearest(events, 3, norm=True).distances, expected)
