import numpy as np
import pytest

from tests.networks import make_shard_loader


@pytest.mark.parametrize("seed", range(20))
def test_iterate_batches_yields_every_jet_once_with_its_label(seed):
    rng = np.random.default_rng(seed)
    shard_sizes = [rng.integers(1, 60, rng.integers(1, 5)).tolist() for _ in range(3)]
    loader = make_shard_loader(shard_sizes, window_size=int(rng.integers(5, 200)))
    batch_size = int(rng.integers(1, 40))
    batches = list(loader.iterate_batches(batch_size, seed))
    ids = np.concatenate([batch.ids for batch in batches])
    labels = np.concatenate([batch.labels for batch in batches])
    expected_labels = np.repeat(range(3), [sum(sizes) for sizes in shard_sizes])
    assert sorted(ids) == list(range(loader.jet_count))
    assert np.array_equal(labels[np.argsort(ids)], expected_labels)
    assert len(batches) == loader.count_steps(batch_size)
    assert max(map(len, batches)) <= batch_size

    skip_count = int(rng.integers(len(batches)))
    resumed_batches = loader.iterate_batches(batch_size, seed, skip_count)
    actual_ids = [batch.ids.tolist() for batch in resumed_batches]
    assert actual_ids == [batch.ids.tolist() for batch in batches[skip_count:]]


def test_iterate_batches_mixes_classes_from_single_class_shards():
    loader = make_shard_loader([[500] * 4, [500] * 4], window_size=300)
    fractions = [batch.labels.mean() for batch in loader.iterate_batches(100, seed=0)]
    assert 0.3 < min(fractions) < max(fractions) < 0.7


def test_iterate_batches_order_depends_only_on_seed():
    loader = make_shard_loader([[50], [50]])

    def get_first_ids(seed):
        return next(loader.iterate_batches(10, seed)).ids.tolist()

    assert get_first_ids(seed=0) == get_first_ids(seed=0) != get_first_ids(seed=1)
