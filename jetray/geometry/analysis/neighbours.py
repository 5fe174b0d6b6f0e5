"""Exact nearest neighbours under the EMD, and a tagger built on them."""

from numbers import Integral
from typing import Any, NamedTuple, Self, Unpack

import numpy as np

from jetray.errors import JetrayError
from jetray.geometry.analysis.lower_bounds import LowerBounds
from jetray.geometry.analysis.subsampling import normalise_weights
from jetray.geometry.centring import require_common_origin
from jetray.geometry.inputs import collect_events
from jetray.geometry.options import DistanceOptions, MetricKeywords
from jetray.geometry.packing import PackedEvents
from jetray.geometry.pairwise import EventPairs
from jetray.geometry.parallel import resolve_thread_count, run_in_threads
from jetray.ragged import Array

_MIN_BATCH_SIZE = 16  # candidates solved between two updates of the k-th distance


class Neighbours(NamedTuple):
    """(events, k) arrays, sorted by distance and then by index."""

    indices: Array
    distances: Array


def nearest(
    events: Any,
    k: int,
    others: Any = None,
    threads: int | None = None,
    *,
    centre: bool | None = None,
    **metric: Unpack[MetricKeywords],
) -> Neighbours:
    """Return each event's k nearest neighbours under the EMD (arXiv:1902.02346).

    The result equals that of sorting `emds`, but lower bounds exclude most pairs without solving.

    Args:
        events, threads, centre: As in `emds`.
        k: The number of neighbours.
        others: The events to search in; by default, all other events of `events`.
        **metric: `R`, `beta`, `norm` and the other options of `emds`.

    Returns:
        The (events, k) `indices` and `distances`, sorted by distance and then by index.

    Raises:
        JetrayError: If an event or an option is invalid, or there are fewer than `k` candidates.

    Example:
        >>> nearest([[[1, 0, 0]], [[1, 0.1, 0]], [[1, 0.8, 0]]], k=1).indices.tolist()
        [[1], [0], [1]]
    """
    options = DistanceOptions.from_options(threads, centre, **metric)
    pairs = options.load_pairs(events, others)
    query_offset = 0 if pairs.is_symmetric else None
    index = NeighbourIndex(pairs.columns)
    return index.find_neighbours(pairs.rows, k, options.threads, query_offset, options.verbose)


def validate_neighbour_count(k: int, candidate_count: int) -> None:
    if not isinstance(k, Integral) or not 1 <= k <= candidate_count:
        raise JetrayError(
            f"k must be between 1 and the {max(candidate_count, 0):,} other jets, not {k!r}."
        )


class NeighbourIndex:
    """A set of events with the lower bounds that prune a search in it."""

    def __init__(self, events: PackedEvents) -> None:
        self.events = events
        self.lower_bounds = LowerBounds(events)

    def find_neighbours(
        self,
        queries: PackedEvents,
        k: int,
        threads: int | None,
        query_offset: int | None = None,
        verbose: bool = False,
    ) -> Neighbours:
        """Return the `k` nearest events to each query.

        Pass `query_offset` if `queries` is the slice of the indexed events that starts there. No
        query is then its own neighbour.
        """
        candidate_count = len(self.events) if query_offset is None else len(self.events) - 1
        validate_neighbour_count(k, candidate_count)
        pairs = EventPairs(queries, self.events)
        areas = self.lower_bounds.compute_areas(queries)
        indices = np.empty((len(queries), k), np.int64)
        distances = np.empty((len(queries), k))

        def run_query(query: int) -> None:
            bounds = self.lower_bounds.compute_bounds(areas[query], queries.totals[query])
            if query_offset is not None:
                bounds[query_offset + query] = np.nan  # sorts last, and fails every comparison
            indices[query], distances[query] = _find_nearest(pairs, query, bounds, k)

        run_in_threads(run_query, range(len(queries)), resolve_thread_count(threads), verbose)
        return Neighbours(indices, distances)


