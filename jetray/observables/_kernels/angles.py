"""Angles between particles, which are rows of a weight and three coordinates.

The coordinates are (y, φ, 0) on the cylinder, or a unit vector on the sphere, where θ is the chord.
"""

import math

from jetray.geometry.solver.simd import compile_inline
from jetray.ragged import Array

Point = tuple[float, float, float]
# β, the radius R beyond which particles are dropped, and whether the points are on the sphere.
GroundMetric = tuple[float, float, bool]


@compile_inline
def get_point(rows: Array, i: int) -> Point:
    return rows[i, 1], rows[i, 2], rows[i, 3]


@compile_inline
def set_row(rows: Array, i: int, weight: float, point: Point) -> None:
    rows[i, 0], rows[i, 1], rows[i, 2], rows[i, 3] = weight, point[0], point[1], point[2]


@compile_inline
def wrap_angle(angle: float) -> float:
    """Map an angle in [−3π, 3π] to [−π, π].

    Components of unit vectors differ by less than π, so this has no effect on the sphere.
    """
    return angle - math.copysign(2 * math.pi, angle) if abs(angle) > math.pi else angle


@compile_inline
def compute_squared_angle(a: Point, b: Point) -> float:
    dx, dy, dz = a[0] - b[0], abs(a[1] - b[1]), a[2] - b[2]
    dy = min(dy, 2 * math.pi - dy)
    return dx * dx + dy * dy + dz * dz


@compile_inline
def compute_angle_power(squared_angle: float, beta: float) -> float:
    """Return θ^β, given θ²."""
    if beta == 1:
        return math.sqrt(squared_angle)
    if beta == 0.5:
        return math.sqrt(math.sqrt(squared_angle))
    return squared_angle if beta == 2 else squared_angle ** (beta / 2)
