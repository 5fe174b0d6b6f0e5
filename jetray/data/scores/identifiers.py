"""The columns that identify the jets of a score file: an id, or else a file and an entry."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jetray.data.schema.layouts import EXPORTED_ID
from jetray.data.scores.columns import convert_to_floats, is_text_column
from jetray.errors import JetrayError
from jetray.ragged import Array

_ID_COLUMN_NAMES = (EXPORTED_ID, "jet_id", "jetid", "id", "ids")
_FILE_COLUMN_NAMES = ("file", "filename", "file_name", "path")
_ENTRY_COLUMN_NAMES = ("entry", "entry_index")
_MAX_EXACT_FLOAT = 2**53  # above a synthetic jet's id, but below almost every source jet's


@dataclass(frozen=True)
class FileEntries:
    """Each row's file and entry."""

    file_names: list[str]  # the distinct names or paths, as the score file spells them
    name_indices: Array  # (rows,) into `file_names`
    entries: Array  # (rows,)

    def __len__(self) -> int:
        return len(self.entries)


def select_identifier_columns(names: Collection[str]) -> list[str]:
    """Return the id's column among normalised `names`, or else the file's and the entry's."""
    id_name, file_name, entry_name = (
        next((name for name in candidates if name in names), None)
        for candidates in (_ID_COLUMN_NAMES, _FILE_COLUMN_NAMES, _ENTRY_COLUMN_NAMES)
    )
    if id_name:
        return [id_name]
    return [file_name, entry_name] if file_name and entry_name else []


def convert_identifiers(columns: Mapping[str, pa.ChunkedArray]) -> Array | FileEntries:
    """Convert the `columns` that `select_identifier_columns` names, in its order."""
    if len(columns) == 1:
        ((name, column),) = columns.items()
        if column.type in (pa.float32(), pa.float16(), pa.int32()):
            raise JetrayError(
                f"{name} was stored as {column.type}, which loses digits; keep it as int64"
            )
        return _convert_to_indices(column, name, "a jet's id")
    (file_name, file_column), (entry_name, entry_column) = columns.items()
    entries = _convert_to_indices(entry_column, entry_name, "an entry's index")
    try:
        paths = pc.utf8_trim_whitespace(file_column.cast(pa.large_string()).fill_null(""))
    except pa.ArrowException as error:
        raise JetrayError(f"{file_name} should hold one file name for each jet: {error}") from None
    encoded = paths.combine_chunks().dictionary_encode()
    names = encoded.dictionary.to_pylist()
    if "" in names:
        raise JetrayError(f"{file_name} in data row {pc.index(paths, '').as_py() + 1} is empty")
    return FileEntries(names, encoded.indices.to_numpy(), entries)


def _convert_to_indices(column: pa.ChunkedArray, name: str, meaning: str) -> Array:
    """Return `column` as non-negative int64. Integers and their text keep all their digits."""
    values = None
    if not column.null_count and not pa.types.is_floating(column.type):
        digits = column
        if is_text_column(column):
            digits = pc.replace_substring_regex(column, r'[\s"]|[.,]0*[\s"]*$', "")
        with suppress(pa.ArrowException):  # as for 7.1e+14
            values = digits.cast(pa.int64()).to_numpy()
    if values is None:
        values = convert_to_floats(column, name)
    is_invalid = ~np.isfinite(values) | (values != values.round()) | (values < 0)
    if is_invalid.any():
        raise JetrayError(f"{name} in data row {is_invalid.argmax() + 1} is not {meaning}")
    if values.dtype != np.int64 and (values > _MAX_EXACT_FLOAT).any():
        raise JetrayError(
            f"{name} has floating-point numbers such as {values.max():.6g}, which have lost "
            "digits; keep it as int64"
        )
    return values.astype(np.int64)
