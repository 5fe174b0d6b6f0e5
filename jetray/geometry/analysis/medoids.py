"""Weighted k-medoids clustering of jets."""

from numbers import Integral
from typing import Any, NamedTuple, Unpack

import numpy as np

from jetray.errors import JetrayError
from jetray.geometry.analysis.subsampling import normalise_weights
from jetray.geometry.distances import resolve_distances
from jetray.geometry.options import MatrixKeywords
from jetray.ragged import Array

_MIN_RELATIVE_IMPROVEMENT = 1e-9  # a smaller decrease of the cost is rounding


class Medoids(NamedTuple):
    indices: Array  # (k,), in decreasing order of the clusters' weights
    shares: Array  # (k,): each cluster's fraction of the total weight
    clusters: Array  # (jets,): each jet's nearest medoid, from 0 to k − 1
    cost: float  # the weighted mean distance to the nearest medoid


def k_medoids(
    distances: Any, k: int, weights: Any = None, seed: int = 0, **metric: Unpack[MatrixKeywords]
) -> Medoids:
    """Return the k jets that best represent a set, as in arXiv:1908.08542.

        cost = Σ w_i min_m EMD(i, m) / Σ w_i

    The search is FasterPAM (arXiv:2008.05171) with weights. It terminates when no swap of one
    medoid with another jet lowers the cost.

    Args:
        distances: `Jets`, or their symmetric (jets, jets) matrix from `emds`.
        k: The number of medoids. There are fewer if the set has fewer than `k` distinct jets.
        weights: By default the column `weight` of `Jets`; False gives equal weights. With a matrix,
            pass an array or the `Jets` here.
        seed: The seed of the initial medoids.
        **metric: With `Jets`, the options of `emds`.

    Returns:
        The medoids' `indices` and `shares` of the weight, each jet's index in `clusters`, and the
        `cost`.

    Raises:
        JetrayError: If `distances`, `k`, a weight or an option is invalid.

    Example:
        >>> line = np.array([0, 1, 2, 10, 11, 12, 13, 14])
        >>> k_medoids(abs(line - line[:, None]), 2).indices.tolist()
        [5, 1]
    """
    matrix = np.asarray(resolve_distances(distances, metric))
    if matrix.ndim != 2 or not 0 < len(matrix) == matrix.shape[1]:
        raise JetrayError(f"Expected a square matrix of distances, not the shape {matrix.shape}.")
    if not 0 <= matrix.min() <= matrix.max() < np.inf:
        raise JetrayError("distances must be finite and not negative.")
    if not isinstance(k, Integral) or k < 1:
        raise JetrayError(f"k must be an integer of at least 1, not {k!r}.")
    fractions = normalise_weights(weights, len(matrix), source=distances)
    initial_medoids = sample_initial_medoids(matrix, k, fractions, np.random.default_rng(seed))
    search = _SwapSearch(matrix, fractions, initial_medoids)
    candidate = 0
    rejected_count = 0
    while rejected_count < len(matrix):
        if fractions[candidate] and search.try_swap(candidate):
            rejected_count = 0
        else:
            rejected_count += 1
        candidate = (candidate + 1) % len(matrix)
    cluster_weights = np.bincount(search.clusters, fractions, len(search.medoids))
    order = np.argsort(-cluster_weights, kind="stable")
    clusters = order.argsort()[search.clusters]
    return Medoids(search.medoids[order], cluster_weights[order], clusters, search.cost)


def sample_initial_medoids(
    matrix: Array, k: int, fractions: Array, random: np.random.Generator
) -> Array:
    """Return up to `k` indices, each sampled by its weight times its distance to earlier ones."""
    indices: list[int] = []
    sampling_weights = fractions
    min_distances = np.full(len(matrix), np.inf)
    while len(indices) < k and sampling_weights.any():
        index = random.choice(len(matrix), p=sampling_weights / sampling_weights.sum())
        indices.append(index)
        min_distances = np.minimum(min_distances, matrix[index])
        min_distances[index] = 0
        sampling_weights = fractions * min_distances
    return np.array(indices)


class _SwapSearch:
    """The state of FasterPAM.

    Each jet's distances to its two nearest medoids give the costs of a candidate's k swaps at once.
    """

    def __init__(self, matrix: Array, fractions: Array, medoids: Array) -> None:
        self.matrix = matrix
        self.fractions = fractions
        self.medoids = medoids
        self._assign_clusters()

    def try_swap(self, candidate: int) -> bool:
        """Apply the best swap with `candidate` if it lowers the cost. Return whether it did."""
        distances = self.matrix[candidate]
        after_adding = np.minimum(distances, self.nearest_distances)
        after_replacing = np.minimum(distances, self.second_distances)
        jet_losses = self.fractions * (after_replacing - after_adding)
        removal_losses = np.bincount(self.clusters, jet_losses, len(self.medoids))
        new_cost = (self.fractions * after_adding).sum() + removal_losses.min()
        if new_cost >= self.cost * (1 - _MIN_RELATIVE_IMPROVEMENT):
            return False
        self.medoids[removal_losses.argmin()] = candidate
        self._assign_clusters()
        return True

    def _assign_clusters(self) -> None:
        distances = self.matrix[self.medoids].astype(np.float64)  # (k, jets)
        jet_indices = np.arange(len(self.matrix))
        self.clusters = distances.argmin(0)
        self.nearest_distances = distances[self.clusters, jet_indices]
        distances[self.clusters, jet_indices] = np.inf
        self.second_distances = distances.min(0)
        self.cost = float((self.fractions * self.nearest_distances).sum())
