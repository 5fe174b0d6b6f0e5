"""One event's coordinates as a structure of arrays, for vectorised neighbour searches.

Slots are approximately sorted by rapidity, and a block is one vector of slots. Each block stores
bounds on the rapidities before and after it, so a search can stop early and is exact for any order.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from jetray.geometry.solver.simd import (
    LANES,
    ORDERED_MIN,
    absolute,
    bit_length,
    compile_inline,
    load,
    minimum,
    ordered_minimum,
    reduce_ordered_min,
    splat,
    store,
)
from jetray.observables._kernels.angles import Point
from jetray.ragged import Array

EMPTY_SLOT_RAPIDITY = 1e150
_INITIAL_BLOCK_RADIUS = 4  # blocks on each side that are searched before the bounds are used


class ParticleArrays(NamedTuple):
    y: Array
    phi: Array
    z: Array
    prefix_max_y: Array  # for each block, the maximum rapidity in it and in earlier blocks
    suffix_min_y: Array  # for each block, the minimum rapidity in it and in later blocks
    slots: Array  # 0, 1, 2, …
    scratch: Array  # a buffer for one vector
    scratch_bits: Array  # an int64 view of `scratch`

    @classmethod
    def allocate(cls, max_particle_count: int) -> Self:
        size = max_particle_count + LANES
        y, phi, z, prefix_max_y, suffix_min_y = np.zeros((5, size))
        scratch = np.empty(LANES)
        return cls(
            y, phi, z, prefix_max_y, suffix_min_y, np.arange(size), scratch, scratch.view(np.int64)
        )


@compile_inline
def finalise_blocks(arrays: ParticleArrays, slot_count: int) -> int:
    """Set the bounds and the padding for `slot_count` filled slots, and return the block count."""
    block_count = (slot_count + LANES - 1) // LANES
    max_y, min_y = -np.inf, np.inf
    for i in range(slot_count):
        max_y = max(max_y, arrays.y[i])
        min_y = min(min_y, arrays.y[slot_count - 1 - i])
        arrays.prefix_max_y[i // LANES] = max_y
        arrays.suffix_min_y[(slot_count - 1 - i) // LANES] = min_y
    for i in range(slot_count, block_count * LANES):
        arrays.y[i], arrays.phi[i], arrays.z[i] = EMPTY_SLOT_RAPIDITY, 0.0, 0.0
    return block_count


@compile_inline
def move_particle(arrays: ParticleArrays, block_count: int, i: int, point: Point) -> None:
    """Set the coordinates of slot `i`, and widen the bounds to include them."""
    arrays.y[i], arrays.phi[i], arrays.z[i] = point
    above = below = i // LANES
    while above < block_count and arrays.prefix_max_y[above] < point[0]:
        arrays.prefix_max_y[above] = point[0]
        above += 1
    while below >= 0 and arrays.suffix_min_y[below] > point[0]:
        arrays.suffix_min_y[below] = point[0]
        below -= 1


@compile_inline
def expand_block_range(
    arrays: ParticleArrays, block_count: int, first: int, stop: int, y: float, squared_radius: float
) -> tuple[int, int]:
    """Expand the blocks [first, stop) to include all particles within the radius of `y`."""
    radius = math.sqrt(squared_radius) * (1 + 1e-9)
    while first > 0 and y - arrays.prefix_max_y[first - 1] <= radius:
        first -= 1
    while stop < block_count and arrays.suffix_min_y[stop] - y <= radius:
        stop += 1
    return first, stop


@compile_inline
def compute_squared_angles(arrays: ParticleArrays, block: int, point: Point) -> Any:
    """Apply `compute_squared_angle` to `point` and each slot of `block`."""
    start = block * LANES
    dx = load(arrays.y, start) - splat(point[0])
    dz = load(arrays.z, start) - splat(point[2])
    dy = absolute(load(arrays.phi, start) - splat(point[1]))
    dy = minimum(dy, splat(2 * math.pi) - dy)
    return dx * dx + dy * dy + dz * dz


@compile_inline
def find_nearest_slot(arrays: ParticleArrays, block_count: int, i: int, limit: float) -> int:
    """Return the slot nearest to `i` if its θ² is within `limit`, else any slot, possibly `i`."""
    point = arrays.y[i], arrays.phi[i], arrays.z[i]
    block = i // LANES
    first = max(0, block - _INITIAL_BLOCK_RADIUS)
    stop = min(block_count, block + _INITIAL_BLOCK_RADIUS + 1)
    slot_mask = (1 << bit_length(block_count * LANES)) - 1
    arrays.y[i] = EMPTY_SLOT_RAPIDITY
    best = _find_packed_minimum(arrays, first, stop, point, slot_mask)
    if stop - first < block_count:
        arrays.scratch_bits[0] = best | slot_mask
        below, above = expand_block_range(
            arrays, block_count, first, stop, point[0], min(limit, arrays.scratch[0])
        )
        best = min(best, _find_packed_minimum(arrays, below, first, point, slot_mask))
        best = min(best, _find_packed_minimum(arrays, stop, above, point, slot_mask))
    arrays.y[i] = point[0]
    return best & slot_mask


@compile_inline
def _find_packed_minimum(
    arrays: ParticleArrays, first: int, stop: int, point: Point, slot_mask: int
) -> int:
    """Return the bits of the minimum θ² in blocks [first, stop), with its slot in `slot_mask`."""
    best = splat(2**63 - 2**54)
    for block in range(first, stop):
        store(arrays.scratch, 0, compute_squared_angles(arrays, block, point))
        high_bits = (load(arrays.scratch_bits, 0) & splat(~slot_mask)) + splat(ORDERED_MIN)
        best = ordered_minimum(best, high_bits + load(arrays.slots, block * LANES))
    return reduce_ordered_min(best) - ORDERED_MIN
