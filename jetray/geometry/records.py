"""The particles of `Jets` and of records, as flat arrays.

Records use the same column resolver as files and `to_jets`. It is imported lazily,
so that arrays and `Jets` need none of the readers' libraries.
"""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from jetray.jet_arrays import PaddedJets
from jetray.jets import Jets, compute_pt_y_phi
from jetray.ragged import Array, compute_offsets

# A (jets, 4, k) array with a larger k has weaver's layout, not four particles with k features.
MAX_FEATURE_COUNT = 20
_MOMENTUM_NAME = re.compile(r"(?i)(^|_)(p_?[tx]|rho)(_\d+)?$")


def is_awkward(values: Any) -> bool:
    return any(base.__module__ == "awkward.highlevel" for base in type(values).__mro__)


def is_data_frame(values: Any) -> bool:
    return hasattr(values, "columns") and hasattr(values, "to_dict")


def has_fields(values: Any, ndim: int = 3) -> bool:
    """Return whether the resolver must identify the columns of `values`.

    It must for awkward, `vector` and NumPy records, for a dict or DataFrame of columns, and for
    weaver's (jets, 4, particles) arrays, also with their mask. For one jet, `ndim` is 2, and a
    DataFrame that names no momentum is a plain array.
    """
    if isinstance(values, np.ndarray):
        is_weaver = (
            values.ndim == ndim and values.shape[-2] == 4 and values.shape[-1] > MAX_FEATURE_COUNT
        )
        return is_weaver or values.dtype.names is not None
    if is_awkward(values):
        if values.fields:
            return True
        is_regular = values.ndim == ndim and values.layout.purelist_isregular
        return is_regular and has_fields(values.to_numpy(), ndim)
    if is_data_frame(values):
        return ndim == 3 or any(_MOMENTUM_NAME.search(str(name)) for name in values.columns)
    return isinstance(values, Mapping | PaddedJets)


def extract_four_vectors(events: Any) -> tuple[Array, Array] | None:
    """Return (4, particles) px, py, pz and E, and offsets, of `Jets` or of records, or else None.

    Records keep their order, with zeros for padding and for the particles that `to_jets` drops.
    """
    if isinstance(events, Jets):
        return events.p4, events.offsets
    return _read_records(events)[:2] if has_fields(events) else None


def extract_cartesian_table(events: Any) -> tuple[Array, Array] | None:
    """Return the result of `extract_four_vectors` as (particles, 4) rows of E, px, py and pz."""
    vectors = extract_four_vectors(events)
    if vectors is None:
        return None
    p4, offsets = vectors
    return p4[[3, 0, 1, 2]].T, offsets


def flatten_records(events: Any) -> tuple[Array, Array]:
    """Return (particles, 3) pT, rapidity and φ, and offsets, in the order of the input."""
    if isinstance(events, Jets):
        return compute_pt_y_phi(events.p4), events.offsets
    p4, offsets, stored_phi = _read_records(events)
    table = compute_pt_y_phi(p4)
    if stored_phi is not None:
        table[:, 2] = np.where(table[:, 0] > 0, stored_phi, 0)
    return table, offsets


def _read_records(records: Any) -> tuple[Array, Array, Array | None]:
    """Return the four-vectors, the offsets, and φ as stored if the records have it."""
    from jetray.data.arrays import read_particle_slots

    slots = read_particle_slots(records)
    return slots.p4.astype(np.float64), compute_offsets(slots.counts), slots.attributes.get("phi")
