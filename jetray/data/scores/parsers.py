"""Parsing the bytes of a score file to an Arrow table."""

import io
import re
import zipfile
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import uproot

from jetray.data.formats.csv import HEADER_LINES, parse_rows
from jetray.data.schema.layouts import EXPORTED_ID
from jetray.data.scores.columns import normalise_column_name
from jetray.data.scores.identifiers import select_identifier_columns
from jetray.errors import JetrayError
from jetray.ragged import Array

_SEPARATORS = ",;\t|"


def parse_table(content: bytes) -> pa.Table:
    """Parse `content` as Parquet, npz or ROOT according to its magic bytes, or else as text."""
    parsers = {b"PAR1": _parse_parquet, b"PK\x03\x04": _parse_npz, b"root": _parse_root}
    try:
        return parsers.get(content[:4], _parse_text)(content)
    except JetrayError:
        raise
    except UnicodeError:
        raise JetrayError("it is not Parquet, npz, ROOT or text in UTF-8") from None
    except Exception as error:  # a parser can raise any exception for a corrupt file
        raise JetrayError(f"it cannot be read: {' '.join(str(error).split())[:200]}") from error


def _parse_parquet(content: bytes) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(content), pre_buffer=False).read(use_threads=False)


def _parse_npz(content: bytes) -> pa.Table:
    if "[Content_Types].xml" in zipfile.ZipFile(io.BytesIO(content)).namelist():
        raise JetrayError("it is a spreadsheet; save it as CSV")
    with np.load(io.BytesIO(content), allow_pickle=False) as archive:
        arrays = {name: archive[name] for name in archive.files}
    return _build_table(arrays)


def _parse_root(content: bytes) -> pa.Table:
    file = uproot.open(io.BytesIO(content))
    tree_names = file.keys(filter_classname=["TTree", "*RNTuple"], cycle=False)
    if len(tree_names) != 1:
        raise JetrayError(f"it should hold one tree, not {tree_names}")
    arrays = file[tree_names[0]].arrays()
    return _build_table(
        {name: arrays[name].to_numpy() for name in arrays.fields if arrays[name].ndim == 1}
    )


def _build_table(arrays: dict[str, Array]) -> pa.Table:
    row_count = max((len(array) for array in arrays.values() if array.ndim), default=0)
    for name, array in arrays.items():
        if array.shape[:1] != (row_count,) or array.size != row_count:
            raise JetrayError(f"{name} has the shape {array.shape}, not one number for each jet")
    return pa.table({name: array.ravel() for name, array in arrays.items()})


def _parse_text(content: bytes) -> pa.Table:
    """Parse delimited text, with the separator of its header.

    The header is the last line that names identifier columns, before the first line with a jet id.
    """
    text = content.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    names: list[str] = []
    for match in islice(re.finditer(r".*\n", text), HEADER_LINES):
        line = match[0]
        line_separator = _detect_separator(line)
        fields = line.removeprefix("#").strip(" \n").split(line_separator)
        if select_identifier_columns(set(map(normalise_column_name, fields))):
            names = fields
            separator = line_separator or " "
            body_start = match.end()
        elif names and re.search(r"\d{9}", line):
            break
    if not names:
        raise JetrayError(
            f"it has no header line such as '{EXPORTED_ID},score' or 'file,entry,score'"
        )
    table = parse_rows(text[body_start:], separator, len(names), range(len(names)))
    if not table:
        raise JetrayError("it has a header, but no rows")
    return table.rename_columns(names)


def _detect_separator(line: str) -> str | None:
    """Return the most frequent of `_SEPARATORS` in `line`, or None for whitespace."""
    separator = max(_SEPARATORS, key=line.count)
    return separator if separator in line else None
