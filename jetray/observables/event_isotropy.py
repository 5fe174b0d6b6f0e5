"""Event isotropy: the distance to a uniform event."""

import math
from typing import Any, Literal, TypedDict, Unpack, overload

import numpy as np

from jetray.errors import JetrayError
from jetray.geometry.metric import Metric
from jetray.geometry.packing import PackedEvents
from jetray.geometry.pairwise import EventPairs
from jetray.geometry.parallel import resolve_thread_count, run_in_threads
from jetray.geometry.solver.transport import solve_event_transport
from jetray.geometry.solver.workspace import MAX_NODES
from jetray.geometry.validation import validate_choice, validate_count, validate_positive
from jetray.jets import Jets
from jetray.observables._arrays import select_rows
from jetray.observables._inputs import EventBatch
from jetray.observables.uniform_events import (
    build_cylinder_points,
    build_healpix_points,
    build_ring_angles,
    count_rapidity_slices,
)
from jetray.ragged import Array, sum_rows

_DEFAULT_RESOLUTIONS = {"sphere": 4, "cylinder": 16, "ring": 64}
_DEFAULT_CYLINDER_Y_MAX = 2.5
_MAX_POINTS = 10**6


class _IsotropyOptions(TypedDict, total=False):
    resolution: int | None
    y_max: float | None
    coords: str
    threads: int | None


@overload
def isotropy(
    events: Any,
    geometry: str = ...,
    *,
    return_closest: Literal[False] = False,
    **options: Unpack[_IsotropyOptions],
) -> Array: ...
@overload
def isotropy(
    events: Any,
    geometry: str = ...,
    *,
    return_closest: Literal[True],
    **options: Unpack[_IsotropyOptions],
) -> tuple[Array, Jets]: ...
def isotropy(
    events: Any,
    geometry: str = "sphere",
    *,
    resolution: int | None = None,
    y_max: float | None = None,
    coords: str = "hadronic",
    return_closest: bool = False,
    threads: int | None = None,
) -> Array | tuple[Array, Jets]:
    """Compute event isotropy: the exact EMD to a uniform event (arXiv:2004.06125).

        sphere      weight E     cost 2 (1 − cos θ)
        cylinder    weight pT    cost 12 (Δy² + Δφ²) / (π² + 16 y_max²)
        ring        weight pT    cost π (1 − cos Δφ) / (π − 2)

    Both events are normalised. A uniform event gives 0, and a balanced one at most about 1.

    Args:
        events: Any input that `emds` accepts.
        geometry: "sphere", "cylinder" or "ring".
        resolution: On the sphere, HEALPix's nside, for 12 nside² points (default 4). Otherwise the
            number of slices in φ: by default 16 on the cylinder, whose cells are about square, and
            64 on the ring.
        y_max: Ignore particles beyond this rapidity. The default is 2.5 on the cylinder, and no
            limit on the ring. It does not apply to the sphere.
        coords: The columns of plain arrays: "hadronic" (pT, y, φ) or "cartesian" (E, px, py, pz).
        return_closest: Also return the uniform events, each with its event's total weight.
        threads: The number of threads. By default, one for each core.

    Returns:
        The isotropy with the shape (events,), which is NaN for an event without weight. With
        `return_closest`, a tuple of the isotropy and the uniform events as `Jets`.

    Raises:
        JetrayError: If an argument or a particle is invalid, or if the uniform event or the
            transport problem is too large.

    >>> isotropy([[[50, 0, 0], [50, 0, math.pi]]], "ring").round(8).tolist()
    [0.99929623]
    """
    geometry = validate_choice("geometry", geometry, _DEFAULT_RESOLUTIONS)
    if resolution is None:
        resolution = _DEFAULT_RESOLUTIONS[geometry]
    resolution = validate_count("resolution", resolution)
    y_max = _resolve_y_max(geometry, y_max)
    if _count_uniform_points(geometry, resolution, y_max) > _MAX_POINTS:
        raise JetrayError(f"resolution={resolution} gives more than {_MAX_POINTS:,} points.")

    batch = EventBatch(events, coords)
    particles, offsets = _project_particles(batch, geometry, y_max)
    totals = sum_rows(particles[:, 0], offsets)
    points, metric = _build_uniform_points(geometry, resolution, y_max)
    uniform_rows = np.column_stack([np.full(len(points), 1 / len(points)), points])
    uniform_event = PackedEvents.from_events([uniform_rows], metric)
    values = _compute_distances(particles, offsets, totals, uniform_event, threads)
    if not return_closest:
        return values
    closest_rows = np.tile(uniform_rows, (len(totals), 1))
    closest_rows[:, 0] *= totals.repeat(len(points))
    build_jets = batch.build_cylinder_jets if geometry == "cylinder" else batch.build_sphere_jets
    return values, build_jets(closest_rows, len(points) * np.arange(len(offsets)))


