"""Inference of the nominal event weight's column, and of other candidates for it."""

import re
from contextlib import suppress

import numpy as np

from jetray.data.formats.base import JaggedColumn
from jetray.data.formats.numeric import is_numeric
from jetray.data.schema.columns import ColumnIndex, normalise_name
from jetray.errors import JetrayError
from jetray.ragged import find_run_starts

_NOMINAL_ALIASES = (
    *("weight", "weights", "weightnominal", "nominalweight", "weightnom", "jetweight"),
    *("eventweight", "evtweight", "genweight", "mcweight", "weightmc", "mceventweight", "wgt"),
)
# ATLAS's list of generator weights, which begins with the nominal one.
_NOMINAL_FIRST_ALIASES = ("mceventweights", "eventinfoauxdynmceventweights")
_WEIGHT_NAME = re.compile(r"weight|wgt|wght|^w$|(^|_)(wt|xsec)$")
_VARIATION_OR_COUNTER = re.compile(
    r"(up|down|dn|size|count|names?|ids?|index|sum)$|^(n|num|sum|sumof)(?=[a-z]*(weight|wgt))(?!o)"
    r"|puppi|scale|pdf|mu[rf]\d|[if]sr|^psweight|syst|var(iation)?s?\d*$"
)


def find_nominal_weight(index: ColumnIndex, has_lists: bool) -> str | None:
    """Return the column of the nominal weight. `NAME/0` is the first element of a list."""
    for name in index.find_columns(_NOMINAL_ALIASES):
        if not has_lists or has_one_value(index, name):
            return name
    for name in index.find_columns(_NOMINAL_FIRST_ALIASES):
        sample = index.read_sample(name)
        # In recorded data, the lists are empty.
        if isinstance(sample, JaggedColumn) and sample.counts.any():
            return f"{name}/0"
    return None


def list_weight_candidates(index: ColumnIndex, particle_column: str) -> list[str]:
    """Return the columns that are named like a weight, and that `weight=NAME` can read."""
    candidates = []
    for name in index.table.names:
        if _is_weight_name(name):
            with suppress(JetrayError):  # an unreadable column is not a candidate
                candidates += _list_option_values(index, name, particle_column)
    return candidates


def has_one_value(index: ColumnIndex, name: str) -> bool:
    """Return whether each entry of `name` is a scalar, or a list of one."""
    sample = index.read_sample(name) if index.has_lists(name) else None
    return not isinstance(sample, JaggedColumn) or bool((sample.counts == 1).all())


def _is_weight_name(name: str) -> bool:
    if not _WEIGHT_NAME.search(name.lower()) or name.lower().startswith(("part_", "label_")):
        return False
    is_array_feature = re.search(r"/\d+$", name)
    return not is_array_feature and not _VARIATION_OR_COUNTER.search(normalise_name(name))


def _list_option_values(index: ColumnIndex, name: str, particle_column: str) -> list[str]:
    """Return the values of the option `weight` that read an event weight from the column `name`."""
    sample = index.read_sample(name)
    if not is_numeric(index.read_values(name)):
        return []
    if not index.has_lists(particle_column):
        if isinstance(sample, JaggedColumn):
            return []
        # In a table of particle rows, an event's weight repeats in adjacent rows.
        is_repeated = len(sample) >= 2 * len(find_run_starts(sample))
        return [name] if is_repeated else []
    if not isinstance(sample, JaggedColumn) or (sample.counts == 1).all():
        return [name]
    # Lists of event weights have a fixed length, unlike lists of per-object weights.
    has_fixed_length = sample.counts[0] > 0 and np.ptp(sample.counts) == 0
    if has_fixed_length and not index.has_equal_counts(name, particle_column):
        return [f"{name}/0"]
    return []
