"""The interface that all formats share: named columns, read in ranges of entries."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

import awkward as ak
import numpy as np

from jetray.ragged import Array

SAMPLE_ENTRY_COUNT = 64  # entries that are read to inspect a column


class TableFormat(StrEnum):
    """The storage format of a table. Messages and `jetray inspect` print the values."""

    ROOT_TTREE = "ROOT TTree"
    ROOT_RNTUPLE = "ROOT RNTuple"
    PARQUET = "Parquet"
    HDF5 = "HDF5"
    NPZ = "npz"
    NPY = "npy"
    HEPMC = "HepMC"
    TEXT = "text"
    MEMORY = "array"

    @property
    def supports_trees(self) -> bool:
        """Whether a file can contain several tables, of which the option `tree` selects one."""
        return self in (TableFormat.ROOT_TTREE, TableFormat.ROOT_RNTUPLE, TableFormat.HDF5)


class JaggedColumn(NamedTuple):
    """A column with a list in each entry."""

    values: Array  # all lists, concatenated
    counts: Array  # the number of values in each entry
    # For lists of lists: the index of each value's inner list within its entry.
    parent_indices: Array | None = None

    @classmethod
    def from_rows(cls, rows: Array) -> JaggedColumn:
        """Return the column whose lists are the rows of a two-dimensional array."""
        return cls(rows.reshape(-1), np.full(len(rows), rows.shape[1]))


type Columns = dict[str, Array | JaggedColumn]


class Table(ABC):
    """Named columns, each with a scalar or a list in every entry.

    Attributes:
        format_name: The storage format.
        noun: The format's term for a column, for messages.
        names: The column names.
        is_padded: Whether lists are likely to have one length, and much padding.
        channels: The columns of each array of shape (entries, features, particles), by array name.
    """

    format_name: TableFormat
    noun = "column"
    names: list[str]
    is_padded = False
    channels: Mapping[str, Sequence[str]] = {}

    def count_entries(self, names: Sequence[str]) -> int | None:
        """Return the entry count of the columns `names`, or None if that needs a full read."""
        return None

    def list_boundaries(self, names: Sequence[str]) -> Sequence[int]:
        """Return the entries at which reading can start at no extra cost, and the entry count."""
        return [0, self.count_entries(names) or 0]

    @abstractmethod
    def read(
        self, names: Sequence[str], step: int, start: int = 0, stop: int | None = None
    ) -> Iterator[Columns]:
        """Yield chunks of the columns `names` between the boundaries `start` and `stop`.

        A table that knows its entry count yields `step` entries at a time.
        """

    def read_first_chunk(
        self, name: str, step: int = SAMPLE_ENTRY_COUNT
    ) -> Array | JaggedColumn | None:
        """Return about the first `step` entries of the column `name`, or None if it has none."""
        return next((chunk[name] for chunk in self.read([name], step)), None)

    def get_list_size(self, name: str) -> float | None:
        """Return the typical list length of `name`: 0 if unknown, and None if it has no lists.

        Reading any entry decompresses a complete block, so subclasses use metadata if they can.
        """
        sample = self.read_first_chunk(name)
        if sample is None:
            return 0
        if not isinstance(sample, JaggedColumn):
            return None
        return sample.counts.sum() / max(1, np.count_nonzero(sample.counts))


def count_values(column: Array | JaggedColumn) -> int:
    """Return the number of entries in `column`, where a list counts as one."""
    return len(column.counts if isinstance(column, JaggedColumn) else column)


def from_awkward(column: ak.Array) -> Array | JaggedColumn:
    """Convert `column`. A missing number becomes NaN, and a missing list an empty list."""
    if column.ndim == 1:
        return _fill_missing_values(column)
    if column.ndim == 2:
        counts = ak.to_numpy(ak.fill_none(ak.num(column), 0)).astype(np.int64)
        return JaggedColumn(_fill_missing_values(ak.flatten(column)), counts)
    column = ak.from_regular(column, axis=None)
    parent_indices, _ = ak.broadcast_arrays(ak.local_index(column, axis=1), column)
    counts = ak.to_numpy(ak.sum(ak.num(column, axis=2), axis=1))
    values = ak.to_numpy(ak.ravel(column))
    return JaggedColumn(values, counts, ak.to_numpy(ak.ravel(parent_indices)))


def _fill_missing_values(flat_array: ak.Array) -> Array:
    """Return `flat_array` with NaN for a missing number, and "" for a missing string."""
    values = ak.to_numpy(flat_array)
    if not np.ma.is_masked(values):
        return np.asarray(values)
    if values.dtype.kind in "biuf":
        return np.ma.filled(values.astype(np.float64), np.nan)
    return np.ma.filled(values, "")
