"""Pileup subtraction by optimal transport."""

import math
from dataclasses import replace
from typing import Any, Literal, TypedDict, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from jetray.errors import JetrayError
from jetray.geometry.inputs import convert_to_float_array
from jetray.geometry.packing import PackedEvents
from jetray.geometry.parallel import resolve_thread_count, run_in_threads
from jetray.geometry.validation import validate_positive
from jetray.jets import Jets, build_massless_p4, wrap_phi
from jetray.observables._arrays import select_rows
from jetray.observables._inputs import EventBatch
from jetray.observables._kernels.ghosts import compute_remaining_weights
from jetray.observables.uniform_events import build_cylinder_points, count_rapidity_slices
from jetray.ragged import Array, compute_offsets

_MAX_DEFAULT_Y_MAX = 4.0  # the density of pileup falls beyond this rapidity
_PATCH_PHI_SLICE_COUNT = 11  # gives patches of about 0.57 × 0.57
_MAX_GHOSTS = 10**7


class _SubtractionOptions(TypedDict, total=False):
    y_max: float | None
    beta: float
    R: float
    ghost_area: float
    threads: int | None


def pileup_density(events: Any, *, y_max: float | None = None) -> Array:
    """Estimate ρ, the pT of pileup per unit of rapidity and φ (arXiv:0707.1378).

        ρ = the median of Σ pT / area, over patches of about 0.57 × 0.57 within ±y_max

    The median is insensitive to the few patches that contain jets.

    Args:
        events: Whole events, in any form that `emds` accepts.
        y_max: The rapidity limit. By default, the largest |y| of each event, and at most 4.

    Returns:
        ρ in GeV, with the shape (events,).

    Raises:
        JetrayError: If `y_max` or a particle is invalid, or if `events` are jets.

    >>> grid = [[1, y, phi] for y, phi in build_cylinder_points(22, 2.0)]
    >>> rho = pileup_density([[*grid, [500, 0, 0]]], y_max=2)
    >>> rho.round(3).tolist(), round(len(grid) / (8 * math.pi), 3)
    ([12.255], 12.255)
    """
    batch = EventBatch(events)
    return _estimate_densities(batch, _resolve_y_limits(batch.cylinder_events, y_max))


@overload
def subtract_pileup(
    events: Any,
    rho: ArrayLike | None = None,
    *,
    return_closest: Literal[False] = False,
    **options: Unpack[_SubtractionOptions],
) -> Jets: ...
@overload
def subtract_pileup(
    events: Any,
    rho: ArrayLike | None = None,
    *,
    return_closest: Literal[True],
    **options: Unpack[_SubtractionOptions],
) -> tuple[Jets, Jets]: ...
def subtract_pileup(
    events: Any,
    rho: ArrayLike | None = None,
    *,
    y_max: float | None = None,
    beta: float = 1.0,
    R: float = 0.4,
    ghost_area: float = 0.01,
    return_closest: bool = False,
    threads: int | None = None,
) -> Jets | tuple[Jets, Jets]:
    """Subtract a uniform background from whole events (arXiv:2004.04159).

        E′ = argmin over E′ ≥ 0 of EMD(E, E′ + ρU)

    U is a grid of ghosts within ±y_max. The exact optimal transport supplies each ghost's pT from
    particles within R. Each particle's four-vector is scaled to its remaining pT, which preserves
    its rapidity and φ. Particles with no remaining pT are removed.

    Args:
        events: Any input that `emds` accepts.
        rho: In GeV per unit area: one number, or one for each event. By default, `pileup_density`.
        y_max: The rapidity limit. By default, the largest |y| of each event, and at most 4.
        beta: The angular exponent β.
        R: The maximum distance from a particle to a ghost that it supplies.
        ghost_area: The approximate area of each ghost in rapidity and φ.
        return_closest: Also return E′ + ρU.
        threads: The number of threads. By default, one for each core.

    Returns:
        E′ as `Jets`, with the added column `rho`. With `return_closest`, a tuple of E′ and E′ + ρU.

    Raises:
        JetrayError: If an argument or a particle is invalid, if `rho` is None and `events` are
            jets, or if there are too many ghosts or pairs of a particle and a ghost.

    >>> pileup = [[0.1, y, phi] for y, phi in build_cylinder_points(44, 2.0)]
    >>> subtracted = subtract_pileup([[*pileup, [100, 0.3, 1]]], y_max=2)
    >>> round(float(subtracted[0][:, 0].sum()))
    100
    """
    beta = validate_positive("beta", beta)
    R = validate_positive("R", R)
    ghost_spacing = math.sqrt(validate_positive("ghost_area", ghost_area))
    phi_slice_count = max(1, round(2 * math.pi / ghost_spacing))
    batch = EventBatch(events)
    packed = batch.cylinder_events
    y_limits = _resolve_y_limits(packed, y_max)
    if rho is None:
        densities = _estimate_densities(batch, y_limits)
    else:
        densities = _validate_rho(rho, len(packed))
    rapidity_slice_count = count_rapidity_slices(phi_slice_count, y_limits.max(initial=0))
    if phi_slice_count * rapidity_slice_count > _MAX_GHOSTS:
        raise JetrayError(f"ghost_area={ghost_area} gives more than {_MAX_GHOSTS:,} ghosts.")
    fractions = np.ones(len(packed.particles))  # of each particle's pT that remains

    def subtract_from_event(index: int) -> None:
        particles = packed.get_event(index)
        ghosts = _build_ghosts(phi_slice_count, y_limits[index], densities[index])
        try:
            remaining = compute_remaining_weights(particles, ghosts, beta, R)
        except JetrayError as error:
            raise JetrayError(f"Event {index}: {error}.") from None
        fractions[packed.offsets[index] : packed.offsets[index + 1]] = remaining / particles[:, 0]

    run_in_threads(subtract_from_event, range(len(packed)), resolve_thread_count(threads))
    scaled_p4 = batch.gather_cylinder_p4() * fractions
    p4_rows, offsets = select_rows(scaled_p4.T, packed.offsets, fractions > 0)
    subtracted = batch.replace_particles(np.ascontiguousarray(p4_rows.T), offsets)
    subtracted = replace(subtracted, columns={**subtracted.columns, "rho": densities})
    if not return_closest:
        return subtracted
    p4, offsets = _append_ghosts(subtracted, phi_slice_count, y_limits, densities)
    return subtracted, replace(batch.replace_particles(p4, offsets), columns=subtracted.columns)


