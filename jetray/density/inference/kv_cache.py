"""The plain sampler's KV cache, and attention of each jet's newest row to it.

Reading the cache limits the speed. The cache is position-major, so one core reads it in long
contiguous runs, which is three times faster than a jet-major layout.
"""

import numba
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from jetray.density.config import TransformerConfig
from jetray.ragged import Array

_MAX_THREADS_FOR_SERIAL_KERNELS = 2  # with more threads, torch's parallel kernels are faster


def allocate_cache(
    config: TransformerConfig, max_constituents: int, batch_size: int, device: torch.device
) -> Tensor:
    """Return an uninitialised (layers, 2, positions, batch_size, heads, head_size) cache."""
    head_size = config.width // config.heads
    shape = (config.layers, 2, max_constituents, batch_size, config.heads, head_size)
    return torch.empty(shape, device=device)


def attend_to_cache(cache: Tensor, position: int, qkv: Tensor) -> Tensor:
    """Store the keys and values of `qkv` at `position`, and attend to all positions up to it.

    Args:
        cache: One layer's cache, (2, positions, batch_size, heads, head_size).
        position: The position of the new row in every jet.
        qkv: The new rows, (jets, heads, 3, head_size).

    Returns:
        The attention output, (jets, heads, head_size).
    """
    jet_count, head_count, _, head_size = qkv.shape
    if _should_use_serial_kernels(cache):
        keys, values = cache.flatten(2, 3).numpy()  # (positions, batch_size × heads, head_size)
        scores = _store_and_score_keys(keys, values, position, qkv.view(-1, 3, head_size).numpy())
        weights = torch.from_numpy(scores).softmax(0)  # (position + 1, jets × heads)
        output = _sum_weighted_values(values, weights.numpy())  # (jets × heads, head_size)
        return torch.from_numpy(output).view(jet_count, head_count, head_size)
    cache[:, position, :jet_count] = qkv[:, :, 1:].permute(2, 0, 1, 3)
    filled = cache[:, : position + 1, :jet_count]  # (2, length, jets, heads, head_size)
    if cache.is_cuda:  # the fused CUDA kernel tiles many queries, and is inefficient for one
        keys, values = filled.flatten(2, 3).transpose(1, 2)  # (jets × heads, length, head_size)
        queries = (qkv[:, :, 0] * head_size**-0.5).reshape(-1, 1, head_size)
        weights = queries.bmm(keys.mT).softmax(-1)  # (jets × heads, 1, length)
        return weights.bmm(values).view(jet_count, head_count, head_size)
    keys, values = filled.permute(0, 2, 3, 1, 4)  # (jets, heads, length, head_size)
    return F.scaled_dot_product_attention(qkv[:, :, :1], keys, values)[:, :, 0]


def copy_cache_rows(cache: Tensor, length: int, targets: Tensor, sources: Tensor) -> None:
    """Copy the first `length` positions of the jets `sources` to `targets`, in all layers."""
    if _should_use_serial_kernels(cache):
        blocks = cache.flatten(0, 1).flatten(3)  # (layers × 2, positions, batch_size, width)
        _copy_rows(blocks.numpy(), length, targets.numpy(), sources.numpy())
    else:
        cache[:, :, :length, targets] = cache[:, :, :length, sources]


def _should_use_serial_kernels(cache: Tensor) -> bool:
    return cache.is_cpu and torch.get_num_threads() <= _MAX_THREADS_FOR_SERIAL_KERNELS


@numba.njit(cache=True)
def _copy_rows(blocks: Array, length: int, targets: Array, sources: Array) -> None:
    for block in blocks:
        for position in range(length):
            for j in range(len(targets)):
                target = block[position, targets[j]]
                source = block[position, sources[j]]
                for i in range(len(target)):
                    target[i] = source[i]


@numba.njit(fastmath=True, cache=True)
def _store_and_score_keys(keys: Array, values: Array, new_position: int, qkv: Array) -> Array:
    """Store the new keys and values, and return the (new_position + 1, rows) attention scores."""
    row_count, _, head_size = qkv.shape
    queries = np.empty((row_count, head_size), np.float32)
    scale = np.float32(head_size**-0.5)
    for row in range(row_count):
        for i in range(head_size):
            queries[row, i] = qkv[row, 0, i] * scale
            keys[new_position, row, i] = qkv[row, 1, i]
            values[new_position, row, i] = qkv[row, 2, i]
    scores = np.empty((new_position + 1, row_count), np.float32)
    for position in range(new_position + 1):
        for row in range(len(queries)):
            total = np.float32(0)
            for i in range(queries.shape[1]):
                total += keys[position, row, i] * queries[row, i]
            scores[position, row] = total
    return scores


@numba.njit(fastmath=True, cache=True)
def _sum_weighted_values(values: Array, weights: Array) -> Array:
    """Return the (rows, head_size) sums of `values` over positions, with `weights`."""
    sums = np.zeros((weights.shape[1], values.shape[2]), np.float32)
    for position in range(len(weights)):
        for row in range(len(sums)):
            weight = weights[position, row]
            for i in range(sums.shape[1]):
                sums[row, i] += weight * values[position, row, i]
    return sums
