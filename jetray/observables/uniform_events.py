"""Uniform grids of points on the sphere, the cylinder and the ring."""

import math

import numpy as np

from jetray.ragged import Array


def build_healpix_points(nside: int) -> Array:
    """Return HEALPix's pixel centres in ring order (arXiv:astro-ph/0409513).

    They are unit vectors, with the shape (12 nside², 3).
    """
    rings = []
    for ring in range(1, 4 * nside):
        polar_index = min(ring, 4 * nside - ring)  # counted from the nearer pole
        if polar_index < nside:
            z = 1 - polar_index**2 / (3 * nside**2)
            shift = 0.5
        else:
            z = (4 - 2 * polar_index / nside) / 3
            shift = 0.5 * ((ring - nside + 1) % 2)
        pixel_count = 4 * min(polar_index, nside)
        phi = (np.arange(pixel_count) + shift) * (2 * math.pi / pixel_count)
        radius = math.sqrt(1 - z * z)
        heights = np.full(pixel_count, math.copysign(z, 2 * nside - ring))
        rings.append(np.column_stack([radius * np.cos(phi), radius * np.sin(phi), heights]))
    return np.concatenate(rings)


def build_ring_angles(slice_count: int) -> Array:
    """Return φ at the centres of `slice_count` equal slices from 0 to 2π."""
    return (np.arange(slice_count) + 0.5) * (2 * math.pi / slice_count)


def count_rapidity_slices(phi_slice_count: int, y_max: float) -> int:
    """Return the number of slices within ±`y_max` that makes the cells closest to square."""
    return max(1, round(phi_slice_count * y_max / math.pi))


def build_cylinder_points(phi_slice_count: int, y_max: float) -> Array:
    """Return (cells, 2) rapidity and φ at the centres of equal cells, by ascending rapidity."""
    y_slice_count = count_rapidity_slices(phi_slice_count, y_max)
    y = ((np.arange(y_slice_count) + 0.5) * (2 / y_slice_count) - 1) * y_max
    phi = build_ring_angles(phi_slice_count)
    return np.column_stack([y.repeat(phi_slice_count), np.tile(phi, y_slice_count)])
