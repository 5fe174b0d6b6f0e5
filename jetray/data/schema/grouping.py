"""Inference of the key columns that group the rows of a table with a row for each particle."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from jetray.data.formats.base import SAMPLE_ENTRY_COUNT
from jetray.data.formats.numeric import is_numeric
from jetray.data.formats.views import convert_to_identifiers
from jetray.data.schema.columns import ColumnIndex, format_names, normalise_name
from jetray.data.schema.entries import EVENT_ALIASES
from jetray.data.schema.layouts import ColumnNames
from jetray.errors import JetrayError
from jetray.ragged import Array, find_run_starts

# CMS's jetId is a quality flag, so it is last.
_JET_ALIASES = (
    *("jetindex", "jetidx", "jetno", "jetnumber", "jetnum", "jetnr", "ijet", "jet", "jetid"),
)
_RUN_ALIASES = ("run", "runno", "runnumber", "runnum")
_LUMINOSITY_BLOCK_ALIASES = ("lumi", "luminosityblock", "lumiblock", "lbn")
# Rows that are sorted by one of these come in runs, as if it were a key.
_PARTICLE_PROPERTY = re.compile(
    r"(?!.*jet).*(type|kind|pdg|pid|charge|status|mass|mask|valid|layer|vertex|vtx|puppi)"
    r"|[mq]$|is|.*subjet"
)
_SAMPLE_ROW_COUNT = 2**14
_MIN_EVIDENCE_COUNT = 10  # fewer rows can follow a pattern by chance
_MAX_CATEGORY_COUNT = 8  # values of a particle's property, such as its detector
_MIN_MEAN_RUN_LENGTH = 3  # of an unused column that may be a key


class GroupKeys(NamedTuple):
    scope: list[str]  # the run and the luminosity block, which distinguish equal event numbers
    event: str | None
    jet: str | None

    @property
    def adjacent(self) -> list[str]:
        """The columns whose equal values are in adjacent rows."""
        return [*self.scope, *filter(None, [self.event or self.jet])]


def infer_group_keys(
    index: ColumnIndex, named_columns: ColumnNames, particles: ColumnNames, entries: ColumnNames
) -> GroupKeys:
    """Return the key columns. Those in `particles` and `entries` have other roles."""
    event_columns = index.find_columns(EVENT_ALIASES)
    jet_columns = index.find_columns(_JET_ALIASES)
    if "subsubentry" in index.table.names:  # the index levels of awkward's to_dataframe
        jet_columns.append("subentry")
    row_counters = [name for name in (*event_columns, *jet_columns) if _is_row_counter(index, name)]
    excluded_names = {*row_counters, *named_columns.values()}
    event_columns = [name for name in event_columns if name not in excluded_names]
    jet_columns = [name for name in jet_columns if name not in excluded_names]
    event = named_columns.get("event") or next(iter(event_columns), None)
    jet = named_columns.get("jet") or next(iter(jet_columns), None)
    if not (event or jet):
        detail = f" ({' and '.join(row_counters)} changes in every row)" if row_counters else ""
        raise JetrayError(
            f"it has a row for each particle, but no {index.table.noun} that identifies "
            f"their jet or event{detail}. Give --read event=NAME or --read jet=NAME, from "
            f"{format_names(index.table.names)}"
        )
    scope = [
        name
        for aliases in (_RUN_ALIASES, _LUMINOSITY_BLOCK_ALIASES)
        for name in index.find_columns(aliases)[:1]
    ]
    keys = GroupKeys(scope, event, jet)
    if not named_columns.keys() & {"event", "jet"}:
        used_names = {*particles.values(), *entries.values(), *scope, event, jet}
        unused_names = [name for name in index.table.names if name not in used_names]
        if candidates := [name for name in unused_names if _has_long_runs(index, name)]:
            _check_for_unknown_keys(index, keys, candidates, particles)
    return keys


def _is_row_counter(index: ColumnIndex, name: str) -> bool:
    """Return whether `name` numbers the rows, either of the table or of each group."""
    for row_count in (SAMPLE_ENTRY_COUNT, _SAMPLE_ROW_COUNT):
        values = index.read_values(name, row_count)
        if len(values) < _MIN_EVIDENCE_COUNT or len(find_run_starts(values)) < 0.9 * len(values):
            return False
    if is_numeric(values) and np.mean(values[1:] == values[:-1] + 1) > 0.8:
        return True
    return len(set(values.tolist())) == len(values)


def _has_long_runs(index: ColumnIndex, name: str) -> bool:
    """Return whether the column `name` has runs of equal values, as a key does."""
    if _PARTICLE_PROPERTY.match(normalise_name(name)):
        return False
    try:
        if index.has_lists(name):
            return False
        values = index.read_values(name)
    except JetrayError:  # an unreadable column is not a key
        return False
    return len(values) >= _MIN_MEAN_RUN_LENGTH * len(find_run_starts(values))


def _check_for_unknown_keys(
    index: ColumnIndex, keys: GroupKeys, candidates: Sequence[str], particles: ColumnNames
) -> None:
    """Raise if one of `candidates` divides the groups of `keys`, as a further key would."""
    pt_columns = [particles[role] for role in ("pt", "px", "py") if role in particles]
    names = [*keys.adjacent, *filter(None, [keys.jet]), *pt_columns, *candidates]
    chunk = next(index.table.read(list(dict.fromkeys(names)), _SAMPLE_ROW_COUNT), None)
    if chunk is None:
        return
    rows = {name: np.asarray(chunk[name]) for name in names}
    if not all(is_numeric(rows[name]) for name in pt_columns):
        return  # decoding the momenta raises a more specific error
    pt_squared = np.sum([np.square(rows[name], dtype=float) for name in pt_columns], axis=0)
    group_ids = _assign_group_ids(rows, keys)
    for name in candidates:
        role = _infer_key_role(name, rows[name], group_ids, pt_squared)
        if role is None:
            continue
        if keys.event and not keys.jet:
            role = "jet"
        key_names = " and ".join(filter(None, [keys.event, keys.jet]))
        confirming_option = f"event={keys.event}" if keys.event else f"jet={keys.jet}"
        raise JetrayError(
            f"rows with the same {key_names} differ in {name}, which may identify jets or events. "
            f"If it does, add --read {role}={name}; if not, add --read {confirming_option}"
        )


def _assign_group_ids(rows: Mapping[str, Array], keys: GroupKeys) -> Array:
    """Return an id for each row, which is equal for the rows that `keys` group together."""
    starts = reduce(np.union1d, (find_run_starts(rows[name]) for name in keys.adjacent))
    row_count = len(rows[keys.adjacent[0]])
    group_ids = np.arange(len(starts)).repeat(np.diff(starts, append=row_count))
    if not (keys.event and keys.jet):
        return group_ids
    jet_ids = convert_to_identifiers(rows[keys.jet], keys.jet)
    jet_indices = np.unique_inverse(jet_ids).inverse_indices
    return group_ids * (jet_indices.max() + 1) + jet_indices


def _infer_key_role(name: str, values: Array, group_ids: Array, pt_squared: Array) -> str | None:
    """Return "event" or "jet" if the column `name` divides the groups as such a key would."""
    starts = np.union1d(find_run_starts(values), find_run_starts(group_ids))
    if len(values) < _MIN_MEAN_RUN_LENGTH * len(starts):
        return None
    runs_by_group = defaultdict[int, list[object]](list)
    for group, value in zip(group_ids[starts].tolist(), values[starts].tolist(), strict=True):
        runs_by_group[group].append(value)
    max_value_count = max(len(set(runs)) for runs in runs_by_group.values())
    inner_starts = np.setdiff1d(starts, find_run_starts(group_ids))
    # A flag that depends on pT has runs too, where the particles are in descending pT.
    follows_pt = len(inner_starts) >= _MIN_EVIDENCE_COUNT and bool(
        (pt_squared[inner_starts] <= pt_squared[inner_starts - 1]).all()
    )
    if max_value_count == 1 or follows_pt:
        return None
    run_values = values[find_run_starts(values)].tolist()
    if len(set(run_values)) == len(run_values):
        return "event"
    is_numbered = all(
        runs in (list(range(len(runs))), list(range(1, len(runs) + 1)))
        for runs in runs_by_group.values()
    )
    if is_numbered or "jet" in name.lower():
        return "jet"
    return "event" if max_value_count > _MAX_CATEGORY_COUNT else None
