"""Inference of the particles' momentum columns, in a table without a declared layout.

The anchor of a collection is its pT or px column. Its siblings are the columns with its prefix.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jetray.data.formats.numeric import is_numeric
from jetray.data.schema.columns import ColumnIndex, format_names, normalise_name
from jetray.data.schema.layouts import DIRECTION, ColumnNames
from jetray.errors import JetrayError
from jetray.ragged import Array

type Aliases = Mapping[str, Sequence[str]]  # normalised names by role, in order of preference

MOMENTUM_ALIASES: Aliases = {
    "px": ("px",),
    "py": ("py",),
    "pz": ("pz",),
    "pt": ("pt",),
    "eta": ("eta", "η", "pseudorapidity"),
    "rapidity": ("rapidity", "rap"),
    "theta": ("theta", "θ"),
    "phi": ("phi", "φ", "ϕ"),
    "energy": ("energy", "e", "en"),
    "mass": ("mass", "m"),
}
# The components of any vector, in scikit-hep's vector and in ROOT. A vertex has the same names.
_COMPONENT_ALIASES: Aliases = {
    **MOMENTUM_ALIASES,
    "px": ("x",),
    "py": ("y",),
    "pz": ("z",),
    "pt": ("rho",),
    "energy": ("t", "energy", "e"),
    "mass": ("tau", "mass", "m"),
}
_COORDINATE_SYSTEMS = (
    ("px", "py", "pz"),
    *(("pt", longitudinal, "phi") for longitudinal in ("rapidity", "eta", "theta", "pz")),
    *(("px", "py", longitudinal) for longitudinal in ("rapidity", "eta", "theta")),
)
_COLLECTION = r"(jet)?(part|particles?|const|constits?|constituents?|pf|pfcands?)"
_VECTOR = r"p4s?|mom|momentum|momenta|vectors?|array|fp|fcoordinates"
# The normalised prefixes of columns that describe particles by default. ROOT adds the `f`.
PARTICLE_PREFIX = re.compile(rf"({_COLLECTION})?(?P<vector>{_VECTOR}){{0,2}}f?")
_LAST_COMPONENT = re.compile(r"[^./_]*$")


class _Rank(NamedTuple):
    """The evidence that columns describe particles. Beside lists or `part_pt`, `pt` is a jet's."""

    has_lists: bool
    has_momentum_names: bool  # as opposed to the component names of any vector
    has_prefix: bool


class _Candidate(NamedTuple):
    columns: dict[str, str]
    rank: _Rank  # the highest is selected


def get_anchor(columns: ColumnNames) -> str | None:
    """Return the pT column among `columns`, or else the px column."""
    return columns.get("pt") or columns.get("px")


def has_momentum_role(columns: ColumnNames) -> bool:
    return any(role in MOMENTUM_ALIASES for role in columns)


def infer_momentum_columns(index: ColumnIndex, named_columns: ColumnNames) -> dict[str, str]:
    """Return the momenta in `named_columns`, and their siblings for the other roles."""
    named_momenta = {role: name for role, name in named_columns.items() if role in MOMENTUM_ALIASES}
    candidates = list(_iterate_candidates(index, named_momenta))
    best_rank = max((candidate.rank for candidate in candidates), default=None)
    best = [candidate.columns for candidate in candidates if candidate.rank == best_rank]
    if best and all(columns == best[0] for columns in best):
        return best[0]
    cause = "it has several sets of momenta" if best else "jetray does not know its layout"
    raise JetrayError(
        f"{cause}. It holds {format_names(index.table.names)}. Name the particles' "
        "px, py, pz and energy, or else their pt, eta or rapidity, phi and mass, as in: "
        "--read pt=NAME --read eta=NAME --read phi=NAME, or jetray.read(file, pt='NAME', …)"
    )


