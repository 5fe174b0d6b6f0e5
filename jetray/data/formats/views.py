"""Views that present the columns of a table in another shape, such as scalars as lists."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import reduce
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from jetray.data.formats import row_checks
from jetray.data.formats.base import Columns, JaggedColumn, Table
from jetray.errors import JetrayError
from jetray.jet_arrays import IS_ORDERED_FIELD
from jetray.ragged import Array, compute_offsets, find_run_starts
from jetray.seeds import derive_seed, hash_splitmix64

_ROWS_PER_CHUNK = 2**19
_TRIPLET_COLUMN_COUNT = 2100  # of the LHC Olympics: (pT, η, φ) for 700 particles

type _Rows = dict[str, Array]  # scalar columns by name


class _TableView(Table):
    def __init__(self, table: Table) -> None:
        self.table = table
        self.format_name = table.format_name
        self.noun = table.noun
        self.names = table.names


class WideTable(_TableView):
    """The columns `pt_0`, `pt_1`, … as one column of lists, `pt_*`.

    The LHC Olympics' columns `0` to `2099` become `0:2100:3`, `1:2100:3` and `2:2100:3`.
    """

    is_padded = True

    def __init__(self, table: Table, groups: dict[str, list[str]]) -> None:
        super().__init__(table)
        self.groups = groups  # the scalar columns that form each column of lists
        self.channels = table.channels
        grouped_names = {name for group in groups.values() for name in group}
        self.names = [*groups, *(name for name in table.names if name not in grouped_names)]

    @classmethod
    def wrap(cls, table: Table) -> Table:
        """Return a view of `table` if it has numbered columns, and otherwise `table` itself."""
        if IS_ORDERED_FIELD in table.names:  # in jetray's own layout, each column is separate
            return table
        numbered_columns = defaultdict[str, dict[int, str]](dict)
        for name in table.names:
            if match := re.fullmatch(r"(?P<prefix>.*_)(?P<number>\d+)", name):
                numbered_columns[match["prefix"]][int(match["number"])] = name
        groups = {
            f"{prefix}*": [names[number] for number in sorted(names)]
            for prefix, names in numbered_columns.items()
            if len(names) > 1 and not prefix.lower().startswith("label_")
        }
        decimal_names = sorted((name for name in table.names if name.isdecimal()), key=int)
        if len(decimal_names) - _TRIPLET_COLUMN_COUNT in (0, 1):  # a label may follow
            for start in range(3):
                group = decimal_names[start:_TRIPLET_COLUMN_COUNT:3]
                groups[f"{start}:{_TRIPLET_COLUMN_COUNT}:3"] = group
        return cls(table, groups) if groups else table

    def _list_sources(self, names: Sequence[str]) -> list[str]:
        return [source for name in names for source in self.groups.get(name, [name])]

    def count_entries(self, names: Sequence[str]) -> int | None:
        return self.table.count_entries(self._list_sources(names))

    def list_boundaries(self, names: Sequence[str]) -> Sequence[int]:
        return self.table.list_boundaries(self._list_sources(names))

    def get_list_size(self, name: str) -> float | None:
        return len(self.groups[name]) if name in self.groups else self.table.get_list_size(name)

    def read(
        self, names: Sequence[str], step: int, start: int = 0, stop: int | None = None
    ) -> Iterator[Columns]:
        for chunk in self.table.read(self._list_sources(names), step, start, stop):
            for name in self.groups.keys() & names:
                columns = [chunk[source] for source in self.groups[name]]
                if any(isinstance(column, JaggedColumn) for column in columns):
                    raise JetrayError(f"the columns {name} should each hold one number, not a list")
                chunk[name] = JaggedColumn.from_rows(_stack_columns(columns))
            yield {name: chunk[name] for name in names}


def _stack_columns(columns: Sequence[Any]) -> Array:
    """Return an array of shape (entries, columns).

    Evenly spaced views of one array, which a row-major table yields, are stacked without a copy.
    """
    first = columns[0]
    if all(isinstance(column, np.ndarray) and column.base is not None for column in columns):
        layouts = {(id(view.base), view.dtype, view.shape, view.strides) for view in columns}
        column_strides = set(np.diff([view.ctypes.data for view in columns]).tolist())
        if len(layouts) == len(column_strides) == 1:
            return as_strided(first, (len(first), len(columns)), (*first.strides, *column_strides))
    return np.array(columns).T


class ListElementTable(_TableView):
    """A table that also reads `weights/0`: element 0 of each list in its column `weights`."""

    def __init__(self, table: Table) -> None:
        super().__init__(table)
        self.is_padded = table.is_padded
        self._stored_names = set(table.names)

    def _list_sources(self, names: Sequence[str]) -> list[str]:
        return [name if name in self._stored_names else name.rpartition("/")[0] for name in names]

    def count_entries(self, names: Sequence[str]) -> int | None:
        return self.table.count_entries(self._list_sources(names))

    def list_boundaries(self, names: Sequence[str]) -> Sequence[int]:
        return self.table.list_boundaries(self._list_sources(names))

    def get_list_size(self, name: str) -> float | None:
        return self.table.get_list_size(name) if name in self._stored_names else None

    def read(
        self, names: Sequence[str], step: int, start: int = 0, stop: int | None = None
    ) -> Iterator[Columns]:
        sources = self._list_sources(names)
        for chunk in self.table.read(list(dict.fromkeys(sources)), step, start, stop):
            yield {
                name: chunk[name] if name == source else _take_element(chunk[source], name)
                for name, source in zip(names, sources, strict=True)
            }


def _take_element(column: Array | JaggedColumn, name: str) -> Array:
    source, _, index = name.rpartition("/")
    if not isinstance(column, JaggedColumn) or (column.counts <= int(index)).any():
        raise JetrayError(f"{source} does not have an element {index} in every entry")
    return column.values[compute_offsets(column.counts)[:-1] + int(index)]


class _KeyRuns(NamedTuple):
    """Runs of adjacent rows with equal keys."""

    starts: Array
    key_hashes: Array


class GroupedTable(_TableView):
    """A table with a row for each particle, as one with a list of particles in each entry.

    Args:
        table: The table of rows.
        keys: Adjacent rows with equal values in these columns form an entry.
        jet_key: A column that divides each such entry further. Its values may be in any order.
        particle_columns: The columns that become lists. Others must be constant within an entry.
        varying_columns: The particle columns that must vary within entries.
    """

    def __init__(
        self,
        table: Table,
        keys: Sequence[str],
        jet_key: str | None,
        particle_columns: Collection[str],
        varying_columns: Collection[str],
    ) -> None:
        super().__init__(table)
        self.keys = keys
        self.jet_key = jet_key
        self.particle_columns = particle_columns
        self.varying_columns = varying_columns

    def read(
        self, names: Sequence[str], step: int, start: int = 0, stop: int | None = None
    ) -> Iterator[Columns]:
        sources = {*names, *self.keys}
        if self.jet_key:
            sources.add(self.jet_key)
        buffered: list[_Rows] = []  # the rows of an entry that may continue in the next chunk
        all_key_hashes: list[Array] = []
        chunks = self.table.read(list(sources), _ROWS_PER_CHUNK)
        for chunk, next_chunk in pairwise(chain(chunks, [None])):
            assert chunk
            new_rows = {name: _require_scalars(column, name) for name, column in chunk.items()}
            buffered.append(new_rows)
            if next_chunk and len(buffered) > 1 and len(self._find_runs(new_rows).starts) == 1:
                continue  # one entry may span many chunks
            rows = _concatenate_rows(buffered)
            starts, key_hashes = self._find_runs(rows)
            buffered = []
            if next_chunk:
                last_start = starts[-1]
                buffered.append({name: column[last_start:] for name, column in rows.items()})
                rows = {name: column[:last_start] for name, column in rows.items()}
                starts, key_hashes = starts[:-1], key_hashes[:-1]
            if len(starts):
                all_key_hashes.append(key_hashes)
                row_checks.require_adjacent_rows(key_hashes, self.keys)
                yield self._build_entries(rows, starts, names)
        if len(all_key_hashes) > 1:
            row_checks.require_adjacent_rows(np.concatenate(all_key_hashes), self.keys)

    def _find_runs(self, rows: _Rows) -> _KeyRuns:
        for key in self.keys:
            row_checks.require_unrounded_key(rows[key], key)
        key_columns = [convert_to_identifiers(rows[key], key) for key in self.keys]
        starts = reduce(np.union1d, map(find_run_starts, key_columns))
        key_hashes = np.zeros(1, np.uint64)
        for values in key_columns:
            key_hashes = hash_splitmix64(key_hashes + values[starts].astype(np.uint64))
        return _KeyRuns(starts, key_hashes)

    def _build_entries(self, rows: _Rows, starts: Array, names: Sequence[str]) -> Columns:
        """Return the columns `names` of the runs that begin at `starts`, divided by `jet_key`."""
        row_count = len(rows[self.keys[0]])
        if self.jet_key:
            jet_ids = convert_to_identifiers(rows[self.jet_key], self.jet_key)
            event_ids = np.repeat(starts, np.diff(starts, append=row_count))
            order = np.lexsort((jet_ids, event_ids))
            rows = {name: column[order] for name, column in rows.items()}
            starts = np.union1d(starts, find_run_starts(jet_ids[order]))
        counts = np.diff(starts, append=row_count)
        columns: Columns = {}
        for name in names:
            values = rows[name]
            if name in self.particle_columns:
                if name in self.varying_columns:
                    row_checks.require_varying_values(values, starts, name)
                columns[name] = JaggedColumn(values, counts)
            else:
                row_checks.require_constant_values(values, starts, counts, name)
                columns[name] = values[starts]
        return columns


def _require_scalars(column: Array | JaggedColumn, name: str) -> Array:
    if isinstance(column, JaggedColumn):
        raise JetrayError(f"{name} holds lists, but the table has a row for each particle")
    return column


def _concatenate_rows(chunks: Sequence[_Rows]) -> _Rows:
    if len(chunks) == 1:
        return chunks[0]
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def convert_to_identifiers(values: Array, name: str) -> Array:
    """Return the `values` of the column `name` as int64. Non-integer values are hashed."""
    if values.dtype.kind in "biu":
        return values.astype(np.int64, copy=False)
    if values.dtype.kind == "f":
        if not np.isfinite(values).all():
            raise JetrayError(
                f"{name} is empty or NaN in some rows; for particles in no jet, use -1"
            )
        if (values == values.round()).all():
            return values.astype(np.int64)
    starts = find_run_starts(values)
    run_ids = [_parse_identifier(str(value).removesuffix(".0"), name) for value in values[starts]]
    return np.repeat(np.array(run_ids, np.int64), np.diff(starts, append=len(values)))


def _parse_identifier(text: str, name: str) -> int:
    if text in ("", "None"):
        raise JetrayError(f"{name} is empty in some rows")
    return int(text) if re.fullmatch(r"-?\d{1,18}", text) else derive_seed(text)
