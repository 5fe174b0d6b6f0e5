"""The header of a text table: its position, separator and column names."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from typing import NamedTuple

from jetray.data.formats.csv_comments import count_numbers, split_cells
from jetray.errors import JetrayError

HEADER_LINES = 100  # the number of lines that are searched for the first row, excluding comments
_MAX_PREAMBLE_LINES = 2000
_MAX_PREAMBLE_CHARACTERS = 2**22
_MIN_NUMBERS_PER_ROW = 3
_MOMENTUM_UNIT = re.compile(r"\W*[kmgt]ev(/c(\^?2|²)?)?\W*", re.IGNORECASE)
_OTHER_UNIT = re.compile(r"\W*+(rad|mm|cm|ns|none)?\W*+", re.IGNORECASE)
_MOMENTUM_NAME = re.compile(
    r"(\w*[_.])?(p_?[txyz]|eta|phi)(_\d+|\W+([kmgt]ev|rad)\W*)?", re.IGNORECASE
)


class Header(NamedTuple):
    line: str
    separator: str
    names: list[str]
    first_row: int  # the index of the line at which rows start


class _RowFormat(NamedTuple):
    separator: str
    column_count: int


def find_header(all_lines: Iterator[str]) -> Header:
    """Find the first row of numbers, and return the header above it."""
    lines = _read_preamble(all_lines)
    split_line = cache(_split_header_line)
    # Lines that start with "#" are tried as rows only if no other row has a header.
    plain_indices = [index for index, line in enumerate(lines) if not _has_hash_prefix(line)]
    hash_indices = (index for index, line in enumerate(lines) if re.match(r" *#[^\s#]", line))
    for row_index in [*plain_indices, *islice(hash_indices, HEADER_LINES)]:
        row_format = _detect_row_format(lines[row_index])
        if row_format is None:
            continue
        candidates = {}
        for index in range(row_index):
            names = split_line(lines[index], row_format.separator)
            if len(names) == row_format.column_count:
                candidates[index] = names
        if candidates:
            return _select_header(lines, candidates, row_format.separator)
    raise JetrayError(
        "it is not ROOT, Parquet, HDF5, npz or HepMC, nor UTF-8 text with a header line above rows "
        "of numbers"
    )


def _read_preamble(all_lines: Iterator[str]) -> list[str]:
    lines = []
    plain_line_count = 0
    character_count = 0
    for line in islice(all_lines, _MAX_PREAMBLE_LINES):
        lines.append(line)
        character_count += len(line)
        if not _has_hash_prefix(line):
            plain_line_count += 1
        if plain_line_count == HEADER_LINES or character_count > _MAX_PREAMBLE_CHARACTERS:
            break
    return lines


def _has_hash_prefix(line: str) -> bool:
    return line.lstrip(" ").startswith("#")


def _detect_row_format(line: str) -> _RowFormat | None:
    """Return the format of `line`, or None if it is not a row of numbers."""
    separators = [separator for separator in "\t;|," if line.count(separator) > 1]
    for separator in [*separators, " "]:
        cells = split_cells(line, separator)
        if count_numbers(cells) >= _MIN_NUMBERS_PER_ROW:
            return _RowFormat(separator, len(cells))
    return None


def _split_header_line(line: str, separator: str) -> list[str]:
    """Return the names in `line`, or an empty list if it contains a number."""
    names = split_cells(line.lstrip(" ").lstrip("#"), separator)
    return [] if count_numbers(names) else names


def _select_header(
    lines: Sequence[str], candidates: dict[int, list[str]], separator: str
) -> Header:
    """Select the header among `candidates`, which maps line indices to cells.

    A title, a comment or a row of units can have as many cells as the header.
    """

    def rank_candidate(index: int) -> tuple[int, int, bool, int]:
        names = set(candidates[index])
        momentum_count = sum(1 for name in names if _MOMENTUM_NAME.fullmatch(name))
        return momentum_count, len(names - {""}), not _has_hash_prefix(lines[index]), index

    header_line = lines[max(candidates, key=rank_candidate)]
    # A header may be repeated, and rows start below its first occurrence.
    header_index = lines.index(header_line)
    names = candidates[header_index]
    first_row = header_index + 1
    for index, cells in candidates.items():
        is_unit_row = _is_unit_row(lines[index], cells)
        if is_unit_row and index != header_index:
            names = _append_units(candidates[header_index], cells)
        is_horizontal_rule = not re.search(r"\w", lines[index])
        if index < first_row or not (is_unit_row or is_horizontal_rule):
            continue
        if not any(map(_detect_row_format, lines[first_row:index])):
            first_row = index + 1
    return Header(header_line, separator, names, first_row)


def _is_unit_row(line: str, cells: Sequence[str]) -> bool:
    if not any(map(_MOMENTUM_UNIT.fullmatch, cells)):
        return False
    if _has_hash_prefix(line):  # a comment may mention a unit in a sentence
        return all(_MOMENTUM_UNIT.fullmatch(cell) or _OTHER_UNIT.fullmatch(cell) for cell in cells)
    return True


def _append_units(names: Sequence[str], units: Sequence[str]) -> list[str]:
    return [
        f"{name} [{unit}]" if _MOMENTUM_UNIT.fullmatch(unit) else name
        for name, unit in zip(names, units, strict=True)
    ]
