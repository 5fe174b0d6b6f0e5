"""The cuts and corrections of `ReadOptions`, which count the particles and jets they exclude."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jetray.data.decoding.acceptance import is_above_max_eta, is_below_min_pt
from jetray.data.decoding.particles import Particles
from jetray.data.options import ReadOptions
from jetray.data.read_statistics import ReadCounter
from jetray.data.schema.layouts import ColumnNames, Layout
from jetray.errors import JetrayError
from jetray.jets import Jets, compute_pt
from jetray.ragged import Array

_NEUTRINO_PIDS = (12, 14, 16)
# The charged particles whose lifetime is long enough for detection.
_CHARGED_PIDS = (11, 13, 15, 211, 321, 2212, 3112, 3222, 3312, 3334)


class _Requirement(NamedTuple):
    roles: set[str]  # a file must have a column for at least one
    description: str


class _Cut(NamedTuple):
    counter: ReadCounter
    is_excluded: Array


_REQUIREMENTS_BY_OPTION = {
    "charged_only": _Requirement({"charge", "pid"}, "charges or particle ids"),
    "remove_pileup": _Requirement({"vertex", "puppi"}, "vertices or PUPPI weights"),
    "corrected": _Requirement({"jec", "raw_factor"}, "jet energy corrections"),
    "min_quality": _Requirement({"quality"}, "jet quality"),
}


def drop_applied_flags(read_options: ReadOptions, layout: Layout) -> ReadOptions:
    """Return `read_options` without the flags, such as `corrected`, that are already applied.

    `read` records such a flag as a column, which the native layout stores.
    """
    applied_flags: dict[str, Any] = {
        option: False
        for option in _REQUIREMENTS_BY_OPTION
        if option in layout.entries and getattr(read_options, option) is True
    }
    return replace(read_options, **applied_flags)


def require_applicable_options(
    read_options: ReadOptions, layout: Layout, jet_roles: set[str]
) -> None:
    """Raise if an option needs a column that neither the particles nor `jet_roles` include."""
    available_roles = jet_roles.union(*layout.particles)
    if layout.is_puppi_weighted:
        available_roles.add("puppi")
    for option, requirement in _REQUIREMENTS_BY_OPTION.items():
        value = getattr(read_options, option)
        if value and requirement.roles.isdisjoint(available_roles):
            disabled_value = "false" if value is True else "none"
            raise JetrayError(
                f"it has no {requirement.description}, so add --read {option}={disabled_value}"
            )


def drop_unused_attributes(
    collections: Iterable[ColumnNames], read_options: ReadOptions
) -> list[ColumnNames]:
    """Return `collections` without the attributes that no option uses.

    `select_particles` applies the pileup attributes whenever they are present.
    """
    unused_roles = set()
    if not read_options.charged_only:
        unused_roles.add("charge")
    if not read_options.remove_pileup:
        unused_roles.update(("puppi", "vertex"))
    return [
        {role: name for role, name in names.items() if role not in unused_roles}
        for names in collections
    ]


def select_particles(
    particles: Particles, read_options: ReadOptions, counters: Counter[str]
) -> Particles:
    """Apply any PUPPI weights and the particle cuts. All `particles` must have a non-zero pT."""
    if "puppi" in particles.attributes:
        particles = particles._replace(p4=particles.p4 * particles.attributes["puppi"])
    is_selected = find_selected_particles(particles, read_options, counters)
    return particles if is_selected is None else particles.apply_mask(is_selected)


def find_selected_particles(
    particles: Particles, read_options: ReadOptions, counters: Counter[str]
) -> Array | None:
    """Return whether each particle passes the cuts of `read_options`, or None without any cut."""
    return _combine_cuts(_iterate_particle_cuts(particles, read_options), counters)


def select_jets(jets: Jets, read_options: ReadOptions, counters: Counter[str]) -> Jets:
    """Apply the jet cuts, to the file's corrected pT and axis if it has them, then corrections."""
    if read_options.has_jet_cuts:
        is_selected = _combine_cuts(_iterate_jet_cuts(jets, read_options), counters)
        assert is_selected is not None
        jets = jets[is_selected]
    if read_options.corrected:
        jets = replace(jets, p4=jets.p4 * jets.jec.repeat(jets.counts))
    return jets


def _combine_cuts(cuts: Iterable[_Cut], counters: Counter[str]) -> Array | None:
    """Return the mask of the items that pass all `cuts`. Each other item counts for its first."""
    is_selected = None
    for counter, is_excluded in cuts:
        if is_selected is None:
            is_selected = np.ones(len(is_excluded), bool)
        counters[counter] += int((is_selected & is_excluded).sum())
        is_selected &= ~is_excluded
    return is_selected


def _iterate_particle_cuts(particles: Particles, read_options: ReadOptions) -> Iterator[_Cut]:
    attributes, p4 = particles.attributes, particles.p4
    if "pid" in attributes and not read_options.keep_neutrinos:
        yield _Cut(ReadCounter.NEUTRINOS, np.isin(abs(attributes["pid"]), _NEUTRINO_PIDS))
    if "vertex" in attributes:
        yield _Cut(ReadCounter.PILEUP_PARTICLES, attributes["vertex"] > 0)
    if "puppi" in attributes:
        yield _Cut(ReadCounter.PILEUP_PARTICLES, attributes["puppi"] <= 0)
    if read_options.charged_only:
        if "charge" in attributes:
            is_neutral = attributes["charge"] == 0
        else:
            is_neutral = ~np.isin(abs(attributes["pid"]), _CHARGED_PIDS)
        yield _Cut(ReadCounter.NEUTRAL_PARTICLES, is_neutral)
    if read_options.particle_min_pt is not None:
        is_soft = is_below_min_pt(compute_pt(p4), read_options.particle_min_pt)
        yield _Cut(ReadCounter.PARTICLES_BELOW_MIN_PT, is_soft)
    if read_options.particle_max_eta is not None:
        is_forward = is_above_max_eta(compute_pt(p4), p4[2], read_options.particle_max_eta)
        yield _Cut(ReadCounter.PARTICLES_ABOVE_MAX_ETA, is_forward)


def _iterate_jet_cuts(jets: Jets, read_options: ReadOptions) -> Iterator[_Cut]:
    pt = jets.jet_pt if "jet_pt" in jets.columns else jets.pt
    # The negations also exclude NaN, which a stored jet collection may contain.
    if read_options.min_pt is not None:
        yield _Cut(ReadCounter.JETS_BELOW_MIN_PT, ~(pt >= read_options.min_pt))
    if read_options.max_pt is not None:
        yield _Cut(ReadCounter.JETS_ABOVE_MAX_PT, ~(pt <= read_options.max_pt))
    if read_options.max_eta is not None:
        yield _Cut(ReadCounter.JETS_ABOVE_MAX_ETA, ~(abs(jets.axis[0]) < read_options.max_eta))
    if read_options.min_quality is not None:
        # Only min_quality=0 is accepted for a file without the column.
        quality = jets.columns.get("quality", np.zeros(len(jets)))
        yield _Cut(ReadCounter.JETS_BELOW_MIN_QUALITY, ~(quality >= read_options.min_quality))
