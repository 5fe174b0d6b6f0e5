"""Compact Parquet: JetClass jets as massless constituents with quantised kinematics only."""

import numpy as np

from jetray.jets import Jets
from jetray.ragged import Array, compute_offsets, iterate_row_blocks

# The steps in ln(pT / GeV), Δη and Δφ. Different steps require new column names.
QUANTISATION_STEPS = {"part_logpt_q1": 2.0**-10, "part_deta_q1": 2.0**-12, "part_dphi_q1": 2.0**-12}
# The name prefixes of the jet columns that are stored unchanged.
JET_COLUMN_PREFIXES = ("label_", "event_no", "jet_pt", "jet_eta", "jet_phi")
_BLOCK_SIZE = 30_000  # constituents, so that their float64 temporaries fit in the CPU cache


def decode_four_vectors(quantised: list[Array], counts: Array, axis: Array) -> Array:
    """Return the (4, constituents) momenta for the flat columns named in `QUANTISATION_STEPS`."""
    offsets = compute_offsets(counts)
    p4 = np.empty((4, counts.sum()), np.float32)
    for start, stop in iterate_row_blocks(offsets, _BLOCK_SIZE):
        block = slice(offsets[start], offsets[stop])
        log_pt, deta, dphi = (
            column[block] * step
            for column, step in zip(quantised, QUANTISATION_STEPS.values(), strict=True)
        )
        p4[:, block] = Jets.from_relative(
            np.exp(log_pt), deta, dphi, counts[start:stop], axis[:, start:stop]
        ).p4
    return p4
