"""Sequential recombination of many events."""

from typing import NamedTuple

import numpy as np

from jetray.errors import JetrayError
from jetray.geometry.parallel import map_event_ranges
from jetray.geometry.solver.simd import compile_kernel
from jetray.observables._arrays import select_rows
from jetray.observables._kernels.merge_queue import (
    MAX_UNSORTED_PARTICLES,
    MergeState,
    apply_cheapest_step,
    assign_slots,
    initialise_steps,
    remove_empty_slots,
)
from jetray.observables._kernels.merge_rules import SCHEMES, MergeRule
from jetray.ragged import Array, find_row_indices

MAX_MAGNITUDE = 1e120  # of weights, coordinates and R, so that costs stay finite
_MIN_R = 1e-12  # smaller angles are within the rounding error of φ


class MergeResult(NamedTuple):
    particles: Array  # each remaining or dropped particle, in the row of one of its constituents
    root_indices: Array  # for each input particle, the row of the particle that contains it
    is_remaining: Array  # for each row, whether it was neither merged into another nor dropped
    last_costs: Array  # of each event's last step, with θ in units of R unless R is infinite
    # (particles, 2). Row k of an event has the row that its step k removes, and the row that this
    # is merged into. Both count from the event's first row.
    steps: Array
    p4: Array  # (particles, 4) four-vectors of `particles`, in the E scheme


def merge_particles(
    particles: Array,
    offsets: Array,
    final_count: int,
    beta: float,
    R: float,
    threads: int | None,
    scheme: str = "closest",
    p4: Array | None = None,
) -> MergeResult:
    """Apply the cheapest step until `final_count` particles remain. The E scheme needs `p4`."""
    if R < _MIN_R:
        raise JetrayError(f"R must be at least {_MIN_R:g}, not {R!r}.")
    invalid_indices = np.flatnonzero(~(abs(particles) < MAX_MAGNITUDE))
    if len(invalid_indices):
        jet_index = find_row_indices(offsets, invalid_indices // 4)[0]
        raise JetrayError(f"Jet {jet_index} has a weight or a coordinate beyond {MAX_MAGNITUDE:g}.")
    result = MergeResult(
        particles=particles.copy(),
        root_indices=np.arange(len(particles)),
        is_remaining=np.ones(len(particles), bool),
        last_costs=np.zeros(len(offsets) - 1),
        steps=np.zeros((len(particles), 2), np.int32),
        p4=np.empty((0, 4)) if p4 is None else p4.T.copy(),
    )
    if scheme == "closest" and beta <= 1:
        scheme = "wta"
    rule = beta, R, SCHEMES.index(scheme)

    def merge_range(first_event: int, stop_event: int) -> None:
        state = MergeState.allocate(np.diff(offsets[first_event : stop_event + 1]).max())
        _merge_events(*result, offsets, first_event, stop_event, final_count, rule, state)

    map_event_ranges(merge_range, offsets, threads)
    return result


def reduce_particles(
    particles: Array, offsets: Array, final_count: int, beta: float, R: float, threads: int | None
) -> tuple[Array, Array]:
    """Return the particles that remain after `merge_particles`, and their offsets."""
    result = merge_particles(particles, offsets, final_count, beta, R, threads)
    return select_rows(result.particles, offsets, result.is_remaining)


@compile_kernel
def _merge_events(
    particles: Array,
    root_indices: Array,
    is_remaining: Array,
    last_costs: Array,
    steps: Array,
    p4: Array,
    offsets: Array,
    first_event: int,
    stop_event: int,
    final_count: int,
    rule: MergeRule,
    state: MergeState,
) -> None:
    """Recombine a range of events. Slots are compacted whenever two thirds of them are empty."""
    beta, R, _ = rule
    for event in range(first_event, stop_event):
        rows = slice(offsets[event], offsets[event + 1])
        event_particles = particles[rows]
        slot_count = rows.stop - rows.start
        key = 0.0
        step_row = rows.start
        assign_slots(event_particles, state)
        while slot_count > final_count:
            block_count = initialise_steps(event_particles, state, slot_count, beta, R)
            target_count = max(
                final_count, slot_count // 3 if slot_count > MAX_UNSORTED_PARTICLES else 0
            )
            for _ in range(slot_count - target_count):
                key, removed_row, parent_row = apply_cheapest_step(
                    event_particles, p4[rows], state, slot_count, block_count, rule
                )
                root_indices[rows.start + removed_row] = rows.start + parent_row
                is_remaining[rows.start + removed_row] = False
                steps[step_row, 0], steps[step_row, 1] = removed_row, parent_row
                step_row += 1
            slot_count = remove_empty_slots(state, slot_count)
        unit = R if np.inf > R else 1.0
        last_costs[event] = key and (key / unit**beta if beta <= 1 else (key / unit) ** beta)
        for i in range(rows.start, rows.stop):  # union-find, with path halving
            root = i
            while root_indices[root] != root:
                root_indices[root] = root_indices[root_indices[root]]
                root = root_indices[root]
            root_indices[i] = root
