"""Checks that the key columns of a table with a row for each particle group its rows correctly."""

from collections.abc import Sequence

import numpy as np

from jetray.errors import JetrayError
from jetray.ragged import Array, find_run_starts

_MIN_REPEAT_COUNT = 10  # fewer repeated values may be a coincidence


def require_unrounded_key(values: Array, name: str) -> None:
    """Raise if the key column `name` was rounded, which merges events.

    This detects rounding to the precision of the dtype, and to the six digits of %g and of
    spreadsheets.
    """
    if values.dtype.kind != "f":
        return
    max_value = abs(values).max()
    if max_value >= 1e6:
        run_values = values[find_run_starts(values)].tolist()
        has_six_digits = all(float(f"{value:g}") == value for value in run_values)
        max_exact_integer = 2 ** (np.finfo(values.dtype).nmant + 1)
        if has_six_digits or max_value > max_exact_integer:
            raise JetrayError(f"{name} has lost digits, as in {max_value:g}. Save it as integers")


def require_adjacent_rows(key_hashes: Array, key_names: Sequence[str]) -> None:
    """Raise if `key_hashes`, which has one element for each run of equal keys, has duplicates."""
    sorted_hashes = np.sort(key_hashes)
    if (sorted_hashes[1:] == sorted_hashes[:-1]).any():
        keys = ", ".join(key_names)
        raise JetrayError(
            f"rows with the same {keys} are not adjacent. If they belong together, sort the rows "
            f"by {keys}; if not, name a column that distinguishes them with --read event=NAME"
        )


def require_constant_values(values: Array, starts: Array, counts: Array, name: str) -> None:
    """Raise if the column `name` varies within an entry. Letter case is ignored."""
    first_values = values[starts].repeat(counts)
    rows = np.flatnonzero(values != first_values)
    are_both_nan = (values[rows] != values[rows]) & (first_values[rows] != first_values[rows])
    for row in rows[~are_both_nan]:
        first_text, text = str(first_values[row]), str(values[row])
        if text.casefold() != first_text.casefold():
            raise JetrayError(
                f"{name} is both {first_text!r} and {text!r} within one jet or event. If it "
                f"identifies jets, add --read jet={name}. If it is not a weight, add "
                "--read unweighted=true; if it is not a class, use CLASS=PATH"
            )


def require_varying_values(values: Array, starts: Array, name: str) -> None:
    """Raise if the particle column `name` changes between entries, but never within one."""
    if len(values) - len(starts) < _MIN_REPEAT_COUNT:
        return
    is_changed = values[1:] != values[:-1]
    if 0 < np.count_nonzero(is_changed) == np.count_nonzero(is_changed[starts[1:] - 1]):
        raise JetrayError(
            f"{name} is the same for all particles of a jet or event, so it is not a particle "
            "column. Rename it, or name the particle columns with --read"
        )
