"""Sums over all pairs of events, in memory that is linear in the number of events."""

import threading
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from jetray.errors import JetrayError
from jetray.geometry.analysis.subsampling import (
    normalise_weights,
    resolve_other_weights,
    resolve_weights,
)
from jetray.geometry.inputs import collect_events, convert_to_float_array
from jetray.geometry.options import DistanceOptions, MetricKeywords
from jetray.ragged import Array

_MAX_ORDER = 32


def emd_histogram(
    events: Any,
    edges: Any,
    others: Any = None,
    weights: Any = None,
    other_weights: Any = None,
    threads: int | None = None,
    *,
    centre: bool | None = None,
    **metric: Unpack[MetricKeywords],
) -> Array:
    """Return the weighted histogram of the EMDs of all pairs, without storing their matrix.

        H_k = Σ w_i w_j, over the pairs whose EMD is in bin k

    Within one set, each pair i < j counts once. The bins are those of `numpy.histogram`.

    Args:
        events, others, threads, centre: As in `emds`.
        edges: At least two increasing bin edges.
        weights, other_weights: The weights of `events` and of `others`, which may be negative. The
            default is the column `weight` of `Jets`; `weights=False` counts pairs.
        **metric: `R`, `beta`, `norm` and the other options of `emds`.

    Returns:
        A (bins,) array.

    Raises:
        JetrayError: If an event, `edges`, a weight or an option is invalid.

    Example:
        >>> emd_histogram([[[1, 0, 0]], [[1, 0.1, 0]], [[1, 0.8, 0]]], [0, 0.5, 1]).tolist()
        [1.0, 2.0]
    """
    edges = validate_edges(edges)
    if others is None and other_weights is not None:
        raise JetrayError("other_weights needs others.")
    options = DistanceOptions.from_options(threads, centre, **metric)
    events, others = collect_events(events), collect_events(others)
    pairs = options.load_pairs(events, others)
    row_count, column_count = pairs.shape
    row_weights = column_weights = resolve_weights(weights, row_count, source=events)
    if others is not None:
        column_weights = resolve_other_weights(weights, other_weights, column_count, others)
    # The last bin includes its upper edge.
    search_edges = np.append(edges[:-1], np.nextafter(edges[-1], np.inf))
    histogram = np.zeros(len(edges) + 1)  # with an underflow and an overflow bin
    lock = threading.Lock()

    def accumulate_block(rows: slice, columns: slice, block: Array) -> None:
        pair_weights = np.outer(row_weights[rows], column_weights[columns])
        if pairs.is_symmetric and rows == columns:
            pair_weights = np.triu(pair_weights, 1)
        bin_indices = search_edges.searchsorted(block.ravel(), "right")
        block_histogram = np.bincount(bin_indices, pair_weights.ravel(), len(histogram))
        with lock:
            histogram[:] += block_histogram

    pairs.visit_blocks(accumulate_block, options.threads)
    return histogram[1:-1]


def emd_moments(
    events: Any,
    others: Any = None,
    orders: float | Sequence[float] = 1,
    weights: Any = None,
    threads: int | None = None,
    *,
    centre: bool | None = None,
    **metric: Unpack[MetricKeywords],
) -> Array:
    """Return the moments of each event's EMDs, which are anomaly scores (arXiv:1908.08542).

        Q̄_n = (Σ w_j EMD_jⁿ / Σ w_j)^(1/n)

    The sums run over `others`, or over all other events of `events` if `others` is None.

    Args:
        events, others, threads, centre: As in `emds`.
        orders: One or more n, above 0 and at most 32. Order 1 is the mean EMD.
        weights: The weights of the set that the sums run over. The default is the column `weight`
            of `Jets`; False gives equal weights.
        **metric: `R`, `beta`, `norm` and the other options of `emds`.

    Returns:
        An (events,) array, or an (orders, events) array if `orders` is a sequence.

    Raises:
        JetrayError: If an argument is invalid, an event has no other event of positive weight, or
            EMDⁿ overflows.

    Example:
        >>> emd_moments([[[1, 0, 0]], [[1, 0.1, 0]], [[1, 0.8, 0]]]).round(9).tolist()
        [0.45, 0.4, 0.75]
    """
    exponents = convert_to_float_array(orders, "orders")
    if exponents.ndim > 1 or not ((exponents > 0) & (exponents <= _MAX_ORDER)).all():
        raise JetrayError(f"orders must be above 0 and at most {_MAX_ORDER}, not {orders!r}.")
    options = DistanceOptions.from_options(threads, centre, **metric)
    events, others = collect_events(events), collect_events(others)
    pairs = options.load_pairs(events, others)
    row_count, column_count = pairs.shape
    fractions = normalise_weights(
        weights, column_count, source=events if others is None else others
    )
    if pairs.is_symmetric:
        # Subtracting a large weight from the total would lose precision.
        sums_before = np.cumsum(np.append(0, fractions))[:-1]
        sums_after = np.cumsum(np.append(0, fractions[::-1]))[:-1][::-1]
        denominators = sums_before + sums_after
    else:
        denominators = np.full(row_count, fractions.sum())
    if not denominators.all():
        raise JetrayError("Each jet needs other jets of positive weight to be compared with.")
    # In units of the largest total, the powers of the distances stay within float64 at any scale.
    unit = max(pairs.rows.totals.max(initial=0), pairs.columns.totals.max(initial=0)) or 1.0
    sums = np.zeros((exponents.size, row_count))
    lock = threading.Lock()

    def accumulate_block(rows: slice, columns: slice, block: Array) -> None:
        with np.errstate(over="ignore"):
            powers = (block / unit) ** exponents.reshape(-1, 1, 1)
        with lock:
            sums[:, rows] += np.einsum("nij,j->ni", powers, fractions[columns])
            if pairs.is_symmetric:
                sums[:, columns] += np.einsum("nij,i->nj", powers, fractions[rows])

    pairs.visit_blocks(accumulate_block, options.threads)
    if not np.isfinite(sums).all():
        raise JetrayError(f"EMD^n overflows float64 for orders={orders!r}. Increase R.")
    moments = unit * (sums / denominators) ** (1 / exponents.reshape(-1, 1))
    return moments.reshape(*exponents.shape, row_count)


def validate_edges(edges: Any) -> Array:
    """Return `edges` as a float64 array, or raise unless they are increasing bin edges."""
    edges = convert_to_float_array(edges, "edges")
    if edges.ndim != 1 or len(edges) < 2 or not (edges[1:] > edges[:-1]).all():
        raise JetrayError("edges must be at least two increasing numbers.")
    return edges
