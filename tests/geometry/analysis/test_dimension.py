import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.spatial.distance import cdist

import jetray


@pytest.mark.parametrize("dimension", [1, 2])
def test_correlation_dimension_recovers_manifold_dimension(dimension):
    """Two prongs with a random axis. The angle varies, and in 2D also the pT fraction."""
    random = np.random.default_rng(0)
    n = 2000
    angle = random.uniform(0.3, 0.6, n)
    y, phi = random.uniform(-3, 3, (2, n, 1))
    fraction = random.uniform(0.1, 0.4, n) if dimension == 2 else np.full(n, 0.3)
    y = y.repeat(2, axis=1)
    phi = phi + angle[:, None] * np.column_stack([fraction, fraction - 1])
    jets = jetray.prepare(np.dstack([np.column_stack([1 - fraction, fraction]), y, phi]))
    actual = jetray.correlation_dimension(jetray.emds(jets), [0.003, 0.009])
    assert actual.errors < 0.06
    # The manifold's boundary lowers the estimate slightly.
    assert actual.dimensions == pytest.approx(dimension, abs=0.1)


@pytest.mark.parametrize("between", [False, True])
def test_correlation_dimension_matches_explicit_weighted_jackknife(between):
    random = np.random.default_rng(0)
    scales = np.array([0.7, 1.2, 2.5])
    (a, w), (b, v) = ((random.normal(size=(n, 2)), random.lognormal(0, 1, n)) for n in (40, 30))
    matrix = cdist(a, b if between else a)

    def compute_slopes(w, v):
        products = np.outer(w, v) if between else np.triu(np.outer(w, w), 1)
        totals = [products[matrix < scale].sum() for scale in scales]
        return np.diff(np.log(totals)) / np.diff(np.log(scales))

    variance = 39 * np.var([compute_slopes(w * mask, v) for mask in 1 - np.eye(40)], axis=0)
    variance += 29 * np.var([compute_slopes(w, v * mask) for mask in 1 - np.eye(30)], axis=0)
    actual = jetray.correlation_dimension(matrix, scales, between, w, v if between else None)
    assert actual.dimensions == pytest.approx(compute_slopes(w, v))
    assert actual.errors == pytest.approx(np.sqrt(variance))


def test_correlation_dimension_excludes_distances_equal_to_scale():
    random = np.random.default_rng(0)
    scales = np.array([1, 1 + 1e-9, 1 + 2e-9, 2, 1e30])
    matrix = random.choice([0, *scales, np.inf], (40, 50))
    actual = jetray.correlation_dimension(matrix, scales, between=True)
    pair_counts = [(matrix < scale).sum() for scale in scales]
    assert actual.dimensions == pytest.approx(
        np.diff(np.log(pair_counts)) / np.diff(np.log(scales))
    )


def test_leading_log_dimension_uses_running_coupling():
    def compute_beta_function(_, alpha):
        return -(11 - 2 * 5 / 3) / (2 * np.pi) * alpha**2

    alpha = solve_ivp(compute_beta_function, np.log([91.1876, 30 * 0.5]), [0.118], rtol=1e-9).y[
        0, -1
    ]
    quark, gluon = (
        jetray.leading_log_dimension([1, 30, 201], p, 400, 0.5) for p in ("quark", "gluon")
    )
    assert quark[1] == pytest.approx(-8 * alpha * 4 / 3 / np.pi * np.log(30 / 200))
    assert gluon[1] / quark[1] == pytest.approx(9 / 4)
    assert np.isnan(gluon[[0, 2]]).all()
