"""Finding the slots of a list that contain no particle, by the same rules in every format."""

from collections.abc import Mapping
from functools import reduce
from operator import or_

import numpy as np

from jetray.data.decoding.chunk import Chunk, find_selected_indices
from jetray.data.schema.layouts import DIRECTION, ColumnNames
from jetray.ragged import Array
from jetray.sentinels import find_sentinels

type FlatColumns = Mapping[str, Array]  # by role


def clear_padding(
    chunk: Chunk, names: ColumnNames, values: FlatColumns, counts: Array
) -> tuple[dict[str, Array], Array]:
    """Return `values` with their padding zeroed or dropped, and the lengths of their lists.

    A slot is padding if a mask excludes it, or if its direction consists of zeros, NaNs or
    sentinels. All returned values are finite.
    """
    values = dict(values)
    is_unmasked = values.pop("mask") > 0 if "mask" in values else None
    if "inverted_mask" in values:
        is_unmasked = values.pop("inverted_mask") == 0
    has_direction = bool(values.keys() & set(DIRECTION))

    if chunk.drops_padding and has_direction:  # so that later passes skip the padding
        is_particle = _has_momentum(values)
        if is_unmasked is not None:
            is_particle &= is_unmasked
        if not is_particle.all():
            indices, counts = find_selected_indices(is_particle, counts)
            values = {role: column[indices] for role, column in values.items()}
    elif is_unmasked is not None:
        values = clear_slots(values, ~is_unmasked)

    if has_direction:
        values = _clear_sentinels(values, counts)
    if values.keys() >= {"px", "py", "pz"} and not values.keys() & {"energy", "mass"}:
        _check_for_ambiguous_padding(chunk, names, values, counts)
    if not all(np.isfinite(column).all() for column in values.values()):
        if has_direction:
            direction = [column for role, column in values.items() if role in DIRECTION]
            is_null = np.all([np.isnan(column) for column in direction], axis=0)
            values = clear_slots(values, is_null | ~_has_momentum(values, with_energy=False))
        for role, column in values.items():
            chunk.require_all(np.isfinite(column), f"{names[role]} is NaN or infinite", counts)
    return values, counts


def clear_slots(values: FlatColumns, is_cleared: Array) -> dict[str, Array]:
    """Return `values` with zeros where `is_cleared`, except in `uid`, which jets refer to."""
    return {
        role: column if role == "uid" else np.where(is_cleared, 0, column)
        for role, column in values.items()
    }


def _clear_sentinels(values: dict[str, Array], counts: Array) -> dict[str, Array]:
    sentinel_indices = find_sentinels(values)
    if not len(sentinel_indices):
        return values
    is_sentinel = np.zeros(counts.sum(), bool)
    is_sentinel[sentinel_indices] = True
    return clear_slots(values, is_sentinel)


def _has_momentum(values: FlatColumns, with_energy: bool = True) -> Array:
    if "pt" in values and "pz" not in values:
        return values["pt"] != 0
    roles = ("pt", "px", "py", "pz", "energy") if with_energy else ("pt", "px", "py", "pz")
    return reduce(or_, (values[role] != 0 for role in roles if role in values))


def _check_for_ambiguous_padding(
    chunk: Chunk, names: ColumnNames, values: FlatColumns, counts: Array
) -> None:
    """Raise for px = py = pz < 0, which without an energy could be a particle or a fill value."""
    px, py, pz = (values[role] for role in ("px", "py", "pz"))
    message = (
        f"{names['px']} and the other components are equal and negative, so this may be "
        "padding. Give an energy or a mask, or pad with 0. See the particle"
    )
    chunk.require_all(~((px < 0) & (px == py) & (px == pz)), message, counts)
