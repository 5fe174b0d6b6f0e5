"""Output heads: the distribution of the next cell, conditional on the transformer's state.

Each head scores and samples with the same log-probabilities, without truncation. All heads give
the stop token zero probability before a jet's first constituent. `leading_cells` has the first
`leading_count` cells of each row's jet so far, padded with the stop token.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from jetray.density.gpu import memory
from jetray.density.gpu.compilation import maybe_compile
from jetray.density.nn.kernel_density import KERNEL_COUNT, LEADING_COUNT, KernelDensity
from jetray.density.nn.layers import EmbeddingTable, Linear, apply_linear
from jetray.density.tokenizer import Binning

_PT, _ETA, _PHI = range(3)  # the factors of `FactorisedHead`
_EXPONENT_SCALE = 0.5  # of the estimates in `KernelHead`, so that the optimiser's steps suit them
_INITIAL_EXPONENT = 0.15


class FactorisedHead(nn.Module):
    """p(cell) = p(pT bin or stop) · p(η bin | pT bin) · p(φ bin | pT bin, η bin)."""

    leading_count = 0
    workspace_size = 0  # temporary values per row, in addition to the logits
    logit_mask: Tensor  # (previous pT bin, next pT bin): 0 or −inf

    def __init__(self, binning: Binning, width: int) -> None:
        super().__init__()
        self.binning = binning
        self.stop_index = binning.log_pt.bin_count  # an extra pT bin, which as an input is start
        bin_counts = (self.stop_index + 1, binning.deta.bin_count, binning.dphi.bin_count)
        self.logit_count = sum(bin_counts)
        self.hidden = nn.ModuleList(Linear(width, width) for _ in bin_counts)
        # Embeddings of the conditioning bins: pT for the η factor, then pT and η for the φ factor.
        self.given = nn.ModuleList(
            EmbeddingTable(bin_counts[factor], width, smooth=True, init_scale=0.3)
            for factor in (_PT, _PT, _ETA)
        )
        self.outputs = nn.ModuleList(
            EmbeddingTable(bin_count, width, smooth=True, init_scale=0.1 / width**0.5)
            for bin_count in bin_counts
        )
        self.biases = nn.ParameterList(torch.zeros(bin_count) for bin_count in bin_counts)
        # The pT bin never increases. A jet may stop at any position except its start.
        logit_mask = torch.full((bin_counts[_PT], bin_counts[_PT]), -torch.inf).triu(1)
        logit_mask[:, self.stop_index] = 0
        logit_mask[self.stop_index, self.stop_index] = -torch.inf
        self.register_buffer("logit_mask", logit_mask, persistent=False)

    @maybe_compile
    def forward(
        self, states: Tensor, previous_cells: Tensor, leading_cells: Tensor, cells: Tensor
    ) -> Tensor:
        """Return ln p(cells) as (rows,), from (rows, width) `states`."""
        pt, eta, phi = self.binning.split_cells(cells)  # each (rows,)
        log_p_eta = _gather_log_probs(self._compute_eta_log_probs(states, leading_cells, pt), eta)
        log_p_phi = _gather_log_probs(
            self._compute_phi_log_probs(states, leading_cells, pt, eta), phi
        )
        log_p_angles = log_p_eta + log_p_phi
        log_p_pt = _gather_log_probs(self._compute_pt_log_probs(states, previous_cells), pt)
        return log_p_pt + log_p_angles.masked_fill(pt == self.stop_index, 0)

    def sample_cells(
        self, states: Tensor, previous_cells: Tensor, leading_cells: Tensor, uniforms: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the (rows,) next cells and their ln p, from (rows, 3) uniform random numbers."""
        pt_log_probs = self._compute_pt_log_probs(states, previous_cells)  # (rows, pT bins + 1)
        pt, log_p_pt = _sample_categorical(pt_log_probs, uniforms[:, _PT])
        eta_log_probs = self._compute_eta_log_probs(states, leading_cells, pt)  # (rows, η bins)
        eta, log_p_eta = _sample_categorical(eta_log_probs, uniforms[:, _ETA])
        phi_log_probs = self._compute_phi_log_probs(
            states, leading_cells, pt, eta
        )  # (rows, φ bins)
        phi, log_p_phi = _sample_categorical(phi_log_probs, uniforms[:, _PHI])
        # The clamp maps the stop bin, with any angles, to the stop token.
        cells = self.binning.join_bins(pt, eta, phi).clamp(max=self.binning.cell_count)
        return cells, log_p_pt + (log_p_eta + log_p_phi).masked_fill(pt == self.stop_index, 0)

    def _compute_pt_log_probs(self, states: Tensor, previous_cells: Tensor) -> Tensor:
        previous_pt, _, _ = self.binning.split_cells(previous_cells)
        mask = F.embedding(previous_pt, self.logit_mask)  # (rows, pT bins + 1)
        hidden = F.gelu(self.hidden[_PT](states))
        return (self._compute_logits(_PT, hidden) + mask).log_softmax(1)

    def _compute_eta_log_probs(self, states: Tensor, leading_cells: Tensor, pt: Tensor) -> Tensor:
        condition = F.embedding(pt, self.given[0]())  # (rows, width)
        hidden = F.gelu(self.hidden[_ETA](states, residual=condition))
        return self._compute_eta_logits(hidden, leading_cells).log_softmax(1)

    def _compute_phi_log_probs(
        self, states: Tensor, leading_cells: Tensor, pt: Tensor, eta: Tensor
    ) -> Tensor:
        condition = F.embedding(pt, self.given[1]()) + F.embedding(eta, self.given[2]())
        hidden = F.gelu(self.hidden[_PHI](states, residual=condition))
        return self._compute_phi_logits(hidden, leading_cells, eta).log_softmax(1)

    def _compute_eta_logits(self, hidden: Tensor, leading_cells: Tensor) -> Tensor:
        return self._compute_logits(_ETA, hidden)

    def _compute_phi_logits(self, hidden: Tensor, leading_cells: Tensor, eta: Tensor) -> Tensor:
        return self._compute_logits(_PHI, hidden)

    def _compute_logits(self, factor: int, hidden: Tensor) -> Tensor:
        logits = apply_linear(hidden, self.outputs[factor](), self.biases[factor])  # (rows, bins)
        return logits.float()


