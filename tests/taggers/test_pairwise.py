from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from jetray.density.inference.scoring import compute_logits
from jetray.density.tokenizer import Axis, Binning, Tokens
from jetray.density.training.dataloader import Shard, ShardLoader
from jetray.density.training.trainer import Trainer
from jetray.jets import Jets
from jetray.taggers.padded import pad_tokens, split_by_length
from jetray.taggers.pairwise import PairwiseBlock
from jetray.taggers.pairwise_features import Geometry, compute_features
from tests.networks import (
    SMALL_TRANSFORMER,
    make_network,
    make_random_tokens,
    make_shard_loader,
    make_tokens,
    make_training_config,
)

BINNING = Binning()
MASS_INDEX = 8  # of ln m in the jet features
CORRELATOR_START = 21


def make_tagger(device="cpu", kinematics=True, binning=BINNING):
    transformer = replace(SMALL_TRANSFORMER, kinematics=kinematics)
    tagger = make_network("pairwise", binning, transformer, device, noise=0.2)
    tokens = make_random_tokens(100, seed=5, binning=binning, max_length=40)
    tagger.calibrate_inputs(tokens[np.argsort(tokens.counts)])
    return tagger


def compute_jet_features(tokens, reflection_ids=None, binning=BINNING):
    tagger = make_network("pairwise", binning)
    tagger.split_into_groups = lambda counts: [slice(None)]
    batch = tagger.pack_batch(tokens, np.zeros(len(tokens)), reflection_ids=reflection_ids)
    geometry = Geometry.from_particles(batch.groups[0], binning)
    return compute_features(geometry, batch.reflections)[1].numpy()


def test_pad_tokens_preserves_tokens_and_their_order():
    tokens = make_random_tokens(50, binning=BINNING)
    pt, deta, dphi = pad_tokens(tokens, BINNING).swapaxes(0, 1).astype(float)
    mask = pt > 0
    jets = Jets.from_relative(pt[mask], deta[mask], dphi[mask], mask.sum(1), np.zeros((2, 50)))
    np.testing.assert_array_equal(BINNING.encode(jets).cells, tokens.cells)  # this sorts by pT


@pytest.mark.parametrize("group_cost", [0, 30, 400, 10**9])
def test_split_by_length_partitions_batch_with_bounded_padding(group_cost):
    counts = np.sort(np.random.default_rng(0).integers(0, 129, 200))
    groups = split_by_length(counts, group_cost)
    np.testing.assert_array_equal(np.concatenate([counts[group] for group in groups]), counts)
    padded_size = sum(len(counts[group]) * counts[group].max() for group in groups)
    assert padded_size + group_cost * (len(groups) - 1) <= len(counts) * counts.max()
    if group_cost == 0:
        assert padded_size == counts.sum()


def test_mass_feature_equals_invariant_mass():
    tokens = make_random_tokens(200, binning=BINNING)
    jets = BINNING.decode_preserving_order(tokens)
    is_resolved = jets.mass > 0.3 * jets.pt  # where the regulator is negligible
    assert is_resolved.sum() > 100
    actual = np.exp(compute_jet_features(tokens)[:, MASS_INDEX])
    np.testing.assert_allclose(actual[is_resolved], jets.mass[is_resolved], rtol=1e-3)


def test_correlator_features_equal_sums_over_pairs_and_triplets():
    tokens = make_tokens([[39_000, 38_100, 37_555, 37_001, 36_300], [30_000, 29_500, 28_123]])
    features = compute_jet_features(tokens)[:, CORRELATOR_START:].reshape(2, 3, 3)
    for particles, actual in zip(pad_tokens(tokens, BINNING), features, strict=True):
        pt, eta, phi = particles[:, particles[0] > 0].astype(float)
        z = pt / pt.sum()
        squared = (eta - eta[:, None]) ** 2 + (phi - phi[:, None]) ** 2 + BINNING.deta.step**2 / 3
        for beta, (log_e2, log_d2, _) in zip((0.5, 1, 2), actual, strict=True):
            angle = squared ** (beta / 2)
            e2 = 2 * sum(z[i] * z[j] * angle[i, j] for i, j in combinations(range(len(z)), 2))
            e3 = 6 * sum(
                z[i] * z[j] * z[k] * angle[i, j] * angle[j, k] * angle[i, k]
                for i, j, k in combinations(range(len(z)), 3)
            )
            assert log_e2 == pytest.approx(np.log(e2), abs=1e-3)
            assert log_d2 == pytest.approx(np.log(e3 / e2**3), abs=1e-3)


def test_jet_features_are_independent_of_reflections():
    tokens = make_random_tokens(40, binning=BINNING)
    actual = compute_jet_features(tokens, reflection_ids=np.arange(40) % 4)
    np.testing.assert_allclose(actual, compute_jet_features(tokens), rtol=1e-4, atol=1e-4)


