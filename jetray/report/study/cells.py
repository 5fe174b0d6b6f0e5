"""Tables that are independent of the output format, and the text of an estimate in a cell."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from jetray.report.formatting import count_decimals, format_decimals, round_bound
from jetray.stats.results import Gap, Limit, get_interval, get_value

_MAX_DECIMALS = 8
_MIN_DECIMALS = -300  # a reweighted rejection can have any magnitude
_DEFAULT_WIDTH = 0.01  # sets the digits of an interval whose ends are equal

type RowStyle = Literal["", "limit", "gap"]  # the CSS class in the report


class Cell(NamedTuple):
    value: str
    interval: str = ""


class Row(NamedTuple):
    cells: list[Cell]
    style: RowStyle = ""


class Table(NamedTuple):
    title: str
    headings: list[str]  # of the cells; the column of the signal comes before them
    rows_by_signal: dict[str, list[Row]]  # by the title of the signal class
    caption: str = ""

    def has_intervals(self, column_index: int) -> bool:
        rows = (row for rows in self.rows_by_signal.values() for row in rows)
        return any(row.cells[column_index].interval for row in rows)


def format_estimate(record: Mapping[str, object], key: str) -> Cell:
    """Format `record[key]` and its interval, to two significant digits of the interval's width.

    >>> format_estimate({"auc": 0.95612, "auc_interval": [0.9481, 0.9632]}, "auc")
    Cell(value='0.956', interval='[0.948, 0.963]')
    """
    if record[key] is None:
        return Cell("not measurable")
    value = get_value(record, key)
    low, high = get_interval(record, key)
    if low is None or high is None:
        return Cell(f"{value:z.3g}", "(too few jets for an interval)")
    decimal_count = count_decimals(high - low or _DEFAULT_WIDTH, minimum=0, maximum=_MAX_DECIMALS)
    spec = f"z.{decimal_count}f"
    return Cell(f"{value:{spec}}", f"[{low:{spec}}, {high:{spec}}]")


def format_rejection(record: Mapping[str, object], key: str, suffix: str = "") -> Cell:
    """Format a rejection or a ratio of rejections: as a bound if its interval has only one end."""
    low, high = get_interval(record, key)
    if low and high:
        value = get_value(record, key)
        # An interval that is wider than the value is skewed, and its lower end needs more digits.
        decimal_count = count_decimals(min(high - low, value), _MIN_DECIMALS, _MAX_DECIMALS)
        value_text, *ends = (format_decimals(x, decimal_count) for x in (value, low, high))
        return Cell(value_text + suffix, f"[{', '.join(ends)}]")
    if low:
        return Cell(f"> {format_rejection_bound(low)}{suffix}")
    if high:
        return Cell(f"< {format_rejection_bound(high, is_lower=False)}{suffix}")
    return Cell("too few jets")


def format_rejection_bound(bound: float, *, is_lower: bool = True) -> str:
    """Return `bound` with two significant digits."""
    decimal_count = count_decimals(bound, _MIN_DECIMALS, _MAX_DECIMALS)
    return format_decimals(round_bound(bound, decimal_count, is_lower=is_lower), decimal_count)


def format_lower_bound(record: Mapping[str, object], key: str) -> Cell:
    """Format `record[key]`, which is a lower bound on the AUC or on a rejection."""
    bound = get_value(record, key)
    if key != "auc":
        return Cell(f"at least {format_rejection_bound(bound)}")
    decimal_count = count_decimals(1 - bound, minimum=3, maximum=_MAX_DECIMALS)
    return Cell(f"at least {round_bound(bound, decimal_count, is_lower=True):.{decimal_count}f}")


def format_metric(curve: Mapping[str, object], key: str) -> Cell:
    """Format the AUC, or the rejection at the working point `key`."""
    if key == "auc":
        return format_estimate(curve, key)
    return format_rejection(curve, key)


def format_gap(gap: Gap, key: str) -> Cell:
    """Format the difference in AUC, or the ratio of the rejections at the working point `key`."""
    if key == "auc":
        return format_estimate(gap, key)
    return format_rejection(gap, f"{key}_ratio", "×")


def format_limit(limit: Limit, key: str) -> Cell:
    if is_limit_bound(limit, key):
        return format_lower_bound(limit, key)
    return format_metric(limit, key)


def format_distance(limit: Limit, to_limit: Gap, key: str) -> Cell:
    """Format a tagger's distance to `limit`, which is unknown where `limit` is only a bound."""
    if is_limit_bound(limit, key):
        return Cell("unknown")
    return format_gap(to_limit, key)


def is_limit_bound(limit: Limit, key: str) -> bool:
    """Return whether the AUC or the rejection `key` of `limit` is only a lower bound."""
    return bool(limit.get(f"{key}_is_bound"))
