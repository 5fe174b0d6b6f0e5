"""HDF5 files, including those that pandas writes."""

import pickletools
import re
from collections.abc import Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NoReturn

import h5py
import hdf5plugin  # noqa: F401  # registers Blosc and the other filters that PyTables uses
import numpy as np

from jetray.data.formats.arrays import ArrayTable, ColumnLocation, locate_columns
from jetray.data.formats.base import TableFormat
from jetray.errors import JetrayError
from jetray.ragged import Array

_ENTRIES_PER_BLOCK = 50_000
# The pickle opcodes that push a string or an integer.
_LITERAL_OPCODES = {
    opcode.name
    for opcode in pickletools.opcodes
    if re.search("STRING|UNICODE|INT|LONG$", opcode.name)
}


class Hdf5Table(ArrayTable):
    """The datasets below the group `tree`, or the columns of the one DataFrame there."""

    format_name = TableFormat.HDF5

    def __init__(self, stream: Any, tree: str | None) -> None:
        file = h5py.File(stream, "r")
        if tree and not isinstance(file.get(tree), h5py.Group):
            raise JetrayError(f"it has no group '{tree}', only {', '.join(file)}")
        group = file[tree or "/"]
        nodes: dict[str, Any] = {}
        group.visititems(nodes.__setitem__)
        frames = [node for node in (group, *nodes.values()) if _is_data_frame(node)]
        if len(frames) > 1:
            keys = ", ".join(frame.name.lstrip("/") for frame in frames)
            raise JetrayError(f"it has several tables. Choose with --read tree=NAME from: {keys}")
        if frames:
            arrays = _select_arrays(dict(frames[0]))
            locations = _locate_frame_columns(frames[0], arrays)
        else:
            arrays = _select_arrays(nodes)
            locations = {}
            for array_name, array in arrays.items():
                feature_names = _decode_strings(array.attrs.get("cols", ()))
                locations |= locate_columns(array_name, array, feature_names)
        super().__init__(arrays, locations)

    def list_boundaries(self, names: Sequence[str]) -> Sequence[int]:
        entry_count = self.count_entries(names)
        return [*range(0, entry_count, _ENTRIES_PER_BLOCK), entry_count]


def _select_arrays(nodes: dict[str, Any]) -> dict[str, Any]:
    """Return `nodes` without groups and scalars."""
    return {name: node for name, node in nodes.items() if getattr(node, "shape", None)}


def _is_data_frame(node: Any) -> bool:
    # pandas stores the categories of a column as a further table below /meta/.
    return "pandas_type" in node.attrs and "/meta/" not in node.name


def _locate_frame_columns(frame: Any, arrays: dict[str, Any]) -> dict[str, ColumnLocation]:
    """Return the columns of a DataFrame in pandas' "fixed" or "table" format."""
    locations: dict[str, ColumnLocation] = {}
    for array_name, array in arrays.items():
        if array_name == "axis1":
            locations["index"] = ColumnLocation(array_name, itemgetter(...))
        if array_name.endswith("_items"):
            block_name = array_name.replace("_items", "_values")
            locations |= _locate_fixed_columns(frame, block_name, _decode_strings(array[:]))
        for field in array.dtype.names or ():
            categories = frame.get(f"meta/{field}/meta/table")
            for index, name in enumerate(_list_field_columns(array, field)):
                extract = partial(_extract_field_column, field, index, categories)
                locations[name] = ColumnLocation(array_name, extract)
    return locations


def _locate_fixed_columns(
    frame: Any, block_name: str, names: Sequence[str]
) -> dict[str, ColumnLocation]:
    """Return the columns `names` of one block of the "fixed" format."""
    is_numeric = len(getattr(frame[block_name], "shape", ())) == 2
    if not is_numeric:
        return {name: ColumnLocation("axis1", partial(_reject_pickle, name)) for name in names}
    return {
        name: ColumnLocation(block_name, itemgetter((..., index)))
        for index, name in enumerate(names)
    }


def _list_field_columns(array: Any, field: str) -> list[str]:
    """Return the names of the columns in one field of the "table" format."""
    if not field.startswith("values_block"):
        return [field]
    # The names are a pickled list. Listing its opcodes executes none of them.
    operations = pickletools.genops(bytes(array.attrs[f"{field}_kind"]))
    return [str(value) for opcode, value, _ in operations if opcode.name in _LITERAL_OPCODES]


def _extract_field_column(field: str, index: int, categories: Any, rows: Array) -> Array:
    block = rows[field]
    values = block[:, index] if block.ndim > 1 else block
    if categories is None:
        return values
    # The code −1 marks a missing value, and selects the final "".
    return np.array([*_decode_strings(categories["values"]), ""])[values]


def _reject_pickle(name: str, rows: Array) -> NoReturn:
    raise JetrayError(f"{name} is pickled, which is unsafe. Save the table with format='table'")


def _decode_strings(values: Any) -> list[str]:
    return [value.decode() if isinstance(value, bytes) else str(value) for value in values]