def list_sibling_prefixes(column: str) -> list[str]:
    """Return the normalised prefixes that the other columns of `column`'s particles may have.

    The prefix of `column` is first. Those of its enclosing records follow, innermost first.

    >>> list_sibling_prefixes("trkPt"), list_sibling_prefixes("cands.p4.px")
    (['trk'], ['candsp4', 'candsp4f', 'cands', 'candsf'])
    """
    prefix = _split_name(column)[0]
    path = re.split(r"[./]", column)[:-1]
    records = [normalise_name(".".join(path[:depth]) + ".") for depth in range(len(path), 0, -1)]
    if vector := re.search(rf"({_VECTOR})+f?$", prefix):
        records.append(prefix[: vector.start()])
    prefixes = [prefix]
    for record in records:
        prefixes += [record, f"{record}f"]
    return list(dict.fromkeys(prefixes))


def _split_name(column: str) -> tuple[str, Aliases | None]:
    """Return the normalised prefix of a px or pT column, and the aliases that its suffix is in."""
    name = normalise_name(column)
    for aliases in (MOMENTUM_ALIASES, _COMPONENT_ALIASES):
        for suffix in (*aliases["px"], *aliases["pt"]):
            if name.endswith(suffix):
                return name.removesuffix(suffix), aliases
    return normalise_name(_LAST_COMPONENT.sub("", column)), None


def _iterate_candidates(index: ColumnIndex, named_momenta: ColumnNames) -> Iterator[_Candidate]:
    """Yield the complete set of momenta for the named anchor, or else for every possible one."""
    if anchor := get_anchor(named_momenta):
        prefix, aliases = _split_name(anchor)
        columns = _select_columns(index, anchor, prefix, aliases or MOMENTUM_ALIASES, named_momenta)
        if not columns and not aliases:
            columns = _select_columns(index, anchor, "", MOMENTUM_ALIASES, named_momenta)
        if columns:
            yield _Candidate(columns, _Rank(True, True, True))
        return
    for anchor in index.table.names:
        prefix, aliases = _split_name(anchor)
        match = PARTICLE_PREFIX.fullmatch(prefix) if aliases else None
        if not aliases or not match:
            continue
        has_momentum_names = aliases is MOMENTUM_ALIASES or bool(match["vector"])
        columns = _select_columns(index, anchor, prefix, aliases, named_momenta)
        if columns and (has_momentum_names or not _can_be_position(index, anchor, columns)):
            rank = _Rank(index.has_lists(anchor), has_momentum_names, bool(prefix))
            yield _Candidate(columns, rank)


def _select_columns(
    index: ColumnIndex, anchor: str, prefix: str, aliases: Aliases, named_momenta: ColumnNames
) -> dict[str, str] | None:
    """Return one coordinate system's columns among the siblings of `anchor`, if one is complete."""
    columns = {}
    for role in DIRECTION:
        # A direction of the wrong shape is included, so that decoding raises an error naming it.
        if matches := index.find_columns(aliases[role], prefix):
            columns[role] = _find_sibling(index, anchor, aliases[role], [prefix]) or matches[0]
    columns |= named_momenta
    if not _has_energy_or_mass(columns):
        columns |= _find_energy_and_mass(index, anchor, prefix, aliases)
    has_momentum_names = aliases is MOMENTUM_ALIASES
    # Beside `x`, the columns `t` and `y` are the coordinates of a vertex.
    if has_momentum_names and not _find_sibling(index, anchor, ["x"], [prefix]):
        columns = _add_ambiguous_components(index, anchor, prefix, columns)

    named_direction_roles = named_momenta.keys() & set(DIRECTION)
    for roles in _COORDINATE_SYSTEMS:
        if columns.keys() >= set(roles) >= named_direction_roles:
            preferred_roles = ("mass", "energy") if "pt" in roles else ("energy", "mass")
            fourth_roles = [role for role in preferred_roles if role in columns]
            return {role: columns[role] for role in (*roles, *fourth_roles[:1])}
    return None


def _has_energy_or_mass(columns: ColumnNames) -> bool:
    return "energy" in columns or "mass" in columns


def _find_sibling(
    index: ColumnIndex, anchor: str, aliases: Sequence[str], prefixes: Sequence[str]
) -> str | None:
    """Return the first column with one of `prefixes` and `aliases`, and the shape of `anchor`."""
    has_lists = index.has_lists(anchor)
    matches = (name for prefix in prefixes for name in index.find_columns(aliases, prefix))
    return next((name for name in matches if index.has_lists(name) == has_lists), None)


