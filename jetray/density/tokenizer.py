"""Encoding of jets as sequences of cells on a grid in (ln pT, Δη, Δφ), and decoding."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from jetray.errors import JetrayError
from jetray.jets import Jets
from jetray.ragged import (
    Array,
    compute_offsets,
    concatenate_ranges,
    find_row_indices,
    sort_rows,
    sum_rows,
    take_rows,
)

PUBLISHED_LOG_PT = (-0.7602971186041831, 6.906254768371582)
PUBLISHED_ANGLE = (-0.8, 0.8)
_AXIS_NAMES = ("log_pt", "deta", "dphi")
_JETS_PER_CHUNK = 1024  # keeps numpy's temporary arrays in the CPU cache
_GRID_TOLERANCE = 1e-5  # relative; allows for float32 rounding


@dataclass(frozen=True, eq=False)
class Tokens:
    """Sequences of cell indices: jet i is `cells[offsets[i]:offsets[i + 1]]`."""

    cells: Array  # (constituents,)
    offsets: Array  # (jets + 1,)
    unbinned: Array | None = None  # (3, constituents): ln pT, Δη and Δφ before binning

    @classmethod
    def concatenate(cls, chunks: Sequence[Tokens]) -> Tokens:
        cells = np.concatenate([np.empty(0, np.int32), *(chunk.cells for chunk in chunks)])
        counts = np.concatenate([np.empty(0, np.int64), *(chunk.counts for chunk in chunks)])
        unbinned = [chunk.unbinned for chunk in chunks if chunk.unbinned is not None]
        return cls(cells, compute_offsets(counts), np.hstack(unbinned) if unbinned else None)

    @cached_property
    def counts(self) -> Array:
        """The number of constituents of each jet."""
        return np.diff(self.offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: slice | Array) -> Tokens:
        cells, offsets = take_rows(self.cells, self.offsets, index)
        if self.unbinned is None:
            return Tokens(cells, offsets)
        unbinned, _ = take_rows(self.unbinned, self.offsets, index)
        return Tokens(cells, offsets, unbinned)


@dataclass(frozen=True)
class Axis:
    """Evenly spaced edges from `low` to `high`, with an underflow bin and an overflow bin."""

    low: float
    high: float
    edge_count: int

    @property
    def bin_count(self) -> int:
        return self.edge_count + 1

    @property
    def step(self) -> float:
        """The width of a bin."""
        return (self.high - self.low) / (self.edge_count - 1)

    @property
    def centres(self) -> Array:
        """The bin centres. The underflow and overflow bins are taken to have the width `step`."""
        return self.low + self.step * (np.arange(self.bin_count) - 0.5)

    def find_bins(self, values: Array) -> Array:
        """Return the bin index of each value. Index 0 is the underflow bin."""
        position = values - (self.low - self.step)
        position *= 1 / self.step
        return position.clip(0, self.edge_count, out=position).astype(np.int32)


@dataclass(frozen=True)
class Binning:
    """The token vocabulary. The defaults are the published ones: 41 × 31 × 31 = 39,401 cells."""

    log_pt: Axis = Axis(*PUBLISHED_LOG_PT, 40)  # ln(pT / GeV)
    deta: Axis = Axis(*PUBLISHED_ANGLE, 30)
    dphi: Axis = Axis(*PUBLISHED_ANGLE, 30)
    max_constituents: int = 128

    @property
    def axes(self) -> tuple[Axis, Axis, Axis]:
        return self.log_pt, self.deta, self.dphi

    @property
    def cell_count(self) -> int:
        return self.log_pt.bin_count * self.deta.bin_count * self.dphi.bin_count

    def join_bins(self, pt_bins: Any, eta_bins: Any, phi_bins: Any) -> Any:
        """Return the cell indices of bin indices, which may be arrays or tensors."""
        return (pt_bins * self.deta.bin_count + eta_bins) * self.dphi.bin_count + phi_bins

    def split_cells(self, cells: Any) -> tuple[Any, Any, Any]:
        """Return the pT, Δη and Δφ bin indices of `cells`, which may be an array or a tensor."""
        pt_eta_index = cells // self.dphi.bin_count
        pt_bins = pt_eta_index // self.deta.bin_count
        eta_bins = pt_eta_index % self.deta.bin_count
        phi_bins = cells % self.dphi.bin_count
        return pt_bins, eta_bins, phi_bins

    def encode(self, jets: Jets, keep_unbinned: bool = False) -> Tokens:
        """Return the cells of each jet's first `max_constituents` constituents, hardest first."""
        starts = range(0, len(jets), _JETS_PER_CHUNK)
        chunks = [self._encode_chunk(jets, start, keep_unbinned) for start in starts]
        return Tokens.concatenate(chunks)

    def _encode_chunk(self, jets: Jets, start: int, keep_unbinned: bool) -> Tokens:
        chunk = jets[start : start + _JETS_PER_CHUNK]
        with np.errstate(divide="ignore", invalid="ignore"):
            pt, deta, dphi = chunk.relative()
        is_finite = np.isfinite(pt) & np.isfinite(deta) & np.isfinite(dphi)
        if not is_finite.all():
            first_invalid = np.argmin(is_finite, keepdims=True)
            jet_index = start + find_row_indices(chunk.offsets, first_invalid)[0]
            raise JetrayError(f"Jet {jet_index} has a constituent whose pT is zero or not finite.")
        coordinates = np.log(pt), deta, dphi
        counts = np.minimum(chunk.counts, self.max_constituents)

        def sort_and_truncate(values: Array) -> Array:
            if not chunk.ordered:
                values = sort_rows(values, pt, chunk.offsets)
            if counts.sum() < len(pt):
                values = values[..., concatenate_ranges(chunk.offsets[:-1], counts)]
            return values

        cells = sort_and_truncate(self.join_bins(*map(Axis.find_bins, self.axes, coordinates)))
        unbinned = sort_and_truncate(np.array(coordinates, np.float32)) if keep_unbinned else None
        return Tokens(cells, compute_offsets(counts), unbinned)

    def get_cell_centres(self, cells: Array) -> tuple[Array, Array, Array]:
        """Return the pT, Δη and Δφ at the centres of `cells`."""
        pt_bins, eta_bins, phi_bins = self.split_cells(cells)
        pt = np.exp(self.log_pt.centres)[pt_bins]
        return pt, self.deta.centres[eta_bins], self.dphi.centres[phi_bins]

    def decode(self, tokens: Tokens, **columns: Array) -> Jets:
        """Return jets of massless constituents at the cell centres, in order, around η = φ = 0."""
        p4 = _compute_cell_momenta(self).take(tokens.cells, axis=1)  # (4, constituents)
        return Jets(p4, tokens.offsets, np.zeros((2, len(tokens))), columns, ordered=True)

    def decode_preserving_order(self, tokens: Tokens, **columns: Array) -> Jets:
        """Decode `tokens`, spacing a jet's constituents across each pT bin in decreasing pT.

        The order within a pT bin carries information. This stores that order in the momenta.
        """
        jets = self.decode(tokens, **columns)
        return replace(jets, p4=jets.p4 * self.compute_order_factors(tokens))

    def compute_order_factors(self, tokens: Tokens) -> Array:
        """Return the factors that space a jet's constituents across each pT bin, in order."""
        pt_bins, _, _ = self.split_cells(tokens.cells)
        # A group is the constituents of one jet in one pT bin.
        groups = np.arange(len(tokens)).repeat(tokens.counts) * self.log_pt.bin_count + pt_bins
        _, group_sizes = np.unique(groups, return_counts=True)
        ranks = concatenate_ranges(0, group_sizes) + 1
        bin_fractions = np.empty(len(groups))  # the distance from the bin's upper edge, in bins
        order = np.argsort(groups, kind="stable")
        bin_fractions[order] = ranks / (group_sizes + 1).repeat(group_sizes)
        return np.exp(self.log_pt.step * (0.5 - bin_fractions))

    def is_on_grid(self, jets: Jets, tokens: Tokens) -> Array:
        """Return whether each jet equals `decode` or `decode_preserving_order` of its `tokens`."""
        is_on_grid = np.zeros(len(jets), bool)
        is_candidate = ~jets.axis.any(axis=0) & (jets.counts == tokens.counts) & (jets.counts > 0)
        if not (jets.ordered and is_candidate.any()):
            return is_on_grid
        candidates = jets[is_candidate]
        candidate_tokens = tokens[is_candidate]
        for decode in (self.decode, self.decode_preserving_order):
            expected = decode(candidate_tokens).p4
            is_off_grid = abs(candidates.p4 - expected).max(axis=0) > _GRID_TOLERANCE * expected[3]
            is_on_grid[is_candidate] |= sum_rows(is_off_grid, candidate_tokens.offsets) == 0
            if is_on_grid[is_candidate].all():
                break
        return is_on_grid

    def to_json(self) -> dict[str, Any]:
        edges = [np.linspace(axis.low, axis.high, axis.edge_count).tolist() for axis in self.axes]
        return dict(zip(_AXIS_NAMES, edges, strict=True), max_constituents=self.max_constituents)

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Binning:
        edges_by_axis = (record[name] for name in _AXIS_NAMES)
        log_pt, deta, dphi = (Axis(edges[0], edges[-1], len(edges)) for edges in edges_by_axis)
        return cls(log_pt, deta, dphi, record["max_constituents"])


@lru_cache(maxsize=2)
def _compute_cell_momenta(binning: Binning) -> Array:
    """Return the (4, cells) four-momenta of massless particles at the cell centres."""
    centres = binning.get_cell_centres(np.arange(binning.cell_count))
    return Jets.from_relative(*centres, np.array([binning.cell_count]), np.zeros((2, 1))).p4
