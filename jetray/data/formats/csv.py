"""Delimited text tables, with any common separator and an optional title above the header."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jetray.data.formats.base import Columns, Table, TableFormat
from jetray.data.formats.csv_comments import CommentFilter
from jetray.data.formats.csv_header import HEADER_LINES, find_header
from jetray.errors import JetrayError
from jetray.ragged import Array

__all__ = ["HEADER_LINES", "DelimitedTable", "normalise_number_text", "parse_rows"]

_MAX_LINE_CHARACTERS = 2**20
_MAX_BLOCK_CHARACTERS = 2**23
_CHARACTERS_PER_ROW = 2**8  # an estimate, to convert a row count to a block size
_MAX_LINES_PER_CELL = 100
_NUMERIC_TYPES = (pa.int64(), pa.float64())
_EMPTY_ROW = re.compile(r'\n[\s,;|"]*(?=\n)')
_SUMMARY_ROW = re.compile(r'[\s,;|"]*+((grand )?totals?|sum):?"?[\s,;|]', re.IGNORECASE)


class DelimitedTable(Table):
    """A text table. `open_stream` returns a new binary stream of its content on each call."""

    format_name = TableFormat.TEXT

    def __init__(self, open_stream: Callable[[], Any]) -> None:
        self.open_stream = open_stream
        stream = self._open_text()
        self.header = find_header(iter(lambda: stream.readline(_MAX_LINE_CHARACTERS), ""))
        self.names = self.header.names
        self.comment_filter = CommentFilter(
            self.header.separator, len(self.names), self.names[0], self._read_row_lines
        )

    def _open_text(self, skipped_line_count: int = 0) -> io.TextIOWrapper:
        stream = io.TextIOWrapper(self.open_stream(), "utf-8-sig", "backslashreplace")
        for _ in range(skipped_line_count):
            _read_line(stream)
        return stream

    def _read_row_lines(self) -> Iterator[str]:
        return _iterate_lines(self._open_text(self.header.first_row))

    def get_list_size(self, name: str) -> None:
        return None

    def read(
        self, names: Sequence[str], step: int, start: int = 0, stop: int | None = None
    ) -> Iterator[Columns]:
        indices = self._find_indices(names)
        separator = self.header.separator
        column_count = len(self.names)
        block_size = min(_MAX_BLOCK_CHARACTERS, _CHARACTERS_PER_ROW * step)
        stream = self._open_text(self.header.first_row)
        is_plain = True  # until one block needs cleaning
        while rows := _read_block(stream, block_size):
            _check_summary_row(rows)
            table = _parse_plain_rows(rows, separator, column_count, indices) if is_plain else None
            if table is None:
                is_plain = False
                rows = self._remove_headers(rows)
                table = parse_rows(rows, separator, column_count, indices, self.comment_filter)
            if table:
                yield dict(zip(names, _convert_columns(table, names), strict=True))

    def _find_indices(self, names: Sequence[str]) -> list[int]:
        name_counts = Counter(self.names)
        if duplicates := [name for name in names if name_counts[name] > 1]:
            raise JetrayError(f"it has two columns named {duplicates[0]}")
        indices = {name: index for index, name in enumerate(self.names)}
        return [indices[name] for name in names]

    def _remove_headers(self, rows: str) -> str:
        """Remove the repeated headers and byte order marks of concatenated files."""
        header = re.escape(self.header.line.rstrip("\n"))
        return re.sub(rf"\n{header}(?=\n)", "", f"\n{rows}\n".replace("\ufeff", ""))


def _read_line(stream: io.TextIOWrapper) -> str:
    line = stream.readline(_MAX_LINE_CHARACTERS + 1)
    if len(line) > _MAX_LINE_CHARACTERS:
        raise JetrayError(f"it has a line of over {_MAX_LINE_CHARACTERS:,} characters")
    return line


def _iterate_lines(stream: io.TextIOWrapper) -> Iterator[str]:
    return iter(lambda: _read_line(stream), "")


def _read_block(stream: io.TextIOWrapper, size: int) -> str:
    """Read about `size` characters, up to the end of a row."""
    rows = stream.read(size) + _read_line(stream)
    if '"' in rows and rows.count('"') % 2:  # a quoted cell may continue on the next lines
        continuation = []
        for line in islice(_iterate_lines(stream), _MAX_LINES_PER_CELL):
            continuation.append(line)
            if line.count('"') % 2:
                break
        rows += "".join(continuation)
    return rows


def _check_summary_row(rows: str) -> None:
    """Raise if `rows` ends with a spreadsheet's totals, which would be read as a particle."""
    *previous_lines, last_line = rows[-4096:].rstrip(' \t\n,;|"').split("\n")
    if _SUMMARY_ROW.match(last_line) and not any(map(_SUMMARY_ROW.match, previous_lines)):
        raise JetrayError(f"the row '{last_line[:80]}' holds totals, not a particle. Delete it")


