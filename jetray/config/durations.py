"""Parsing of the durations that users type, such as `1h30m`."""

import re

from jetray.config.numbers import MAX_NUMBER_LENGTH, parse_float
from jetray.errors import JetrayError, shorten_text

_SECONDS_BY_UNIT = {
    **dict.fromkeys(("d", "day", "days"), 86400),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
}
_NUMBER = r"[0-9.][0-9.,_]*+"
_TERM = re.compile(rf"({_NUMBER}) ?([a-z]++)(?:,? and |,? )?")
# [DAYS-]HOURS:MINUTES:SECONDS, as Slurm writes it.
_CLOCK = re.compile(r"(?:([0-9]+)-)?([0-9]+):([0-5][0-9]):([0-5][0-9])")
_SHORT_CLOCK = re.compile(r"([0-9]+):([0-5][0-9])")
_HOURS_AND_MINUTES = re.compile(r"[0-9]+ ?h ?[0-5][0-9]")
_THOUSANDS_OR_DECIMAL = re.compile(r"[1-9][0-9]{0,2}\.[0-9]{2}0")


def parse_duration(name: str, text: str) -> float:
    """Return the number of seconds in `text`.

    Args:
        name: Identifies the option in errors.
        text: Numbers with units from days to seconds, or [DAYS-]HOURS:MINUTES:SECONDS.

    Raises:
        JetrayError: If `text` is not a positive duration, or has more than one meaning.

    >>> [parse_duration("--time-budget", text) for text in ("1h30m", "90 min", "1:30:00")]
    [5400.0, 5400.0, 5400.0]
    """
    duration = " ".join(text.lower().split())
    if len(duration) > MAX_NUMBER_LENGTH:
        raise _make_format_error(name, text)
    if re.fullmatch(_NUMBER, duration):
        raise JetrayError(f"{name} {duration} has no unit. Write {duration}m or {duration}h.")
    if match := _SHORT_CLOCK.fullmatch(duration):
        first, second = match.groups()
        raise JetrayError(
            f"{name} {duration} is ambiguous. Write {first}h{second}m or {first}m{second}s."
        )
    if match := _CLOCK.fullmatch(duration):
        terms = list(zip(match.groups("0"), "dhms", strict=True))
    elif _HOURS_AND_MINUTES.fullmatch(duration):
        terms = _TERM.findall(f"{duration}m")
    elif not _TERM.sub("", duration):
        terms = _TERM.findall(duration)
    else:
        raise _make_format_error(name, text)

    seconds = 0.0
    previous_unit_seconds = float("inf")
    for number, unit in terms:
        unit_seconds = _SECONDS_BY_UNIT.get(unit)
        if unit_seconds is None or unit_seconds >= previous_unit_seconds:
            raise _make_format_error(name, text)
        if _THOUSANDS_OR_DECIMAL.fullmatch(number):
            raise JetrayError(
                f"{name} {duration} is ambiguous. Write {number.replace('.', '')}{unit} or "
                f"{float(number):g}{unit}."
            )
        seconds += parse_float(name, number) * unit_seconds
        previous_unit_seconds = unit_seconds
    if not seconds:
        raise _make_format_error(name, text)
    return seconds


def _make_format_error(name: str, text: str) -> JetrayError:
    return JetrayError(
        f"{name} must be a positive duration such as 30m, 2h, 1h30m or 1:30:00, "
        f"not '{shorten_text(text)}'."
    )
