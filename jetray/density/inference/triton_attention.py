"""Attention of each slot's newest row to its cached keys and values, as one Triton kernel.

Each slot reads only the cache positions that its current jet has filled, and sums in a fixed order.
"""

from __future__ import annotations

from contextlib import suppress
from functools import cache
from typing import Any

from torch import Tensor

with suppress(ImportError):  # torch installs Triton on Linux only
    import triton  # type: ignore[import-untyped]
    import triton.language as tl  # type: ignore[import-untyped]

_POSITIONS_PER_BLOCK = 16


def attend_in_slots(cache: Tensor, positions: Tensor, qkv: Tensor) -> Tensor:
    """Store the keys and values of `qkv` at `positions`, and attend to all positions up to them.

    Args:
        cache: One layer's cache, (slots, heads, max_constituents, 2, head_size).
        positions: The position of each slot's new row, (slots,).
        qkv: The new rows, (slots, heads, 3, head_size).

    Returns:
        The attention output, (slots, heads, head_size).
    """
    slot_count, head_count, max_length, _, head_size = cache.shape
    output = qkv.new_empty(slot_count, head_count, head_size)
    scale = head_size**-0.5
    lane_count = triton.next_power_of_2(head_size)
    constants = head_count, max_length, head_size, lane_count, _POSITIONS_PER_BLOCK
    launch = _compile_kernel()[(slot_count * head_count,)]
    launch(cache, positions, qkv, output, scale, *constants, num_warps=1, enable_fp_fusion=True)
    return output


@cache
def _compile_kernel() -> Any:
    return triton.jit(_attend_one_head)


def _attend_one_head(  # type: ignore[no-untyped-def]
    cache,
    positions,
    qkv,
    output,
    scale,
    HEAD_COUNT: tl.constexpr,
    MAX_LENGTH: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    LANE_COUNT: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
):
    row = tl.program_id(0).to(tl.int64)  # one head of one slot
    position = tl.load(positions + row // HEAD_COUNT).to(tl.int32)
    lanes = tl.arange(0, LANE_COUNT)
    lane_mask = lanes < HEAD_SIZE
    qkv += row * 3 * HEAD_SIZE + lanes
    query = tl.load(qkv, lane_mask, 0.0) * scale  # (lanes,)
    key = tl.load(qkv + HEAD_SIZE, lane_mask, 0.0)
    value = tl.load(qkv + 2 * HEAD_SIZE, lane_mask, 0.0)
    cache += row * MAX_LENGTH * 2 * HEAD_SIZE
    tl.store(cache + position * 2 * HEAD_SIZE + lanes, key, lane_mask)
    tl.store(cache + position * 2 * HEAD_SIZE + HEAD_SIZE + lanes, value, lane_mask)

    # Online softmax: the partial sums are rescaled whenever the maximum score increases.
    max_score = tl.sum(query * key)
    weight_sum = tl.full((), 1.0, tl.float32)
    value_sum = value
    for block_start in range(0, position, BLOCK_SIZE):
        block = block_start + tl.arange(0, BLOCK_SIZE)
        pointers = cache + block[:, None] * 2 * HEAD_SIZE + lanes[None, :]  # (block, lanes)
        mask = (block < position)[:, None] & lane_mask[None, :]
        keys = tl.load(pointers, mask, 0.0)
        values = tl.load(pointers + HEAD_SIZE, mask, 0.0)
        scores = tl.where(block < position, tl.sum(keys * query[None, :], 1), -float("inf"))
        new_max_score = tl.maximum(max_score, tl.max(scores))
        weights = tl.exp(scores - new_max_score)  # (block,)
        correction = tl.exp(max_score - new_max_score)
        weight_sum = weight_sum * correction + tl.sum(weights)
        value_sum = value_sum * correction + tl.sum(weights[:, None] * values, 0)  # (lanes,)
        max_score = new_max_score
    tl.store(output + row * HEAD_SIZE + lanes, value_sum / weight_sum, lane_mask)
