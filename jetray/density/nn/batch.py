"""A batch of jets as one flat sequence of rows, with no padding between the jets."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from jetray.density.gpu.cuda import copy_to_device
from jetray.density.nn.attention import Attention, build_causal_attention
from jetray.density.nn.layers import get_row_multiple
from jetray.density.tokenizer import Binning, Tokens
from jetray.ragged import Array, compute_offsets, concatenate_ranges

REFLECTION_COUNT = 4  # the identity, and the reflections in Δφ, in Δη and in both


@dataclass(frozen=True)
class Batch:
    """Jets on a device. A jet of n constituents has n + 1 rows: the start token, then its cells.

    The index `binning.cell_count` is the start token as an input and the stop token as a target,
    so each row's target is the next row's input. The padding rows at the end belong to no jet.
    """

    cells: Tensor  # (rows,)
    positions: Tensor  # (rows,) within the jet
    jet_indices: Tensor  # (rows,); len(labels) in the padding rows
    last_rows: Tensor  # (jets,)
    labels: Tensor  # (jets,)
    reflection_ids: Tensor  # (jets,); 0 is the identity
    attention: Attention
    unbinned: Tensor | None  # (3, rows): see `Tokens`

    @classmethod
    def from_tokens(
        cls,
        tokens: Tokens,
        labels: Array,
        binning: Binning,
        device: torch.device,
        use_bfloat16: bool = False,
        reflection_ids: Array | None = None,
    ) -> Batch:
        """Pack `tokens` into rows. Attention is fastest if the jets are sorted by length."""
        if reflection_ids is None:
            reflection_ids = np.zeros(len(tokens), np.int64)
        else:
            tokens = reflect_tokens(tokens, reflection_ids, binning)
        lengths = tokens.counts + 1
        offsets = compute_offsets(lengths)
        jet_row_count = int(offsets[-1])
        row_multiple = get_row_multiple(device)
        row_count = (jet_row_count // row_multiple + 1) * row_multiple  # at least one padding row

        # The columns are stacked, so that each group of three needs one copy to the device.
        row_columns = np.zeros((3, row_count), np.int64)
        cells, positions, jet_indices = row_columns
        positions[:jet_row_count] = concatenate_ranges(0, lengths)
        is_constituent = positions > 0
        cells[:] = binning.cell_count
        cells[is_constituent] = tokens.cells
        jet_indices[:] = len(tokens)
        jet_indices[:jet_row_count] = np.repeat(np.arange(len(tokens)), lengths)
        row_tensors = copy_to_device(row_columns, device)  # (3, rows)
        jet_columns = np.stack([offsets[1:] - 1, labels, reflection_ids])
        jet_tensors = copy_to_device(jet_columns, device)  # (3, jets)
        attention = build_causal_attention(lengths, row_count, device, use_bfloat16)
        unbinned = None
        if tokens.unbinned is not None:
            coordinates = np.zeros((3, row_count))
            coordinates[:, is_constituent] = tokens.unbinned
            unbinned = copy_to_device(coordinates, device)
        return cls(
            cells=row_tensors[0],
            positions=row_tensors[1],
            jet_indices=row_tensors[2],
            last_rows=jet_tensors[0],
            labels=jet_tensors[1],
            reflection_ids=jet_tensors[2],
            attention=attention,
            unbinned=unbinned,
        )

    @property
    def targets(self) -> Tensor:
        return self.cells.roll(-1)

    def broadcast_to_rows(self, values: Tensor) -> Tensor:
        """Repeat each jet's value on its rows: (jets,) -> (rows,)."""
        return values[self.jet_indices.clamp(max=len(values) - 1)]

    def gather_leading_cells(self, count: int) -> Tensor:
        """Return the first `count` cells of each row's jet up to that row, as (rows, count).

        The start token fills the remaining columns.
        """
        positions = torch.arange(1, count + 1, device=self.cells.device)
        offsets = torch.where(positions <= self.positions[:, None], positions, 0)
        return self.cells[self._find_start_rows()[:, None] + offsets]

    def sum_per_jet(self, values: Tensor) -> Tensor:
        """Sum `values` over each jet's rows: (rows, ...) -> (jets, ...)."""
        sums = values.new_zeros(len(self.labels) + 1, *values.shape[1:])  # the last is the padding
        if values.is_cuda and not values.requires_grad:  # index_add is nondeterministic on CUDA
            return sums.index_put((self.jet_indices,), values, accumulate=True)[:-1]
        return sums.index_add(0, self.jet_indices, values)[:-1]

    def compute_cumulative_sums(self, values: Tensor) -> Tensor:
        """Return the cumulative sums of (rows, k) `values` in each jet, without its start row."""
        sums = values.T.contiguous().cumsum(1, dtype=torch.float64).T  # (rows, k)
        return sums - sums[self._find_start_rows()]

    def _find_start_rows(self) -> Tensor:
        return torch.arange(len(self.cells), device=self.cells.device) - self.positions


def reflect_tokens(tokens: Tokens, reflection_ids: Array, binning: Binning) -> Tokens:
    """Reflect each jet. Bit 0 of its reflection id reverses the Δφ bins, and bit 1 the Δη bins."""
    constituent_ids = reflection_ids.repeat(tokens.counts)
    is_phi_reflected = (constituent_ids & 1) > 0
    is_eta_reflected = (constituent_ids & 2) > 0
    pt_bins, eta_bins, phi_bins = binning.split_cells(tokens.cells)
    eta_bins = np.where(is_eta_reflected, binning.deta.bin_count - 1 - eta_bins, eta_bins)
    phi_bins = np.where(is_phi_reflected, binning.dphi.bin_count - 1 - phi_bins, phi_bins)
    unbinned = tokens.unbinned
    if unbinned is not None:
        is_negated = [np.zeros_like(is_eta_reflected), is_eta_reflected, is_phi_reflected]
        unbinned = np.where(is_negated, -unbinned, unbinned)
    return Tokens(binning.join_bins(pt_bins, eta_bins, phi_bins), tokens.offsets, unbinned)
