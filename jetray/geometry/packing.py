"""Validated events in the solver's memory layout."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np

from jetray.errors import JetrayError
from jetray.geometry.inputs import flatten_events, validate_offsets
from jetray.geometry.metric import PERIODIC, SPHERE, Metric, PackingOptions
from jetray.geometry.records import extract_cartesian_table
from jetray.ragged import Array, compute_offsets, take_rows

# The error codes that `pack_event` returns in place of a particle count.
_NON_FINITE_WEIGHT = -1
_NEGATIVE_WEIGHT = -2
_NON_FINITE_COORDINATE = -3
_NO_DIRECTION = -4
_ZERO_TOTAL = -5
_TOTAL_OVERFLOW = -6
_ERROR_MESSAGES = {
    _NON_FINITE_WEIGHT: "has a weight that is NaN or infinite",
    _NEGATIVE_WEIGHT: "has a negative weight",
    _NON_FINITE_COORDINATE: "has a coordinate that is NaN or infinite",
    _NO_DIRECTION: "has a particle with no direction",
    _ZERO_TOTAL: "has a total weight of zero, so norm=True cannot apply",
    _TOTAL_OVERFLOW: "has a total weight that overflows float64",
}


@dataclass(frozen=True, eq=False)
class PackedEvents:
    """Each event's particles of positive weight, sorted by increasing weight."""

    metric: Metric
    particles: Array  # (particles, 4): a weight and three coordinates
    offsets: Array  # (events + 1,)
    totals: Array  # (events,)
    origins: Array  # (particles,): each particle's row in its input event

    @classmethod
    def from_events(
        cls, events: Any, metric: Metric, format_name: Callable[[int], str] = "Jet {}".format
    ) -> PackedEvents:
        """Validate and pack `Jets`, an awkward array, a padded array or a list, without centring.

        `format_name` maps an event's index to its name in error messages.
        """
        cartesian = extract_cartesian_table(events) if metric.space == SPHERE else None
        if cartesian:
            table, offsets = cartesian
        else:
            table, offsets = flatten_events(events, 1 + metric.coordinate_count, format_name)
        return cls.from_table(table, offsets, metric, format_name)

    @classmethod
    def from_table(
        cls, table: Array, offsets: Array, metric: Metric, format_name: Callable[[int], str]
    ) -> PackedEvents:
        """Validate and pack a (particles, columns) table of a weight and 1 to 3 coordinates."""
        validate_offsets(offsets, len(table))
        space, _, mask_radius, norm = metric.packing_options
        options = space, table.shape[1] - 1, mask_radius, norm
        table = np.array(table, np.float64, order="C")
        offsets = np.array(offsets, np.int64)
        *arrays, invalid_index, error_code = _pack_events(table, offsets, options)
        if error_code:
            raise JetrayError(f"{format_name(invalid_index)} {_ERROR_MESSAGES[error_code]}.")
        return cls(metric, *arrays)

    @classmethod
    def concatenate(cls, chunks: Sequence[PackedEvents]) -> PackedEvents:
        return cls(
            chunks[0].metric,
            np.concatenate([chunk.particles for chunk in chunks]),
            compute_offsets(np.concatenate([np.diff(chunk.offsets) for chunk in chunks])),
            np.concatenate([chunk.totals for chunk in chunks]),
            np.concatenate([chunk.origins for chunk in chunks]),
        )

    def __len__(self) -> int:
        return len(self.totals)

    def __getitem__(self, index: slice | Array) -> PackedEvents:
        """Return a copy, which the kernels accept even if the original arrays are read-only."""
        particles, offsets = take_rows(self.particles.T, self.offsets, index)
        origins, _ = take_rows(self.origins, self.offsets, index)
        totals = self.totals[index]
        return PackedEvents(self.metric, particles.T.copy(), offsets, totals.copy(), origins.copy())

    def get_event(self, index: int) -> Array:
        return self.particles[self.offsets[index] : self.offsets[index + 1]]


