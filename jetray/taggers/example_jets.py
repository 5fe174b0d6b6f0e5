"""Fixed jets on which a user's module is checked, and recognised when its weights are loaded."""

from dataclasses import replace

import numpy as np

from jetray.density.tokenizer import Binning, Tokens
from jetray.ragged import compute_offsets, concatenate_ranges

_CONSTITUENT_COUNTS = (1024, 1, 2, 9, 20, 33, 47)  # the first is the largest possible limit


def build_example_tokens(binning: Binning) -> Tokens:
    """Return seven jets, which include the extremes that a density can sample.

    The first has `max_constituents` constituents, and the second has one. Some constituents of a
    jet have the same direction.
    """
    counts = np.minimum(_CONSTITUENT_COUNTS, binning.max_constituents)
    positions = concatenate_ranges(0, counts)  # (constituents,)
    jet_indices = np.arange(len(counts)).repeat(counts)
    max_pt_bin = 3 * binning.log_pt.bin_count // 4
    pt_bins = max_pt_bin - positions * max_pt_bin // counts.repeat(counts)
    eta_bins, phi_bins = (
        (axis.bin_count // 2 + offsets).clip(0, axis.edge_count)
        for axis, offsets in (
            (binning.deta, (positions * 3 + jet_indices) % 7 - 3),
            (binning.dphi, (positions**2 + jet_indices) % 11 - 5),
        )
    )
    cells = binning.join_bins(pt_bins, eta_bins, phi_bins)
    return Tokens(cells.astype(np.int32), compute_offsets(counts))


def build_unbinned_example_tokens(binning: Binning) -> Tokens:
    """Return those jets off the grid, so that no two distances are equal.

    Devices break ties differently in a search for nearest neighbours. Stored weights record their
    logits for these jets, so the jets must not change between releases.
    """
    tokens = build_example_tokens(binning)
    pt, deta, dphi = binning.get_cell_centres(tokens.cells)
    coordinates = np.array([np.log(pt), deta, dphi])
    shifts = 0.02 * np.sin(np.arange(coordinates.size) ** 2).reshape(coordinates.shape)
    return replace(tokens, unbinned=(coordinates + shifts).astype(np.float32))
