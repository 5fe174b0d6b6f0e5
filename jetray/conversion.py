"""Conversion of any input of `emds` to the `Jets` that trained networks score."""

from dataclasses import replace
from typing import Any

import numpy as np

from jetray.data.arrays import to_jets
from jetray.density.tokenizer import Binning
from jetray.errors import JetrayError
from jetray.geometry.inputs import collect_events, validate_four_vectors
from jetray.geometry.preprocessing import load_pt_y_phi
from jetray.geometry.records import extract_four_vectors
from jetray.jets import Jets, build_massless_p4
from jetray.ragged import Array, iterate_row_blocks

_CONSTITUENTS_PER_BLOCK = 2**20  # bounds the memory of the comparison with the cell centres


def convert_to_jets(events: Any, binning: Binning) -> Jets:
    """Return `events` as `to_jets` converts them, with plain arrays read as pT, rapidity and φ.

    Jets that lie on the grid of `binning` are synthetic. They keep their order, and the axis
    η = φ = 0 that they were sampled around, so they encode to the tokens that were sampled.
    """
    events = collect_events(events)
    if isinstance(events, Jets):
        return events
    if vectors := extract_four_vectors(events):
        unsorted_jets = _build_unsorted_jets(*vectors)
        jets = to_jets(events)
        if not np.array_equal(jets.offsets, unsorted_jets.offsets):  # some particles are in no jet
            return jets
    else:
        unsorted_jets = _build_unsorted_jets(*_load_massless_particles(events))
        jets = Jets.around_their_sums(unsorted_jets.p4, unsorted_jets.offsets).in_order()
        # With this column, `check_particle_flags` treats arrays like the result of `to_jets`.
        jets = replace(jets, columns={"entry": np.arange(len(jets))})
    is_synthetic = _find_synthetic_jets(unsorted_jets, binning)
    if not is_synthetic.any():
        return jets
    p4 = np.where(is_synthetic.repeat(jets.counts), unsorted_jets.p4, jets.p4)
    return replace(jets, p4=p4, axis=np.where(is_synthetic, 0, jets.axis))


def _load_massless_particles(events: Any) -> tuple[Array, Array]:
    """Return the (4, particles) four-vectors of arrays of pT, rapidity and φ, and the offsets."""
    if getattr(events, "ndim", None) == 2:
        raise JetrayError(
            "jets has two dimensions, but needs three: jets, particles and features. For a single "
            "jet, pass jets[i : i + 1] or [jet]."
        )
    table, offsets = load_pt_y_phi(events)
    with np.errstate(all="ignore"):  # a huge rapidity overflows, which is reported below
        p4 = build_massless_p4(*table.T)
    validate_four_vectors(p4, offsets)
    return p4, offsets


def _build_unsorted_jets(p4: Array, offsets: Array) -> Jets:
    """Return jets around η = φ = 0 of the particles that have pT, in the order of `p4`."""
    indices = np.flatnonzero(p4[:2].any(axis=0))
    axis = np.zeros((2, len(offsets) - 1))
    return Jets(p4[:, indices], indices.searchsorted(offsets), axis, ordered=True)


def _find_synthetic_jets(jets: Jets, binning: Binning) -> Array:
    is_synthetic = np.zeros(len(jets), bool)
    for start, stop in iterate_row_blocks(jets.offsets, _CONSTITUENTS_PER_BLOCK):
        block = jets[start:stop]
        is_synthetic[start:stop] = binning.is_on_grid(block, binning.encode(block))
    return is_synthetic
