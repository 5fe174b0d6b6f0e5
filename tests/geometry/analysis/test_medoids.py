from itertools import combinations, product

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import jetray
from jetray.geometry.analysis.representatives import compute_bin_edges
from tests.geometry.oracle import make_jet


def make_weighted_matrix(seed, n):
    random = np.random.default_rng(seed)
    points = random.normal(size=(n, 2))
    return cdist(points, points), random.lognormal(0, 1, n)


def compute_cost(matrix, weights, medoids):
    return np.average(matrix[list(medoids)].min(0), weights=weights)


@pytest.mark.parametrize(("seed", "k"), [(0, 1), (1, 2), (2, 5), (3, 9)])
def test_k_medoids_returns_local_optimum(seed, k):
    matrix, weights = make_weighted_matrix(seed, 40)
    actual = jetray.k_medoids(matrix, k, weights, seed)
    assert actual.cost == pytest.approx(compute_cost(matrix, weights, actual.indices))
    for removed, candidate in product(range(k), range(40)):
        swapped = [*np.delete(actual.indices, removed), candidate]
        assert compute_cost(matrix, weights, swapped) > actual.cost - 1e-9
    assert actual.clusters.tolist() == matrix[actual.indices].argmin(0).tolist()
    assert actual.shares == pytest.approx(np.bincount(actual.clusters, weights) / weights.sum())
    assert (np.diff(actual.shares) <= 0).all()


def test_k_medoids_matches_exhaustive_search_on_separated_clusters():
    random = np.random.default_rng(0)
    x = np.repeat([[0, 0], [9, 0], [0, 9]], 6, axis=0) + random.normal(size=(18, 2))
    matrix = cdist(x, x)
    weights = random.uniform(0.2, 3, 18)
    expected = min(
        combinations(range(18), 3), key=lambda medoids: compute_cost(matrix, weights, medoids)
    )
    assert sorted(jetray.k_medoids(matrix, 3, weights).indices) == list(expected)


def test_k_medoids_skips_duplicates_and_zero_weights():
    line = np.array([0, 0, 0, 5, 5, 9])
    actual = jetray.k_medoids(abs(line - line[:, None]), 25, [1, 1, 1, 1, 1, 0])
    assert line[actual.indices].tolist() == [0, 5]


def test_representative_jets_matches_numpy_histogram_and_bin_medoids():
    random = np.random.default_rng(0)
    jets = [make_jet(random, 4) for _ in range(90)]
    weights = random.random(90)
    values = np.append(random.normal(size=88), [1, np.nan])
    edges = [-9, -8, -0.5, 0, 1]
    actual = jetray.representative_jets(jets, values, edges, 1, weights, norm=True)
    heights, squares = (np.histogram(values, edges, weights=w)[0] for w in (weights, weights**2))
    assert actual.shares == pytest.approx(heights / weights.sum())
    assert actual.errors == pytest.approx(np.sqrt(squares) / weights.sum())
    assert not len(actual.medoids[0])
    matrix = jetray.emds(jets, norm=True)
    for low, high, medoids in zip(edges[1:], edges[2:], actual.medoids[1:], strict=False):
        (members,) = np.nonzero((values >= low) & (values <= high))
        costs = matrix[np.ix_(members, members)] @ weights[members]
        assert medoids.tolist() == [members[costs.argmin()]]


@pytest.mark.parametrize("bin_count", [1, 2, 12])
@pytest.mark.parametrize(("low", "high"), [(None, None), (-500, None), (None, 500)])
@pytest.mark.parametrize("values", [[0.3, 0.31], [-3.2, 80.1], [7.0, 7], [0.0, 0], [1.0, 2, 3]])
def test_compute_bin_edges_covers_values_with_open_limits(values, low, high, bin_count):
    edges = compute_bin_edges(np.array(values), np.ones(len(values)), bin_count, low, high)
    assert np.histogram(values, edges)[0].sum() == len(values)
    assert (len(edges), low or edges[0], high or edges[-1]) == (bin_count + 1, edges[0], edges[-1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jetray.k_medoids(np.ones((2, 3)), 1), "square matrix"),
        (lambda: jetray.k_medoids(np.full((2, 2), np.nan), 1), "must be finite"),
        (lambda: jetray.k_medoids(np.ones((2, 2)), 0), "k must be"),
        (lambda: jetray.k_medoids(np.ones((2, 2)), 1, [2, -1]), "cannot be negative"),
        (lambda: jetray.representative_jets([[[1, 0, 0]]], [1, 2], [0, 1]), "for 1 jets"),
        (lambda: jetray.embed([[[1, 0, 0]]]), "at least two jets"),
        (lambda: jetray.leading_log_dimension([10], "gluons", 400, 0.5), "Did you mean 'gluon'"),
    ],
)
def test_analysis_functions_reject_invalid_arguments(call, message):
    with pytest.raises(jetray.JetrayError, match=message):
        call()
