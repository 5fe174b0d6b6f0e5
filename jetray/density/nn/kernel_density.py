"""Kernel density estimates of a jet's leading constituents, at each candidate angle of the next.

A shower radiates near the particles that it already has. A small transformer is slow to learn
that, because it must copy positions through attention, so `KernelHead` is given these estimates.
"""

import torch
from torch import Tensor, nn

from jetray.density.tokenizer import Axis, Binning

LEADING_COUNT = 24  # of the constituents that contribute; later ones are too soft to matter
# For each kernel: its width relative to the axis's upper edge, and the power of pT in the weights.
_WIDTHS = (0.035, 0.07, 0.1, 0.2)
_PT_POWERS = (0.5, 1.0, 0.0, 0.5)
KERNEL_COUNT = len(_WIDTHS)
_TAIL_FRACTION = 0.003  # of a Cauchy distribution, which keeps distant bins distinguishable
# A uniform term, below which an estimate has no effect. It stands for new prongs.
_ETA_FLOOR = 0.01
_PHI_FLOOR = 0.002


class KernelDensity(nn.Module):
    """The estimates, which have no parameters. Each is at most about 1, and is returned as a log.

    `leading_cells` is (rows, constituents), padded with the stop token.
    """

    cell_weights: Tensor  # (kernels, cells + 1)
    cell_eta_bins: Tensor  # (cells + 1,)
    cell_phi_bins: Tensor
    eta_kernels: Tensor  # (kernels, η bins, η bins)
    phi_kernels: Tensor

    def __init__(self, binning: Binning) -> None:
        super().__init__()
        pt_bins, eta_bins, phi_bins = binning.split_cells(torch.arange(binning.cell_count + 1))
        log_pt = torch.tensor(binning.log_pt.centres - binning.log_pt.high).float()
        cell_weights = torch.outer(torch.tensor(_PT_POWERS), log_pt).exp()[:, pt_bins[:-1]]
        buffers = {
            "cell_weights": nn.functional.pad(cell_weights, (0, 1)),
            "cell_eta_bins": eta_bins,
            "cell_phi_bins": phi_bins,
            "eta_kernels": _build_kernels(binning.deta),
            "phi_kernels": _build_kernels(binning.dphi),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)

    def estimate_eta(self, leading_cells: Tensor) -> Tensor:
        """Return the (kernels, rows, η bins) estimates, summed over φ."""
        eta_bins = _select_columns(self.cell_eta_bins, leading_cells)
        weights = self._compute_weights(leading_cells)
        return _compute_log_density(eta_bins, weights, self.eta_kernels, _ETA_FLOOR)

    def estimate_phi(self, leading_cells: Tensor, eta: Tensor) -> Tensor:
        """Return the (kernels, rows, φ bins) estimates at the (rows,) bins `eta`."""
        eta_bins = _select_columns(self.cell_eta_bins, leading_cells)
        eta_pairs = eta[:, None] * self.eta_kernels.shape[1] + eta_bins
        eta_factors = _select_columns(self.eta_kernels.flatten(1), eta_pairs)
        weights = self._compute_weights(leading_cells) * eta_factors
        phi_bins = _select_columns(self.cell_phi_bins, leading_cells)
        return _compute_log_density(phi_bins, weights, self.phi_kernels, _PHI_FLOOR)

    def _compute_weights(self, leading_cells: Tensor) -> Tensor:
        """Return (kernels, rows, constituents) weights that sum to 1 in each non-empty row."""
        weights = _select_columns(self.cell_weights, leading_cells)
        return weights / weights.sum(2, keepdim=True).clamp(min=1e-30)


def _build_kernels(axis: Axis) -> Tensor:
    """Return the (kernels, bins, bins) values between bin centres, which are 1 on the diagonal."""
    centres = torch.tensor(axis.centres / axis.high)
    squares = ((centres[:, None] - centres) / torch.tensor(_WIDTHS)[:, None, None]).square()
    return torch.lerp((-squares / 2).exp(), 1 / (1 + squares), _TAIL_FRACTION).float()


def _select_columns(table: Tensor, indices: Tensor) -> Tensor:
    """Return `table[..., indices]`, faster than indexing on a CPU."""
    flat_indices = indices.flatten().expand(*table.shape[:-1], -1)
    return table.gather(-1, flat_indices).unflatten(-1, indices.shape)


def _compute_log_density(bins: Tensor, weights: Tensor, kernels: Tensor, floor: float) -> Tensor:
    fill_histograms = fill_histograms_by_matmul if bins.is_cuda else fill_histograms_by_scatter
    with torch.autocast(bins.device.type, enabled=False):
        histograms = fill_histograms(bins, weights, kernels.shape[1])
        return torch.bmm(histograms, kernels).add_(floor).log_()


def fill_histograms_by_scatter(bins: Tensor, weights: Tensor, bin_count: int) -> Tensor:
    """Return the (kernels, rows, `bin_count`) sums of `weights` in each of `bins`."""
    histograms = weights.new_zeros(*weights.shape[:2], bin_count)
    return histograms.scatter_add_(2, bins.expand_as(weights), weights)


def fill_histograms_by_matmul(bins: Tensor, weights: Tensor, bin_count: int) -> Tensor:
    """Return the same sums without `scatter_add`, which is nondeterministic on CUDA."""
    is_in_bin = bins[..., None] == torch.arange(bin_count, device=bins.device)
    return torch.bmm(weights.transpose(0, 1), is_in_bin.to(weights.dtype)).transpose(0, 1)
