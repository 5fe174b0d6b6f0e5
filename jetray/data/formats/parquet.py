"""Parquet files."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from jetray.data.formats.base import Columns, JaggedColumn, Table, TableFormat
from jetray.data.formats.features import (
    EntryShape,
    Feature,
    group_channels,
    list_features,
    select_feature,
)
from jetray.errors import JetrayError
from jetray.ragged import Array, compute_offsets

_SAMPLE_ROW_COUNT = 256


class _Leaf(NamedTuple):
    path: tuple[str, ...]  # the top-level column, then one field for each level of records
    leaf_index: int  # among the columns of Parquet's physical schema
    list_sizes: tuple[int | None, ...]  # of each level of lists; None if variable


class ParquetTable(Table):
    """A field of a record, or of a list of records, is the column `outer.field`, at any depth."""

    format_name = TableFormat.PARQUET

    def __init__(self, stream: Any, tree: str | None) -> None:
        # Buffered, so that a huge row group is never in memory at once.
        self.file = pq.ParquetFile(
            stream, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True
        )
        self.row_groups = list(map(self.file.metadata.row_group, range(self.file.num_row_groups)))
        row_counts = np.array([group.num_rows for group in self.row_groups], int)
        self.row_offsets = compute_offsets(row_counts).tolist()
        if self.row_offsets[-1] != self.file.metadata.num_rows:
            raise ValueError("the row groups do not add up to the number of rows")
        self.leaves: dict[str, _Leaf] = {}
        self.features: dict[str, Feature] = {}
        for index, (path, list_sizes) in enumerate(_iterate_leaves(self.file.schema_arrow)):
            name = ".".join(filter(None, path))
            leaf = _Leaf(path, index, list_sizes)
            self.leaves[name] = leaf
            if len(list_sizes) == 2:
                features = list_features(name, self._find_entry_shape(leaf))
                self.features |= features
                self.leaves |= dict.fromkeys(features, leaf)
        self.names = list(self.leaves)
        self.channels = group_channels(self.features)

    def _find_entry_shape(self, leaf: _Leaf) -> EntryShape:
        """Return the list sizes that the schema fixes, or else that the first rows agree on."""
        outer_size, inner_size = leaf.list_sizes
        if outer_size or inner_size or len(leaf.path) > 1:  # a record's field is one feature
            return outer_size, inner_size
        for batch in self._iterate_batches([leaf], _SAMPLE_ROW_COUNT, range(len(self.row_groups))):
            _, (outer_counts, inner_counts) = _extract_leaf(batch, leaf)
            if inner_counts.any():
                return _find_common_size(outer_counts), _find_common_size(inner_counts)
        return None, None

    def count_entries(self, names: Sequence[str]) -> int:
        return self.file.metadata.num_rows

    def list_boundaries(self, names: Sequence[str]) -> Sequence[int]:
        return self.row_offsets

    def get_list_size(self, name: str) -> float | None:
        leaf = self.leaves[name]
        if not leaf.list_sizes:
            return None
        value_count = sum(group.column(leaf.leaf_index).num_values for group in self.row_groups)
        feature_count = self.features[name].size if name in self.features else 1
        return value_count / feature_count / max(1, self.row_offsets[-1])

    def read(
        self, names: Sequence[str], step: int, start: int = 0, stop: int | None = None
    ) -> Iterator[Columns]:
        stop = self.count_entries(names) if stop is None else stop
        group_indices = [
            index for index, offset in enumerate(self.row_offsets[:-1]) if start <= offset < stop
        ]
        leaves = {self.leaves[name] for name in names}
        unread_row_count = sum(self.row_groups[index].num_rows for index in group_indices)
        for batch in self._iterate_batches(list(leaves), step, group_indices):
            unread_row_count -= batch.num_rows
            arrays = {leaf: _extract_leaf(batch, leaf) for leaf in leaves}
            yield {name: self._build_column(name, *arrays[self.leaves[name]]) for name in names}
        if unread_row_count and names:
            raise ValueError("the columns do not have the declared number of rows")

    def _iterate_batches(
        self, leaves: Sequence[_Leaf], step: int, group_indices: Sequence[int]
    ) -> Iterator[pa.RecordBatch]:
        # Leaves are selected by index, because a name with dots is ambiguous. Other fields of a
        # record are not read.
        leaf_indices = sorted(leaf.leaf_index for leaf in leaves)
        return self.file.reader.iter_batches(
            step, list(group_indices), leaf_indices, use_threads=False
        )

    def _build_column(self, name: str, values: Array, counts: list[Array]) -> Array | JaggedColumn:
        if not counts:
            return values
        if len(counts) == 1:
            return JaggedColumn(values, counts[0])
        if len(counts) > 2:
            raise JetrayError(f"{name} holds {len(counts)} levels of lists, and at most 2 are read")
        if name in self.features:
            return select_feature(name, self.features[name], values, *counts)
        outer_counts, inner_counts = counts
        outer_offsets = compute_offsets(outer_counts)
        inner_indices = np.arange(len(inner_counts)) - outer_offsets[:-1].repeat(outer_counts)
        value_counts = np.diff(compute_offsets(inner_counts)[outer_offsets])
        return JaggedColumn(values, value_counts, inner_indices.repeat(inner_counts))


def _find_common_size(counts: Array) -> int | None:
    """Return the length of all non-empty lists, or None if they differ."""
    sizes = np.unique(counts[counts > 0]).tolist()
    return sizes[0] if len(sizes) == 1 else None


def _iterate_leaves(
    fields: Any, path: tuple[str, ...] = (), list_sizes: tuple[int | None, ...] = ()
) -> Iterator[tuple[tuple[str, ...], tuple[int | None, ...]]]:
    """Yield the path and the list sizes of each leaf, in the order of Parquet's schema."""
    for field in fields:
        data_type = _get_storage_type(field.type)
        sizes = list_sizes
        while pa.types.is_nested(data_type) and not pa.types.is_struct(data_type):
            sizes += (getattr(data_type, "list_size", None),)
            data_type = _get_storage_type(data_type.field(0).type)
        if pa.types.is_struct(data_type):
            yield from _iterate_leaves(data_type, (*path, field.name), sizes)
        else:
            yield (*path, field.name), sizes


