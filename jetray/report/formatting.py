"""Number formats for tables, sentences and figures."""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal


def format_number(value: float) -> str:
    """Return `value` with three significant digits, or as an integer from 100 to a million."""
    if value and not 1e-3 <= abs(value) < 1e6:
        return f"{value:.2e}"
    if abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:#.3g}".rstrip(".")


def count_decimals(interval_width: float, minimum: int, maximum: int) -> int:
    """Return the number of decimals that shows two significant digits of `interval_width`.

    >>> count_decimals(0.025, minimum=0, maximum=6)
    3
    """
    decimal_count = 1 - _get_exponent(interval_width)
    return min(maximum, max(minimum, decimal_count))


def format_decimals(value: float, decimal_count: int) -> str:
    """Return `value` rounded to `decimal_count` decimals, but to at least two significant digits.

    A negative `decimal_count` rounds to tens, hundreds and so on. From a million, the text has an
    exponent. It has no thousands separator, which would be ambiguous in an interval.

    >>> format_decimals(2843.4, -2), format_decimals(95.2, -2), format_decimals(3.21e9, -8)
    ('2800', '95', '3.2e+09')
    """
    decimal_count = max(decimal_count, 1 - _get_exponent(float(f"{value:.2g}")))
    if abs(value) >= 1e6:
        return f"{value:.{decimal_count + _get_exponent(value)}e}"
    return f"{round(value, decimal_count):.{max(0, decimal_count)}f}"


def round_bound(value: float, decimal_count: int, *, is_lower: bool) -> float:
    """Round a lower bound down, or an upper bound up, so that it remains a bound.

    >>> round_bound(0.9999, 3, is_lower=True), round_bound(0.9991, 3, is_lower=False)
    (0.999, 1.0)
    """
    rounding = ROUND_FLOOR if is_lower else ROUND_CEILING
    return float(Decimal(str(value)).quantize(Decimal(1).scaleb(-decimal_count), rounding))


def _get_exponent(value: float) -> int:
    return math.floor(math.log10(abs(value) or 1))
