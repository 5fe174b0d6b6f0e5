"""Decoding a chunk's particle columns to four-vectors and attributes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jetray.data.decoding.chunk import Chunk, find_selected_indices
from jetray.data.decoding.coordinates import convert_to_p4
from jetray.data.decoding.padding import clear_padding, clear_slots
from jetray.data.formats import compact
from jetray.data.read_statistics import ReadCounter
from jetray.data.schema.layouts import AXIS, ColumnNames
from jetray.ragged import Array

_ATTRIBUTE_ROLES = ("pid", "charge", "puppi", "vertex", "uid")


class Particles(NamedTuple):
    p4: Array  # (4, particles)
    counts: Array  # (entries,)
    attributes: Mapping[str, Array]  # (particles,) arrays by role

    @property
    def entry_indices(self) -> Array:
        """The index of each particle's entry."""
        return np.arange(len(self.counts)).repeat(self.counts)

    def take_indices(self, indices: Array, counts: Array) -> Particles:
        """Return the particles at `indices`, grouped into lists of the lengths `counts`."""
        attributes = {role: values[indices] for role, values in self.attributes.items()}
        return Particles(self.p4.take(indices, axis=1), counts, attributes)

    def apply_mask(self, is_selected: Array) -> Particles:
        if is_selected.all():
            return self
        return self.take_indices(*find_selected_indices(is_selected, self.counts))


def decode_particles(
    chunk: Chunk, collections: Sequence[ColumnNames], counters: Counter[str]
) -> Particles:
    """Return each entry's particles from all `collections`. Padding may remain, as zeros.

    An attribute that only some collections have is 0 in the others.
    """
    groups = [_decode_collection(chunk, names, counters) for names in collections]
    if len(groups) == 1:
        return groups[0]
    attributes = {
        role: np.concatenate(
            [group.attributes.get(role, np.zeros(group.p4.shape[1], int)) for group in groups]
        )
        for role in {role for group in groups for role in group.attributes}
    }
    counts = np.sum([group.counts for group in groups], axis=0)
    order = np.argsort(np.concatenate([group.entry_indices for group in groups]), kind="stable")
    p4 = np.hstack([group.p4 for group in groups])
    return Particles(p4, counts, attributes).take_indices(order, counts)


def remove_zero_pt_particles(
    chunk: Chunk, particles: Particles, are_jets: bool, counters: Counter[str]
) -> Particles:
    """Remove padding and particles along the beam. The latter are an error if `are_jets`."""
    p4 = particles.p4
    has_px = p4[0] != 0
    if has_px.all():
        return particles
    has_pt = has_px | (p4[1] != 0)
    if not has_pt.all():
        is_along_beam = ~has_pt & p4.any(0)
        if are_jets:
            chunk.require_all(~is_along_beam, "a constituent has zero pT", particles.counts)
        counters[ReadCounter.ZERO_PT_PARTICLES] += int(is_along_beam.sum())
    return particles.apply_mask(has_pt)


def _decode_collection(chunk: Chunk, names: ColumnNames, counters: Counter[str]) -> Particles:
    values, counts = chunk.get_flat_columns(names)
    if "relative_pt" in values:
        values = _resolve_relative_coordinates(chunk, values, counts)
        names = {**names, "pt": names["relative_pt"], "eta": names["relative_eta"]}
    values, counts = clear_padding(chunk, names, values, counts)
    values = {role: chunk.convert_to_gev(names[role], column) for role, column in values.items()}
    values = _clear_non_final_particles(values, counters)
    attributes = {role: values.pop(role) for role in _ATTRIBUTE_ROLES if role in values}
    if values.keys() == compact.QUANTISATION_STEPS.keys():
        axis = np.stack([chunk.get_numeric_column(chunk.entry_columns[role]) for role in AXIS])
        p4 = compact.decode_four_vectors(list(values.values()), counts, axis)
    else:
        p4 = convert_to_p4(chunk, names, values, counts)
    return Particles(p4, counts, attributes)


def _resolve_relative_coordinates(
    chunk: Chunk, values: dict[str, Array], counts: Array
) -> dict[str, Array]:
    """Return `values` with an absolute pT and η instead of those relative to the jet's."""
    jet_pt, jet_eta = (
        chunk.get_numeric_column(chunk.entry_columns[role]).astype(np.float64).repeat(counts)
        for role in ("jet_pt", "jet_eta")
    )
    pt = values.pop("relative_pt") * jet_pt
    eta = values.pop("relative_eta") + jet_eta
    return values | {"pt": pt, "eta": eta}


def _clear_non_final_particles(
    values: dict[str, Array], counters: Counter[str]
) -> dict[str, Array]:
    """Return `values` with zeros for the particles that a generator record lists as decayed."""
    if "status" in values:
        status = values.pop("status")
        is_final = status == 1
    elif "pythia_status" in values:
        status = values.pop("pythia_status")
        is_final = status > 0
    else:
        return values
    if "pid" in values:
        counter = ReadCounter.NON_FINAL_PARTICLES
    else:  # without particle ids, the column may not be a generator status
        counter = ReadCounter.NON_FINAL_PARTICLES_WITHOUT_IDS
    counters[counter] += int(np.count_nonzero(status[~is_final]))  # padding has the status 0
    return clear_slots(values, ~is_final)
