"""`Jets` as padded arrays and as awkward records, and the fields that preserve their state."""

from __future__ import annotations

from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from jetray.errors import JetrayError
from jetray.ragged import Array, concatenate_ranges, iterate_row_blocks

if TYPE_CHECKING:
    import awkward as ak

    from jetray.jets import Jets

CONSTITUENTS_FIELD = "constituents"
COMPONENT_FIELDS = ("px", "py", "pz", "E")  # of the constituents
# Whether readers must not sort the constituents. This field also identifies the native layout.
IS_ORDERED_FIELD = "jetray_ordered"
AXIS_FIELDS = ("jetray_axis_eta", "jetray_axis_phi")
FRAME_FIELDS = {name: f"jetray_frame_{name}" for name in ("y", "phi", "state")}
STATE_FIELDS = (IS_ORDERED_FIELD, *AXIS_FIELDS, *FRAME_FIELDS.values())
# The reader gives these a meaning. Of the names with such a prefix, a column may have only `label`.
_RESERVED_NAMES = (CONSTITUENTS_FIELD, "jet", "npart")
_RESERVED_PREFIXES = ("jetray_", "part_", "label")
_BLOCK_SIZE = 2**18  # constituents


class PaddedJets(NamedTuple):
    """The result of `Jets.to_padded`."""

    p4: Array  # (jets, 4, max_particles) px, py, pz and E, with zeros as padding
    mask: Array  # (jets, max_particles), true for constituents


def pad_constituents(jets: Jets, max_particles: int | None, dtype: DTypeLike) -> PaddedJets:
    """Implement `Jets.to_padded`."""
    if max_particles is None:
        max_particles = int(jets.counts.max(initial=0))
    elif not _is_positive_integer(max_particles):
        raise JetrayError(
            f"max_particles must be a positive integer or None, not {max_particles!r}."
        )
    if np.dtype(dtype).kind != "f":
        raise JetrayError(f"dtype must be a floating-point type, not {np.dtype(dtype)}.")
    counts = np.minimum(jets.counts, int(max_particles))
    mask = np.arange(max_particles) < counts[:, np.newaxis]
    p4 = np.zeros((len(jets), 4, max_particles), dtype)
    for start, stop in iterate_row_blocks(jets.offsets, _BLOCK_SIZE):
        block = jets[start:stop].in_order()
        indices = concatenate_ranges(block.offsets[:-1], counts[start:stop])
        for component, values in enumerate(block.p4):
            p4[start:stop, component][mask[start:stop]] = values[indices]
    return PaddedJets(p4, mask)


def _is_positive_integer(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) > 0


def build_records(jets: Jets) -> ak.Array:
    """Implement `Jets.to_awkward`."""
    import awkward as ak  # slow to import, and absent where only the numerical packages run

    fields = copy_columns(jets) | build_state_fields(jets)
    components = dict(zip(COMPONENT_FIELDS, jets.in_order().p4.copy(), strict=True))
    constituents = ak.unflatten(ak.zip(components, with_name="Momentum4D"), jets.counts)
    return ak.Array({CONSTITUENTS_FIELD: constituents, **fields})


def copy_columns(jets: Jets) -> dict[str, Array]:
    """Return copies of the columns of `jets`, in types that awkward, ROOT and Parquet can store.

    Raises:
        JetrayError: If a name is reserved, or a column has not one number or string for each jet.
    """
    columns = {}
    for name, column in jets.columns.items():
        if name in _RESERVED_NAMES or (name.startswith(_RESERVED_PREFIXES) and name != "label"):
            raise JetrayError(f"The column name '{name}' is reserved. Rename the column.")
        values = np.array(column)
        if values.shape != (len(jets),):
            raise JetrayError(
                f"The column '{name}' has the shape {values.shape}, but needs one value for each "
                f"of the {len(jets):,} jets."
            )
        if values.dtype.kind in "OT":  # as pandas stores strings
            values = np.array(values.tolist())
        if values.dtype.kind == "S":
            values = np.strings.decode(values, errors="backslashreplace")
        if values.dtype.kind not in "biufU" or values.ndim != 1:
            raise JetrayError(
                f"The column '{name}' has the type {values.dtype}, but needs real numbers or "
                "strings."
            )
        dtype = np.float32 if values.dtype == np.float16 else values.dtype.newbyteorder("=")
        columns[name] = values.astype(dtype, copy=False)
    return columns


def build_state_fields(jets: Jets) -> dict[str, Array]:
    """Return the (jets,) `STATE_FIELDS`, from which the reader restores axis, order and frames."""
    fields = dict(zip(AXIS_FIELDS, jets.axis.copy(), strict=True))
    fields[IS_ORDERED_FIELD] = np.full(len(jets), _must_preserve_order(jets))
    if jets.frames is not None:
        fields |= {field: jets.frames[name].copy() for name, field in FRAME_FIELDS.items()}
    return fields


def are_sampled(jets: Jets) -> bool:
    """Return whether `jets` are as a density samples them: ordered, and around η = φ = 0."""
    return jets.ordered and jets.frames is None and not jets.axis.any()


def _must_preserve_order(jets: Jets) -> bool:
    """Return whether the order of `jets` is more than descending pT.

    Other jets are sorted when they are read, so that a user can modify their momenta.
    """
    if are_sampled(jets):
        return True
    return jets.ordered and not np.array_equal(replace(jets, ordered=False).in_order().p4, jets.p4)
