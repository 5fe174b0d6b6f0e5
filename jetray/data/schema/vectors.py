"""Inference of the component order in arrays of shape (jets, 4, particles), such as weaver's."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from jetray.data.schema.columns import ColumnIndex, normalise_name
from jetray.data.schema.momenta import PARTICLE_PREFIX
from jetray.ragged import Array

_CARTESIAN_ORDER = ("px", "py", "pz", "energy")
_CANDIDATE_ORDERS = (_CARTESIAN_ORDER, ("energy", "px", "py", "pz"), ("pt", "eta", "phi", "energy"))
_MAX_MEDIAN_MASS = 0.1  # as a fraction of the energy. A wrong order gives a far larger mass


def infer_vector_columns(index: ColumnIndex) -> dict[str, str] | None:
    """Return the columns by role, if exactly one such array holds four-momenta."""
    matches = {}
    for array_name, columns in index.table.channels.items():
        roles = _infer_order(index, array_name, columns) if len(columns) == 4 else ()
        if roles:
            matches[array_name] = roles
    if len(matches) > 1:  # such as `pf_vectors` beside the secondary vertices' `sv_vectors`
        matches = {
            array_name: roles
            for array_name, roles in matches.items()
            if PARTICLE_PREFIX.fullmatch(normalise_name(array_name))
        }
    if len(matches) != 1:
        return None
    ((array_name, roles),) = matches.items()
    return dict(zip(roles, index.table.channels[array_name], strict=True))


def _infer_order(index: ColumnIndex, array_name: str, columns: Sequence[str]) -> Sequence[str]:
    """Return the roles of an array's four `columns`, or () if they are not four-momenta."""
    samples = np.stack([index.read_values(name) for name in columns])
    if samples.dtype.kind not in "iuf":
        return ()
    is_particle = np.isfinite(samples).all(axis=0) & (np.ptp(samples, axis=0) > 0)
    particles = samples[:, is_particle].astype(np.float64)
    masses = {
        roles: _compute_median_mass(dict(zip(roles, particles, strict=True)))
        for roles in _CANDIDATE_ORDERS
    }
    best_order = min(masses, key=masses.__getitem__)
    if masses[best_order] <= _MAX_MEDIAN_MASS:
        return best_order
    has_vector_name = re.search(r"(?i)vectors?$", array_name)  # weaver's name for px, py, pz and E
    return _CARTESIAN_ORDER if has_vector_name and masses[_CARTESIAN_ORDER] <= 1 else ()


def _compute_median_mass(values: Mapping[str, Array]) -> float:
    """Return the median of m / E, or infinity if the values are not momenta in these roles."""
    energy = values["energy"]
    with np.errstate(all="ignore"):
        if "pt" in values:
            momentum = values["pt"] * np.cosh(values["eta"])
        else:
            momentum = np.sqrt(values["px"] ** 2 + values["py"] ** 2 + values["pz"] ** 2)
        velocity = momentum / energy
    if not len(energy) or np.mean((velocity > 0) & (velocity < 1.01)) < 0.99:
        return np.inf
    return float(np.sqrt(max(0, 1 - np.median(velocity) ** 2)))