class KernelHead(FactorisedHead):
    """A factorised head whose angles also depend on `KernelDensity`'s estimates.

    Each estimate multiplies the probabilities, raised to an exponent that the network predicts.
    """

    leading_count = LEADING_COUNT

    def __init__(self, binning: Binning, width: int) -> None:
        super().__init__(binning, width)
        self.kernel_density = KernelDensity(binning)
        # For each bin: a one-hot column of the leading constituents, and each kernel's terms.
        bin_count = binning.deta.bin_count + binning.dphi.bin_count
        self.workspace_size = (LEADING_COUNT + 2 * KERNEL_COUNT) * bin_count
        self.eta_exponents = Linear(width, KERNEL_COUNT)
        self.phi_exponents = Linear(width, KERNEL_COUNT)
        for layer in (self.eta_exponents, self.phi_exponents):
            nn.init.zeros_(layer.weight)
            nn.init.constant_(layer.bias, _INITIAL_EXPONENT / _EXPONENT_SCALE)

    def _compute_eta_logits(self, hidden: Tensor, leading_cells: Tensor) -> Tensor:
        log_densities = self.kernel_density.estimate_eta(leading_cells)
        logits = self._compute_logits(_ETA, hidden)
        return logits + _sum_weighted_terms(self.eta_exponents(hidden), log_densities)

    def _compute_phi_logits(self, hidden: Tensor, leading_cells: Tensor, eta: Tensor) -> Tensor:
        log_densities = self.kernel_density.estimate_phi(leading_cells, eta)
        logits = self._compute_logits(_PHI, hidden)
        return logits + _sum_weighted_terms(self.phi_exponents(hidden), log_densities)


