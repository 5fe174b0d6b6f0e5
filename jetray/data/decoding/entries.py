"""The columns that have one value for each entry, and their assembly with particles into jets."""

from collections import Counter
from dataclasses import replace

import numpy as np

from jetray.data.decoding.chunk import Chunk
from jetray.data.decoding.particles import Particles
from jetray.data.formats.base import JaggedColumn
from jetray.data.formats.numeric import is_numeric
from jetray.data.formats.views import convert_to_identifiers
from jetray.data.read_statistics import ReadCounter
from jetray.data.schema.layouts import AXIS, EXPORTED_ID, JET_KINEMATICS, ColumnNames, Layout
from jetray.jet_arrays import AXIS_FIELDS, FRAME_FIELDS, IS_ORDERED_FIELD, STATE_FIELDS
from jetray.jets import FrameState, Jets, create_frames
from jetray.ragged import Array, compute_offsets

# The roles that jetray computes with. Other columns are passed through without validation.
_CORE_ROLES = {*JET_KINEMATICS, EXPORTED_ID, "event", "jet", "weight", "jec", "quality"}
_CORE_ROLES |= set(STATE_FIELDS)


def select_entry_columns(layout: Layout, all_columns: bool, needs_jet_pt: bool) -> ColumnNames:
    """Return the entry columns of `layout` to read, excluding the labels."""
    required_roles = _CORE_ROLES - {"weight"}
    if not needs_jet_pt:
        required_roles.remove("jet_pt")
    return {
        role: name
        for role, name in layout.entries.items()
        if (all_columns or role in required_roles) and not role.startswith("label")
    }


def decode_entry_columns(chunk: Chunk, names: ColumnNames) -> dict[str, Array]:
    """Return the columns `names` by role, with momenta in GeV. Other lists are skipped."""
    columns = {}
    for role, name in names.items():
        if role in ("event", "jet"):
            values = chunk.get_scalar_column(name)
            # A negative jet index marks unassigned particles, but the sign of a hash is arbitrary.
            if role == "jet" and not is_numeric(values):
                columns[role] = np.zeros(len(values))
            else:
                columns[role] = convert_to_identifiers(values, name)
        elif role in _CORE_ROLES:
            columns[role] = chunk.get_numeric_column(name)
        elif not isinstance(column := chunk.columns[name], JaggedColumn):
            columns[role] = chunk.convert_to_gev(name, column)
    return columns


def build_jets(particles: Particles, columns: dict[str, Array], counters: Counter[str]) -> Jets:
    """Return one jet for each list of `particles`, except where the column `jet` is negative.

    The axis comes from `columns` if they have it, and otherwise from the summed momentum.
    """
    columns = dict(columns)
    jet_indices = columns.pop("jet", None)
    offsets = compute_offsets(particles.counts)
    if columns.keys() >= set(AXIS):
        axis = np.stack([columns[role] for role in AXIS])
        jets = Jets(particles.p4, offsets, axis, columns, ordered=EXPORTED_ID in columns)
    else:
        jets = replace(Jets.around_their_sums(particles.p4, offsets), columns=columns)
    if IS_ORDERED_FIELD in columns:
        jets = _restore_state(jets)
    if jet_indices is None:
        return jets
    is_unassigned = jet_indices < 0
    if not is_unassigned.any():
        return jets
    counters[ReadCounter.UNASSIGNED_PARTICLES] += int(jets.counts[is_unassigned].sum())
    return jets[~is_unassigned]


def _restore_state(jets: Jets) -> Jets:
    """Return `jets` with the axis, order and frames that their columns `STATE_FIELDS` store."""
    columns = jets.columns
    axis = jets.axis
    if columns.keys() >= set(AXIS_FIELDS):
        axis = np.stack([columns[name] for name in AXIS_FIELDS])
    frames = None
    if columns.keys() >= set(FRAME_FIELDS.values()):
        frames = create_frames(len(jets), FrameState.DETECTOR)
        for attribute, name in FRAME_FIELDS.items():
            frames[attribute] = columns[name]
    other_columns = {
        name: column.astype(str) if column.dtype == object else column  # as Parquet gives strings
        for name, column in columns.items()
        if name not in STATE_FIELDS
    }
    is_ordered = bool(columns[IS_ORDERED_FIELD].any())
    return replace(jets, axis=axis, columns=other_columns, ordered=is_ordered, frames=frames)
