"""Thrust, spherocity, broadening and mass: distances to events of one or two particles."""

import math
from typing import Any, Literal, TypedDict, Unpack, overload

import numpy as np

from jetray.jets import Jets
from jetray.observables._arrays import divide_where_positive
from jetray.observables._inputs import EventBatch, sum_four_vectors
from jetray.observables._kernels.assignment import normalise_costs
from jetray.observables._kernels.axes import find_closest_axes
from jetray.observables._kernels.back_to_back import find_closest_pairs
from jetray.ragged import Array


class _ShapeOptions(TypedDict, total=False):
    coords: str
    threads: int | None


class _PairOptions(_ShapeOptions, total=False):
    transverse: bool


@overload
def thrust(
    events: Any, *, return_closest: Literal[False] = False, **options: Unpack[_PairOptions]
) -> Array: ...
@overload
def thrust(
    events: Any, *, return_closest: Literal[True], **options: Unpack[_PairOptions]
) -> tuple[Array, Jets]: ...
def thrust(
    events: Any,
    *,
    transverse: bool = False,
    coords: str = "hadronic",
    return_closest: bool = False,
    threads: int | None = None,
) -> Array | tuple[Array, Jets]:
    """Compute thrust, exactly at any multiplicity (Farhi, PRL 39, 1587; arXiv:2004.04159).

        T = max over n of Σ |p · n| / Σ |p|

    The EMD to the closest back-to-back pair, with weights |p| and the cost 2 (1 − cos θ), is
    2 (1 − T) Σ |p|.

    Args:
        events: Any input that `emds` accepts.
        transverse: Use only px and py, as at a hadron collider.
        coords: The columns of plain arrays: "hadronic" (pT, y, φ) or "cartesian" (E, px, py, pz).
        return_closest: Also return the closest pairs, which lie along the thrust axes.
        threads: The number of threads. By default, one for each core.

    Returns:
        T with the shape (events,), which is NaN for an event without momentum. With
        `return_closest`, a tuple of T and the pairs as `Jets`.

    Raises:
        JetrayError: If an argument or a particle is invalid.

    >>> three_jets = [[1, 0, 0], [1, 0, 2.0943951], [1, 0, -2.0943951]]
    >>> thrust([three_jets]).round(6).tolist()
    [0.666667]
    """
    batch = EventBatch(events, coords)
    pairs = find_closest_pairs(batch.jets, is_thrust=True, transverse=transverse, threads=threads)
    if not return_closest:
        return pairs.fractions
    return pairs.fractions, batch.build_sphere_jets(*pairs.to_particles())


@overload
def spherocity(
    events: Any, *, return_closest: Literal[False] = False, **options: Unpack[_PairOptions]
) -> Array: ...
@overload
def spherocity(
    events: Any, *, return_closest: Literal[True], **options: Unpack[_PairOptions]
) -> tuple[Array, Jets]: ...
def spherocity(
    events: Any,
    *,
    transverse: bool = False,
    coords: str = "hadronic",
    return_closest: bool = False,
    threads: int | None = None,
) -> Array | tuple[Array, Jets]:
    """Compute spherocity, exactly at any multiplicity (Georgi and Machacek, PRL 39, 1237).

        S = (4 / π)² (min over n of Σ |p × n| / Σ |p|)²

    The minimum is the EMD to the closest back-to-back pair, with weights |p| and the cost sin θ.
    S is 0 for a pencil-like event and 1 for a uniform one.

    Args:
        events: Any input that `emds` accepts.
        transverse: Use only px and py, and the factor π / 2 instead of 4 / π.
        coords: The columns of plain arrays: "hadronic" (pT, y, φ) or "cartesian" (E, px, py, pz).
        return_closest: Also return the closest pairs, which lie along the spherocity axes.
        threads: The number of threads. By default, one for each core.

    Returns:
        S with the shape (events,), which is NaN for an event without momentum. With
        `return_closest`, a tuple of S and the pairs as `Jets`.

    Raises:
        JetrayError: If an argument or a particle is invalid.

    >>> cross = [[1, 0, 0], [1, 0, math.pi / 2], [1, 0, math.pi], [1, 0, -math.pi / 2]]
    >>> spherocity([cross]).round(6).tolist(), round((2 / math.pi) ** 2, 6)
    ([0.405285], 0.405285)
    """
    batch = EventBatch(events, coords)
    pairs = find_closest_pairs(batch.jets, is_thrust=False, transverse=transverse, threads=threads)
    values = (pairs.fractions * (math.pi / 2 if transverse else 4 / math.pi)) ** 2
    if not return_closest:
        return values
    return values, batch.build_sphere_jets(*pairs.to_particles())


