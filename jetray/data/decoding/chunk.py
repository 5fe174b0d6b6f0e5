"""A range of a table's entries, with accessors that validate columns and convert them to GeV."""

from dataclasses import dataclass

import numpy as np

from jetray.data.formats.base import Columns, JaggedColumn
from jetray.data.formats.numeric import NESTED_LISTS_MESSAGE, convert_to_numeric
from jetray.data.schema.layouts import ColumnNames
from jetray.errors import JetrayError
from jetray.ragged import Array, compute_offsets, find_row_indices


@dataclass(frozen=True)
class Chunk:
    columns: Columns
    first_entry: int  # index in the file
    entry_columns: ColumnNames
    mev_columns: frozenset[str]
    drops_padding: bool  # if false, padding stays in the lists as zeros

    def require_all(self, is_valid: Array, message: str, counts: Array | None = None) -> None:
        """Raise `message` with the index of the first invalid entry, if there is one.

        `is_valid` has one value for each entry or, if `counts` is passed, for each particle.
        """
        if not is_valid.all():
            index = np.argmin(is_valid, keepdims=True)
            if counts is not None:
                index = find_row_indices(compute_offsets(counts), index)
            raise JetrayError(f"{message} in entry {self.first_entry + index[0]}")

    def get_scalar_column(self, name: str) -> Array:
        """Return one value of any type for each entry. Lists of length 1 are unwrapped."""
        column = self.columns[name]
        if isinstance(column, JaggedColumn):
            self.require_all(column.counts == 1, f"{name} should hold one value, but has a list")
            return column.values
        return column

    def get_numeric_column(self, name: str) -> Array:
        """Return one finite number for each entry, in GeV if the column has a unit."""
        values = self.convert_to_gev(name, convert_to_numeric(self.get_scalar_column(name), name))
        self.require_all(np.isfinite(values), f"{name} is NaN or infinite")
        return values

    def get_list_column(self, name: str) -> JaggedColumn:
        """Return a column of lists of numbers, in its stored unit."""
        column = self.columns[name]
        if not isinstance(column, JaggedColumn):
            raise JetrayError(f"{name} should hold a list of numbers in each entry")
        return column._replace(values=convert_to_numeric(column.values, name))

    def get_flat_columns(self, names: ColumnNames) -> tuple[dict[str, Array], Array]:
        """Return flat columns by role, in their stored units, and each entry's list length."""
        columns = {role: self.get_list_column(name) for role, name in names.items()}
        first_role, first_column = next(iter(columns.items()))
        if first_column.parent_indices is not None:
            raise JetrayError(NESTED_LISTS_MESSAGE.format(names[first_role]))
        for role, column in columns.items():
            message = f"{names[role]} and {names[first_role]} differ in length"
            self.require_all(column.counts == first_column.counts, message)
        return {role: column.values for role, column in columns.items()}, first_column.counts

    def convert_to_gev(self, name: str, values: Array) -> Array:
        return values / np.float64(1000) if name in self.mev_columns else values


def find_selected_indices(is_selected: Array, counts: Array) -> tuple[Array, Array]:
    """Return the flat indices where `is_selected` is true, and their number in each list."""
    indices = np.flatnonzero(is_selected)
    return indices, np.diff(indices.searchsorted(compute_offsets(counts)))
