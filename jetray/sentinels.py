"""The fill values that pad lists of particles, other than zeros and NaN."""

from collections.abc import Mapping

import numpy as np

from jetray.ragged import Array

_MIN_POSITIVE_SENTINEL = 99
_OTHER_COORDINATES = ("py", "pz", "eta", "rapidity", "theta", "phi")


def find_sentinels(columns: Mapping[str, Array]) -> Array:
    """Return the indices of the slots that contain a fill value instead of a particle.

    `columns` has flat arrays by role: pt or px, two more coordinates, and any energy or mass.
    """
    if "pt" in columns:
        indices = np.flatnonzero((columns["pt"] < 0) | (columns["pt"] == columns["phi"]))
    else:
        indices = np.flatnonzero(columns["px"] == columns["py"])
    if not len(indices):
        return indices
    candidates = {role: column[indices].astype(np.float64) for role, column in columns.items()}
    fill_value = candidates["pt" if "pt" in columns else "px"]
    second, third = (candidates[role] for role in _OTHER_COORDINATES if role in columns)
    is_uniform = (second == fill_value) & (third == fill_value)
    is_negative = fill_value < 0
    # Adjacent particles never have the same momentum, so a repeated value is a fill value.
    equals_next = np.diff(indices) == 1
    for values in (fill_value, second, third):
        equals_next &= values[1:] == values[:-1]
    is_repeated = np.isin(fill_value, fill_value[1:][equals_next])

    is_sentinel = is_uniform & _is_common_sentinel(fill_value)
    is_sentinel |= is_uniform & is_repeated & (is_negative | (fill_value >= _MIN_POSITIVE_SENTINEL))
    if "pt" in columns:
        has_sentinel = _is_common_sentinel(fill_value) | _is_common_sentinel(second)
        is_sentinel |= is_negative & (is_uniform | is_repeated | has_sentinel)
    elif "energy" in columns:
        is_sentinel |= is_uniform & is_negative & ~(candidates["energy"] > 0)
        is_sentinel |= is_uniform & (fill_value == 0) & (candidates["energy"] < 0)
    elif "mass" in columns:
        is_sentinel |= is_uniform & is_negative & (candidates["mass"] == fill_value)
    return indices[is_sentinel]


def _is_common_sentinel(values: Array) -> Array:
    """Return whether each value is ±99, ±999, ±999.9 or similar, or of magnitude 10⁹ or more."""
    magnitude = abs(values)
    with np.errstate(all="ignore"):
        gap = 10 ** np.ceil(np.log10(magnitude)) - magnitude  # to the next power of ten
    is_all_nines = (magnitude >= _MIN_POSITIVE_SENTINEL) & (gap > 0) & (gap <= 1)
    return is_all_nines | (magnitude >= 1e9)
