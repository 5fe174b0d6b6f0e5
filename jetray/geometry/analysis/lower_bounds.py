"""Lower bounds on the EMD that are valid for every metric, at about a hundredth of its cost.

Particles are mapped into a disc of radius r, in units of R, by a map that shortens every distance.
The dummy particle is mapped to its centre. Along any direction, the cost W of moving one event onto
the other is the area between their cumulative weights, and binning that area can only lower it. The
largest W bounds the cost in the disc, and so does sin(π / 2K) · ΣW over K evenly spaced directions.

With M the larger total, and ΔE the difference of the totals:

    β ≥ 1, by Jensen's inequality:     EMD ≥ M (W / M)^β + (1 − r^β) |ΔE|
    β < 1, as no distance exceeds 2r:  EMD ≥ W (2r)^(β − 1) + (1 − r^β) |ΔE|

The last term is the excess of the dummy's cost, 1, over its distance in the disc. It needs r ≤ 1,
unless the events are normalised.
"""

import numba
import numpy as np

from jetray.geometry.metric import PERIODIC
from jetray.geometry.packing import PackedEvents
from jetray.geometry.solver.simd import LANES, absolute, load, reduce_add, reduce_max, splat, widen
from jetray.ragged import Array

_DIRECTION_COUNT = LANES
_BIN_COUNT = 32
_MAX_FIT_PARTICLES = 50_000
_MAX_COORDINATE = 1e8  # in units of R. Clipping shortens distances, and keeps every bound finite
_AREA_TOLERANCE = 1e-6  # areas are stored in float32


class LowerBounds:
    """Bounds from any event to a fixed set. Fitting the map to that set affects only tightness."""

    def __init__(self, events: PackedEvents) -> None:
        self.metric = events.metric
        self.totals = events.totals
        particles = events.particles[:: 1 + len(events.particles) // _MAX_FIT_PARTICLES]
        if not len(particles):
            particles = np.ones((1, 4))
        points = self._embed_particles(particles)
        weights = particles[:, 0] / particles[:, 0].max()
        self.origin = np.average(points, axis=0, weights=weights)
        covariance = (points - self.origin).T @ ((points - self.origin) * weights[:, None])
        self.plane = np.linalg.eigh(covariance).eigenvectors[:, 1:]
        radii = np.hypot(*((points - self.origin) @ self.plane).T)

        def compute_quantile(level: Array | float) -> Array:
            return np.quantile(radii, level, weights=weights, method="inverted_cdf")

        radius = radii.max() if self.metric.norm else min(1, float(compute_quantile(0.9)))
        self.radius = max(1e-9, radius)
        # The bin edges are the mean of the weighted quantiles and a fixed grid.
        levels = np.linspace(0, 1, _BIN_COUNT // 2 + 1)
        quantiles = np.minimum(compute_quantile(levels) * (levels > 0), self.radius)
        positive_edges = (quantiles + self.radius * levels**2) / 2
        positive_edges[-1] = self.radius
        self.edges = np.concatenate([-positive_edges[:0:-1], positive_edges]) / self.radius
        self.areas = self.compute_areas(events)

    def compute_areas(self, events: PackedEvents) -> Array:
        """Return the (events, bins, directions) areas, in units of each event's total and of r."""
        areas = np.zeros((len(events), _BIN_COUNT, _DIRECTION_COUNT), np.float32)
        points = (self._embed_particles(events.particles) - self.origin) @ self.plane
        points /= np.maximum(np.hypot(*points.T), self.radius)[:, None]
        fractions = events.particles[:, 0] / events.totals.repeat(np.diff(events.offsets))
        _fill_areas(areas, points, fractions, events.offsets, self.edges)
        return areas

    def compute_bounds(self, areas: Array, total: float) -> Array:
        """Return the bounds from one event, of these `areas` and `total`, to each of the set."""
        beta, r = self.metric.beta, self.radius
        max_totals = np.maximum(self.totals, total)
        scale = np.where(max_totals > 0, max_totals, 1)
        sliced = _compute_sliced_distances(areas, total / scale, self.areas, self.totals / scale)
        distances = r * np.maximum(sliced - _AREA_TOLERANCE, 0)
        costs = distances**beta if beta >= 1 else distances * (2 * r) ** (beta - 1)
        dummy_costs = 0 if self.metric.norm else (1 - r**beta) * abs(self.totals - total)
        return max_totals * (costs * (1 - 1e-9) - 1e-9) + dummy_costs  # less the solver's error

    def _embed_particles(self, particles: Array) -> Array:
        """Return Euclidean points. On the φ circle or the sphere, chords are shorter than arcs."""
        _, x, y, z = particles.T
        if self.metric.space == PERIODIC:
            y, z = np.sin(y), np.cos(y)
        limit = _MAX_COORDINATE * float(self.metric.R)
        return np.stack([x, y, z], axis=1).clip(-limit, limit) / self.metric.R


@numba.njit(cache=True, nogil=True)
def _fill_areas(
    areas: Array, points: Array, fractions: Array, offsets: Array, edges: Array
) -> None:
    """Sum each particle's weight times the overlap of each bin with its segment to the centre."""
    for k in range(_DIRECTION_COUNT):
        cos, sin = np.cos(np.pi * k / _DIRECTION_COUNT), np.sin(np.pi * k / _DIRECTION_COUNT)
        sums = np.empty(_BIN_COUNT)
        for event in range(len(areas)):
            sums[:] = 0
            for i in range(offsets[event], offsets[event + 1]):
                x = points[i, 0] * cos + points[i, 1] * sin
                for b in range(_BIN_COUNT):
                    sums[b] += fractions[i] * max(
                        min(max(x, 0), edges[b + 1]) - max(min(x, 0), edges[b]), 0
                    )
            for b in range(_BIN_COUNT):
                areas[event, b, k] = sums[b]


@numba.njit(cache=True, nogil=True)
def _compute_sliced_distances(
    areas: Array, scales: Array, other_areas: Array, other_scales: Array
) -> Array:
    """Return W from `areas` to each of `other_areas`, with both scaled to the larger total."""
    distances = np.empty(len(other_areas))
    for j in range(len(other_areas)):
        scale, other_scale = splat(scales[j]), splat(other_scales[j])
        sums = splat(0.0)
        for offset in range(0, _BIN_COUNT * _DIRECTION_COUNT, _DIRECTION_COUNT):
            other = widen(load(other_areas, j * _BIN_COUNT * _DIRECTION_COUNT + offset))
            sums = sums + absolute(widen(load(areas, offset)) * scale - other * other_scale)
        distances[j] = max(
            reduce_max(sums), reduce_add(sums) * np.sin(np.pi / (2 * _DIRECTION_COUNT))
        )
    return distances