class JointHead(nn.Module):
    """One softmax over all cells and the stop token, as published. It allows increasing pT."""

    leading_count = 0
    workspace_size = 0

    def __init__(self, binning: Binning, width: int) -> None:
        super().__init__()
        self.stop_index = binning.cell_count
        self.logit_count = binning.cell_count + 1
        self.output = Linear(width, self.logit_count)

    def forward(
        self, states: Tensor, previous_cells: Tensor, leading_cells: Tensor, cells: Tensor
    ) -> Tensor:
        """Return ln p(cells) as (rows,), from (rows, width) `states`."""
        chunks = self._split_rows(states, previous_cells, cells)
        return torch.cat([self._score_chunk(*chunk) for chunk in chunks])

    def sample_cells(
        self, states: Tensor, previous_cells: Tensor, leading_cells: Tensor, uniforms: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the (rows,) next cells and their ln p. Only `uniforms[:, 0]` is used."""
        chunks = self._split_rows(states, previous_cells, uniforms[:, 0])
        cells, log_probs = zip(*(self._sample_chunk(*chunk) for chunk in chunks), strict=True)
        return torch.cat(cells), torch.cat(log_probs)

    def _split_rows(self, *tensors: Tensor) -> list[tuple[Tensor, ...]]:
        """Split `tensors` into chunks whose logits fit in GPU memory, or in a CPU's cache."""
        max_logit_count = memory.compute_max_logit_count(tensors[0].device)
        chunk_size = max(1, max_logit_count // self.logit_count)
        return list(zip(*(tensor.split(chunk_size) for tensor in tensors), strict=True))

    @maybe_compile
    def _score_chunk(self, states: Tensor, previous_cells: Tensor, cells: Tensor) -> Tensor:
        return _gather_log_probs(self._compute_log_probs(states, previous_cells), cells)

    def _sample_chunk(
        self, states: Tensor, previous_cells: Tensor, uniforms: Tensor
    ) -> tuple[Tensor, Tensor]:
        return _sample_categorical(self._compute_log_probs(states, previous_cells), uniforms)

    def _compute_log_probs(self, states: Tensor, previous_cells: Tensor) -> Tensor:
        logits = self.output(states)  # (rows, cells + 1)
        is_first = previous_cells == self.stop_index  # (rows,)
        if torch.compiler.is_compiling():  # the compiler fuses the mask into the softmax
            is_stop = torch.arange(self.logit_count, device=states.device) == self.stop_index
            logits = logits.masked_fill(is_first[:, None] & is_stop, -torch.inf)
        else:  # a masked logit has zero gradient, and `.data` saves autograd a copy of all logits
            logits.data[:, self.stop_index].masked_fill_(is_first, -torch.inf)
        return logits.log_softmax(1, dtype=torch.float32)


def _gather_log_probs(log_probs: Tensor, indices: Tensor) -> Tensor:
    """Return `log_probs[i, indices[i]]` for each row i."""
    return log_probs.gather(1, indices[:, None])[:, 0]


def _sample_categorical(log_probs: Tensor, uniforms: Tensor) -> tuple[Tensor, Tensor]:
    """Return an index per row and its ln p, by inverting the row's cumulative distribution."""
    # In float32, the cumulative sum would lose the probabilities of rare cells.
    cumulative = log_probs.exp().cumsum(1, dtype=torch.float64)  # (rows, choices)
    thresholds = uniforms[:, None] * cumulative[:, -1:]  # (rows, 1)
    indices = torch.searchsorted(cumulative, thresholds, right=True)[:, 0]  # (rows,)
    return indices, _gather_log_probs(log_probs, indices)


def _sum_weighted_terms(exponents: Tensor, log_densities: Tensor) -> Tensor:
    """Return (rows, bins) sums of (kernels, rows, bins) terms with (rows, kernels) `exponents`."""
    return (_EXPONENT_SCALE * exponents.T[..., None] * log_densities).sum(0)
