"""Parsing of the numbers in config files and command-line options.

The decimal separator is a point and the only digit separator is an underscore. Text whose value
depends on the writer's locale is rejected.
"""

import re
from decimal import Decimal

from jetray.errors import JetrayError, shorten_text

MAX_NUMBER_LENGTH = 100

_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_NUMBER = re.compile(rf"[+-]?(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:e[+-]?[0-9]{{1,3}})?")
_NON_FINITE = re.compile(r"[+-]?(?:nan|inf|infinity)")
_POINT_OR_COMMA_GROUP = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
# Groups of two digits occur in the Indian numbering system.
_GROUPED = re.compile(
    r"(?P<integer>[+-]?[1-9][0-9]{0,2}(?P<separator>[.,'’\s])(?:[0-9]{2,3}(?P=separator))*[0-9]{3})"
    r"(?:(?!(?P=separator))[.,](?P<fraction>[0-9]+))?"
)
_DECIMAL_COMMA = re.compile(r"[+-]?[0-9]*,[0-9]+(?:e[+-]?[0-9]+)?")

# Real-valued settings that can be in the thousands, by the last word of their name, each with an
# exclusive upper bound on plausible values. For any other, such as `max_eta`, 2.500 is a decimal.
_PLAUSIBLE_LIMITS = {
    **dict.fromkeys(("pt", "mass", "total"), 10**5),  # GeV
    **dict.fromkeys(("minutes", "low", "high"), 10**6),
}

_INTEGER_START = r"(?<![\w.])(?<!e[+-])"
_LEADING_ZERO_GROUP = re.compile(
    rf"{_INTEGER_START}(?:(?:0|[1-9][0-9]*),0[0-9]+|[1-9][0-9]{{0,2}}(?:, | )0[0-9]{{2}}(?![0-9]))"
)
_COMMA_IN_INTEGER = re.compile(rf"{_INTEGER_START}[1-9][0-9]{{0,2}},[0-9]{{3}}(?![0-9])")
_COMMA_IN_FLOAT = re.compile(rf"{_INTEGER_START}[0-9]++,[0-9]++(?!\.)")
_OTHER_SEPARATOR = re.compile(r"[;\s]")


def parse_integer(name: str, text: str) -> int:
    """Return the exact integer in `text`. `name` identifies the setting in errors.

    >>> parse_integer("jets", "2.5e4"), parse_integer("jets", "10_000")
    (25000, 10000)
    """
    number = _normalise_number(name, text)
    if _POINT_OR_COMMA_GROUP.fullmatch(number):
        raise _make_separator_error(name, text, number, is_integer=True)
    if _NUMBER.fullmatch(number):
        value = Decimal(number)
        if value == value.to_integral_value() and value.adjusted() < MAX_NUMBER_LENGTH:
            return int(value)
    raise _make_format_error(name, text, number, is_integer=True)


def parse_float(name: str, text: str) -> float:
    """Return the float in `text`. `name` identifies the setting, and so its plausible values.

    >>> parse_float("read.max_eta", "2.500"), parse_float("read.min_pt", "1.125")
    (2.5, 1.125)
    """
    number = _normalise_number(name, text)
    # jetray writes floats without trailing zeros, so its own configs never match.
    if _POINT_OR_COMMA_GROUP.fullmatch(number) and number.endswith("0"):
        limit = _PLAUSIBLE_LIMITS.get(re.split(r"[-._]", name)[-1], 0)
        if abs(int(re.sub("[.,]", "", number))) < limit:
            raise _make_separator_error(name, text, number, is_integer=False)
    if _NUMBER.fullmatch(number) or _NON_FINITE.fullmatch(number):
        return float(number)
    raise _make_format_error(name, text, number, is_integer=False)


def validate_list_separators(name: str, text: str, is_integer: bool) -> None:
    """Reject a list of numbers in which a separator appears to be part of a number.

    The evidence is an item with a leading zero (`10,000`), or a comma between digits in a list
    that also has other separators (`2,500, 7,500` or `1,5; 2,5`).
    """
    text = " ".join(text.lower().split())
    match = _LEADING_ZERO_GROUP.search(text)
    if not match and _OTHER_SEPARATOR.search(text.replace(" %", "%")):
        match = (_COMMA_IN_INTEGER if is_integer else _COMMA_IN_FLOAT).search(text)
    if match:
        raise JetrayError(
            f"'{shorten_text(match[0])}' in {name} is ambiguous: it can be one number or two. "
            "Write 10000 or 1e4, not 10,000, and 0.5, not 0,5. Put ', ' between all values."
        )


def _normalise_number(name: str, text: str) -> str:
    number = text.strip()
    if len(number) > MAX_NUMBER_LENGTH:
        raise JetrayError(
            f"{name} must be a number of at most {MAX_NUMBER_LENGTH} characters, "
            f"not '{shorten_text(number)}'."
        )
    return number.lower().replace("\N{MINUS SIGN}", "-")


def _make_separator_error(name: str, text: str, number: str, is_integer: bool) -> JetrayError:
    """Return the error for a `number` with one point or comma before its last three digits."""
    as_thousands = re.sub("[.,]", "", number)
    as_decimal = float(number.replace(",", "."))
    advice = f"Write {as_thousands}"
    if as_decimal.is_integer() or not is_integer:
        advice += f" or {as_decimal:g}"
    return JetrayError(
        f"{name} is ambiguous: '{text.strip()}' has a thousands separator or a decimal separator. "
        f"{advice}."
    )


def _make_format_error(name: str, text: str, number: str, is_integer: bool) -> JetrayError:
    """Return the error for an invalid `number`, with its valid spelling if that is evident."""
    spellings = []
    if not is_integer and _DECIMAL_COMMA.fullmatch(number):
        spellings.append(number.replace(",", "."))
    if match := _GROUPED.fullmatch(number):
        spelling = match["integer"].replace(match["separator"], "")
        if match["fraction"]:
            spelling += f".{match['fraction']}"
        spellings.append(spelling)
    expected = "an integer" if is_integer else "a number"
    advice = f" Write {' or '.join(spellings)}." if spellings else ""
    return JetrayError(f"{name} must be {expected}, not '{shorten_text(text)}'.{advice}")