@overload
def broadening(
    events: Any, *, return_closest: Literal[False] = False, **options: Unpack[_ShapeOptions]
) -> Array: ...
@overload
def broadening(
    events: Any, *, return_closest: Literal[True], **options: Unpack[_ShapeOptions]
) -> tuple[Array, Jets]: ...
def broadening(
    events: Any,
    *,
    coords: str = "hadronic",
    return_closest: bool = False,
    threads: int | None = None,
) -> Array | tuple[Array, Jets]:
    """Compute recoil-free broadening (arXiv:1401.2158, arXiv:2004.04159).

        b = min over two axes of Σ E min(θ₁, θ₂) / Σ E,    θ² = 2 (1 − cos)

    This is the normalised EMD to the closest event of any two particles. It is not the broadening
    about the thrust axis.

    Args:
        events: Any input that `emds` accepts.
        coords: The columns of plain arrays: "hadronic" (pT, y, φ) or "cartesian" (E, px, py, pz).
        return_closest: Also return the closest events of two particles.
        threads: The number of threads. By default, one for each core.

    Returns:
        b with the shape (events,), which is NaN for an empty event. With `return_closest`, a tuple
        of b and the closest events as `Jets`.

    Raises:
        JetrayError: If an argument or a particle is invalid.

    >>> event = [[5, 0, 0], [4, 0, math.pi], [1, 0, math.pi / 3]]
    >>> broadening([event]).round(9).tolist()
    [0.1]
    """
    batch = EventBatch(events, coords)
    assignment = find_closest_axes(batch.sphere_events, 2, beta=1.0, R=math.inf, threads=threads)
    values = normalise_costs(assignment.costs, beta=1.0, R=1.0, totals=batch.sphere_events.totals)
    if not return_closest:
        return values
    return values, batch.build_sphere_jets(assignment.axes, assignment.offsets)


@overload
def mass(jets: Any, *, coords: str = ..., return_closest: Literal[False] = False) -> Array: ...
@overload
def mass(jets: Any, *, coords: str = ..., return_closest: Literal[True]) -> tuple[Array, Jets]: ...
def mass(
    jets: Any, *, coords: str = "hadronic", return_closest: bool = False
) -> Array | tuple[Array, Jets]:
    """Compute the invariant mass of the summed four-vectors (arXiv:2004.04159).

        m² = D (E − D / 4),    D = min over n of Σ E 2 (1 − v · n) = 2 (E − |P|)

    D is the EMD to the closest single particle, with weights E and velocities v = p / E. For
    massless particles its cost is 2 (1 − cos θ).

    Args:
        jets: Any input that `emds` accepts.
        coords: The columns of plain arrays: "hadronic" (pT, y, φ) or "cartesian" (E, px, py, pz).
        return_closest: Also return the closest particles. Each is massless, with its jet's energy
            and direction.

    Returns:
        m with the shape (jets,). With `return_closest`, a tuple of m and the particles as `Jets`.

    Raises:
        JetrayError: If `coords` or a particle is invalid.

    >>> mass([[[5, 3, 4, 0], [5, 3, -4, 0]]], coords="cartesian").tolist()
    [8.0]
    """
    batch = EventBatch(jets, coords)
    if not return_closest:
        return batch.jets.mass
    total_p4 = sum_four_vectors(batch.jets.p4, batch.jets.offsets)
    momenta, energies = total_p4[:3], total_p4[3]
    # All directions are equally close to a jet at rest, so (1, 1, 1) / √3 is used.
    directions = divide_where_positive(momenta, np.linalg.norm(momenta, axis=0), fill_value=3**-0.5)
    particles = np.vstack([energies, directions]).T
    return batch.jets.mass, batch.build_sphere_jets(particles, np.arange(len(particles) + 1))
