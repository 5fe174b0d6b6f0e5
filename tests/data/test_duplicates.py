from dataclasses import replace

import numpy as np
import pytest

from jetray.data import duplicates
from jetray.density.tokenizer import Binning, Tokens
from jetray.jets import Jets
from jetray.ragged import compute_offsets


def make_jets(counts, seed=0):
    rng = np.random.default_rng(seed)
    particle_count = sum(counts)
    axis = rng.uniform([[-2], [-np.pi]], [[2], [np.pi]], (2, len(counts)))
    pt = 1 + rng.exponential(20, particle_count)
    angles = rng.normal(0, 0.1, (2, particle_count))
    return Jets.from_relative(pt, *angles, np.array(counts), axis)


def find_clusters(*samples):
    signatures = [duplicates.compute_signatures(jets) for jets in samples]
    return duplicates.find_clusters(np.concatenate(signatures))


def shuffle_particles(jets):
    keys = np.random.default_rng(0).random(jets.p4.shape[1])
    return replace(
        jets, p4=jets.p4[:, np.lexsort((keys, np.arange(len(jets)).repeat(jets.counts)))]
    )


@pytest.mark.parametrize(
    ("convert", "min_count"),
    [
        pytest.param(shuffle_particles, 1, id="shuffled"),
        pytest.param(lambda jets: replace(jets, p4=jets.p4.astype("f4")), 1, id="float32"),
        pytest.param(lambda jets: replace(jets, p4=jets.p4.astype("f2")), 6, id="float16"),
        pytest.param(lambda jets: replace(jets, p4=jets.p4.round(3)), 6, id="decimal text"),
        pytest.param(
            lambda jets: Jets.from_relative(*jets.relative(), jets.counts, 0 * jets.axis),
            4,
            id="centred",
        ),
    ],
)
def test_find_clusters_pairs_each_jet_with_its_copy(convert, min_count):
    jets = make_jets(list(range(min_count, min_count + 40)) * 25)
    original, copy = find_clusters(jets, convert(jets)).reshape(2, -1)
    assert np.array_equal(original, copy)
    assert len(set(original)) == len(jets)


@pytest.mark.parametrize("width", [20, 30])
def test_find_clusters_matches_truncated_copies(width):
    jets = make_jets(list(range(10, 60)) * 10).in_order()
    ranks = np.arange(jets.p4.shape[1]) - jets.offsets[:-1].repeat(jets.counts)
    offsets = compute_offsets(np.minimum(jets.counts, width))
    truncated = replace(jets, p4=jets.p4[:, ranks < width], offsets=offsets)
    original, copy = find_clusters(jets, truncated).reshape(2, -1)
    assert np.array_equal(original, copy)
    assert len(set(original)) == len(jets)


def test_find_clusters_separates_small_jets_with_equal_tokens():
    jets = make_jets([1, 2] * 10_000)
    assert len(set(Binning().encode(jets[::2]).cells)) < 5000
    assert len(set(find_clusters(jets))) == len(jets)


def test_is_identifiable_rejects_small_sampled_jets():
    counts = np.array([0, 1, 7, 8])
    sampled = Binning().decode(Tokens(np.full(counts.sum(), 20_000), compute_offsets(counts)))
    assert duplicates.is_identifiable(sampled).tolist() == [False, False, False, True]
    assert duplicates.is_identifiable(make_jets(counts)).tolist() == [False, True, True, True]


def test_assign_partitions_includes_partition_of_each_copy():
    jets = make_jets([10] * 5000)
    copies = replace(jets, p4=jets.p4 * 1.0009)
    first, second = (
        duplicates.assign_partitions(duplicates.compute_signatures(x), 50) for x in (jets, copies)
    )
    assert (first[0] != second[0]).any()
    assert (first[0] == second).any(axis=0).all()
    assert (second[0] == first).any(axis=0).all()
    assert np.bincount(first[0]).max() < 500