@numba.njit(cache=True, nogil=True, error_model="numpy")
def pack_event(
    table: Array, particles: Array, origins: Array, options: PackingOptions
) -> tuple[int, float]:
    """Pack `table` into `particles` and `origins`. Return the particle count and the total weight.

    A negative count is an error code.
    """
    space, coordinate_count, mask_radius, norm = options
    count = 0
    for row in range(len(table)):
        weight = table[row, 0]
        if weight == 0:  # padding, which may have any coordinates
            continue
        if not 0 < weight < np.inf:
            return (_NEGATIVE_WEIGHT if -np.inf < weight < 0 else _NON_FINITE_WEIGHT), 0.0
        x = table[row, 1]
        y = table[row, 2] if coordinate_count > 1 else 0.0
        z = table[row, 3] if coordinate_count > 2 else 0.0
        if not np.isfinite(x + y + z):
            return _NON_FINITE_COORDINATE, 0.0
        if space == SPHERE:
            if coordinate_count == 2:  # a massless (pT, y, φ)
                weight = weight * np.cosh(x)
                x, y, z = np.cos(y), np.sin(y), np.sinh(x)
            length = np.hypot(np.hypot(x, y), z)
            if not 0 < length < np.inf:
                return _NO_DIRECTION, 0.0
            x, y, z = x / length, y / length, z / length
        elif space == PERIODIC and abs(y) > np.pi:
            y = (y + np.pi) % (2 * np.pi) - np.pi
        if mask_radius == np.inf or _is_within_radius(x, y, z, mask_radius):
            particles[count, 0] = weight
            particles[count, 1] = x
            particles[count, 2] = y
            particles[count, 3] = z
            origins[count] = row
            count += 1

    _sort_by_weight(particles[:count], origins[:count])
    total = particles[:count, 0].sum()
    if total == np.inf or (norm and total == 0):
        return (_TOTAL_OVERFLOW if total else _ZERO_TOTAL), 0.0
    for i in range(count if norm else 0):
        particles[i, 0] /= total
    return count, 1.0 if norm else total


@numba.njit(cache=True, nogil=True)
def _is_within_radius(x: float, y: float, z: float, radius: float) -> bool:
    if 1e-150 < radius < 1e150:  # its square neither overflows nor underflows
        return x * x + y * y + z * z <= radius * radius
    return np.hypot(np.hypot(x, y), z) <= radius


@numba.njit(cache=True, nogil=True)
def _sort_by_weight(particles: Array, origins: Array) -> None:
    """Sort both arrays in place with Shellsort, which compiles much faster than Numba's sort."""
    gap = len(origins)
    while gap > 1:
        gap = gap // 3 + 1 if gap > 2 else 1
        for last in range(gap, len(origins)):
            i = last
            while i >= gap and particles[i - gap, 0] > particles[i, 0]:
                for k in range(4):
                    particles[i, k], particles[i - gap, k] = particles[i - gap, k], particles[i, k]
                origins[i], origins[i - gap] = origins[i - gap], origins[i]
                i -= gap


@numba.njit(cache=True, nogil=True)
def _pack_events(
    table: Array, offsets: Array, options: PackingOptions
) -> tuple[Array, Array, Array, Array, int, int]:
    """Return the arrays of `PackedEvents`, the first invalid event's index, and its error code.

    The last two are 0 if all events are valid.
    """
    particles = np.empty((len(table), 4))
    origins = np.empty(len(table), np.int64)
    packed_offsets = np.zeros(len(offsets), np.int64)
    totals = np.empty(len(offsets) - 1)
    for i in range(len(totals)):
        event = table[offsets[i] : offsets[i + 1]]
        start = packed_offsets[i]
        count, totals[i] = pack_event(event, particles[start:], origins[start:], options)
        if count < 0:
            return particles, packed_offsets, totals, origins, i, count
        packed_offsets[i + 1] = start + count
    particles = particles[: packed_offsets[-1]]
    return particles, packed_offsets, totals, origins[: packed_offsets[-1]], 0, 0
