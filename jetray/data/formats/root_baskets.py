"""Numbers and lists of numbers, read directly from a TTree's baskets.

Each std::vector or RVec in a basket begins with a header. uproot drops those through a mask over
every byte, which takes three times as long as the rest of the reading.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import uproot

from jetray.data.formats.base import JaggedColumn
from jetray.ragged import Array, compute_offsets

_VECTOR_HEADER_BYTES = 10  # a byte count, a version and the number of elements
_BYTE_COUNT_MARKER = 0x40

# Maps (branch, basket, entry count) to the basket's values, and each entry's offset in them.
type _BasketUnpacker = Callable[[Any, Any, int], tuple[Array, Array]]


def get_number_dtype(branch: Any) -> np.dtype[Any] | None:
    """Return the stored dtype, if each entry is a plain number or a list of those."""
    interpretation: Any = getattr(branch, "interpretation", None)
    if isinstance(interpretation, uproot.AsJagged):
        interpretation = interpretation.content
    is_plain = type(interpretation) is uproot.AsDtype and interpretation.from_dtype.kind in "biuf"
    return interpretation.from_dtype if is_plain else None


def has_lists(branch: Any) -> bool:
    return isinstance(branch.interpretation, uproot.AsJagged)


def iterate_baskets(
    branch: Any, start: int, stop: int, step: int
) -> Iterator[Array | JaggedColumn]:
    """Yield the numbers of `step` entries at a time."""
    dtype = get_number_dtype(branch)
    assert dtype is not None
    for chunk in _iterate_chunks(branch, start, stop, step, partial(_unpack_numbers, dtype=dtype)):
        yield chunk if has_lists(branch) else chunk.values


def iterate_bytes(branch: Any, start: int, stop: int, step: int) -> Iterator[JaggedColumn]:
    """Yield the serialised bytes of `step` entries at a time."""
    return _iterate_chunks(branch, start, stop, step, _unpack_bytes)


def _iterate_chunks(
    branch: Any, start: int, stop: int, step: int, unpack: _BasketUnpacker
) -> Iterator[JaggedColumn]:
    entry_offsets = np.asarray(branch.entry_offsets, np.int64)
    if entry_offsets[0] != 0 or (np.diff(entry_offsets) < 0).any() or entry_offsets[-1] < stop:
        raise ValueError(f"the baskets of {branch.name} do not cover the tree's entries")
    basket_index = -1
    for chunk_start in range(start, stop, step):
        chunk_stop = min(chunk_start + step, stop)
        values, counts = [], []
        entry = chunk_start
        while entry < chunk_stop:
            if basket_index < 0 or entry >= entry_offsets[basket_index + 1]:
                basket_index = int(entry_offsets.searchsorted(entry, side="right")) - 1
                basket_start, basket_stop = entry_offsets[basket_index : basket_index + 2].tolist()
                entry_count = basket_stop - basket_start
                content, offsets = unpack(branch, branch.basket(basket_index), entry_count)
            chunk_offsets = offsets[entry - basket_start : chunk_stop - basket_start + 1]
            values.append(content[chunk_offsets[0] : chunk_offsets[-1]])
            counts.append(np.diff(chunk_offsets))
            entry += len(chunk_offsets) - 1
        native_values = np.concatenate(values, dtype=content.dtype.newbyteorder("="))
        yield JaggedColumn(native_values, np.concatenate(counts))


def _unpack_numbers(
    branch: Any, basket: Any, entry_count: int, dtype: np.dtype[Any]
) -> tuple[Array, Array]:
    """Return a basket's numbers, and each entry's offset in them."""
    content = basket.data
    if not has_lists(branch):
        _check_basket(branch, len(content) == entry_count * dtype.itemsize)
        return np.frombuffer(content, dtype), np.arange(entry_count + 1)
    if basket.byte_offsets is None:  # the lengths are in another branch
        byte_offsets = compute_offsets(basket.counts) * dtype.itemsize
    else:
        byte_offsets = basket.byte_offsets.astype(np.int64)
    header_bytes = branch.interpretation.header_bytes
    _check_offsets(branch, byte_offsets, entry_count, len(content), header_bytes)
    offsets, remainders = np.divmod(
        byte_offsets - header_bytes * np.arange(entry_count + 1), dtype.itemsize
    )
    _check_basket(branch, not remainders.any())
    if header_bytes == _VECTOR_HEADER_BYTES and content[0] == _BYTE_COUNT_MARKER:
        unaligned_view: Array = np.ndarray((len(content) - 3,), ">u4", content, strides=(1,))
        declared_counts = unaligned_view[byte_offsets[:-1] + 6]
        _check_basket(branch, (declared_counts == np.diff(offsets)).all())
    if header_bytes:
        content = _remove_headers(content, byte_offsets, header_bytes)
    return np.frombuffer(content, dtype, offsets[-1]), offsets


def _unpack_bytes(branch: Any, basket: Any, entry_count: int) -> tuple[Array, Array]:
    """Return a basket's bytes, and each entry's offset in them."""
    content = basket.data
    if basket.byte_offsets is None:  # all entries have one size
        _check_basket(branch, len(content) >= entry_count)
        byte_offsets = np.arange(entry_count + 1) * (len(content) // entry_count)
    else:
        byte_offsets = basket.byte_offsets.astype(np.int64)
    _check_offsets(branch, byte_offsets, entry_count, len(content), 0)
    return content, byte_offsets


def _check_offsets(
    branch: Any, byte_offsets: Array, entry_count: int, byte_count: int, min_entry_bytes: int
) -> None:
    """Raise unless `byte_offsets` partition a basket. A corrupt file's could point anywhere."""
    _check_basket(branch, len(byte_offsets) == entry_count + 1)
    _check_basket(branch, byte_offsets[0] == 0 and byte_offsets[-1] == byte_count)
    _check_basket(branch, (np.diff(byte_offsets) >= min_entry_bytes).all())


def _check_basket(branch: Any, is_consistent: bool | np.bool_) -> None:
    if not is_consistent:
        raise ValueError(f"a basket of {branch.name} does not match its entries")


def _remove_headers(content: Array, byte_offsets: Array, header_bytes: int) -> pa.Buffer:
    buffers = [None, pa.py_buffer(byte_offsets), pa.py_buffer(content)]
    entries = pa.Array.from_buffers(pa.large_binary(), len(byte_offsets) - 1, buffers)
    return pc.binary_replace_slice(entries, 0, header_bytes, b"").buffers()[2]
