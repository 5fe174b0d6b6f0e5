"""Conversion of a column's values to numbers."""

import numpy as np

from jetray.errors import JetrayError
from jetray.ragged import Array

_NUMBERS_BY_TEXT = {"": "nan", "true": "1", "false": "0"}
NESTED_LISTS_MESSAGE = (
    "{} holds lists of lists. Save one jet in each entry, for example with awkward.flatten"
)


def is_numeric(values: Array) -> bool:
    return values.ndim == 1 and values.dtype.kind in "biuf"


def convert_to_numeric(values: Array, name: str) -> Array:
    """Return the `values` of the column `name` as numbers, or raise if one is not a number."""
    if is_numeric(values):
        return values
    if values.ndim > 1 or (len(values) and isinstance(values[0], np.ndarray)):
        raise JetrayError(NESTED_LISTS_MESSAGE.format(name))
    try:
        cells = [_normalise_cell(x) if isinstance(x, str) else x for x in values.tolist()]
        return np.array(cells, float)
    except (ValueError, TypeError) as error:  # NumPy's message quotes the first invalid value
        raise JetrayError(f"{name} should hold numbers ({str(error)[:100]})") from None


def _normalise_cell(text: str) -> str:
    return _NUMBERS_BY_TEXT.get(text.lower()) or text.replace(",", ".")
