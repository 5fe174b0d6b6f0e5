"""The priority queue of one event's recombination steps.

Each particle has one entry: its cheapest step, with the cost computed as if it were the softer of
the pair. That never underestimates a cost, and is exact for the softer particle, so the minimum
over all entries is exact. An entry is revalidated only when it is at the front of the queue.
"""

from typing import NamedTuple, Self

import numpy as np

from jetray.geometry.solver.simd import LANES, compile_inline, load, reduce_max, splat, store
from jetray.observables._kernels.angles import get_point, set_row
from jetray.observables._kernels.merge_rules import (
    WTA_SCHEME,
    MergeRule,
    combine_particles,
    compute_merge_distance,
    compute_step_key,
    get_min_distance_ratio,
)
from jetray.observables._kernels.particle_arrays import (
    EMPTY_SLOT_RAPIDITY,
    ParticleArrays,
    compute_squared_angles,
    expand_block_range,
    finalise_blocks,
    find_nearest_slot,
    move_particle,
)
from jetray.observables._kernels.priority_queue import build_queue, set_key
from jetray.ragged import Array

MAX_UNSORTED_PARTICLES = 64  # an event of this size or less is neither sorted nor compacted
_NO_PARTNER = -1


class MergeState(NamedTuple):
    """Buffers for one event at a time. `rows`, `partners` and `distances` are indexed by slot."""

    arrays: ParticleArrays
    rows: Array  # the particle's row in its event
    partners: Array  # the slot to merge with, or _NO_PARTNER if dropping is cheaper
    distances: Array  # the merge distance to the partner, or −1 for an empty slot
    keys: Array  # `keys` and `items` are the priority queue
    items: Array

    @classmethod
    def allocate(cls, max_particle_count: int) -> Self:
        rows, partners, items = np.empty((3, 2 * max_particle_count + LANES), np.int64)
        distances, keys = np.empty((2, len(rows)))
        arrays = ParticleArrays.allocate(max_particle_count)
        return cls(arrays, rows, partners, distances, keys, items)


@compile_inline
def assign_slots(particles: Array, state: MergeState) -> None:
    """Fill in `state.rows`. A large event is sorted by rapidity, using the priority queue."""
    slot_count = len(particles)
    keys, items = state.keys, state.items
    for i in range(slot_count):
        state.rows[i], keys[slot_count + i] = i, particles[i, 1]
    if slot_count > MAX_UNSORTED_PARTICLES:
        build_queue(keys, items, slot_count)
        for i in range(slot_count):
            state.rows[i] = items[1]
            set_key(keys, items, slot_count, items[1], np.inf)


@compile_inline
def initialise_steps(
    particles: Array, state: MergeState, slot_count: int, beta: float, R: float
) -> int:
    """Fill in `state.arrays` and the priority queue, and return the number of blocks."""
    arrays = state.arrays
    for i in range(slot_count):
        arrays.y[i], arrays.phi[i], arrays.z[i] = get_point(particles, state.rows[i])
    block_count = finalise_blocks(arrays, slot_count)
    for i in range(slot_count, block_count * LANES):
        state.distances[i] = -1
    for i in range(slot_count):
        state.keys[slot_count + i] = _find_partner(particles, state, block_count, i, beta, R)
    build_queue(state.keys, state.items, slot_count)
    return block_count


@compile_inline
def remove_empty_slots(state: MergeState, slot_count: int) -> int:
    """Compact `state.rows`, and return the number of remaining slots."""
    remaining_count = 0
    for i in range(slot_count):
        state.rows[remaining_count] = state.rows[i]
        remaining_count += state.distances[i] >= 0
    return remaining_count


