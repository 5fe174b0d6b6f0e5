"""Combining a signal's and a background's score into a log-ratio, on their common scale."""

from enum import Enum

import numpy as np

from jetray.errors import JetrayError
from jetray.ragged import Array

_RELATIVE_TOLERANCE = 0.01  # bfloat16 has steps of 0.008 above 1
_NEGATIVE_TOLERANCE = 1e-3
_PERCENT_TOTAL = 100
# Logits are inferred only from these fractions of the distinct rows, never from a few outliers.
_MIN_NEGATIVE_FRACTION = 0.1
_MIN_NON_PROBABILITY_FRACTION = 0.5
_MIN_ROWS_FOR_RANGE = 10  # with fewer, a column of logits can lie in [0, 1] by chance


class Scale(Enum):
    LINEAR = "probabilities"  # in any unit, which cancels in their ratio
    LOGARITHMIC = "logits or log-probabilities"


def combine_scores(
    columns: dict[str, Array], scales: dict[str, Scale | None], class_sums: Array
) -> Array:
    """Return the log-ratio of two `columns`, the signal's and then the background's.

    Args:
        columns: The values by column name.
        scales: The scale that each column's name declares, if any.
        class_sums: Each row's sum over the columns of all classes, which identifies percentages.

    Raises:
        JetrayError: If the scale is ambiguous, or the values contradict the declared one.
    """
    names = " and ".join(columns)
    values = np.array(list(columns.values()))  # (2, rows)
    declared_scales = set(filter(None, scales.values()))
    if Scale.LOGARITHMIC in declared_scales:
        for name, column in columns.items():
            if scales[name] or len(column) < _MIN_ROWS_FOR_RANGE:
                continue
            if _is_probability(column[~np.isnan(column)]).all():
                declared_scales.add(Scale.LINEAR)
    if len(declared_scales) > 1:
        raise JetrayError(f"of {names}, one is a probability and the other a logarithm")
    scale = next(iter(declared_scales)) if declared_scales else _infer_scale(values, class_sums)
    if scale is None:
        ranges = (f"{name} {np.nanmin(x):g} to {np.nanmax(x):g}" for name, x in columns.items())
        raise JetrayError(
            f"it is ambiguous whether {names} are probabilities or logits ({', '.join(ranges)}). "
            "Correct any invalid rows, or name the columns prob_<class> or logit_<class>"
        )
    if scale is Scale.LINEAR:
        _require_probabilities(columns)
        values = np.log(values.clip(min=0) + np.finfo(float).tiny)
    with np.errstate(invalid="ignore"):  # inf − inf is NaN, which the caller reports by jet id
        return values[0] - values[1]


def _infer_scale(values: Array, class_sums: Array) -> Scale | None:
    """Return the scale that all rows of `values` support, or None if there is none."""
    is_complete = ~np.isnan(values).any(axis=0)
    values, class_sums = values[:, is_complete], class_sums[is_complete]
    is_probability = _is_probability(values)
    if is_probability.all():
        return Scale.LINEAR
    if np.mean(abs(class_sums / _PERCENT_TOTAL - 1) <= _RELATIVE_TOLERANCE) > 0.5:
        return Scale.LINEAR
    if values.shape[1] >= _MIN_ROWS_FOR_RANGE and is_probability.all(axis=1).any():
        return None  # one column may be a probability, and the other not

    # A sentinel such as −1 or −999 counts once, however many rows have it.
    _, distinct_rows = np.unique(values, axis=1, return_index=True)
    negative_fraction = (values[:, distinct_rows] < -_NEGATIVE_TOLERANCE).any(axis=0).mean()
    non_probability_fraction = 1 - is_probability[:, distinct_rows].all(axis=0).mean()
    if (
        negative_fraction >= _MIN_NEGATIVE_FRACTION
        and non_probability_fraction > _MIN_NON_PROBABILITY_FRACTION
    ):
        return Scale.LOGARITHMIC
    return None


def _is_probability(values: Array) -> Array:
    return (values >= -_NEGATIVE_TOLERANCE) & (values <= 1 + _RELATIVE_TOLERANCE)


def _require_probabilities(columns: dict[str, Array]) -> None:
    for name, values in columns.items():
        is_invalid = (values < -_NEGATIVE_TOLERANCE) | (
            values > _PERCENT_TOTAL * (1 + _RELATIVE_TOLERANCE)
        )
        if is_invalid.any():
            row = is_invalid.argmax()
            raise JetrayError(f"{name} in data row {row + 1} is {values[row]:g}, not a probability")
