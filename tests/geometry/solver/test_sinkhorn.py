import numba
import numpy as np
import ot
import pytest

from jetray.geometry.solver.sinkhorn import SinkhornState, estimate_potentials


@numba.njit
def run_estimate(state, n, m):
    estimate_potentials(state, n, m)


def compute_dual_value(p, q, costs, column_potentials):
    return p @ (costs - column_potentials).min(axis=1) + q @ column_potentials


@pytest.mark.parametrize(("n", "m"), [(24, 24), (64, 40)])
def test_estimate_potentials_reduces_duality_gap(n, m):
    random = np.random.default_rng(n)
    warm_gaps, cold_gaps = [], []
    for _ in range(20):
        p, q = random.dirichlet(np.ones(n)), random.dirichlet(np.ones(m))
        costs = ot.dist(random.random((n, 2)), random.random((m, 2)), "euclidean") / 2**0.5
        inputs = [x.astype(np.float32) for x in (costs.ravel(), np.append(p, q))]
        state = SinkhornState(*inputs, *np.full((4, n * m), np.nan, np.float32))
        run_estimate(state, n, m)
        optimum = ot.emd2(p, q, costs)
        warm_gaps.append(optimum - compute_dual_value(p, q, costs, state.potentials[n : n + m]))
        cold_gaps.append(optimum - compute_dual_value(p, q, costs, np.zeros(m)))
    assert 0 < np.mean(warm_gaps) < np.mean(cold_gaps) / 4
