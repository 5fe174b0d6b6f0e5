"""A two-dimensional t-SNE embedding of jets."""

from numbers import Real
from typing import Any, Unpack

import numpy as np

from jetray.errors import JetrayError
from jetray.geometry.analysis.neighbours import NeighbourIndex, Neighbours
from jetray.geometry.options import DistanceOptions, MetricKeywords
from jetray.geometry.pairwise import EventPairs
from jetray.ragged import Array


def embed(
    events: Any,
    perplexity: float = 30,
    seed: int = 0,
    threads: int | None = None,
    *,
    centre: bool | None = None,
    **metric: Unpack[MetricKeywords],
) -> Array:
    """Return a t-SNE embedding of events under the EMD, as in arXiv:1908.08542.

    t-SNE (van der Maaten and Hinton, JMLR 9, 2579) preserves neighbourhoods, but not long distances
    or areas. It needs only each jet's 3 × `perplexity` nearest neighbours, which are exact.

    Args:
        events, threads, centre: As in `emds`.
        perplexity: The effective number of neighbours, at least 1. It is reduced for a small set.
        seed: The seed of the initial positions.
        **metric: `R`, `beta`, `norm` and the other options of `emds`.

    Returns:
        The (events, 2) positions.

    Raises:
        JetrayError: If there are fewer than two events, or an argument is invalid.

    Example:
        >>> embed([[[1, 0, 0]], [[1, 0.1, 0]], [[1, 0.8, 0]]]).shape
        (3, 2)
    """
    if not isinstance(perplexity, Real) or not 1 <= float(perplexity) < np.inf:
        raise JetrayError(f"perplexity must be a number of at least 1, not {perplexity!r}.")
    options = DistanceOptions.from_options(threads, centre, **metric)
    packed = options.load_events(events)
    if len(packed) < 2:
        raise JetrayError(f"embed needs at least two jets, not {len(packed)}.")
    k = count_tsne_neighbours(len(packed), perplexity)
    if len(packed) < 5 * k:  # lower bounds would exclude too few pairs
        matrix = EventPairs(packed, verbose=options.verbose).compute_matrix(options.threads)
        neighbours = find_neighbours_in_matrix(matrix, k)
    else:
        neighbours = NeighbourIndex(packed).find_neighbours(
            packed, k, options.threads, 0, options.verbose
        )
    return run_tsne(neighbours, perplexity, seed)


def count_tsne_neighbours(jet_count: int, perplexity: float) -> int:
    """Return the number of neighbours of each jet that scikit-learn's t-SNE uses."""
    return min(jet_count - 1, int(3 * _limit_perplexity(jet_count, perplexity) + 1))


def find_neighbours_in_matrix(matrix: Array, k: int) -> Neighbours:
    """Return the result of `nearest` from a complete matrix of distances."""
    indices = np.empty((len(matrix), k), np.int64)
    for index, row in enumerate(matrix):
        nearest_indices = row.argsort(kind="stable")[: k + 1]
        indices[index] = nearest_indices[nearest_indices != index][:k]
    return Neighbours(indices, np.take_along_axis(matrix, indices, 1))


def run_tsne(neighbours: Neighbours, perplexity: float, seed: int) -> Array:
    """Return (jets, 2) positions with a mean of zero and their principal axis along x."""
    from scipy.sparse import csr_array
    from sklearn.manifold import TSNE

    jet_count, k = neighbours.indices.shape
    # scikit-learn expects each jet as its own first neighbour, and distances near 1.
    columns = np.column_stack([np.arange(jet_count), neighbours.indices])
    distances = np.pad(neighbours.distances, ((0, 0), (1, 0))) / (neighbours.distances.mean() or 1)
    offsets = (k + 1) * np.arange(jet_count + 1)
    graph = csr_array((distances.ravel(), columns.ravel(), offsets), shape=(jet_count, jet_count))
    model = TSNE(
        perplexity=_limit_perplexity(jet_count, perplexity),
        metric="precomputed",
        init="random",
        random_state=seed % 2**32,
    )
    positions = model.fit_transform(graph).astype(np.float64)
    positions -= positions.mean(0)
    return positions @ np.linalg.svd(positions, full_matrices=False).Vh.T


def _limit_perplexity(jet_count: int, perplexity: float) -> float:
    return max(1, min(perplexity, (jet_count - 1) / 3))
