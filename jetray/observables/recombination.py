"""Sequential recombination: repeated steps to the closest event with one particle fewer."""

from typing import Any, Literal, TypedDict, Unpack, overload

import numpy as np

from jetray.errors import JetrayError
from jetray.geometry.validation import validate_choice, validate_count, validate_positive
from jetray.jets import Jets
from jetray.observables._arrays import select_rows
from jetray.observables._inputs import EventBatch
from jetray.observables._kernels.assignment import validate_finite_costs
from jetray.observables._kernels.merge_rules import SCHEMES
from jetray.observables._kernels.merging import MAX_MAGNITUDE, MergeResult, merge_particles
from jetray.ragged import Array


class _RecombinationOptions(TypedDict, total=False):
    beta: float
    R: float
    scheme: str
    min_pt: float
    threads: int | None


@overload
def recombine(
    events: Any,
    n: int | None = None,
    *,
    return_closest: Literal[False] = False,
    **options: Unpack[_RecombinationOptions],
) -> Jets: ...
@overload
def recombine(
    events: Any,
    n: int | None = None,
    *,
    return_closest: Literal[True],
    **options: Unpack[_RecombinationOptions],
) -> tuple[Jets, Jets]: ...
def recombine(
    events: Any,
    n: int | None = None,
    *,
    beta: float = 1.0,
    R: float = 1.0,
    scheme: str = "closest",
    min_pt: float = 0.0,
    return_closest: bool = False,
    threads: int | None = None,
) -> Jets | tuple[Jets, Jets]:
    """Find jets by repeated steps to the closest event with one particle fewer (arXiv:2004.04159).

    A step drops a particle, at the cost pT, or merges two, at the cost

        β ≤ 1:  min(pT_i, pT_j) (θ / R)^β,                          onto the harder
        β > 1:  pT_i pT_j (θ / R)^β / (pT_i^κ + pT_j^κ)^(β − 1),    at the mean weighted by pT^κ

    with κ = 1 / (β − 1). So β = 1 is kT with winner-take-all recombination, and β = `math.inf`
    merges in the order of Cambridge/Aachen with the radius 2R.

    Args:
        events: Any input that `emds` accepts.
        n: Stop at this many particles, which are the exclusive jets. By default, continue until
            none remains: the dropped particles are then the inclusive jets.
        beta: The angular exponent β, which may be `math.inf`.
        R: The jet radius. With `n` it may be `math.inf`, and then no particle is dropped.
        scheme: The position of a merged particle: "closest", as above; "wta", that of the harder;
            or "E", that of the summed four-vectors, with which β = 1 and β = ∞ are the standard kT
            and Cambridge/Aachen algorithms.
        min_pt: Omit jets whose recombined pT is lower.
        return_closest: Also return the recombined particles.
        threads: The number of threads. By default, one for each core.

    Returns:
        `Jets` with a row for each jet, ordered by event and by descending recombined pT. Each has
        its event's columns, and that event's index as `parent`. With `return_closest`, a tuple of
        the jets and the recombined particles, which are `Jets` with a row for each event.

    Raises:
        JetrayError: If an argument or a particle is invalid, or if `R` is infinite without `n`.

    >>> event = [[50, 0, 0], [10, 0.2, 0], [30, 1, 2]]
    >>> jets, axes = recombine([event], R=0.4, return_closest=True)
    >>> jets.counts.tolist(), axes[0].round(9).tolist()
    ([2, 1], [[60.0, 0.0, 0.0], [30.0, 1.0, 2.0]])
    """
    if n is None and validate_positive("R", R, allow_infinity=True) > MAX_MAGNITUDE:
        raise JetrayError("Inclusive jets need a finite R. For one jet of all particles, pass n=1.")
    min_pt = 0.0 if min_pt == 0 else validate_positive("min_pt", min_pt)
    batch = EventBatch(events)
    final_count = 0 if n is None else validate_count("n", n)
    result = _merge_batch(batch, final_count, beta, R, scheme, threads)
    offsets = batch.cylinder_events.offsets
    weights = result.particles[:, 0]
    is_jet = result.root_indices == np.arange(len(weights)) if n is None else result.is_remaining
    is_jet &= weights >= min_pt
    jets = batch.split_into_jets(result.root_indices, weights * is_jet, offsets)
    if not return_closest:
        return jets
    return jets, batch.build_cylinder_jets(*select_rows(result.particles, offsets, is_jet))


def merging_scale(
    events: Any,
    n: int,
    *,
    beta: float = 1.0,
    R: float = 1.0,
    scheme: str = "closest",
    threads: int | None = None,
) -> Array:
    """Compute the cost of the step of `recombine` from n + 1 particles to n (arXiv:2004.04159).

        d_n = EMD(E_{n+1}, E_n),    for the scheme "closest"

    For β = 1 this is the kT splitting scale √d_{n,n+1}.

    Args:
        events: Any input that `emds` accepts.
        n: The number of particles after the step.
        beta: The angular exponent β, which must be finite.
        R: The jet radius. If it is `math.inf`, no particle is dropped and θ is in units of 1.
        scheme: As in `recombine`.
        threads: The number of threads. By default, one for each core.

    Returns:
        d_n with the shape (events,), which is 0 for an event of at most n particles.

    Raises:
        JetrayError: If an argument or a particle is invalid, or if (θ / R)^β overflows.

    >>> merging_scale([[[50, 0, 0], [10, 0.2, 0]]], 1, R=0.4).round(9).tolist()
    [5.0]
    """
    n = validate_count("n", n)
    beta = validate_positive("beta", beta)
    result = _merge_batch(EventBatch(events), n, beta, R, scheme, threads)
    return validate_finite_costs(result.last_costs)


def _merge_batch(
    batch: EventBatch, final_count: int, beta: float, R: float, scheme: str, threads: int | None
) -> MergeResult:
    beta = validate_positive("beta", beta, allow_infinity=True)
    R = validate_positive("R", R, allow_infinity=True)
    events = batch.cylinder_events
    scheme = validate_choice("scheme", scheme, SCHEMES)
    p4 = batch.gather_cylinder_p4() if scheme == "E" else None
    return merge_particles(
        events.particles, events.offsets, final_count, beta, R, threads, scheme, p4
    )
