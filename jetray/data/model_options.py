"""Which read options of a study apply to the jets that its model scores."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np

from jetray.data.decoding.acceptance import is_above_max_eta, is_below_min_pt
from jetray.data.options import ENTRY_COLUMN_OPTIONS, PARTICLE_COLUMN_OPTIONS, ReadOptions
from jetray.errors import JetrayError
from jetray.jets import Jets, compute_pt, wrap_phi
from jetray.ragged import Array, compute_offsets, sum_rows

type Options = Mapping[str, Any]  # fields of `ReadOptions`

JET_CUTS = ("min_pt", "max_pt", "max_eta", "min_quality")
JET_DEFINITION = ("jets", "radius")
_DEFAULTS = {field.name: field.default for field in fields(ReadOptions)}
# The options that locate values in a file. `mask` and `status` select particles, and are excluded.
LAYOUT_OPTIONS = (
    *("tree", "unit", "unweighted", "unmasked", "all_statuses", *ENTRY_COLUMN_OPTIONS),
    *(name for name in PARTICLE_COLUMN_OPTIONS if name not in ("mask", "status")),
)
# Every other option changes a jet's constituents.
PARTICLE_OPTIONS = tuple(
    name for name in _DEFAULTS if name not in (*JET_CUTS, *JET_DEFINITION, *LAYOUT_OPTIONS)
)
# These need charges, ids or corrections, which only the file has.
PARTICLE_FLAGS = tuple(name for name in PARTICLE_OPTIONS if _DEFAULTS[name] is False)
_AXIS_TOLERANCE = 1e-4


def drop_defaults(options: Options) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value != _DEFAULTS.get(name)}


def format_options(options: Options) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in options.items())


def record_particle_flags(jets: Jets, read_options: ReadOptions) -> Jets:
    """Return `jets` with a column of True for each of the `PARTICLE_FLAGS` that is set."""
    flags = {
        name: np.ones(len(jets), bool) for name in PARTICLE_FLAGS if getattr(read_options, name)
    }
    return replace(jets, columns={**jets.columns, **flags}) if flags else jets


def check_particle_flags(jets: Jets, options: Options) -> None:
    """Raise if `jets` were read from files without one of the `PARTICLE_FLAGS` of `options`."""
    if "entry" not in jets.columns:
        return
    missing = [name for name in PARTICLE_FLAGS if options.get(name) and name not in jets.columns]
    if missing:
        enabled = format_options(dict.fromkeys(missing, True))
        disabled = format_options(dict.fromkeys(missing, False))
        raise JetrayError(
            f"The model was trained on jets read with {enabled}, but these jets "
            "were read without. Read them with model.read(files). If the files need no such "
            f"selection, use model.with_read_options({disabled})."
        )


def apply_particle_cuts(jets: Jets, options: Options, jet_mask: Array) -> Jets:
    """Apply the kinematic cuts of `options` to the jets in `jet_mask`, as the reader does."""
    min_pt, max_eta = options.get("particle_min_pt"), options.get("particle_max_eta")
    if min_pt is None and max_eta is None:
        return jets
    pt = compute_pt(jets.p4)
    is_removed = np.zeros(len(pt), bool)
    if min_pt is not None:
        if "corrected" in jets.columns and "jec" in jets.columns:  # the cut precedes the correction
            min_pt = min_pt * (1 - 1e-6) * jets.jec.repeat(jets.counts)
        is_removed |= is_below_min_pt(pt, min_pt)
    if max_eta is not None:
        is_removed |= is_above_max_eta(pt, jets.p4[2], max_eta)
    is_removed &= jet_mask.repeat(jets.counts)
    if not is_removed.any():
        return jets
    offsets = compute_offsets(sum_rows(~is_removed, jets.offsets).astype(np.int64))
    selected = replace(jets, p4=jets.p4[:, ~is_removed], offsets=offsets)
    if "jet_eta" in jets.columns and "jet_phi" in jets.columns:
        return selected
    # An axis that the file does not store is the direction of the remaining constituents.
    deta, dphi = jets.axis - Jets.around_their_sums(jets.p4, jets.offsets).axis
    is_summed = np.hypot(deta, wrap_phi(dphi)) < _AXIS_TOLERANCE
    summed_axis = Jets.around_their_sums(selected.p4, offsets).axis
    return replace(selected, axis=np.where(is_summed, summed_axis, jets.axis))
