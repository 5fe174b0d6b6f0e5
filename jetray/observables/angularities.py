"""Angularities: the distance to one particle."""

import math
from typing import Any, Literal, TypedDict, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from jetray.errors import JetrayError
from jetray.geometry.inputs import convert_to_float_array
from jetray.geometry.validation import validate_choice, validate_positive
from jetray.jets import Jets, compute_pt_y_phi, wrap_phi
from jetray.observables._inputs import EventBatch, sum_four_vectors
from jetray.observables._kernels.assignment import AxisAssignment, assign_to_axes, normalise_costs
from jetray.observables._kernels.axes import find_closest_axes
from jetray.observables._kernels.merging import reduce_particles
from jetray.ragged import Array, sum_rows

_AXIS_NAMES = ("closest", "jet", "wta")


class _AngularityOptions(TypedDict, total=False):
    beta: float
    R: float
    axis: str | ArrayLike
    norm: bool
    threads: int | None


@overload
def angularity(
    jets: Any, *, return_closest: Literal[False] = False, **options: Unpack[_AngularityOptions]
) -> Array: ...
@overload
def angularity(
    jets: Any, *, return_closest: Literal[True], **options: Unpack[_AngularityOptions]
) -> tuple[Array, Jets]: ...
def angularity(
    jets: Any,
    *,
    beta: float = 1.0,
    R: float = 1.0,
    axis: str | ArrayLike = "closest",
    norm: bool = False,
    return_closest: bool = False,
    threads: int | None = None,
) -> Array | tuple[Array, Jets]:
    """Compute an angularity (arXiv:1408.3122, arXiv:2004.04159).

        λ_β = Σ pT (θ / R)^β,    θ² = Δy² + Δφ² from the axis

    This is the EMD to one particle on the axis that has the jet's summed pT.

    Args:
        jets: Any input that `emds` accepts.
        beta: The angular exponent β.
        R: The unit of θ.
        axis: "closest", which minimises λ and makes it τ₁; "jet", the summed four-vector; "wta",
            the kT winner-take-all axis; or rapidity and φ, with the shape (2,) or (jets, 2).
        norm: Divide by the summed pT.
        return_closest: Also return the particles on the axes.
        threads: The number of threads. By default, one for each core.

    Returns:
        λ with the shape (jets,). With `return_closest`, a tuple of λ and the particles as `Jets`.

    Raises:
        JetrayError: If an argument or a particle is invalid, or if (θ / R)^β overflows.

    >>> jet = [[90, 0.0, 0], [10, 0.4, 0]]
    >>> angularity([jet]).round(9).tolist(), angularity([jet], axis=(0.1, 0)).round(9).tolist()
    ([4.0], [12.0])
    """
    beta = validate_positive("beta", beta)
    R = validate_positive("R", R)
    batch = EventBatch(jets)
    if isinstance(axis, str) and validate_choice("axis", axis, _AXIS_NAMES) == "closest":
        assignment = find_closest_axes(batch.cylinder_events, 1, beta, math.inf, threads)
    else:
        assignment = _assign_to_fixed_axes(batch, axis, beta, threads)
    totals = sum_rows(assignment.axes[:, 0], assignment.offsets) if norm else None
    values = normalise_costs(assignment.costs, beta, R, totals)
    if not return_closest:
        return values
    return values, batch.build_cylinder_jets(assignment.axes, assignment.offsets)


def _assign_to_fixed_axes(
    batch: EventBatch, axis: str | ArrayLike, beta: float, threads: int | None
) -> AxisAssignment:
    table, offsets = batch.unsorted_particles
    axes, axis_offsets = _resolve_axes(batch, axis, len(offsets) - 1, threads)
    particles = np.zeros((len(table), 4))
    particles[:, 0], particles[:, 1], particles[:, 2] = table.T
    offsets = np.array(offsets, np.int64)
    return assign_to_axes(particles, offsets, axes, axis_offsets, beta, math.inf, threads)


def _resolve_axes(
    batch: EventBatch, axis: str | ArrayLike, jet_count: int, threads: int | None
) -> tuple[Array, Array]:
    """Return the axes as rows of a weight, rapidity, φ and 0, and each jet's offset in them."""
    if isinstance(axis, str):
        if axis == "wta":
            events = batch.cylinder_events
            return reduce_particles(events.particles, events.offsets, 1, 1.0, math.inf, threads)
        axis = compute_pt_y_phi(sum_four_vectors(batch.jets.p4, batch.jets.offsets))[:, 1:]
    coordinates = convert_to_float_array(axis, "axis")
    if coordinates.shape not in ((2,), (jet_count, 2)) or not np.isfinite(coordinates).all():
        raise JetrayError(
            f"axis must be a finite rapidity and φ, with the shape (2,) or ({jet_count}, 2). "
            f"Its shape is {coordinates.shape}."
        )
    axes = np.zeros((jet_count, 4))
    axes[:, 1:3] = coordinates
    axes[:, 2] = wrap_phi(axes[:, 2])
    return axes, np.arange(jet_count + 1)
