"""Arrays and records in memory, with the column names that they would have in a file."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import awkward as ak
import numpy as np

from jetray.data.formats.arrays import locate_columns
from jetray.data.formats.base import Columns, JaggedColumn, Table, TableFormat, from_awkward
from jetray.data.formats.features import list_channels
from jetray.errors import JetrayError
from jetray.ragged import Array


class MemoryTable(Table):
    """The arrays in `fields`. A field of a record is the column `outer.field`."""

    format_name = TableFormat.MEMORY
    noun = "field"
    is_padded = True

    def __init__(self, fields: Mapping[Any, Any]) -> None:
        self.columns: dict[str, ak.Array | Array] = {}
        self.channels: dict[str, list[str]] = {}
        for name, values in fields.items():
            self._add_field(str(name), convert_array(values))
        self.names = list(self.columns)

    def _add_field(self, name: str, values: ak.Array | Array) -> None:
        if isinstance(values, np.ndarray):
            if channels := list_channels(name, values.shape):
                self.channels[name] = channels
            for column_name, location in locate_columns(name, values).items():
                self.columns[column_name] = location.extract(values)
        elif values.fields:
            for field in values.fields:
                self._add_field(f"{name}.{field}", values[field])
        else:
            self.columns[name] = values

    def count_entries(self, names: Sequence[str]) -> int:
        entry_counts = {len(self.columns[name]) for name in names}
        if len(entry_counts) > 1:
            raise JetrayError(f"its fields have different numbers of jets: {sorted(entry_counts)}")
        return entry_counts.pop()

    def get_list_size(self, name: str) -> float | None:
        column = self.columns[name]
        if column.ndim == 1:
            return None
        return column.shape[1] if isinstance(column, np.ndarray) else super().get_list_size(name)

    def read(
        self, names: Sequence[str], step: int, start: int = 0, stop: int | None = None
    ) -> Iterator[Columns]:
        stop = self.count_entries(names) if stop is None else stop
        for chunk_start in range(start, stop, step):
            rows = slice(chunk_start, min(chunk_start + step, stop))
            yield {name: _convert_rows(self.columns[name][rows]) for name in names}


def convert_array(values: Any) -> ak.Array | Array:
    """Return a plain NumPy array if `values` is rectangular and complete, else an awkward one."""
    if isinstance(values, list | tuple):
        if values and all(isinstance(jet, np.ndarray) and jet.dtype.names for jet in values):
            particles = np.concatenate([np.asarray(jet) for jet in values])
            return ak.unflatten(ak.from_numpy(particles), [len(jet) for jet in values])
        return ak.Array(values)
    if isinstance(values, ak.Array):
        if values.fields or values.ndim != 3 or not values.layout.purelist_isregular:
            return values
        values = values.to_numpy()
    array = np.asanyarray(values)
    if array.dtype == object:
        return convert_array(list(array))
    if np.ma.isMaskedArray(array) and array.dtype.kind in "biuf":
        return np.ma.filled(array.astype(np.float64), np.nan)
    return np.asarray(array)


def _convert_rows(rows: ak.Array | Array) -> Array | JaggedColumn:
    if isinstance(rows, np.ndarray):
        return JaggedColumn.from_rows(rows) if rows.ndim == 2 else rows
    return from_awkward(rows)