def _resolve_y_max(geometry: str, y_max: float | None) -> float:
    if y_max is None:
        return _DEFAULT_CYLINDER_Y_MAX if geometry == "cylinder" else math.inf
    if geometry == "sphere":
        raise JetrayError("y_max applies to the cylinder and the ring, not to the sphere.")
    return validate_positive("y_max", y_max)


def _count_uniform_points(geometry: str, resolution: int, y_max: float) -> int:
    if geometry == "sphere":
        return 12 * resolution**2
    if geometry == "cylinder":
        return resolution * count_rapidity_slices(resolution, y_max)
    return resolution


def _project_particles(batch: EventBatch, geometry: str, y_max: float) -> tuple[Array, Array]:
    """Return rows of a weight and three coordinates in `geometry`, and each event's offset."""
    if geometry == "sphere":
        return batch.sphere_events.particles, batch.sphere_events.offsets
    events = batch.cylinder_events
    is_accepted = abs(events.particles[:, 1]) <= y_max
    particles, offsets = select_rows(events.particles, events.offsets, is_accepted)
    if geometry == "ring":
        particles = np.column_stack([particles[:, 0], _build_equatorial_vectors(particles[:, 2])])
    return particles, offsets


def _build_uniform_points(geometry: str, resolution: int, y_max: float) -> tuple[Array, Metric]:
    """Return the coordinates of the uniform event, and the metric of `geometry`."""
    if geometry == "sphere":
        return build_healpix_points(resolution), _create_chord_metric(1.0)
    if geometry == "cylinder":
        metric = Metric(math.sqrt((math.pi**2 + 16 * y_max**2) / 12), beta=2, norm=True)
        return build_cylinder_points(resolution, y_max), metric
    points = _build_equatorial_vectors(build_ring_angles(resolution))
    return points, _create_chord_metric(2 - 4 / math.pi)


def _create_chord_metric(divisor: float) -> Metric:
    """Return the metric with the cost 2 (1 − cos θ) / `divisor` between unit vectors."""
    return Metric(math.sqrt(divisor), beta=2, norm=True, periodic_phi=False, gdim=3)


def _build_equatorial_vectors(phi: Array) -> Array:
    return np.column_stack([np.cos(phi), np.sin(phi), np.zeros(len(phi))])


def _compute_distances(
    particles: Array,
    offsets: Array,
    totals: Array,
    uniform_event: PackedEvents,
    threads: int | None,
) -> Array:
    """Return each normalised event's EMD to `uniform_event`, or NaN if its total is 0."""
    metric = uniform_event.metric
    particle_counts = np.diff(offsets)
    has_weight = totals > 0
    normalised = particles.copy()
    normalised[:, 0] /= totals.repeat(particle_counts)
    events = PackedEvents(
        metric, normalised, offsets, has_weight.astype(np.float64), np.arange(len(normalised))
    )
    is_large = particle_counts + len(uniform_event.particles) > MAX_NODES
    distances = np.full(len(totals), np.nan)

    small_indices = np.flatnonzero(~is_large & has_weight)
    small_pairs = EventPairs(events[small_indices], uniform_event)
    distances[small_indices] = small_pairs.compute_matrix(threads)[:, 0]

    def solve_large_event(index: int) -> None:
        event = events.get_event(index)[::-1].copy()  # POT is faster with the hardest rows first
        try:
            distances[index] = solve_event_transport(event, uniform_event.particles, metric)[0]
        except JetrayError as error:
            raise JetrayError(f"Event {index} and the uniform event: {error}.") from None

    large_indices = np.flatnonzero(is_large & has_weight).tolist()
    run_in_threads(solve_large_event, large_indices, resolve_thread_count(threads))
    return distances
