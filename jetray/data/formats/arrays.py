"""Tables of named rectangular arrays, as in HDF5 and npz files.

The array `X` is a column if it has one or two dimensions. `X/pt` is its field `pt`, and `X/2` is
one of its features, as `features.py` defines them.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from jetray.data.formats.base import Columns, JaggedColumn, Table
from jetray.data.formats.features import MAX_FEATURE_COUNT, list_channels
from jetray.errors import JetrayError
from jetray.ragged import Array

type _FeatureRange = tuple[int, int] | None  # of the last dimension; None for all of it


class ColumnLocation(NamedTuple):
    """Where a column is stored, and how to extract it."""

    array_name: str
    extract: Callable[[Array], Array]  # maps rows of the array to rows of the column
    feature_range: _FeatureRange = None  # the slice that `extract` receives


class _Rows(NamedTuple):
    values: Array
    counts: Array | None  # of rows in each entry, if the array has offsets


def locate_columns(
    array_name: str, array: Any, feature_names: Sequence[str] = ()
) -> dict[str, ColumnLocation]:
    """Return the columns of `array` by name. `feature_names` label its last dimension."""
    if array.dtype.names:
        return {
            f"{array_name}/{field}": ColumnLocation(array_name, itemgetter(field))
            for field in array.dtype.names
        }
    dimension_count = len(array.shape)
    locations = {}
    if dimension_count in (1, 2):
        locations[array_name] = ColumnLocation(array_name, itemgetter(...))
    elif dimension_count == 3 and 1 in array.shape[1:]:  # a single feature, such as a mask
        locations[array_name] = ColumnLocation(array_name, _flatten_entries)
    for index, channel in enumerate(list_channels(array_name, array.shape)):
        locations[channel] = ColumnLocation(array_name, itemgetter((slice(None), index)))
    if feature_names or (dimension_count in (2, 3) and array.shape[-1] <= MAX_FEATURE_COUNT):
        for index, feature_name in enumerate(feature_names or range(array.shape[-1])):
            locations[f"{array_name}/{feature_name}"] = _locate_feature(array_name, array, index)
    return locations


def _locate_feature(array_name: str, array: Any, index: int) -> ColumnLocation:
    chunk_shape = getattr(array, "chunks", None)
    if not chunk_shape:
        return ColumnLocation(array_name, itemgetter((..., index)))
    # HDF5 compresses each range of features separately, so only the ranges in use are read.
    index_in_chunk = index % chunk_shape[-1]
    chunk_start = index - index_in_chunk
    feature_range = (chunk_start, chunk_start + chunk_shape[-1])
    return ColumnLocation(array_name, itemgetter((..., index_in_chunk)), feature_range)


def _flatten_entries(rows: Array) -> Array:
    return rows.reshape(len(rows), math.prod(rows.shape[1:]))


class ArrayTable(Table):
    """The columns of `arrays`. An array `X_index` has the offsets that divide `X` into entries."""

    is_padded = True

    def __init__(self, arrays: Mapping[str, Any], locations: dict[str, ColumnLocation]) -> None:
        self.arrays = arrays
        self.locations = locations
        self.names = list(locations)
        self.channels: dict[str, list[str]] = {}
        for array_name, array in arrays.items():
            channels = list_channels(array_name, array.shape)
            if channels and channels[0] in locations:
                self.channels[array_name] = channels

    def count_entries(self, names: Sequence[str]) -> int:
        entry_counts = {name: self._entry_counts[self.locations[name].array_name] for name in names}
        if len(set(entry_counts.values())) > 1:
            details = ", ".join(f"{name} has {count:,}" for name, count in entry_counts.items())
            raise JetrayError(f"its arrays differ in their number of entries: {details}")
        return entry_counts[names[0]]

    def read(
        self, names: Sequence[str], step: int, start: int = 0, stop: int | None = None
    ) -> Iterator[Columns]:
        stop = self.count_entries(names) if stop is None else stop
        locations = {name: self.locations[name] for name in names}
        # Several columns may come from one slice of an array, which is read once.
        sources = {(location.array_name, location.feature_range) for location in locations.values()}
        for chunk_start in range(start, stop, step):
            chunk_stop = min(chunk_start + step, stop)
            rows = {source: self._read_rows(*source, chunk_start, chunk_stop) for source in sources}
            yield {
                name: _extract_column(location, rows[location.array_name, location.feature_range])
                for name, location in locations.items()
            }

    def get_list_size(self, name: str) -> float | None:
        array_name = self.locations[name].array_name
        shape = self.arrays[array_name].shape
        if f"{array_name}_index" in self.arrays:
            return shape[0] / max(1, self._entry_counts[array_name])
        if len(shape) != 3:
            return super().get_list_size(name)
        if name == array_name or name in self.channels.get(array_name, ()):
            return max(shape[1:])
        return shape[1]

    @cached_property
    def _entry_counts(self) -> dict[str, int]:
        row_counts = {name: array.shape[0] for name, array in self.arrays.items() if array.shape}
        return {
            name: row_counts[f"{name}_index"] - 1 if f"{name}_index" in row_counts else row_count
            for name, row_count in row_counts.items()
        }

    def _read_rows(
        self, array_name: str, feature_range: _FeatureRange, start: int, stop: int
    ) -> _Rows:
        """Return the rows of an array that belong to the entries from `start` to `stop`."""
        array = self.arrays[array_name]
        offsets_array = self.arrays.get(f"{array_name}_index")
        counts = None
        if offsets_array is not None:
            offsets = offsets_array[start : stop + 1].astype(np.int64)
            if (np.diff(offsets, prepend=0, append=array.shape[0]) < 0).any():
                raise JetrayError(
                    f"{array_name}_index does not contain ascending offsets into {array_name}"
                )
            start, stop = offsets[0], offsets[-1]
            counts = np.diff(offsets)
        if feature_range:
            return _Rows(array[start:stop, ..., slice(*feature_range)], counts)
        return _Rows(array[start:stop], counts)


def _extract_column(location: ColumnLocation, rows: _Rows) -> Array | JaggedColumn:
    values = location.extract(rows.values)
    if rows.counts is not None:
        return JaggedColumn(values, rows.counts)
    if values.dtype == object and isinstance(values[0], np.ndarray):  # rows of variable length
        return JaggedColumn(np.concatenate(values), np.array([len(row) for row in values]))
    return JaggedColumn.from_rows(values) if values.ndim == 2 else values