def _get_storage_type(data_type: pa.DataType) -> pa.DataType:
    """Unwrap an extension type, such as those that awkward writes."""
    return getattr(data_type, "storage_type", data_type)


def _get_storage(array: pa.Array) -> pa.Array:
    return getattr(array, "storage", array)


def _extract_leaf(batch: pa.RecordBatch, leaf: _Leaf) -> tuple[Array, list[Array]]:
    """Return the flat values, and the list lengths at each level.

    A null number or record gives NaN, and a null list gives an empty list.
    """
    column_name, *fields = leaf.path
    indices = batch.schema.get_all_field_indices(column_name)
    if len(indices) > 1:
        raise JetrayError(f"it has two columns named {column_name}")
    array = _get_storage(batch[indices[0]])
    counts = []
    while pa.types.is_nested(array.type):
        if pa.types.is_struct(array.type):
            array = pc.struct_field(array, [fields.pop(0)])
        else:
            if pa.types.is_map(array.type):
                array = array.cast(pa.list_(array.type.field(0)))
            counts.append(pc.list_value_length(array).fill_null(0).to_numpy().astype(np.int64))
            array = array.flatten()
        array = _get_storage(array)
    return _convert_values(array), counts


def _convert_values(array: pa.Array) -> Array:
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    is_nullable_flag = pa.types.is_boolean(array.type) and array.null_count
    if is_nullable_flag or pa.types.is_null(array.type) or pa.types.is_decimal(array.type):
        array = array.cast(pa.float64())  # NumPy would get Python objects
    return array.to_numpy(zero_copy_only=False)
