"""Validation of the arguments of distances and observables."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

from jetray.errors import JetrayError, suggest_name


def validate_positive(name: str, value: Any, allow_infinity: bool = False) -> float:
    if not (isinstance(value, Real) and float(value) > 0 and (allow_infinity or value < math.inf)):
        raise JetrayError(f"{name} must be a positive number, not {value!r}.")
    return float(value)


def validate_count(name: str, value: Any) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or value < 1:
        raise JetrayError(f"{name} must be a whole number of at least 1, not {value!r}.")
    return int(value)


def validate_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise JetrayError(f"{name} cannot be {value!r}. {suggest_name(str(value), choices)}")
    return value
