import numpy as np
import pytest

from jetray.density.inference.sampling import sample_tokens
from jetray.density.nn.batch import reflect_tokens
from jetray.density.tokenizer import Binning, Tokens
from jetray.density.training.dataloader import Shard, ShardLoader
from jetray.density.training.trainer import Trainer
from jetray.jets import Jets
from tests.networks import (
    SMALL_BINNING,
    make_network,
    make_random_tokens,
    make_shard_loader,
    make_training_config,
)


def test_reflect_tokens_matches_encoding_of_reflected_jets():
    rng = np.random.default_rng(0)
    counts = np.full(8, 5)
    reflection_ids = np.arange(8) % 4
    pt = rng.uniform(1, 100, 40)
    eta, phi = rng.normal(0, 0.5, (2, 40))

    def encode_jets(eta, phi):
        jets = Jets.from_relative(pt, eta, phi, counts, np.ones((2, 8)))
        return Binning().encode(jets, keep_unbinned=True)

    signs = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])[reflection_ids]
    eta_signs, phi_signs = signs.repeat(5, axis=0).T
    actual = reflect_tokens(encode_jets(eta, phi), reflection_ids, Binning())
    expected = encode_jets(eta_signs * eta, phi_signs * phi)
    assert actual.cells.tolist() == expected.cells.tolist()
    assert actual.unbinned == pytest.approx(expected.unbinned, abs=1e-6)


def test_fit_uses_each_reflection_once_in_four_epochs():
    trainer = Trainer(make_network("joint"), make_training_config(epochs=4, reflections=True))
    batches = []
    trainer.parallel_loss.register_forward_hook(lambda _, inputs, __: batches.append(inputs[0]))
    list(trainer.fit(make_shard_loader([[1], [1]]), make_shard_loader([[2], [2]]), seed=0))
    for label in (0, 1):
        actual = [batch.reflection_ids[batch.labels == label].item() for batch in batches]
        assert sorted(actual) == [0, 1, 2, 3]


def test_fit_with_reflections_preserves_asymmetry_of_data(device):
    tokens = make_random_tokens(1500)
    pt, eta, phi = SMALL_BINNING.split_cells(tokens.cells)
    asymmetric_tokens = Tokens(SMALL_BINNING.join_bins(pt, eta % 2, phi % 2), tokens.offsets)
    ids = np.arange(len(tokens))
    loader = ShardLoader([[Shard(len(tokens), lambda: (asymmetric_tokens, ids))]])
    config = make_training_config(
        epochs=6, batch_size=64, learning_rate=2e-2, optimizer="muon", reflections=True
    )
    trainer = Trainer(make_network("factorised", device=device), config)
    list(trainer.fit(loader, loader, seed=0))
    sample, _ = sample_tokens(trainer.network, "qcd", 1000, seed=0)
    _, eta, phi = SMALL_BINNING.split_cells(sample.cells)
    assert np.mean((eta < 2) & (phi < 2)) > 0.97  # it would be 0.25 if symmetry were assumed
