"""NumPy's npy and npz files."""

import math
import zipfile
from typing import Any

import numpy as np

from jetray.data.formats.arrays import ArrayTable, ColumnLocation, locate_columns
from jetray.data.formats.base import TableFormat
from jetray.errors import JetrayError
from jetray.ragged import Array


class NpzTable(ArrayTable):
    """The arrays of an npz archive."""

    format_name = TableFormat.NPZ

    def __init__(self, stream: Any, tree: str | None) -> None:
        archive = zipfile.ZipFile(stream)
        if "[Content_Types].xml" in archive.namelist():
            raise JetrayError("it is a spreadsheet; save it as CSV")
        members = [name for name in archive.namelist() if name.endswith(".npy")]
        if not members:
            raise JetrayError("it is a zip archive, not an npz file; unpack it")
        arrays = {
            member.removesuffix(".npy"): _LazyArray(archive.open(member), member)
            for member in members
        }
        locations: dict[str, ColumnLocation] = {}
        for array_name, array in arrays.items():
            locations |= locate_columns(array_name, array)
        super().__init__(arrays, locations)


class NpyTable(ArrayTable):
    """One array, which is named `array`."""

    format_name = TableFormat.NPY

    def __init__(self, stream: Any, tree: str | None) -> None:
        stream.seek(0)
        array = _LazyArray(stream, "the array")
        super().__init__({"array": array}, locate_columns("array", array))


class _LazyArray:
    """An array in npy format that is read in slices, whereas `numpy.load` would read all of it."""

    def __init__(self, stream: Any, display_name: str) -> None:
        self.stream = stream
        self.display_name = display_name
        if np.lib.format.read_magic(stream) == (1, 0):
            header = np.lib.format.read_array_header_1_0(stream)
        else:
            header = np.lib.format.read_array_header_2_0(stream)
        self.shape, self.is_fortran_order, self.dtype = header
        self.data_offset = stream.tell()
        self.cached_array: Array | None = None

    def __getitem__(self, rows: slice) -> Array:
        if self.dtype.hasobject:
            raise JetrayError(
                f"{self.display_name} is pickled, which is unsafe. Save it zero-padded"
            )
        if self.is_fortran_order:  # rows are not contiguous, so the complete array is loaded
            if self.cached_array is None:
                self.stream.seek(0)
                self.cached_array = np.lib.format.read_array(self.stream)
            return self.cached_array[rows]
        row_count = rows.stop - rows.start
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        self.stream.seek(self.data_offset + rows.start * row_bytes)
        content = self.stream.read(row_count * row_bytes)
        return np.frombuffer(content, self.dtype).reshape(row_count, *self.shape[1:])