def _resolve_y_limits(events: PackedEvents, y_max: float | None) -> Array:
    """Return the rapidity limit of each event."""
    if y_max is not None:
        return np.full(len(events), validate_positive("y_max", y_max))
    max_rapidities = [abs(events.get_event(i)[:, 1]).max(initial=0) for i in range(len(events))]
    return np.minimum(max_rapidities, _MAX_DEFAULT_Y_MAX)


def _estimate_densities(batch: EventBatch, y_limits: Array) -> Array:
    if batch.jets.counts.max(initial=0) > 1 and not batch.jets.are_events:
        raise JetrayError(
            "Estimating rho needs whole events, but the pT of most inputs is unbalanced, as in "
            "jets. Subtract pileup before clustering."
        )
    densities = np.zeros(len(y_limits))
    for i in np.flatnonzero(y_limits).tolist():
        pt, y, phi, _ = batch.cylinder_events.get_event(i).T
        y_max = y_limits[i]
        bin_counts = count_rapidity_slices(_PATCH_PHI_SLICE_COUNT, y_max), _PATCH_PHI_SLICE_COUNT
        ranges = (-y_max, y_max), (0, 2 * math.pi)
        patch_pt = np.histogram2d(y, phi % (2 * math.pi), bin_counts, ranges, weights=pt)[0]
        densities[i] = np.median(patch_pt) * patch_pt.size / (4 * math.pi * y_max)
    return densities


def _validate_rho(rho: ArrayLike, event_count: int) -> Array:
    """Return `rho` with the shape (event_count,)."""
    densities = convert_to_float_array(rho, "rho")
    if densities.shape not in ((), (event_count,)):
        raise JetrayError(
            f"rho has the shape {densities.shape}, but there are {event_count} events."
        )
    if not ((densities >= 0) & (densities < np.inf)).all():
        raise JetrayError("rho must be finite and not negative.")
    return np.full(event_count, densities)


def _build_ghosts(phi_slice_count: int, y_max: float, density: float) -> Array:
    """Return rows of pT, rapidity, φ and 0, in order of ascending rapidity."""
    if density * y_max == 0:
        return np.empty((0, 4))
    y, phi = build_cylinder_points(phi_slice_count, y_max).T
    pt = np.full(len(y), density * 4 * math.pi * y_max / len(y))
    return np.column_stack([pt, y, wrap_phi(phi), np.zeros(len(y))])


def _append_ghosts(
    events: Jets, phi_slice_count: int, y_limits: Array, densities: Array
) -> tuple[Array, Array]:
    """Return the four-vectors of each event followed by those of its ghosts, and the offsets."""
    event_p4s = []
    for i, (y_max, density) in enumerate(zip(y_limits, densities, strict=True)):
        ghost_p4 = build_massless_p4(*_build_ghosts(phi_slice_count, y_max, density).T[:3])
        event_p4s.append(np.hstack([events[i : i + 1].p4, ghost_p4]))
    counts = np.array([p4.shape[1] for p4 in event_p4s], np.int64)
    return np.hstack([np.empty((4, 0)), *event_p4s]), compute_offsets(counts)
