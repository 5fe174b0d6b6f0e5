"""The closest back-to-back pair, by branch and bound over its axis.

Thrust maximises Σ |p · n| and spherocity minimises Σ |p × n|. Both sums are convex and homogeneous
in n, so one evaluation bounds them over a cell of directions. Cells are squares on three faces of
a cube. Each cell that could contain a better axis is split in four, until no such cell remains.
In the transverse plane, one angular sweep over the particles is sufficient.
"""

import math
from typing import NamedTuple

import numba
import numpy as np

from jetray.geometry.parallel import map_event_ranges
from jetray.geometry.solver.simd import compile_inline, compile_kernel
from jetray.jets import Jets
from jetray.observables._arrays import divide_where_positive
from jetray.observables._kernels.angles import Point
from jetray.ragged import Array, sort_rows, sum_rows

# Relative to Σ |p|.
_THRUST_TOLERANCE = 1e-14
_SPHEROCITY_TOLERANCE = 1e-11
_FASTMATH_FLAGS = {"reassoc", "contract", "nsz"}  # allow LLVM to vectorise sums


class BackToBackPairs(NamedTuple):
    momenta: Array  # (3, particles)
    offsets: Array  # of each event in `momenta`
    fractions: Array  # each event's optimal sum, divided by Σ |p|
    axes: Array  # (events, 3)

    def to_particles(self) -> tuple[Array, Array]:
        """Return two rows for each event, and their offsets.

        A row is the summed |p| of one hemisphere, and its direction.
        """
        magnitudes = np.linalg.norm(self.momenta, axis=0)
        particle_axes = self.axes.T.repeat(np.diff(self.offsets), axis=1)
        is_forward = (self.momenta * particle_axes).sum(axis=0) > 0
        hemispheres = [
            np.column_stack([sum_rows(magnitudes * mask, self.offsets), sign * self.axes])
            for mask, sign in ((is_forward, 1), (~is_forward, -1))
        ]
        return np.stack(hemispheres, axis=1).reshape(-1, 4), 2 * np.arange(len(self.offsets))


def find_closest_pairs(
    events: Jets, *, is_thrust: bool, transverse: bool, threads: int | None
) -> BackToBackPairs:
    """Find each event's thrust axis if `is_thrust`, and otherwise its spherocity axis."""
    offsets = np.array(events.offsets, np.int64)
    momenta = np.array(events.p4[:3], np.float64, order="C")
    if transverse:
        momenta[2] = 0
    px, py, pz = momenta
    totals = sum_rows(np.sqrt((momenta * momenta).sum(axis=0)), offsets)
    optima = np.zeros(len(totals))
    axes = np.zeros((len(totals), 3))

    def search_range(first_event: int, stop_event: int) -> None:
        _search_cells(optima, axes, px, py, pz, offsets, totals, first_event, stop_event, is_thrust)

    if transverse:
        _sweep_angles(optima, axes, _sort_folded_momenta(px, py, offsets), offsets, is_thrust)
    else:
        map_event_ranges(search_range, offsets, threads)
    fractions = np.minimum(divide_where_positive(optima, totals, np.nan), 1)
    return BackToBackPairs(momenta, offsets, fractions, axes)


def _sort_folded_momenta(px: Array, py: Array, offsets: Array) -> Array:
    """Return (2, particles) momenta, negated where py < 0 and sorted by angle from the x axis."""
    folded = np.stack([px, py]) * np.where((py < 0) | ((py == 0) & (px < 0)), -1, 1)
    return sort_rows(folded, 1 + divide_where_positive(folded[0], abs(px) + abs(py)), offsets)


