"""N-subjettiness, N-jettiness and N-jet finding: the closest event of N particles."""

import math
from typing import Any, Literal, TypedDict, Unpack, overload

from jetray.geometry.validation import validate_count, validate_positive
from jetray.jets import Jets
from jetray.observables._inputs import EventBatch
from jetray.observables._kernels.assignment import normalise_costs
from jetray.observables._kernels.axes import find_closest_axes
from jetray.ragged import Array


class _AxisOptions(TypedDict, total=False):
    beta: float
    R: float
    threads: int | None


class _TauOptions(_AxisOptions, total=False):
    norm: bool


@overload
def n_subjettiness(
    jets: Any, n: int, *, return_closest: Literal[False] = False, **options: Unpack[_TauOptions]
) -> Array: ...
@overload
def n_subjettiness(
    jets: Any, n: int, *, return_closest: Literal[True], **options: Unpack[_TauOptions]
) -> tuple[Array, Jets]: ...
def n_subjettiness(
    jets: Any,
    n: int,
    *,
    beta: float = 1.0,
    R: float = 1.0,
    norm: bool = False,
    return_closest: bool = False,
    threads: int | None = None,
) -> Array | tuple[Array, Jets]:
    """Compute N-subjettiness with minimised axes (arXiv:1108.2701, arXiv:2004.04159).

        τ_N = min over n axes of Σ pT min_k (θ_k / R)^β,    θ² = Δy² + Δφ²

    This is the EMD to the closest event of n particles with the same summed pT. The minimum is
    exact for β ≥ 1 with up to 8 particles, and otherwise the best of several local minima.

    Args:
        jets: Any input that `emds` accepts.
        n: The number of axes.
        beta: The angular exponent β.
        R: The unit of θ.
        norm: Divide by the summed pT.
        return_closest: Also return the axes, as massless particles with the pT assigned to them.
        threads: The number of threads. By default, one for each core.

    Returns:
        τ_N with the shape (jets,). With `return_closest`, a tuple of τ_N and the axes as `Jets`.

    Raises:
        JetrayError: If an argument or a particle is invalid, or if (θ / R)^β overflows.

    >>> jet = [[60, 0.0, 0], [10, 0.1, 0], [30, 0.5, 0]]
    >>> tau, axes = n_subjettiness([jet], 2, return_closest=True)
    >>> tau.round(9).tolist(), axes[0].round(9).tolist()
    ([1.0], [[70.0, 0.0, 0.0], [30.0, 0.5, 0.0]])
    """
    n, beta, R = _validate_arguments(n, beta, R)
    batch = EventBatch(jets)
    assignment = find_closest_axes(batch.cylinder_events, n, beta, math.inf, threads)
    totals = batch.cylinder_events.totals if norm else None
    values = normalise_costs(assignment.costs, beta, R, totals)
    if not return_closest:
        return values
    return values, batch.build_cylinder_jets(assignment.axes, assignment.offsets)


@overload
def n_jettiness(
    events: Any, n: int, *, return_closest: Literal[False] = False, **options: Unpack[_TauOptions]
) -> Array: ...
@overload
def n_jettiness(
    events: Any, n: int, *, return_closest: Literal[True], **options: Unpack[_TauOptions]
) -> tuple[Array, Jets]: ...
def n_jettiness(
    events: Any,
    n: int,
    *,
    beta: float = 2.0,
    R: float = 0.4,
    norm: bool = False,
    return_closest: bool = False,
    threads: int | None = None,
) -> Array | tuple[Array, Jets]:
    """Compute N-jettiness with the conical measure (arXiv:1508.01516, arXiv:2004.04159).

        T_N = min over n axes of Σ pT min(1, min_k (θ_k / R)^β)

    This is the EMD to the closest event of n particles with any summed pT. The minimum is exact
    under the same conditions as for `n_subjettiness`.

    Args:
        events: Any input that `emds` accepts.
        n: The number of axes.
        beta: The angular exponent β.
        R: The cone radius. A particle that is further than this from every axis is dropped.
        norm: Divide by the summed pT.
        return_closest: Also return the axes, as massless particles with the pT assigned to them.
        threads: The number of threads. By default, one for each core.

    Returns:
        T_N with the shape (events,). With `return_closest`, a tuple of T_N and the axes as `Jets`.

    Raises:
        JetrayError: If an argument or a particle is invalid, or if (θ / R)^β overflows.

    >>> event = [[50, 0, 0], [50, 0.2, 0], [3, 2, 2]]
    >>> n_jettiness([event], 1, R=0.5).round(9).tolist()
    [7.0]
    """
    n, beta, R = _validate_arguments(n, beta, R)
    batch = EventBatch(events)
    assignment = find_closest_axes(batch.cylinder_events, n, beta, R, threads)
    totals = batch.cylinder_events.totals if norm else None
    values = normalise_costs(assignment.costs, beta, R, totals)
    if not return_closest:
        return values
    return values, batch.build_cylinder_jets(assignment.axes, assignment.offsets)


@overload
def n_jets(
    events: Any, n: int, *, return_closest: Literal[False] = False, **options: Unpack[_AxisOptions]
) -> Jets: ...
@overload
def n_jets(
    events: Any, n: int, *, return_closest: Literal[True], **options: Unpack[_AxisOptions]
) -> tuple[Jets, Jets]: ...
def n_jets(
    events: Any,
    n: int,
    *,
    beta: float = 2.0,
    R: float = 0.4,
    return_closest: bool = False,
    threads: int | None = None,
) -> Jets | tuple[Jets, Jets]:
    """Find n jets in each event, by XCone with the conical measure (arXiv:1508.01516).

        axes = argmin over events E′ of n particles of EMD(E, E′)

    A jet consists of the particles that `n_jettiness` assigns to its axis: those within R of it
    and nearer to no other axis.

    Args:
        events: Any input that `emds` accepts.
        n: The number of jets in each event.
        beta: The angular exponent β.
        R: The cone radius.
        return_closest: Also return the axes.
        threads: The number of threads. By default, one for each core.

    Returns:
        `Jets` with a row for each jet, ordered by event and by descending summed pT. Each has its
        event's columns, and that event's index as `parent`. With `return_closest`, a tuple of the
        jets and the axes, which are `Jets` with a row for each event.

    Raises:
        JetrayError: If an argument or a particle is invalid.

    >>> event = [[50, 0, 0], [50, 0.2, 0], [80, -1, 3], [3, 2, 2]]
    >>> jets = n_jets([event], 2)
    >>> jets.counts.tolist(), jets.parent.tolist()
    ([2, 1], [0, 0])
    """
    n, beta, R = _validate_arguments(n, beta, R)
    batch = EventBatch(events)
    assignment = find_closest_axes(batch.cylinder_events, n, beta, R, threads)
    jets = batch.split_into_jets(assignment.labels, assignment.axes[:, 0], assignment.offsets)
    if not return_closest:
        return jets
    return jets, batch.build_cylinder_jets(assignment.axes, assignment.offsets)


def _validate_arguments(n: int, beta: float, R: float) -> tuple[int, float, float]:
    return validate_count("n", n), validate_positive("beta", beta), validate_positive("R", R)