def _find_nearest(pairs: EventPairs, query: int, bounds: Array, k: int) -> tuple[Array, Array]:
    """Solve candidates in increasing order of `bounds`, until those exceed the k-th distance."""
    row = np.array([query])
    indices = np.argpartition(bounds, k - 1)[:k].copy()
    distances = pairs.compute_distances(row, indices)[0]
    bounds[indices] = np.nan
    candidates = np.flatnonzero(bounds <= distances.max())
    candidates = candidates[np.argsort(bounds[candidates])]
    sorted_bounds = bounds[candidates]
    solved_count = 0
    while True:
        order = np.lexsort((indices, distances))[:k]
        indices, distances = indices[order], distances[order]
        viable_count = int(sorted_bounds.searchsorted(distances[-1], "right"))
        stop = min(viable_count, solved_count + max(_MIN_BATCH_SIZE, solved_count // 2))
        if stop <= solved_count:
            return indices, distances
        batch = candidates[solved_count:stop]
        solved_count = stop
        indices = np.concatenate([indices, batch])
        distances = np.concatenate([distances, pairs.compute_distances(row, batch)[0]])


class KnnTagger:
    """A classifier by the weighted votes of a jet's k nearest training jets (arXiv:1902.02346).

    Args:
        k: The number of neighbours.
        threads, centre: As in `emds`.
        **metric: `R`, `beta`, `norm` and the other options of `emds`.

    Raises:
        JetrayError: If an option is invalid.

    Example:
        >>> tagger = KnnTagger(k=1).fit([[[1, 0, 0]], [[1, 0.8, 0]]], ["narrow", "wide"])
        >>> tagger.predict([[[1, 0.7, 0]]]).tolist()
        ['wide']
    """

    def __init__(
        self,
        k: int = 32,
        threads: int | None = None,
        *,
        centre: bool | None = None,
        **metric: Unpack[MetricKeywords],
    ) -> None:
        self._options = DistanceOptions.from_options(threads, centre, **metric)
        self.k = k
        self.threads = self._options.threads
        self.metric = self._options.metric
        self._index: NeighbourIndex | None = None

    def fit(self, jets: Any, labels: Any, weights: Any = None) -> Self:
        """Store the training jets, and set `classes_` to the sorted distinct labels.

        Args:
            jets: Any input of `emds`.
            labels: One class label for each jet.
            weights: The weights of the votes. The default is the column `weight` of `Jets`; False
                gives equal weights. Jets of weight 0 are dropped.

        Returns:
            This tagger.

        Raises:
            JetrayError: If an argument is invalid, or fewer than `k` jets have a positive weight.
        """
        jets = collect_events(jets)
        (table,) = self._options.load_tables(jets)
        events = table.to_packed_events(self.metric)
        if np.shape(labels) != (len(events),):
            raise JetrayError(f"labels has the shape {np.shape(labels)}, for {len(events):,} jets.")
        fractions = normalise_weights(weights, len(events), source=jets)
        indices = np.flatnonzero(fractions)
        validate_neighbour_count(self.k, len(indices))
        self.classes_, class_indices = np.unique(np.asarray(labels), return_inverse=True)
        self._labels = class_indices[indices]
        self._weights = fractions[indices] / fractions.max()
        self._centring = table.summarise_centring() if self._options.centre is None else None
        self._index = NeighbourIndex(events if len(indices) == len(events) else events[indices])
        return self

    def predict_proba(self, jets: Any) -> Array:
        """Return the (jets, classes) fractions of the neighbours' weight in each of `classes_`.

        Raises:
            JetrayError: If `fit` has not been called, or `jets` is invalid.
        """
        if self._index is None:
            raise JetrayError("Call fit before predicting.")
        (table,) = self._options.load_tables(jets)
        queries = table.to_packed_events(self.metric)
        if self._centring is not None:
            require_common_origin([self._centring, table.summarise_centring()])
        neighbours = self._index.find_neighbours(
            queries, self.k, self.threads, None, self._options.verbose
        )
        is_in_class = self._labels[neighbours.indices, None] == np.arange(len(self.classes_))
        votes = (is_in_class * self._weights[neighbours.indices, None]).sum(axis=1)
        return votes / votes.sum(axis=1, keepdims=True)

    def predict(self, jets: Any) -> Array:
        """Return each jet's class with the highest `predict_proba`."""
        probabilities = self.predict_proba(jets)
        return self.classes_[probabilities.argmax(axis=1)]
