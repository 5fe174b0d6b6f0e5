"""The point that minimises Σ weight · θ^β over some particles, in the plane or on the sphere.

Nothing here is periodic: callers unwrap φ first. In the plane the cost is convex for β ≥ 1.
"""

import math

import numpy as np

from jetray.geometry.solver.simd import compile_inline, compile_kernel
from jetray.observables._kernels.angles import Point, compute_angle_power, get_point
from jetray.ragged import Array

# Relative tolerances of the cost.
FINE_TOLERANCE = 1e-13  # for a result
COARSE_TOLERANCE = 1e-6  # for comparing candidates

_COINCIDENT_SQUARED_ANGLE = 1e-20  # θ² below which the axis coincides with a particle
_MAX_CUSP_CANDIDATES = 32  # the number of hardest particles that are tried as the axis if β < 1
_MAX_NEWTON_STEPS = 400
_MAX_BACKTRACKS = 24


@compile_kernel
def find_centre(
    points: Array, start: Point, beta: float, is_spherical: bool, tolerance: float
) -> tuple[float, Point]:
    """Return the cost and the position of a local minimum that is no worse than `start`.

    `points` must be ordered hardest first.
    """
    if beta == 2:
        axis = _compute_mean(points)
        return _compute_cost(points, axis, beta, np.inf), axis
    initial_axis = _compute_mean(points) if beta < 1 else start
    cost, axis = _minimise_cost(points, initial_axis, beta, is_spherical, tolerance)
    if beta < 1:  # every particle is a local minimum
        for i in range(-1, min(len(points), _MAX_CUSP_CANDIDATES)):
            candidate = start if i < 0 else get_point(points, i)
            candidate_cost = _compute_cost(points, candidate, beta, cost)
            if candidate_cost < cost:
                cost, axis = candidate_cost, candidate
    return cost, axis


@compile_inline
def _compute_mean(points: Array) -> Point:
    """Return the weighted mean. Summing offsets from the first point makes it exact for one."""
    total = x = y = z = 0.0
    origin = get_point(points, 0)
    for i in range(len(points)):
        weight = points[i, 0]
        offset = _subtract_points(get_point(points, i), origin)
        total += weight
        x, y, z = x + weight * offset[0], y + weight * offset[1], z + weight * offset[2]
    return _add_scaled_vector(origin, 1 / total, (x, y, z))


@compile_kernel
def _compute_cost(points: Array, axis: Point, beta: float, limit: float) -> float:
    """Return Σ weight · θ^β, or the first partial sum that exceeds `limit`."""
    cost = 0.0
    for i in range(len(points)):
        offset = _subtract_points(get_point(points, i), axis)
        cost += points[i, 0] * compute_angle_power(_compute_dot(offset, offset), beta)
        if cost > limit:
            break
    return cost


@compile_inline
def _minimise_cost(
    points: Array, axis: Point, beta: float, is_spherical: bool, tolerance: float
) -> tuple[float, Point]:
    """Run Newton's method with backtracking from `axis`, and return the cost and the final axis.

    It does not converge to the cusp at a particle, so a nearby particle is evaluated directly.
    """
    cost = np.inf
    trial = axis
    backtrack_count = 0
    direction, length = (0.0, 0.0, 0.0), 0.0
    for _ in range(_MAX_NEWTON_STEPS):
        step = _compute_newton_step(points, trial, beta, is_spherical)
        trial_cost = step[0]
        if trial_cost < cost:
            axis = trial
            backtrack_count = 0
            cost, direction, length, gain, cusp = step
            if not gain > tolerance * cost:
                break
            if cusp >= 0 and _compute_cost(points, get_point(points, cusp), beta, cost) < cost:
                trial = get_point(points, cusp)
                continue
        elif cost == np.inf or backtrack_count == _MAX_BACKTRACKS:
            break
        else:
            length = 0.3 * length
            backtrack_count = backtrack_count + 1
        trial = _add_scaled_vector(axis, length, direction)
        trial = _normalise_vector(trial) if is_spherical else trial
    return cost, axis