def test_block_equals_torch_encoder_layer_with_biased_attention():
    torch.manual_seed(0)
    block = PairwiseBlock(SMALL_TRANSFORMER)
    layer = torch.nn.TransformerEncoderLayer(
        16, 2, 24, dropout=0, activation="gelu", batch_first=True, norm_first=True
    )
    layer.self_attn.in_proj_weight, layer.self_attn.in_proj_bias = block.qkv.parameters()
    layer.self_attn.out_proj, layer.linear1, layer.linear2 = block.output, block.up, block.down
    x = torch.randn(3, 7, 16)
    log_distances, log_fractions = torch.randn(3, 1, 7, 7), torch.randn(3, 1, 1, 7)
    bias = torch.tensor([-1.5, 0])[:, None, None] * log_distances + 0.5 * log_fractions
    actual = block(x, log_distances, log_fractions, torch.zeros(3, 1, 1, 7))
    torch.testing.assert_close(actual, layer(x, bias.flatten(0, 1)))


@pytest.mark.parametrize("kinematics", [True, False])
def test_logits_are_independent_of_padding_and_device(device, kinematics):
    tokens = make_random_tokens(60, binning=BINNING)
    tagger = make_tagger(kinematics=kinematics)
    expected = np.vstack([compute_logits(tagger, tokens[i : i + 1]) for i in range(len(tokens))])
    assert expected.std(axis=0).min() > 0.1
    np.testing.assert_allclose(compute_logits(tagger.to(device), tokens), expected, atol=2e-4)


@pytest.mark.parametrize("kinematics", [True, False])
def test_logits_depend_on_order_within_pt_bin(kinematics):
    cells = BINNING.join_bins(np.array([30, 30, 20]), np.array([12, 17, 15]), np.array([15, 9, 20]))
    tokens = make_tokens([cells, cells[[1, 0, 2]]])
    logits = compute_logits(make_tagger(kinematics=kinematics), tokens)
    assert abs(logits[0] - logits[1]).max() > 1e-3


def test_logits_are_independent_of_angular_scale():
    narrow_axis = Axis(-0.2, 0.2, 30)
    narrow_binning = replace(BINNING, deta=narrow_axis, dphi=narrow_axis)
    tokens = make_random_tokens(20, binning=BINNING)
    actual = compute_logits(make_tagger(binning=narrow_binning), tokens)
    np.testing.assert_allclose(actual, compute_logits(make_tagger(), tokens), atol=1e-4)


def test_gradients_are_finite_for_degenerate_jets(device):
    tagger = make_tagger(device)
    tokens = make_tokens([[], [0], [BINNING.cell_count - 1], [20_000] * 2, [20_000] * 128])
    tagger(tagger.pack_batch(tokens, np.arange(5) % 2)).sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in tagger.parameters())


def test_fit_standardises_features_once():
    config = make_training_config(epochs=2, batch_size=50)
    loader = make_shard_loader([[50], [50]])
    trainer = Trainer(make_network("pairwise"), config)
    next(trainer.fit(loader, loader, seed=0))
    tagger = trainer.network
    features = compute_jet_features(next(loader.iterate_windows()).tokens, binning=tagger.binning)
    jet_features = tagger.jet_standardiser(torch.from_numpy(features))
    np.testing.assert_allclose(jet_features.mean(0), 0, atol=0.05)
    np.testing.assert_allclose(jet_features.std(0), 1, atol=0.15)

    resumed = Trainer(make_network("pairwise"), config)
    resumed.load_checkpoint(trainer.serialise_checkpoint())
    list(resumed.fit(make_shard_loader([[50], [50]], seed=7), loader, seed=0))
    assert resumed.network.jet_standardiser.mean.equal(tagger.jet_standardiser.mean)


def make_shifted_jets(jet_count, eta_shift, rng):
    """Return jets of four particles, whose Δη bins are normal around 15.5 + `eta_shift`."""
    eta_bins = rng.normal(15.5 + eta_shift, 4, 4 * jet_count).clip(0, 30).astype(np.int32)
    phi_bins = rng.integers(5, 26, 4 * jet_count, np.int32)
    pt_bins = np.tile(np.int32([30, 29, 28, 27]), jet_count)
    return Tokens(BINNING.join_bins(pt_bins, eta_bins, phi_bins), 4 * np.arange(jet_count + 1))


def test_training_with_reflections_approaches_optimum_of_mirrored_classes():
    """Each class is the other's reflection, so a network that assumed the symmetry would fail."""
    rng = np.random.default_rng(0)

    def make_loader(jet_count):
        classes = (make_shifted_jets(jet_count, eta_shift, rng) for eta_shift in (-1.5, 1.5))
        ids = np.arange(jet_count)
        return ShardLoader([[Shard(jet_count, lambda t=t: (t, ids))] for t in classes])

    config = make_training_config(
        epochs=6, optimizer="muon", learning_rate=2e-2, reflections=True, precision="float32"
    )
    trainer = Trainer(make_network("pairwise", BINNING), config)
    list(trainer.fit(make_loader(2000), make_loader(200), seed=0))
    test_loader = make_loader(1000)
    jets = next(test_loader.iterate_windows())
    logits = compute_logits(trainer.network, jets.tokens)
    optimal_scores = BINNING.split_cells(jets.tokens.cells)[1].reshape(-1, 4).sum(1)
    expected = roc_auc_score(jets.labels, optimal_scores)
    assert roc_auc_score(jets.labels, logits[:, 1] - logits[:, 0]) > expected - 0.02