def _find_energy_and_mass(
    index: ColumnIndex, anchor: str, prefix: str, aliases: Aliases
) -> dict[str, str]:
    """Return the columns `energy` and `mass` of the particles of `anchor`, if they exist."""
    roles = ("energy", "mass")
    prefixes = [prefix, *list_sibling_prefixes(anchor)[1:]]
    matches = {role: _find_sibling(index, anchor, aliases[role], prefixes) for role in roles}
    if index.has_lists(anchor) and not any(matches.values()) and PARTICLE_PREFIX.fullmatch(prefix):
        matches = {role: _find_under_other_prefix(index, anchor, role) for role in roles}
    return {role: name for role, name in matches.items() if name}


def _add_ambiguous_components(
    index: ColumnIndex, anchor: str, prefix: str, columns: ColumnNames
) -> dict[str, str]:
    """Return `columns` with `t` as energy, `tau` as mass and `y` as rapidity, where plausible."""
    columns = dict(columns)
    t, tau, y = (_find_sibling(index, anchor, [alias], [prefix]) for alias in ("t", "tau", "y"))
    if not _has_energy_or_mass(columns):
        if t and _can_be_energy(index, t, anchor):
            columns["energy"] = t
        elif tau and not t:
            columns["mass"] = tau
    if y and "rapidity" not in columns:
        # Beside η, y may be a label, and an energy or a mass makes it redundant.
        eta = columns.get("eta")
        if not eta or (not _has_energy_or_mass(columns) and _is_consistent_rapidity(index, y, eta)):
            columns["rapidity"] = y
    return columns


def _find_under_other_prefix(index: ColumnIndex, anchor: str, role: str) -> str | None:
    """Return a list such as `mass` beside `part_pt`, if it has a value for each particle."""
    for prefix in ("", "part", "particle", "constituent", "pf"):
        if not any(map(index.has_lists, index.find_columns(("pt", "px"), prefix))):
            for name in index.find_columns(MOMENTUM_ALIASES[role], prefix):
                if index.has_lists(name) and index.has_equal_counts(name, anchor):
                    return name
    return None


def _read_differing_values(
    index: ColumnIndex, first_name: str, second_name: str
) -> tuple[Array, Array]:
    """Return the sampled values of two columns where they differ, which excludes padding."""
    first, second = index.read_values(first_name), index.read_values(second_name)
    if not (is_numeric(first) and is_numeric(second) and len(first) == len(second)):
        return np.empty(0), np.empty(0)
    differs = (first < second) | (first > second)  # unlike !=, false for NaN
    return first[differs], second[differs]


def _can_be_energy(index: ColumnIndex, name: str, anchor: str) -> bool:
    """Return whether the column `name` bounds the momentum `anchor`, which a time would not."""
    momenta, energies = _read_differing_values(index, anchor, name)
    return len(momenta) > 0 and bool((energies >= 0.99 * abs(momenta)).all())


def _is_consistent_rapidity(index: ColumnIndex, rapidity: str, eta: str) -> bool:
    """Return whether `rapidity` lies between 0 and `eta`, as it does for any mass."""
    rapidities, etas = _read_differing_values(index, rapidity, eta)
    is_between = (rapidities * etas > 0) & (abs(rapidities) <= abs(etas) + 1e-3)
    return len(etas) > 0 and bool(is_between.all())


def _can_be_position(index: ColumnIndex, anchor: str, columns: ColumnNames) -> bool:
    """Return whether components such as x, y and z could be a vertex's or a hit's."""
    has_lists = index.has_lists(anchor)
    if not has_lists and not _has_energy_or_mass(columns):
        return True
    for name in index.table.names:
        prefix, aliases = _split_name(name)
        is_momentum = aliases is MOMENTUM_ALIASES and prefix != "jet"
        has_direction = is_momentum and (not prefix or index.find_columns(("phi", "py"), prefix))
        if has_direction and index.has_lists(name) == has_lists:
            return True
    return False
