"""The kernel head's estimates, against sums over constituents in plain NumPy."""

import numpy as np
import pytest
import torch

from jetray.density.inference.sampling import sample_tokens
from jetray.density.inference.scoring import compute_log_probs
from jetray.density.nn import kernel_density
from jetray.density.nn.batch import Batch
from jetray.density.nn.kernel_density import LEADING_COUNT, KernelDensity
from jetray.density.tokenizer import Axis, Binning
from tests.networks import list_sequences, make_network, make_random_tokens

BINNING = Binning(Axis(0, 6, 8), Axis(-0.4, 0.4, 20), Axis(-1, 1, 13), max_constituents=40)


def evaluate_kernel(differences, width):
    squares = (differences / width) ** 2
    return 0.997 * np.exp(-squares / 2) + 0.003 / (1 + squares)


def test_estimates_equal_sums_over_constituents(device):
    rng = np.random.default_rng(0)
    cells = rng.integers(BINNING.cell_count, size=7)
    leading_cells = torch.tensor([[*cells, BINNING.cell_count, BINNING.cell_count]], device=device)
    eta_bin = 9
    estimator = KernelDensity(BINNING).to(device)
    actual_eta = estimator.estimate_eta(leading_cells).exp().cpu()
    eta_tensor = torch.tensor([eta_bin], device=device)
    actual_phi = estimator.estimate_phi(leading_cells, eta_tensor).exp().cpu()

    pt, eta, phi = BINNING.get_cell_centres(cells)
    for i, (width, power) in enumerate([(0.035, 0.5), (0.07, 1), (0.1, 0), (0.2, 0.5)]):
        weights = pt**power / (pt**power).sum()
        eta_terms = weights * evaluate_kernel(BINNING.deta.centres[:, None] - eta, 0.4 * width)
        phi_terms = evaluate_kernel(BINNING.dphi.centres[:, None] - phi, width)
        np.testing.assert_allclose(actual_eta[i, 0], eta_terms.sum(1) + 0.01, rtol=1e-5)
        expected_phi = phi_terms @ eta_terms[eta_bin] + 0.002
        np.testing.assert_allclose(actual_phi[i, 0], expected_phi, rtol=1e-5)


def test_gpu_histograms_equal_cpu_histograms():
    generator = torch.Generator().manual_seed(0)
    bins = torch.randint(5, (30, 8), generator=generator)
    weights = torch.rand(4, 30, 8, generator=generator)
    torch.testing.assert_close(
        kernel_density.fill_histograms_by_matmul(bins, weights, 6),
        kernel_density.fill_histograms_by_scatter(bins, weights, 6),
    )


def test_gather_leading_cells_sees_only_earlier_cells_of_same_jet(device):
    tokens = make_random_tokens(20, binning=BINNING)
    batch = Batch.from_tokens(tokens, np.zeros(20, int), BINNING, device)
    expected = [
        [*sequence[:position], *[BINNING.cell_count] * 5][:5]
        for sequence in list_sequences(tokens)
        for position in range(len(sequence) + 1)
    ]
    assert batch.gather_leading_cells(5)[: len(expected)].tolist() == expected


def test_sampler_matches_scorer_beyond_leading_constituents(device):
    density = make_network("kernel", BINNING, device=device, noise=0.2)
    density.head.biases[0].data[density.head.stop_index] = -5
    tokens, actual = sample_tokens(density, "top", 60, seed=0)
    assert tokens.counts.min() < LEADING_COUNT < tokens.counts.max() - 2
    assert actual == pytest.approx(compute_log_probs(density, tokens, "top"), abs=3e-4)