@compile_kernel
def _sweep_angles(
    optima: Array, axes: Array, folded: Array, offsets: Array, is_thrust: bool
) -> None:
    """Fill in `optima` and `axes` by rotating a line through the transverse plane.

    Σ ±p changes only where the line crosses a particle. The spherocity axis is along a particle.
    """
    for event in range(len(optima)):
        x, y = 0.0, 0.0
        best_score = np.inf
        for i in range(offsets[event], offsets[event + 1]):
            x, y = x + folded[0, i], y + folded[1, i]
        for i in range(offsets[event], offsets[event + 1]):
            px, py = folded[0, i], folded[1, i]
            x, y = x - 2 * px, y - 2 * py
            u, v = (x, y) if is_thrust else (px, py)
            length = math.sqrt(u * u + v * v)
            score = -length if is_thrust else abs(x * v - y * u) / length
            if length > 0 and score < best_score:
                best_score = score
                optima[event] = abs(score)
                axes[event, 0], axes[event, 1] = u / length, v / length


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _search_cells(
    optima: Array,
    axes: Array,
    px: Array,
    py: Array,
    pz: Array,
    offsets: Array,
    totals: Array,
    first_event: int,
    stop_event: int,
    is_thrust: bool,
) -> None:
    """Fill in `optima` and `axes` by branch and bound. It minimises, so thrust is negated."""
    for event in range(first_event, stop_event):
        start, stop = offsets[event], offsets[event + 1]
        momenta = px[start:stop], py[start:stop], pz[start:stop]
        tolerance = totals[event] * (_THRUST_TOLERANCE if is_thrust else _SPHEROCITY_TOLERANCE)
        best_score, best_axis = (np.inf if tolerance else 0.0), (0.0, 0.0, 0.0)
        # Each row of `cells` is a face, the centre (u, v) and a lower bound.
        cells, cell_count, half_width = np.empty((3, 4)), 3, 1.0
        for face in range(3):
            cells[face, 0], cells[face, 1], cells[face, 2], cells[face, 3] = face, 0, 0, -np.inf
        while cell_count and tolerance:
            parents = cells[:cell_count]
            cells, half_width = np.empty((4 * cell_count, 4)), half_width / 2
            cell_count = 0
            for parent in range(len(parents)):
                for corner in range(4 if parents[parent, 3] < best_score - tolerance else 0):
                    u = parents[parent, 1] + (half_width if corner & 1 else -half_width)
                    v = parents[parent, 2] + (half_width if corner & 2 else -half_width)
                    axis, sine = _compute_bounding_cone(parents[parent, 0], u, v, half_width)
                    if is_thrust:
                        score, axis, bound = _evaluate_thrust(momenta, axis, sine)
                    else:
                        score, bound = _evaluate_spherocity(momenta, axis, sine)
                    if score < best_score:
                        best_score, best_axis = score, axis
                    if bound < best_score - tolerance:
                        cells[cell_count, 0], cells[cell_count, 1] = parents[parent, 0], u
                        cells[cell_count, 2], cells[cell_count, 3] = v, bound
                        cell_count += 1
        optima[event] = abs(best_score)
        axes[event, 0], axes[event, 1], axes[event, 2] = best_axis


@compile_inline
def _compute_bounding_cone(
    face: float, u: float, v: float, half_width: float
) -> tuple[Point, float]:
    """Return the axis of a cone that contains the cell, and the sine of its half-angle."""
    w = 1 / math.sqrt(1 + u * u + v * v)
    u, v = u * w, v * w
    axis = (w, u, v) if face == 0 else (u, w, v) if face == 1 else (u, v, w)
    return axis, 2**0.5 * half_width * w


@numba.njit(fastmath=_FASTMATH_FLAGS, error_model="numpy")
def _evaluate_thrust(
    momenta: tuple[Array, Array, Array], axis: Point, sine: float
) -> tuple[float, Point, float]:
    """Return the score and the best axis for the hemispheres about `axis`, and the cell's bound.

    An optimal axis is parallel to its Σ ±p, so the sum falls no faster than a cosine from there.
    """
    px, py, pz = momenta
    # `ambiguous_count` counts the particles whose hemisphere varies within the cell.
    x, y, z, ambiguous_count = 0.0, 0.0, 0.0, 0.0
    for i in range(len(px)):
        parallel = px[i] * axis[0] + py[i] * axis[1] + pz[i] * axis[2]
        sign = math.copysign(1.0, parallel)
        x, y, z = x + sign * px[i], y + sign * py[i], z + sign * pz[i]
        squared = px[i] * px[i] + py[i] * py[i] + pz[i] * pz[i]
        ambiguous_count += 1.0 if parallel * parallel < squared * (sine * sine) else 0.0
    length = math.sqrt(x * x + y * y + z * z)
    max_sum = (x * axis[0] + y * axis[1] + z * axis[2]) / math.sqrt(1 - sine * sine)
    return -length, (x / length, y / length, z / length), -max_sum if ambiguous_count else -length


@numba.njit(fastmath=_FASTMATH_FLAGS, error_model="numpy")
def _evaluate_spherocity(
    momenta: tuple[Array, Array, Array], axis: Point, sine: float
) -> tuple[float, float]:
    """Return the score at `axis`, and the minimum of its tangent plane within the cell."""
    px, py, pz = momenta
    score = 0.0
    x, y, z = 0.0, 0.0, 0.0
    for i in range(len(px)):
        parallel = px[i] * axis[0] + py[i] * axis[1] + pz[i] * axis[2]
        a = px[i] - parallel * axis[0]
        b = py[i] - parallel * axis[1]
        c = pz[i] - parallel * axis[2]
        perpendicular = math.sqrt(a * a + b * b + c * c)
        cotangent = parallel / perpendicular if perpendicular > 0 else 0.0
        score = score + perpendicular
        x, y, z = x + cotangent * a, y + cotangent * b, z + cotangent * c
    return score, score * math.sqrt(1 - sine * sine) - sine * math.sqrt(x * x + y * y + z * z)
