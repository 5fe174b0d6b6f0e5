"""Index arithmetic for rows of unequal length, stored as one flat array and offsets."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]

_BLOCK_SIZE = 16_000  # elements, so that NumPy's temporaries fit in the CPU cache


def compute_offsets(counts: Array) -> Array:
    """Return the start index of each row, followed by the end index of the last row."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def concatenate_ranges(starts: Array | int, counts: Array) -> Array:
    """Return the concatenation of the ranges [start, start + count)."""
    offsets = compute_offsets(counts)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], counts)


def take_rows(values: Array, offsets: Array, rows: Any) -> tuple[Array, Array]:
    """Return the `rows` along the last axis of `values`, and their offsets.

    The result is a view of `values` if the rows are adjacent.
    """
    starts, stops = offsets[:-1][rows], offsets[1:][rows]
    counts = stops - starts
    if len(starts) and np.array_equal(starts[1:], stops[:-1]):
        return values[..., starts[0] : stops[-1]], compute_offsets(counts)
    return values.take(concatenate_ranges(starts, counts), axis=-1), compute_offsets(counts)


def find_row_indices(offsets: Array, flat_indices: Array) -> Array:
    """Return the index of the row that contains each of `flat_indices`."""
    return np.searchsorted(offsets, flat_indices, side="right") - 1


def find_run_starts(values: Array) -> Array:
    """Return the start index of each run of equal values."""
    return np.flatnonzero(np.append(True, values[1:] != values[:-1]))


def iterate_row_blocks(offsets: Array, size: int = _BLOCK_SIZE) -> list[tuple[int, int]]:
    """Return (start, stop) ranges that partition the rows into blocks of about `size` elements."""
    start_rows = np.flatnonzero(np.diff(offsets[:-1] // size, prepend=-1))
    return list(pairwise([*start_rows.tolist(), len(offsets) - 1]))


def apply_blockwise(function: Callable[..., Sequence[Array]], *columns: Array) -> Array:
    """Apply an elementwise `function` to float64 blocks of `columns`, and stack its results."""
    size = len(columns[0])
    for start in range(0, max(size, 1), _BLOCK_SIZE):
        block = slice(start, start + _BLOCK_SIZE)
        results = function(*(np.asarray(column[block], np.float64) for column in columns))
        if start == 0:
            output = np.empty((len(results), size))
        for row, result in zip(output, results, strict=True):
            row[block] = result
    return output


def sum_rows(values: Array, offsets: Array) -> Array:
    """Return the sum of each row, in float64."""
    sums = np.zeros(len(offsets) - 1)
    is_non_empty = np.diff(offsets) > 0
    sums[is_non_empty] = np.add.reduceat(values, offsets[:-1][is_non_empty], dtype=np.float64)
    return sums


def sort_rows(values: Array, keys: Array, offsets: Array) -> Array:
    """Return `values` with each row stably sorted by descending `keys`.

    Input that is already sorted is returned without a copy.
    """
    is_ascent = _find_ascents(keys, offsets)
    ascent_count = np.count_nonzero(is_ascent)
    if not ascent_count:
        return values
    values = values.copy()
    # Rounding leaves rows almost sorted, and a merge sort is fast on those.
    if ascent_count < len(keys) / 100:
        rows = np.unique(find_row_indices(offsets, np.flatnonzero(is_ascent)))
        counts = offsets[rows + 1] - offsets[rows]
        indices = concatenate_ranges(offsets[rows], counts)
        order = _merge_sort(rows.repeat(counts), keys[indices])
        values[..., indices] = values.take(indices[order], axis=-1)
        return values
    for start_row, stop_row in iterate_row_blocks(offsets):
        block = slice(offsets[start_row], offsets[stop_row])
        block_offsets = offsets[start_row : stop_row + 1] - block.start
        order = _compute_descending_order(keys[block], block_offsets)
        values[..., block] = values[..., block].take(order, axis=-1)
    return values


def _find_ascents(keys: Array, offsets: Array) -> Array:
    """Return whether each key is greater than the previous key in its row."""
    is_ascent = np.zeros(len(keys) + 1, bool)
    np.greater(keys[1:], keys[:-1], out=is_ascent[1:-1])
    is_ascent[offsets] = False
    return is_ascent


def _compute_descending_order(keys: Array, offsets: Array) -> Array:
    """Return the permutation that sorts each row by descending `keys`.

    NumPy sorts integers fastest, so the row, the key's leading bits and the index are packed into
    one uint64. A merge sort then orders any keys that differ only in the remaining bits.
    """
    rows = np.arange(len(offsets) - 1, dtype=np.uint64).repeat(np.diff(offsets))
    row_bits, index_bits = len(offsets).bit_length(), len(keys).bit_length()
    packed = ~keys.astype(np.float64).view(np.uint64) >> (row_bits + index_bits) << index_bits
    packed |= rows << (64 - row_bits)
    packed |= np.arange(len(keys), dtype=np.uint64)
    packed.sort()
    order = (packed & (2**index_bits - 1)).view(np.int64)
    keys = keys[order]
    return order[_merge_sort(rows, keys)] if _find_ascents(keys, offsets).any() else order


def _merge_sort(rows: Array, keys: Array) -> Array:
    """Return the stable permutation that sorts by ascending `rows`, then by descending `keys`."""
    pairs = np.empty(len(keys), complex)  # complex numbers sort by their real part first
    pairs.real, pairs.imag = rows, -keys
    return pairs.argsort(kind="stable")