def parse_rows(
    rows: str,
    separator: str,
    column_count: int,
    indices: Sequence[int],
    comment_filter: CommentFilter | None = None,
) -> pa.Table | None:
    """Return the columns at `indices` as text, or None if all rows are empty or comments.

    Without a `comment_filter`, `rows` must be the complete table.
    """
    text = f"\n{rows}\n"
    if separator == " ":
        text = re.sub(r"(?m)^ +| +$| +(?= )", "", text.replace("\t", " "))
    comment_filter = comment_filter or CommentFilter(separator, column_count, "", text.splitlines)
    text = _EMPTY_ROW.sub("", comment_filter.remove_comments(text))
    if text.isspace():
        return None
    try:
        return _read_csv(text, separator, column_count, indices, pa.string())
    except pa.ArrowInvalid as error:
        cause = re.sub(r"^CSV parse error: (Row #\d+: )?", "", " ".join(str(error).split()))
        raise JetrayError(f"a row does not match the header ({cause[:200]})") from None


def _parse_plain_rows(
    rows: str, separator: str, column_count: int, indices: Sequence[int]
) -> pa.Table | None:
    """Return the typed columns at `indices` in one pass, or None if the rows need cleaning."""
    may_have_decimal_commas = ('"' if separator == "," else ",") in rows
    if separator == " " or "#" in rows or may_have_decimal_commas:
        return None
    try:
        table = _read_csv(rows, separator, column_count, indices, None)
    except pa.ArrowInvalid:
        return None
    # An empty row or a repeated header would have turned every column into strings.
    other_types = set(table.schema.types) - {pa.string()}
    return table if pa.float64() in other_types and other_types <= set(_NUMERIC_TYPES) else None


def _read_csv(
    rows: str, separator: str, column_count: int, indices: Sequence[int], dtype: pa.DataType | None
) -> pa.Table:
    """Parse `rows` with Arrow, which infers the type of each column if `dtype` is None."""
    names = list(map(str, range(column_count)))
    has_quotes = '"' in rows
    table = pyarrow.csv.read_csv(
        # The text is copied: an Arrow thread that frees a Python object during exit would hang.
        pa.BufferReader(pa.scalar(rows, pa.large_string()).as_buffer()),
        pyarrow.csv.ReadOptions(use_threads=False, column_names=names, block_size=2**24),
        pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=has_quotes),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, dtype) if dtype else None,
            null_values=[],
            include_columns=[names[index] for index in indices],
        ),
    )
    if has_quotes and table.num_rows != rows.strip("\n").count("\n") + 1:
        _check_multiline_cells(rows, separator, column_count)
    return table


def _check_multiline_cells(rows: str, separator: str, column_count: int) -> None:
    """Raise if an unmatched quote has turned the rows after it into one cell."""
    reader = csv.reader(io.StringIO(rows), delimiter=separator)
    try:
        for cells in reader:
            for cell in cells:
                if "\n" in cell and cell.count(separator) >= column_count - 1:
                    excerpt = cell.partition("\n")[0][:80]
                    raise JetrayError(f"the quote before '{excerpt}' is not closed in its row")
    except csv.Error as error:
        raise JetrayError(f"a quote is not closed in its row ({error})") from None


def normalise_number_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return `column` trimmed, with points for decimal commas and nulls for empty cells."""
    text = pc.replace_substring(pc.utf8_trim_whitespace(column), ",", ".")
    return pc.if_else(pc.equal(text, ""), None, text)


def _convert_columns(table: pa.Table, names: Sequence[str]) -> Iterator[Array]:
    """Yield each column as numbers if all its cells are numbers, and otherwise as text."""
    for column in table.columns:
        values = _cast_to_numbers(column)
        if values is None:
            values = _cast_to_numbers(normalise_number_text(column))
            if pc.any(pc.match_substring(column, ",")).as_py():
                _require_one_decimal_mark(table, names)
        yield pc.utf8_trim_whitespace(column).to_numpy() if values is None else values


def _cast_to_numbers(column: pa.ChunkedArray) -> Array | None:
    """Return `column` as integers or floats, or None if a cell is neither."""
    if column.type in _NUMERIC_TYPES:
        return column.to_numpy()
    for dtype in _NUMERIC_TYPES:
        with suppress(pa.ArrowInvalid):
            column[:100].cast(dtype)  # fails early: a cast that fails on every row is slow
            return column.cast(dtype).to_numpy()
    return None


def _require_one_decimal_mark(table: pa.Table, names: Sequence[str]) -> None:
    """Raise if numbers contain both commas and points, so that one is a thousands separator."""

    def find_example(mark: str) -> str | None:
        for name, column in zip(names, table.columns, strict=True):
            for cell in column.filter(pc.match_substring(column, mark))[:1].to_pylist():
                if re.fullmatch(r"[-+\d.,eE\s]+", cell):
                    return f"'{cell.strip()}' in {name}"
        return None

    comma_example = find_example(",")
    point_example = comma_example and find_example(".")
    if point_example:
        raise JetrayError(
            f"its numbers mix commas and points, as do {comma_example} and {point_example}. "
            "Save it without thousands separators"
        )
