"""Deciding whether an exported file can be replaced by one that has more branches."""

from contextlib import suppress

import awkward as ak
import numpy as np

from jetray.data.formats import open_table
from jetray.data.formats.base import JaggedColumn, from_awkward
from jetray.data.schema.layouts import LIST_LENGTH_BRANCH
from jetray.errors import JetrayError
from jetray.jet_files import SUBSTRUCTURE_BRANCHES
from jetray.ragged import Array

_TOLERANCE = 1e-6  # relative and absolute: float32 values from another machine may differ by this


def lacks_substructure(uri: str) -> bool:
    """Return whether the file at `uri` is readable, and lacks one of `SUBSTRUCTURE_BRANCHES`."""
    with suppress(JetrayError), open_table(uri) as stored:
        return not set(SUBSTRUCTURE_BRANCHES) <= set(stored.names)
    return False


def is_subset_of_table(uri: str, table: ak.Array) -> bool:
    """Return whether the file at `uri` has the jets of `table`, and only values that it has."""
    with suppress(JetrayError), open_table(uri) as stored:
        names = [name for name in stored.names if name != LIST_LENGTH_BRANCH]
        if not set(names) <= set(table.fields) or stored.count_entries(names) != len(table):
            return False
        (columns,) = stored.read(names, len(table))
        return all(_is_same_column(columns[name], from_awkward(table[name])) for name in names)
    return False


def _is_same_column(stored: Array | JaggedColumn, expected: Array | JaggedColumn) -> bool:
    if isinstance(stored, JaggedColumn) and isinstance(expected, JaggedColumn):
        has_same_counts = np.array_equal(stored.counts, expected.counts)
        return has_same_counts and _is_same_column(stored.values, expected.values)
    if isinstance(stored, JaggedColumn) or isinstance(expected, JaggedColumn):
        return False
    if expected.dtype.kind == "f":
        return np.allclose(stored, expected, rtol=_TOLERANCE, atol=_TOLERANCE)
    return np.array_equal(stored, expected)