@compile_inline
def _compute_newton_step(
    points: Array, axis: Point, beta: float, is_spherical: bool
) -> tuple[float, Point, float, float, int]:
    """Return (cost, direction, length, gain, cusp) at `axis`.

    `gain` is the step's first-order decrease of the cost. `cusp` is the index of a particle to try
    as the axis, or −1.
    """
    basis_u, basis_v = (
        _compute_tangent_basis(axis) if is_spherical else ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0))
    )
    # `descent` is the negative gradient and (uu, uv, vv) is the Hessian, both divided by β.
    cost = descent_u = descent_v = uu = uv = vv = 0.0
    coincident_weight, max_squared, min_squared, cusp = 0.0, 0.0, np.inf, -1
    for i in range(len(points)):
        offset = _subtract_points(get_point(points, i), axis)
        squared = _compute_dot(offset, offset)
        particle_cost = points[i, 0] * compute_angle_power(squared, beta)
        cost += particle_cost
        if squared < _COINCIDENT_SQUARED_ANGLE:
            coincident_weight += points[i, 0]
            continue
        cusp = i if squared < min_squared else cusp
        min_squared, max_squared = min(min_squared, squared), max(max_squared, squared)
        inverse = 1 / squared
        u, v = (
            (_compute_dot(offset, basis_u), _compute_dot(offset, basis_v))
            if is_spherical
            else offset[:2]
        )
        isotropic = coefficient = particle_cost * inverse
        if is_spherical:
            isotropic *= 1 - squared / 2
        radial = coefficient * (beta - 2) * inverse
        descent_u, descent_v = descent_u + coefficient * u, descent_v + coefficient * v
        uu = uu + isotropic + radial * u * u
        uv = uv + radial * u * v
        vv = vv + isotropic + radial * v * v

    determinant = uu * vv - uv * uv
    is_smooth = (coincident_weight == 0 or beta > 2) and uu > 0 and determinant > 1e-12 * uu * vv
    u, v = (
        (vv * descent_u - uv * descent_v, uu * descent_v - uv * descent_u)
        if is_smooth
        else (descent_u, descent_v)
    )
    norm = math.sqrt(u * u + v * v)
    norm = norm if 1e-150 < norm < np.inf else math.hypot(u, v)  # hypot is safer, but slow
    u, v = u / norm, v / norm
    slope = descent_u * u + descent_v * v - (coincident_weight if beta == 1 else 0.0)
    if not slope > 0 or (beta < 1 and coincident_weight > 0):
        return cost, axis, 0.0, 0.0, -1
    curvature = uu * u * u + 2 * uv * u * v + vv * v * v
    length = min(math.sqrt(max_squared), slope / curvature if curvature > 0 else np.inf)
    if beta > 2 or 4 * length * length < min_squared or (beta < 1 and is_smooth):
        cusp = -1
    direction = _add_scaled_vector(_add_scaled_vector((0.0, 0.0, 0.0), u, basis_u), v, basis_v)
    return cost, direction, length, beta * slope * length, cusp


@compile_inline
def _compute_tangent_basis(axis: Point) -> tuple[Point, Point]:
    x, y, z = axis
    a, b, c = _normalise_vector((-y, x, 0.0) if abs(z) < 0.7 else (0.0, -z, y))
    return (a, b, c), (y * c - z * b, z * a - x * c, x * b - y * a)


@compile_inline
def _subtract_points(a: Point, b: Point) -> Point:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@compile_inline
def _compute_dot(a: Point, b: Point) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@compile_inline
def _add_scaled_vector(start: Point, scale: float, vector: Point) -> Point:
    return start[0] + scale * vector[0], start[1] + scale * vector[1], start[2] + scale * vector[2]


@compile_inline
def _normalise_vector(vector: Point) -> Point:
    return _add_scaled_vector((0.0, 0.0, 0.0), 1 / math.sqrt(_compute_dot(vector, vector)), vector)
