"""`SummedLoss` with real CUDA graphs on a GPU, and with the fakes of `fake_gpu` on a CPU."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from jetray.density.nn import attention, batch, layers
from jetray.density.training import cuda_graphs
from jetray.density.training.cuda_graphs import SummedLoss
from tests.density.fake_gpu import simulate_gpu
from tests.networks import make_network, make_random_batch


@pytest.fixture
def capture_spy(device, monkeypatch):
    """A mock that counts graph captures. On a CPU, batches are padded as on a GPU."""
    if device.type == "cpu":
        simulate_gpu(monkeypatch)
        row_multiple = layers.get_row_multiple(torch.device("cuda"))
        for module in (attention, batch):
            monkeypatch.setattr(module, "get_row_multiple", lambda _: row_multiple)
    spy = Mock(wraps=cuda_graphs.capture_graph)
    monkeypatch.setattr(cuda_graphs, "capture_graph", spy)
    return spy


def add_unbinned_coordinates(jets, seed):
    coordinates = np.random.default_rng(seed).random((3, len(jets.tokens.cells)))
    return replace(jets, tokens=replace(jets.tokens, unbinned=coordinates))


def compute_loss_and_gradient(module, network, jets):
    """Return the summed loss of `module`, and the gradient of a multiple of that loss."""
    with torch.autocast(network.device.type, torch.bfloat16):
        packed = batch.Batch.from_tokens(
            jets.tokens, jets.labels, network.binning, network.device, use_bfloat16=True
        )
        loss = module(packed).sum()
    gradients = torch.autograd.grad(loss / 3, list(network.parameters()))
    return loss.item(), torch.cat([gradient.flatten() for gradient in gradients])


def assert_matches_network(summed_loss, jets):
    network = summed_loss.network
    actual_loss, actual_gradient = compute_loss_and_gradient(summed_loss, network, jets)
    expected_loss, expected_gradient = compute_loss_and_gradient(network, network, jets)
    assert actual_loss == pytest.approx(expected_loss, rel=1e-3)
    assert (actual_gradient - expected_gradient).norm() < 0.02 * expected_gradient.norm()


@pytest.mark.parametrize(
    ("head", "is_unbinned"),
    [("kernel", False), ("joint", False), ("classifier", False), ("classifier", True)],
)
def test_graph_replay_reads_new_jets_and_new_weights(head, is_unbinned, device, capture_spy):
    network = make_network(head, device=device, noise=0.1)
    summed_loss = SummedLoss(network)
    for seed, jet_count in enumerate([20, 150, 20, 21, 150, 20, 150, 150]):
        jets = make_random_batch(jet_count, seed)
        if is_unbinned:
            jets = add_unbinned_coordinates(jets, seed)
        assert_matches_network(summed_loss, jets)
        for parameter in network.parameters():
            parameter.data *= 1.05
    assert 3 <= len(summed_loss.graphs) <= 5
    assert capture_spy.call_count == len(summed_loss.graphs)


def test_summed_loss_captures_separate_graph_for_unbinned_jets(device, capture_spy):
    summed_loss = SummedLoss(make_network("classifier", device=device, noise=0.1))
    jets = make_random_batch(20)
    assert_matches_network(summed_loss, jets)
    assert_matches_network(summed_loss, add_unbinned_coordinates(jets, seed=0))
    assert capture_spy.call_count == 2


@pytest.mark.parametrize(
    ("limit_name", "limit"), [("_MAX_GRAPH_COUNT", 1), ("_MAX_ACTIVATION_COUNT", 256 * 16)]
)
def test_summed_loss_runs_without_graph_beyond_limit(
    limit_name, limit, device, capture_spy, monkeypatch
):
    monkeypatch.setattr(cuda_graphs, limit_name, limit)
    summed_loss = SummedLoss(make_network("factorised", device=device, noise=0.1))
    for seed, jet_count in enumerate([20, 150, 20]):  # 20 jets have 256 rows of width 16
        assert_matches_network(summed_loss, make_random_batch(jet_count, seed))
    assert capture_spy.call_count == 1
