"""Validating momenta in any supported coordinate system, and converting them to px, py, pz, E."""

from collections.abc import Mapping, Sequence

import numpy as np

from jetray.data.decoding.chunk import Chunk
from jetray.data.schema.layouts import ColumnNames
from jetray.jets import compute_cos_sin, compute_hypotenuse, compute_sinh_cosh
from jetray.ragged import Array, apply_blockwise

_ENERGY_SAMPLE_COUNT = 1000  # particles


def convert_to_p4(
    chunk: Chunk, names: ColumnNames, values: dict[str, Array], counts: Array
) -> Array:
    """Return (4, particles) four-vectors from `values`, which are flat columns in GeV by role."""
    if "pt" in values:
        message = (
            f"{names['pt']} is negative, and if that is padding, it needs a mask. See the particle"
        )
        chunk.require_all(values["pt"] >= 0, message, counts)
        is_angle = (abs(values["phi"]) <= 4 * np.pi) | (values["pt"] == 0)
        chunk.require_all(is_angle, f"{names['phi']} is not in radians", counts)
    values = _convert_mixed_coordinates(values)
    if "energy" in values and counts.any():
        _require_plausible_energy(chunk, names, values, counts)
    with np.errstate(all="ignore"):
        if "pt" not in values:
            return _convert_cartesian_to_p4(values)
        p4 = _convert_polar_to_p4(values)
    is_finite = np.isfinite(p4[2]) & np.isfinite(p4[3])
    chunk.require_all(is_finite, "a particle's direction is out of range", counts)
    return p4


def _convert_mixed_coordinates(values: dict[str, Array]) -> dict[str, Array]:
    """Return `values` with px, py and pz, or else with pT, φ and η or the rapidity."""
    if "pz" in values and "pt" in values:
        pt = values.pop("pt")
        cos, sin = compute_cos_sin(values.pop("phi").astype(np.float64))
        return values | {"px": pt * cos, "py": pt * sin}
    if "px" in values and "pz" not in values:
        px, py = (values.pop(role).astype(np.float64) for role in ("px", "py"))
        values |= {"pt": compute_hypotenuse(px, py), "phi": np.arctan2(py, px)}
    if "theta" in values:
        theta = np.where(values["pt"] > 0, values.pop("theta").astype(np.float64), np.pi / 2)
        with np.errstate(all="ignore"):  # `convert_to_p4` rejects the η of a θ outside (0, π)
            values["eta"] = -np.log(np.tan(theta / 2))
    return values


def _require_plausible_energy(
    chunk: Chunk, names: ColumnNames, values: Mapping[str, Array], counts: Array
) -> None:
    """Raise if over 10% of the first energies are below half of pT or |pz|.

    That indicates swapped columns: rounding and detector effects are smaller.
    """
    role = "pt" if "pt" in values else "pz"
    sample = slice(_ENERGY_SAMPLE_COUNT)
    is_plausible = values["energy"][sample] >= 0.5 * abs(values[role][sample])
    if is_plausible.mean() < 0.9:
        message = f"{names['energy']} is far below {names.get(role, role)}"
        chunk.require_all(is_plausible, message, counts)


def _convert_cartesian_to_p4(values: Mapping[str, Array]) -> Array:
    px, py, pz = (values[role] for role in ("px", "py", "pz"))
    energy = values.get("energy")
    if energy is None:
        mass = _clip_mass(values.get("mass", 0))
        energy = np.sqrt(sum(np.square(x, dtype=float) for x in (px, py, pz, mass)))
    return np.stack([px, py, pz, energy], dtype=np.result_type(np.float32, px, py, pz, energy))


def _convert_polar_to_p4(values: Mapping[str, Array]) -> Array:
    """Return four-vectors by pz = pT sinh η = mT sinh y."""
    has_eta = "eta" in values

    def convert_block(
        pt: Array, eta_or_y: Array, phi: Array, energy_or_mass: Array | None = None
    ) -> Sequence[Array]:
        # Where pT is 0, the other columns may contain arbitrary values.
        has_pt = None if pt.all() else pt > 0
        sinh, cosh = compute_sinh_cosh(eta_or_y if has_pt is None else eta_or_y * has_pt)
        if energy_or_mass is None:
            pz = pt * sinh
            energy = pt * cosh
        elif "energy" in values:
            energy = energy_or_mass
            pz = (pt if has_eta else energy / cosh) * sinh
        else:
            transverse_mass = compute_hypotenuse(pt, _clip_mass(energy_or_mass))
            pz = (pt if has_eta else transverse_mass) * sinh
            energy = compute_hypotenuse(transverse_mass, pz)
        cos, sin = compute_cos_sin(phi)
        return pt * cos, pt * sin, pz, energy if has_pt is None else energy * has_pt

    roles = ["pt", "eta" if has_eta else "rapidity", "phi"]
    if "energy" in values:
        roles.append("energy")
    elif "mass" in values:
        roles.append("mass")
    return apply_blockwise(convert_block, *(values[role] for role in roles))


def _clip_mass(mass: Array | float) -> Array:
    """Clip `mass` at 0. Rounding leaves some massless particles with a slightly negative mass."""
    return np.maximum(mass, 0, dtype=float)
