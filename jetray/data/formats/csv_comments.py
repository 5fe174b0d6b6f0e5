"""Classification of the lines of a text table that start with `#`, as comments or as rows.

A line without the cells of a row is a comment. Otherwise its first cell is compared with the first
column of the other rows: `#12` among numbers and `#top` beside `top` are commented-out rows, while
`#1` among names is a value.
"""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from jetray.errors import JetrayError

_NUMBER = re.compile(r"[-+]?(\d++([.,]\d*+)?|[.,]\d++)(e[-+]?\d++)?", re.IGNORECASE)
_HASH_LINE = re.compile(r"\n *+(#.*)")
_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?]|#+)")
_LABEL_COLUMN_NAME = re.compile(
    r"label|class|target|categ|type|tag|sample|proc|flav|signal|truth", re.IGNORECASE
)
_MAX_DISTINCT_VALUES = 2**18


def split_cells(line: str, separator: str) -> list[str]:
    """Split one line. The separator " " matches any run of whitespace."""
    if separator == " ":
        line = " ".join(line.split())
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator), [])]
    except csv.Error:  # a cell exceeds the size limit, so the line is not a table row
        return []


def count_numbers(cells: Iterable[str]) -> int:
    return sum(1 for cell in cells if _NUMBER.fullmatch(cell))


class CommentFilter:
    """Removes comment lines. `read_lines` iterates over all lines below the header."""

    def __init__(
        self,
        separator: str,
        column_count: int,
        first_column_name: str,
        read_lines: Callable[[], Iterable[str]],
    ) -> None:
        self.separator = separator
        self.column_count = column_count
        self.read_lines = read_lines
        self.is_label_column = bool(_LABEL_COLUMN_NAME.search(first_column_name))
        self.hash_values: set[str] = set()  # first cells with "#" that were classified as data

    def remove_comments(self, text: str) -> str:
        """Return `text` without its comments. Every line of `text` must follow a newline."""
        if "#" not in text:
            return text
        return _HASH_LINE.sub(lambda match: "" if self._is_comment(match[1]) else match[0], text)

    def _is_comment(self, line: str) -> bool:
        if line.partition(self.separator)[0].rstrip() in self.hash_values:
            return False  # even if the row is malformed, which the parser then reports
        cells = split_cells(line, self.separator)
        if not self._is_row(cells) or (self.separator == " " and not cells[0].strip("#")):
            return True
        is_comment = self._is_commented_out(cells[0])
        if is_comment is None:
            raise JetrayError(
                f"the line '{line[:80]}' is either a comment or a row whose first cell is "
                f"'{cells[0][:40]}'. Delete such lines if they are comments; if they are rows, "
                "put the first cell in double quotes"
            )
        if not is_comment and len(self.hash_values) < _MAX_DISTINCT_VALUES:
            self.hash_values.add(cells[0])
        return is_comment

    def _is_row(self, cells: list[str]) -> bool:
        if len(cells) != self.column_count:
            return False
        return count_numbers(cells[1:]) >= min(2, self.column_count - 1)

    def _is_commented_out(self, cell: str) -> bool | None:
        """Classify a row by its first `cell`. Return None if it is ambiguous."""
        if _SPREADSHEET_ERROR.fullmatch(cell):
            return False
        value = cell.lstrip("#").strip()
        has_space = cell.lstrip("#").startswith(" ")
        has_comment_prefix = has_space or cell.startswith("##")
        if self._first_value is None:  # every row starts with "#"
            return None if has_comment_prefix else False
        is_number = bool(_NUMBER.fullmatch(value))
        if is_number and _NUMBER.fullmatch(self._first_value):
            return None if self.is_label_column and not has_space else True
        if value in self._distinct_values:
            return True
        if has_comment_prefix:
            return True if value.startswith("#") or self.is_label_column else None
        return False if is_number or self.is_label_column else None

    def _iterate_values(self) -> Iterator[str]:
        """Yield the first cell of the rows that do not start with "#", once for each run."""
        previous_prefix = None
        for line in self.read_lines():
            prefix = line.lstrip(" ").partition(self.separator)[0]
            if prefix != previous_prefix and not prefix.startswith("#"):
                cells = split_cells(line, self.separator)
                if self._is_row(cells):
                    previous_prefix = prefix
                    yield cells[0]

    @cached_property
    def _first_value(self) -> str | None:
        return next(self._iterate_values(), None)

    @cached_property
    def _distinct_values(self) -> set[str]:
        values: set[str] = set()
        for value in self._iterate_values():
            values.add(value)
            if len(values) == _MAX_DISTINCT_VALUES:
                break
        return values
