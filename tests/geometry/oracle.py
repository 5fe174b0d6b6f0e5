"""A reference EMD that uses POT, and factories of random and degenerate events."""

import numpy as np
import ot


def compute_costs(a, b, R=1.0, beta=1.0, periodic_phi=True):
    dy, dphi = (a[:, None, k] - b[:, k] for k in (1, 2))
    if periodic_phi:
        dphi = np.arctan2(np.sin(dphi), np.cos(dphi))
    return (np.hypot(dy, dphi) / R) ** beta


def compute_pot_emd(a, b, norm=False, costs=None, **cost_options):
    costs = compute_costs(a, b, **cost_options) if costs is None else costs
    p, q = (x[:, 0] / (x[:, 0].sum() if norm else 1) for x in (a, b))
    total = max(p.sum(), q.sum())
    if not (p.sum() and q.sum()):
        return total
    p, q = (np.append(x, total - x.sum()) / total for x in (p, q))
    costs = np.pad(costs, (0, 1), constant_values=1)
    return total * ot.emd2(p, q, costs, numItermax=10**8)


def make_jet(random, n, spread=0.3):
    return np.column_stack([random.exponential(20, n), random.normal(0, spread, (n, 2))])


def make_grid_jet(random, n):
    return np.column_stack([random.integers(1, 4, n), 0.1 * random.integers(-2, 3, (n, 2))])


JET_FACTORIES = {
    "jet": make_jet,
    "grid": make_grid_jet,
    "equal weights": lambda random, n: make_grid_jet(random, n) * [0, 1, 1] + [1, 0, 0],
    "duplicates": lambda random, n: make_jet(random, 3)[random.integers(3, size=n)],
    "one point": lambda random, n: make_jet(random, n) * [1, 0, 0],
    "on a line": lambda random, n: make_jet(random, n) * [1, 1, 0],
    "12 orders": lambda random, n: np.column_stack(
        [10 ** random.uniform(-9, 3, n), make_jet(random, n)[:, 1:]]
    ),
    "whole event": lambda random, n: make_jet(random, n, spread=3),
}
