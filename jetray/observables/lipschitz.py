"""Additive observables, and the bound that the EMD puts on their differences."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jetray.errors import JetrayError
from jetray.geometry.distances import emds
from jetray.geometry.inputs import convert_to_float_array
from jetray.geometry.options import DistanceOptions
from jetray.geometry.validation import validate_positive
from jetray.observables._arrays import divide_where_positive
from jetray.ragged import Array, find_row_indices, sum_rows


def additive(
    events: Any,
    function: Callable[[Array, Array], Array],
    *,
    norm: bool = False,
    centre: bool | None = None,
) -> Array:
    """Compute an additive observable (arXiv:1902.02346).

        O = Σ pT Φ(y, φ)

    Args:
        events: Any input that `emds` accepts.
        function: Φ. It is called with the rapidities and the φ, within ±π, of all particles, as
            two flat arrays.
        norm: Divide by the summed pT.
        centre: As in `emds`, so that `lipschitz_bound` applies. By default, Φ receives the
            coordinates of `Jets` relative to their axes.

    Returns:
        O with the shape (events,).

    Raises:
        JetrayError: If a particle is invalid, or if the result of `function` has the wrong shape
            or is not finite.

    >>> additive([[[10, 0.3, 0.4], [5, 0, 0]]], np.hypot).round(9).tolist()
    [5.0]
    """
    packed = DistanceOptions.from_options(centre=centre).load_events(events)
    pt, y, phi, _ = packed.particles.T
    values = convert_to_float_array(function(y, phi), "The function's result")
    if values.shape not in ((), pt.shape):
        raise JetrayError(f"function returned the shape {values.shape} for {len(pt)} particles.")
    invalid_indices = np.flatnonzero(~np.isfinite(values + pt))  # adding pT broadcasts a scalar
    if len(invalid_indices):
        jet_index = find_row_indices(packed.offsets, invalid_indices)[0]
        raise JetrayError(f"function returned a value that is NaN or infinite in jet {jet_index}.")
    weighted_sums = sum_rows(pt * values, packed.offsets)
    return divide_where_positive(weighted_sums, packed.totals, np.nan) if norm else weighted_sums


def lipschitz_bound(
    events: Any,
    others: Any = None,
    *,
    L: float = 1.0,
    R: float = 1.0,
    norm: bool = False,
    centre: bool | None = None,
    threads: int | None = None,
) -> Array:
    """Compute an upper bound on the differences of an `additive` observable (arXiv:1902.02346).

        |O(E) − O(E′)| ≤ R L EMD(E, E′),    at β = 1

    The bound applies to every Φ with |Φ(a) − Φ(b)| ≤ L θ_ab. If the summed pT differ and `norm` is
    false, it also requires |Φ| ≤ R L. An angularity with β ≥ 1 about a common axis, within R of
    every particle, has L = β / R, and so differs by at most β EMD.

    Args:
        events: Any input that `emds` accepts.
        others: The events to compare with. By default, `events`.
        L: The Lipschitz constant of Φ.
        R: As in `emds`.
        norm: As in `emds`.
        centre: As in `emds`.
        threads: The number of threads. By default, one for each core.

    Returns:
        The bound for each pair, with the shape (events, others).

    Raises:
        JetrayError: If an argument or a particle is invalid.

    >>> a, b = [[10, 0.1, 0]], [[10, 0.3, 0]]
    >>> lipschitz_bound([a], [b]).round(9).tolist(), additive([a, b], np.hypot).round(9).tolist()
    ([[2.0]], [1.0, 3.0])
    """
    factor = validate_positive("L", L) * validate_positive("R", R)
    return factor * emds(events, others, R=R, beta=1.0, norm=norm, threads=threads, centre=centre)
