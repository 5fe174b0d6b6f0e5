import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import kstest
from sklearn.manifold import trustworthiness
from threadpoolctl import threadpool_limits

import jetray
from jetray.geometry.analysis.landmarks import select_landmarks
from jetray.geometry.analysis.subsampling import Subsample, hash_to_uniform
from jetray.geometry.analysis.tsne import find_neighbours_in_matrix
from jetray.workflows.explore.cost_model import plan_subsample_sizes

RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.lognormal(0, 1.5, 200)
POINTS = RANDOM.normal(size=(200, 2))
MATRIX = cdist(POINTS, POINTS)
JETS = [[[1, *point]] for point in 0.2 * POINTS[:100]]
AUTOMATIC_SIZES = None, None, None


def make_subsample(seed, size, chunk_count=1):
    sample = Subsample(size)
    for items in np.array_split(np.arange(200), chunk_count):
        sample.add_items(items, WEIGHTS[items], hash_to_uniform(items, seed))
    return sample


def assert_unbiased(estimates, expected):
    assert abs(np.mean(estimates) - expected) < 4 * np.std(estimates) / np.sqrt(len(estimates))


def test_hash_to_uniform_is_uniform_on_consecutive_ids():
    assert kstest(hash_to_uniform(2**60 + np.arange(20_000), 3), "uniform").pvalue > 1e-3


def test_subsample_gives_unbiased_sums_over_jets_and_pairs():
    samples = [make_subsample(seed, 30).select_first() for seed in range(2000)]
    assert_unbiased([w @ MATRIX[0, items] for items, w in samples], WEIGHTS @ MATRIX[0])
    pair_sums = [w @ MATRIX[np.ix_(items, items)] @ w for items, w in samples]
    assert_unbiased(pair_sums, WEIGHTS @ MATRIX @ WEIGHTS)


def test_subsample_is_independent_of_chunking_and_capacity():
    assert np.array_equal(
        make_subsample(1, 20).select_first(), make_subsample(1, 150, chunk_count=7).select_first(20)
    )
    items, weights = make_subsample(1, 500).select_first()
    assert np.array_equal(weights[items.argsort()], WEIGHTS)


def test_select_landmarks_is_unbiased_with_lower_variance_than_random_sample():
    expected = np.average(MATRIX[0], weights=WEIGHTS)
    landmarks = (select_landmarks(MATRIX, 20, WEIGHTS, seed) for seed in range(400))
    estimates = [MATRIX[0, indices] @ fractions for indices, fractions in landmarks]
    assert_unbiased(estimates, expected)
    random_sample_error = np.sqrt(np.average((MATRIX[0] - expected) ** 2, weights=WEIGHTS) / 20)
    assert np.std(estimates) < random_sample_error / 2


def test_plan_subsample_sizes_decreases_with_multiplicity_unless_specified():
    small_jets, large_jets, events = (
        plan_subsample_sizes(600, np.array([n]), 10**6, 12, 30, AUTOMATIC_SIZES)
        for n in (32, 57, 2000)
    )
    assert (
        small_jets.map
        == large_jets.map
        == 10_000
        > small_jets.reference
        > large_jets.reference
        > large_jets.landmarks
    )
    assert events.map < 100
    assert plan_subsample_sizes(600, np.array([32]), 47, 12, 30, AUTOMATIC_SIZES)[:3] == (
        47,
        47,
        47,
    )
    assert (
        plan_subsample_sizes(1, np.array([99]), 10**6, 12, 30, (None, None, 700))[:3] == (700,) * 3
    )


def test_embed_preserves_neighbourhoods():
    with threadpool_limits(1):  # t-SNE's threads wait for each other on a busy machine
        assert trustworthiness(POINTS[:100], jetray.embed(JETS, perplexity=10)) > 0.97


def test_find_neighbours_in_matrix_matches_nearest():
    actual = find_neighbours_in_matrix(jetray.emds(JETS), 31)
    expected = jetray.nearest(JETS, 31)
    assert actual.indices.tolist() == expected.indices.tolist()
    assert actual.distances == pytest.approx(expected.distances)
