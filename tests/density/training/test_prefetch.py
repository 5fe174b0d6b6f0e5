import threading
from itertools import count, islice

import pytest

from jetray.density.training.dataloader import Shard, ShardLoader
from jetray.density.training.prefetch import prefetch_items
from jetray.density.training.trainer import Trainer
from jetray.errors import JetrayError
from tests.networks import make_network, make_shard_loader, make_training_config


def has_prefetch_thread():
    return any("prefetch" in thread.name for thread in threading.enumerate())


@pytest.fixture(autouse=True)
def thread_leak_check():
    yield
    assert not has_prefetch_thread()


@pytest.mark.parametrize("depth", [1, 3, 50])
def test_prefetch_items_preserves_order(depth):
    assert list(prefetch_items(iter(range(10)), depth)) == list(range(10))


def test_prefetch_items_computes_exactly_depth_items_in_advance():
    generated_items = []
    buffer_full = threading.Event()

    def generate_items():
        for item in count():
            generated_items.append(item)
            if item == 4:
                buffer_full.set()
            yield item

    items = prefetch_items(generate_items(), 3)
    assert list(islice(items, 2)) == [0, 1]
    assert buffer_full.wait(60)
    items.close()
    assert generated_items == [0, 1, 2, 3, 4]


def test_fit_raises_shard_error_after_preceding_batches(device):
    error = JetrayError("The shard is corrupt.")

    def load_corrupt_shard():
        raise error

    valid_loader = make_shard_loader([[8], [8]])
    shards = [*valid_loader.shards_by_class[0], Shard(8, load_corrupt_shard)]
    train_loader = ShardLoader([shards], window_size=8)
    config = make_training_config(batch_size=4)
    step_counts = set()
    for seed in range(4):
        trainer = Trainer(make_network("factorised", device=device), config)
        with pytest.raises(JetrayError) as raised:
            list(trainer.fit(train_loader, valid_loader, seed))
        assert raised.value is error
        step_counts.add(trainer.progress.step)
    assert step_counts == {0, 2}  # the corrupt shard was first, or second


def test_fit_stops_prefetch_thread_after_break_or_error():
    trainer = Trainer(make_network("factorised"), make_training_config(batch_size=2))
    loader = make_shard_loader([[8], [8]])
    for _ in trainer.fit(loader, loader, seed=0):
        assert has_prefetch_thread()
        break
    trainer.optimizers[0].step = lambda: 1 / 0
    with pytest.raises(ZeroDivisionError):
        list(trainer.fit(loader, loader, seed=0))
