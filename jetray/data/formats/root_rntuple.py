"""ROOT's RNTuple format."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import awkward as ak
import numpy as np

from jetray.data.formats.base import Columns, JaggedColumn, Table, TableFormat, from_awkward
from jetray.data.formats.features import list_features
from jetray.errors import JetrayError
from jetray.ragged import Array, compute_offsets


class _FieldColumn(NamedTuple):
    path: str
    feature_index: int | None = None  # into the last dimension; None for the complete field


class RNTupleTable(Table):
    """A field of a record is the column `outer.field`."""

    format_name = TableFormat.ROOT_RNTUPLE
    noun = "branch"

    def __init__(self, ntuple: Any) -> None:
        self.ntuple = ntuple
        # The _collection fields repeat those that are projected from them.
        paths = [path for path in ntuple.keys() if not path.startswith("_collection")]  # noqa: SIM118
        record_paths = {path.rpartition(".")[0] for path in paths}
        self.columns = {path: _FieldColumn(path) for path in paths if path not in record_paths}
        for path, size in _find_inner_arrays(ntuple.field_records):
            if path in self.columns:
                for name, feature in list_features(path, (None, size)).items():
                    self.columns[name] = _FieldColumn(path, feature.position)
        self.names = list(self.columns)

    def count_entries(self, names: Sequence[str]) -> int:
        return self.ntuple.num_entries

    def list_boundaries(self, names: Sequence[str]) -> Sequence[int]:
        entry_counts = [cluster.num_entries for cluster in self.ntuple.cluster_summaries]
        return compute_offsets(np.array(entry_counts, np.int64)).tolist()

    def read(
        self, names: Sequence[str], step: int, start: int = 0, stop: int | None = None
    ) -> Iterator[Columns]:
        stop = self.count_entries(names) if stop is None else stop
        if start >= stop:
            return
        paths = {self.columns[name].path for name in names}
        for chunk in self.ntuple.iterate(
            filter_name=list(paths), entry_start=start, entry_stop=stop, step_size=step, how=dict
        ):
            yield {name: _extract_column(self.columns[name], chunk) for name in names}


def _extract_column(column: _FieldColumn, chunk: dict[str, ak.Array]) -> Array | JaggedColumn:
    top_field, *nested_fields = [column.path] if column.path in chunk else column.path.split(".")
    array = chunk[top_field]
    for field in nested_fields:
        array = array[field]
    if array.fields or array.ndim > 3 or "union[" in str(array.type):
        raise JetrayError(
            f"the field {column.path} has the type {array.type.content}, "
            "which cannot be read as numbers"
        )
    if column.feature_index is not None:
        array = array[..., column.feature_index]
    return from_awkward(array)


def _find_inner_arrays(records: Sequence[Any]) -> Iterator[tuple[str, int]]:
    """Yield the path and the size of each std::array that is an element of a list."""
    for record in records:
        if not record.repetition or record.field_name != "_0":
            continue
        ancestor_names = []
        ancestor = record
        for _ in records:  # bounds the depth
            parent = records[ancestor.parent_field_id]
            if parent is ancestor:  # a top-level field is its own parent
                break
            ancestor = parent
            ancestor_names.append(ancestor.field_name)
        yield ".".join(name for name in reversed(ancestor_names) if name != "_0"), record.repetition
