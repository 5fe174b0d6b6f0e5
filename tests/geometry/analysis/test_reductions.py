import numpy as np
import pytest
from scipy.spatial.distance import cdist

import jetray
from tests.geometry.oracle import make_jet

RANDOM = np.random.default_rng(0)
EVENTS, OTHERS = ([make_jet(RANDOM, n) for n in RANDOM.integers(1, 6, size)] for size in (300, 41))
WEIGHTS = RANDOM.random(300)
OTHER_WEIGHTS = RANDOM.random(41)
METRIC = {"R": 0.7, "norm": True}


@pytest.mark.parametrize("threads", [1, 3])
def test_emd_histogram_matches_matrix(threads):
    within, between = jetray.emds(EVENTS, **METRIC), jetray.emds(EVENTS, OTHERS, **METRIC)
    edges = [0, 0.3, 0.5, within[0].max()]
    upper = np.triu_indices(300, 1)
    actual = jetray.emd_histogram(EVENTS, edges, weights=WEIGHTS, threads=threads, **METRIC)
    assert actual == pytest.approx(
        np.histogram(within[upper], edges, weights=np.outer(WEIGHTS, WEIGHTS)[upper])[0]
    )
    actual = jetray.emd_histogram(EVENTS, edges, OTHERS, WEIGHTS, OTHER_WEIGHTS, threads, **METRIC)
    assert actual == pytest.approx(
        np.histogram(between, edges, weights=np.outer(WEIGHTS, OTHER_WEIGHTS))[0]
    )


@pytest.mark.parametrize("threads", [1, 3])
def test_emd_moments_matches_matrix(threads):
    within, between = jetray.emds(EVENTS, **METRIC), jetray.emds(EVENTS, OTHERS, **METRIC)
    expected = [
        np.average(within**n, 1, WEIGHTS * (1 - np.eye(300))) ** (1 / n) for n in (0.5, 1, 2)
    ]
    actual = jetray.emd_moments(
        EVENTS, orders=[0.5, 1, 2], weights=WEIGHTS, threads=threads, **METRIC
    )
    assert actual == pytest.approx(np.array(expected))
    assert jetray.emd_moments(EVENTS, OTHERS, weights=OTHER_WEIGHTS, **METRIC) == pytest.approx(
        between @ OTHER_WEIGHTS / OTHER_WEIGHTS.sum()
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jetray.emd_histogram(EVENTS, 10), "edges must be"),
        (
            lambda: jetray.emd_histogram(EVENTS, [0, 1], weights=OTHER_WEIGHTS),
            "weights must be 300",
        ),
        (lambda: jetray.emd_histogram(EVENTS, [0, 1], other_weights=OTHER_WEIGHTS), "needs others"),
        (lambda: jetray.emd_moments(EVENTS, orders=0), "orders must be"),
        (lambda: jetray.emd_moments(EVENTS[:1]), "needs other jets"),
        (lambda: jetray.emd_moments(EVENTS, threads=0), "threads must be"),
        (lambda: jetray.correlation_dimension(np.ones((2, 3)), [1, 2]), "square matrix"),
    ],
)
def test_reductions_reject_invalid_arguments(call, message):
    with pytest.raises(jetray.JetrayError, match=message):
        call()


@pytest.mark.parametrize("between", [False, True])
def test_correlation_dimension_of_sphere_is_two_with_calibrated_errors(between):
    """The fraction of pairs within a chord Q is exactly Q² / 4."""
    random = np.random.default_rng(0)
    results = []
    for _ in range(100):
        a, b = (
            x / np.linalg.norm(x, axis=1, keepdims=True) for x in random.normal(size=(2, 150, 3))
        )
        results.append(
            jetray.correlation_dimension(cdist(a, b if between else a), [1e-6, 0.3, 0.6], between)
        )
    scales, dimensions, errors = np.array(results)[..., 0].T
    assert scales == pytest.approx(np.sqrt(0.3 * 0.6))
    assert dimensions.mean() == pytest.approx(2, abs=0.03)
    # For nearly independent pairs, the jackknife overestimates the error by √2.
    assert 0.9 < errors.mean() / dimensions.std() < 1.7
