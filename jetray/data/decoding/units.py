"""Determining whether momenta are in GeV or in MeV."""

import re
from collections.abc import Iterable

import numpy as np

from jetray.data.schema.columns import UNIT_PATTERN
from jetray.data.schema.layouts import ColumnNames
from jetray.errors import JetrayError
from jetray.jets import compute_pt
from jetray.ragged import Array, compute_offsets, sum_rows

_MOMENTUM_ROLE_PATTERN = re.compile(r"p[xyzt]|energy|mass|jet_(pt|energy|(sd)?mass)")
_LHC_ENERGY_GEV = 14_000
_MAX_SOFT_PT_GEV = 100
_MAX_JET_PT_RATIO = 300  # of the stored jet pT to the scalar sum of its particles' pT
_SAMPLED_ENTRY_COUNT = 100


def resolve_units(
    column_groups: Iterable[ColumnNames], unit_option: str, layout_unit: str | None
) -> dict[str, str | None]:
    """Return the unit of each momentum column, or None if it is unknown.

    The precedence is `layout_unit`, the unit in the column's name, `unit_option`, and the unit in
    another column's name.
    """
    declared_units = {
        name: layout_unit or _parse_unit(name)
        for names in column_groups
        for role, name in names.items()
        if _MOMENTUM_ROLE_PATTERN.fullmatch(role)
    }
    default_unit: str | None = unit_option
    if unit_option == "auto":
        default_unit = next(filter(None, declared_units.values()), None)
    elif set(declared_units.values()) - {None, unit_option}:
        raise JetrayError(f"it declares a unit other than unit={unit_option}; omit that option")
    return {name: unit or default_unit for name, unit in declared_units.items()}


def _parse_unit(column_name: str) -> str | None:
    match = UNIT_PATTERN.search(column_name)
    if not (match and match[1]):
        return None
    unit = match[1].lower()
    if unit not in ("gev", "mev"):
        raise JetrayError(f"{column_name} is in neither GeV nor MeV")
    return unit


def require_consistent_units(p4: Array, counts: Array, jet_pt: Array) -> None:
    """Raise if the first entries' `jet_pt` is so large that it must be in a smaller unit."""
    counts = counts[:_SAMPLED_ENTRY_COUNT]
    particle_total = compute_pt(p4[:, : counts.sum()]).sum()
    jet_total = jet_pt[:_SAMPLED_ENTRY_COUNT][counts > 0].sum()
    if _MAX_JET_PT_RATIO * particle_total < jet_total:
        raise JetrayError(
            f"its jet pT is {jet_total / particle_total:,.0f} times its particles'; use one unit"
        )


def require_gev(p4: Array, counts: Array) -> None:
    """Raise if the median entry's pT exceeds the LHC's energy, unless its particles are soft."""
    counts = counts[counts > 0][:_SAMPLED_ENTRY_COUNT]
    if not len(counts):
        return
    pt = compute_pt(p4[:, : counts.sum()])
    median_total = np.median(sum_rows(pt, compute_offsets(counts)))
    if median_total > _LHC_ENERGY_GEV and (pt > _MAX_SOFT_PT_GEV).mean() > 0.5:
        raise JetrayError(
            f"a typical entry has a summed pT of {median_total:,.0f}, which looks like MeV. "
            "Add --read unit=MeV, or --read unit=GeV"
        )
