from dataclasses import replace

import pytest
import torch

from jetray.density.training.muon import Muon
from jetray.density.training.optim import build_optimizers, compute_learning_rate
from tests.networks import make_network, make_training_config


def test_muon_matches_torch_muon(device):
    generator = torch.Generator().manual_seed(0)
    shapes = ((48, 16), (16, 24), (48, 16), (16, 16))
    initial_matrices = [torch.randn(shape, generator=generator) for shape in shapes]
    actual_matrices = [matrix.to(device, copy=True) for matrix in initial_matrices]
    expected_matrices = [matrix.to(device, copy=True) for matrix in initial_matrices]
    muon = Muon(actual_matrices, weight_decay=0.1)
    for group in muon.param_groups:
        group["lr"] = 0.05
    torch_muon = torch.optim.Muon(
        expected_matrices, 0.05, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"
    )
    for _ in range(5):
        for actual, expected in zip(actual_matrices, expected_matrices, strict=True):
            actual.grad = torch.randn(actual.shape, generator=generator).to(device)
            expected.grad = actual.grad.clone()
        muon.step()
        torch_muon.step()
    for initial, actual, expected in zip(
        initial_matrices, actual_matrices, expected_matrices, strict=True
    ):
        # torch's implementation rounds to bfloat16.
        assert (actual - expected).norm() < 0.03 * (expected.cpu() - initial).norm()


@pytest.mark.parametrize(
    ("head", "head_matrix_count"), [("factorised", 3), ("joint", 0), ("classifier", 1)]
)
@pytest.mark.parametrize("optimizer_name", ["muon", "adamw", "adam"])
def test_build_optimizers_partitions_parameters(head, head_matrix_count, optimizer_name):
    """Each parameter has one optimiser, and Muon has only the hidden matrices."""
    network = make_network(head)
    names = {parameter: name for name, parameter in network.named_parameters()}
    names_by_optimizer = [
        [names[parameter] for group in optimizer.param_groups for parameter in group["params"]]
        for optimizer in build_optimizers(network, make_training_config(optimizer=optimizer_name))
    ]
    assert sorted(name for group in names_by_optimizer for name in group) == sorted(names.values())
    hidden_matrix_count = 2 * 4 + head_matrix_count  # two blocks with four matrices each
    expected_counts = [hidden_matrix_count] if optimizer_name == "muon" else []
    assert [len(group) for group in names_by_optimizer[1:]] == expected_counts


def test_cosine_decay_matches_torch_scheduler():
    config = make_training_config(
        decay="cosine", warmup=0, learning_rate=1e-3, final_learning_rate=1e-6
    )
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1e-3)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 10, 1e-6)
    for step in range(10):
        assert compute_learning_rate(config, step / 10) == pytest.approx(scheduler.get_last_lr()[0])
        optimizer.step()
        scheduler.step()
    assert compute_learning_rate(replace(config, warmup=0.1), 0.025) == pytest.approx(2.5e-4)


def test_linear_decay_interpolates_to_final_learning_rate():
    config = make_training_config(
        decay="linear", warmup=0.2, learning_rate=1e-2, final_learning_rate=2e-3
    )
    actual = [compute_learning_rate(config, fraction) for fraction in (0.2, 0.4, 0.6, 1)]
    assert actual == pytest.approx([1e-2, 8e-3, 6e-3, 2e-3])