@compile_inline
def apply_cheapest_step(
    particles: Array,
    p4: Array,
    state: MergeState,
    slot_count: int,
    block_count: int,
    rule: MergeRule,
) -> tuple[float, int, int]:
    """Return the step's key, the row that it removes, and the row that this is merged into.

    The two rows are equal if the particle is dropped.
    """
    arrays, rows, partners, distances, keys, items = state
    beta, R, scheme = rule
    while True:
        key, softer = keys[1], items[1]
        harder = partners[softer]
        if harder == _NO_PARTNER or (
            distances[harder] >= 0
            and distances[softer]
            == compute_merge_distance(particles, rows[softer], rows[harder], beta, np.inf)
        ):
            break
        new_key = _find_partner(particles, state, block_count, softer, beta, R)
        set_key(keys, items, slot_count, softer, new_key)
    if harder != _NO_PARTNER:
        i, j = rows[softer], rows[harder]
        if (particles[i, 0], j) > (particles[j, 0], i):
            softer, harder = harder, softer
    arrays.y[softer] = EMPTY_SLOT_RAPIDITY
    distances[softer] = -1
    set_key(keys, items, slot_count, softer, np.inf)
    if harder == _NO_PARTNER:
        return key, rows[softer], rows[softer]
    weight, point = combine_particles(particles, p4, rows[harder], rows[softer], beta, scheme)
    set_row(particles, rows[harder], weight, point)
    if scheme == WTA_SCHEME and beta <= 1:
        # No distance has decreased, so the search is deferred until this entry is at the front.
        new_key = compute_step_key(weight, distances[harder], beta)
        set_key(keys, items, slot_count, harder, new_key)
    else:
        move_particle(arrays, block_count, harder, point)
        new_key = _find_partner(particles, state, block_count, harder, beta, R)
        set_key(keys, items, slot_count, harder, new_key)
    if scheme != WTA_SCHEME and beta < np.inf:  # otherwise the entry of `harder` is sufficient
        _update_neighbours(particles, state, slot_count, block_count, harder, beta, R)
    return key, rows[softer], rows[harder]


@compile_inline
def _find_partner(
    particles: Array, state: MergeState, block_count: int, i: int, beta: float, R: float
) -> float:
    """Set the partner and the distance of slot `i`, and return the key of that step."""
    arrays, rows = state.arrays, state.rows
    min_ratio = get_min_distance_ratio(beta)
    partner = _NO_PARTNER
    min_distance = R * R  # dropping costs as much as moving by R
    j = find_nearest_slot(arrays, block_count, i, min_distance / min_ratio)
    if j != i and arrays.y[j] != EMPTY_SLOT_RAPIDITY:
        distance = compute_merge_distance(particles, rows[i], rows[j], beta, min_distance)
        partner = j if distance < min_distance else _NO_PARTNER
        min_distance = min(distance, min_distance)
    if 1 < beta < np.inf:  # merging with a softer but more distant particle may be cheaper
        first_block, stop_block = expand_block_range(
            arrays, block_count, i // LANES, i // LANES, arrays.y[i], min_distance / min_ratio
        )
        for block in range(first_block, stop_block):
            squares = compute_squared_angles(arrays, block, get_point(particles, rows[i]))
            store(arrays.scratch, 0, squares)
            for lane in range(LANES):
                j = block * LANES + lane
                if (
                    arrays.scratch[lane] * min_ratio < min_distance
                    and j != i
                    and arrays.y[j] != EMPTY_SLOT_RAPIDITY
                ):
                    distance = compute_merge_distance(
                        particles, rows[i], rows[j], beta, min_distance
                    )
                    partner = j if distance < min_distance else partner
                    min_distance = min(distance, min_distance)
    state.partners[i], state.distances[i] = partner, min_distance
    return compute_step_key(particles[rows[i], 0], min_distance, beta)


@compile_inline
def _update_neighbours(
    particles: Array,
    state: MergeState,
    slot_count: int,
    block_count: int,
    i: int,
    beta: float,
    R: float,
) -> None:
    """Make slot `i`, which has moved, the partner of each slot for which that is cheaper."""
    arrays, rows, partners, distances, keys, items = state
    min_ratio = get_min_distance_ratio(beta)
    point = get_point(particles, rows[i])
    first_block, stop_block = expand_block_range(
        arrays, block_count, i // LANES, i // LANES, point[0], R * R / min_ratio
    )
    for block in range(first_block, stop_block):
        bounds = compute_squared_angles(arrays, block, point) * splat(min_ratio)
        if reduce_max(load(distances, block * LANES) - bounds) > 0:
            for j in range(block * LANES, (block + 1) * LANES):
                if j != i and distances[j] > 0:
                    distance = compute_merge_distance(
                        particles, rows[j], rows[i], beta, distances[j]
                    )
                    if distance < distances[j]:
                        partners[j], distances[j] = i, distance
                        key = compute_step_key(particles[rows[j], 0], distance, beta)
                        set_key(keys, items, slot_count, j, key)
