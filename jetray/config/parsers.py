"""The lenient parser that converts a setting's text to its declared type, before validation."""

import re
from typing import Any, Literal, get_args, get_origin

from jetray.config.numbers import parse_float, parse_integer, validate_list_separators
from jetray.config.values import RawValue, normalise_spelling
from jetray.errors import JetrayError, shorten_text, suggest_name

MAX_VALUE_LENGTH = 4096  # PATH_MAX on Linux
MAX_LIST_LENGTH = 1000

_FILES_KEY = "data.files"  # exempt from MAX_LIST_LENGTH, and its items may contain separators
_NULL_SPELLINGS = ("", "~", "null", "none", "auto", "all")
_EMPTY_LIST_SPELLINGS = ("", "null", "none")


def parse_value(key: str, field_type: Any, value: Any) -> Any:
    """Convert a `RawValue` for `key` towards `field_type`. Return any other value unchanged."""
    if not isinstance(value, RawValue):
        return value
    if get_origin(field_type) is tuple:
        return _parse_list(key, field_type, value)
    text = value.get_text(key)
    _validate_text(key, text)
    type_arguments = get_args(field_type)
    if get_origin(field_type) is Literal:
        return _parse_choice(key, type_arguments, text)
    if type(None) in type_arguments and normalise_spelling(text) in _NULL_SPELLINGS:
        return None
    if get_number_type(field_type) is int:
        return parse_integer(key, text)
    if get_number_type(field_type) is float:
        return parse_float(key, text)
    # An optional string is a path or a column name, in which spaces are significant.
    return text if str in type_arguments else text.strip()


def get_number_type(field_type: Any) -> type | None:
    """Return `int` or `float` if `field_type` is that type, an optional one or a tuple of it."""
    base_type = (*get_args(field_type), field_type)[0]
    return base_type if base_type in (int, float) else None


def split_items(text: str) -> list[str]:
    """Split `text` at commas, semicolons and whitespace, but not before a percent sign."""
    return re.findall(r"[^,;\s]+", " ".join(text.split()).replace(" %", "%"))


def _validate_text(key: str, text: str) -> None:
    if len(text) > MAX_VALUE_LENGTH:
        raise JetrayError(
            f"{key} has a value of {len(text):,} characters, and the limit is {MAX_VALUE_LENGTH:,}."
        )
    if "\0" in text:
        raise JetrayError(f"{key} has a value that contains a NUL character.")


def _parse_choice(key: str, choices: tuple[str, ...], text: str) -> str:
    for choice in choices:
        if choice.replace("_", "") == normalise_spelling(text).replace("_", ""):
            return choice
    raise JetrayError(f"{key} cannot be '{shorten_text(text)}'. {suggest_name(text, choices)}")


def _parse_list(key: str, field_type: Any, value: RawValue) -> tuple[Any, ...]:
    items = value.list_texts(key)
    if value.is_null or (value.is_scalar and items[0].strip().lower() in _EMPTY_LIST_SPELLINGS):
        return ()
    is_numeric = get_number_type(field_type) is not None
    if is_numeric:
        validate_list_separators(key, value.join_items(), is_integer=False)
    if key != _FILES_KEY:
        # A comma within one item of a numeric sequence is a decimal comma, not a separator.
        if value.is_scalar or not is_numeric:
            items = split_items(",".join(items))
        if len(items) > MAX_LIST_LENGTH:
            raise JetrayError(
                f"{key} has {len(items):,} values, and the limit is {MAX_LIST_LENGTH:,}."
            )
    for item in items:
        _validate_text(key, item)
    if is_numeric:
        return tuple(_parse_fraction(key, item.strip()) for item in items)
    return tuple(items)


def _parse_fraction(key: str, text: str) -> float:
    if text.endswith("%"):
        return parse_float(key, text.removesuffix("%")) / 100
    return parse_float(key, text)
