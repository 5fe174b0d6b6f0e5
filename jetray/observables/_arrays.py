"""Array operations that the observables and their kernels have in common."""

import numpy as np

from jetray.ragged import Array


def select_rows(rows: Array, offsets: Array, mask: Array) -> tuple[Array, Array]:
    """Return the rows where `mask` is true, and each event's offset in them."""
    indices = np.flatnonzero(mask)
    return rows.take(indices, axis=0), np.searchsorted(indices, offsets)


def divide_where_positive(numerator: Array, denominator: Array, fill_value: float = 0.0) -> Array:
    """Return the quotient where `denominator` is positive, and `fill_value` elsewhere."""
    quotient = np.full(np.shape(numerator), fill_value)
    return np.divide(numerator, denominator, out=quotient, where=denominator > 0)
