"""The range of jets that a model was trained on, and the check of a sample against it."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from jetray.density.tokenizer import Binning, Tokens
from jetray.errors import JetrayError
from jetray.ragged import Array, sum_rows

type PtRange = tuple[float, float]  # of the scalar sum of a jet's binned constituents' pT, in GeV

TAIL_FRACTION = 0.001  # the fraction of each class's training jets beyond each end of the range
OUTLIER_FACTOR = 2.0  # a jet is an outlier if its pT is beyond the range by this factor
# A sample is refused if its outliers are the majority, or exceed both of these limits.
MAX_OUTLIER_COUNT = 10
MAX_OUTLIER_FRACTION = 0.1
_HISTOGRAM_STEP = 0.05  # in ln pT


class _CellProperties(NamedTuple):
    """Arrays of shape (cells,). "Overflow" includes the underflow bins."""

    pt: Array
    is_pt_overflow: Array
    is_angle_overflow: Array


@cache
def _get_cell_properties(binning: Binning) -> _CellProperties:
    cells = np.arange(binning.cell_count)
    pt, _, _ = binning.get_cell_centres(cells)
    # The underflow bin has the index 0, and the overflow bin has the index `edge_count`.
    is_pt_overflow, is_eta_overflow, is_phi_overflow = (
        bins % axis.edge_count == 0
        for bins, axis in zip(binning.split_cells(cells), binning.axes, strict=True)
    )
    return _CellProperties(pt, is_pt_overflow, is_eta_overflow | is_phi_overflow)


def count_overflow(tokens: Tokens, binning: Binning) -> dict[str, int]:
    """Return the number of constituents, and the numbers beyond the pT and the angle edges."""
    cells = _get_cell_properties(binning)
    return {
        "constituents": len(tokens.cells),
        "beyond_pt_edges": int(np.count_nonzero(cells.is_pt_overflow.take(tokens.cells))),
        "beyond_angle_edges": int(np.count_nonzero(cells.is_angle_overflow.take(tokens.cells))),
    }


def describe_overflow(counts: Mapping[str, int]) -> str:
    """Return a message for `counts`, which is a sum of results of `count_overflow`."""
    pt_count = counts["beyond_pt_edges"]
    angle_count = counts["beyond_angle_edges"]
    total = max(1, counts["constituents"])
    return (
        f"Overflow: {pt_count:,} constituents ({pt_count / total:.2%}) lie beyond the pT edges, "
        f"and {angle_count:,} ({angle_count / total:.2%}) beyond the angle edges."
    )


def compute_scalar_pt(tokens: Tokens, binning: Binning) -> Array:
    """Return each jet's scalar sum of the pT at its cell centres, in GeV."""
    return sum_rows(_get_cell_properties(binning).pt.take(tokens.cells), tokens.offsets)


def compute_pt_histogram(tokens: Tokens, binning: Binning) -> Counter[str]:
    """Return the counts of non-empty jets by ln pT bin, as a Counter that is valid JSON."""
    bins = np.floor(np.log(compute_scalar_pt(tokens, binning)) / _HISTOGRAM_STEP).astype(int)
    indices, counts = np.unique(bins, return_counts=True)
    return Counter(dict(zip(map(str, indices.tolist()), counts.tolist(), strict=True)))


def compute_pt_range(histograms: Iterable[Mapping[str, int]]) -> PtRange:
    """Return the smallest range that contains each class's histogram, excluding its tails."""
    quantile_bins = []
    for histogram in histograms:
        bins = sorted(histogram, key=int)
        cumulative = np.cumsum([histogram[index] for index in bins])
        ranks = cumulative[-1] * np.array([TAIL_FRACTION, 1 - TAIL_FRACTION])
        quantile_bins += [int(bins[index]) for index in cumulative.searchsorted(ranks)]
    low = math.exp(_HISTOGRAM_STEP * min(quantile_bins))
    high = math.exp(_HISTOGRAM_STEP * (max(quantile_bins) + 1))
    return low, high


@dataclass
class RangeCheck:
    """Running counts of a sample's jets that are outside the training range.

    If `pt_range` is None, the jets are checked against the bin edges only.
    """

    binning: Binning
    pt_range: PtRange | None
    jet_count: int = 0
    outlier_count: int = 0  # jets beyond `pt_range`
    overflow_count: int = 0  # other jets that lie mostly beyond the bin edges
    emptied_count: int = 0  # jets from which the model's cuts removed every constituent

    def add_jets(self, tokens: Tokens, is_sampled: Array, is_emptied: Array) -> None:
        """Update the counts with `tokens`.

        Jets with `is_sampled` count as in range. Empty jets count only if `is_emptied` is set.
        """
        self.jet_count += int(((tokens.counts > 0) | is_emptied).sum())
        self.emptied_count += int(is_emptied.sum())
        tokens = tokens[(tokens.counts > 0) & ~is_sampled]
        cells = _get_cell_properties(self.binning)
        jet_pt = compute_scalar_pt(tokens, self.binning)
        is_beyond_edges = (cells.is_pt_overflow | cells.is_angle_overflow).take(tokens.cells)
        if self.pt_range is None:
            is_outlier = np.zeros(len(tokens), bool)
            overflow_fraction = sum_rows(is_beyond_edges, tokens.offsets) / tokens.counts
        else:
            low, high = self.pt_range
            is_outlier = (jet_pt < low / OUTLIER_FACTOR) | (jet_pt > high * OUTLIER_FACTOR)
            overflow_pt = is_beyond_edges * cells.pt.take(tokens.cells)
            overflow_fraction = sum_rows(overflow_pt, tokens.offsets) / jet_pt
        is_overflow = (overflow_fraction > 0.5) & ~is_outlier
        self.outlier_count += int(is_outlier.sum())
        self.overflow_count += int(is_overflow.sum())

    @property
    def outside_count(self) -> int:
        return self.outlier_count + self.overflow_count + self.emptied_count

    def is_refused(self, sample_size: int | None = None) -> bool:
        """Return whether the counts exceed the limits for `sample_size` (default: `jet_count`)."""
        sample_size = sample_size or self.jet_count
        max_outlier_count = max(MAX_OUTLIER_COUNT, MAX_OUTLIER_FRACTION * sample_size)
        return self.outside_count > sample_size / 2 or self.outlier_count > max_outlier_count

    def raise_if_refused(self, sample_size: int | None = None) -> None:
        """Raise a `JetrayError` that lists the causes if `is_refused(sample_size)`."""
        if not self.is_refused(sample_size):
            return
        log_pt = self.binning.log_pt
        causes = []
        if self.pt_range and self.outlier_count:
            low, high = self.pt_range
            causes.append(
                f"{self.outlier_count:,} have a scalar pT sum far from the training jets' "
                f"{low:,.0f} to {high:,.0f} GeV"
            )
        if self.overflow_count:
            causes.append(
                f"{self.overflow_count:,} lie mostly beyond the bin edges (constituent pT "
                f"{math.exp(log_pt.low):.3g} to {math.exp(log_pt.high):,.0f} GeV, angles within "
                f"±{self.binning.deta.high:.2g})"
            )
        if self.emptied_count:
            causes.append(f"{self.emptied_count:,} have no constituent after the model's cuts")
        raise JetrayError(
            f"{self.outside_count:,} of {self.jet_count:,} jets are outside the model's training "
            f"range: {'; '.join(causes)}. Momenta must be in GeV and not rescaled, as by "
            "prepare(total=1). Select jets like the training jets, or train on jets like these."
        )
