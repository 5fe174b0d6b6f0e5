"""A small weighted subset of jets that approximates sums of distances to the full set."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jetray.geometry.analysis.medoids import sample_initial_medoids
from jetray.geometry.analysis.subsampling import normalise_weights
from jetray.ragged import Array


class Landmarks(NamedTuple):
    indices: Array
    fractions: Array  # of the total weight, that each landmark represents


def select_landmarks(matrix: Array, landmark_count: int, weights: Array, seed: int) -> Landmarks:
    """Partition the set into cells of similar jets, and sample one jet from each by weight.

    Weighted sums over the landmarks are unbiased, and have a much lower variance than those over a
    simple random sample. The cells' medoids would be biased: they are closer to every jet than the
    cells' members are.
    """
    fractions = normalise_weights(weights, len(matrix))
    random = np.random.default_rng(seed)
    if landmark_count >= len(matrix):
        return Landmarks(np.arange(len(matrix)), fractions)
    cells = matrix[sample_initial_medoids(matrix, landmark_count, fractions, random)].argmin(0)
    # The first jet of a cell in this order is a weighted sample from the cell.
    order = np.argsort(-fractions / random.exponential(size=len(matrix)))
    cell_indices, first_positions = np.unique(cells[order], return_index=True)
    return Landmarks(order[first_positions], np.bincount(cells, fractions)[cell_indices])


def compute_landmark_moments(
    distances: Array, fractions: Array, is_same_jet: Array, orders: Sequence[float]
) -> Array:
    """Return the (orders, jets) Q̄_n of `emd_moments`, from (jets, landmarks) `distances`.

    `is_same_jet` marks the entries to omit, where the jet is the landmark itself.
    """
    weights = np.where(is_same_jet, np.zeros(distances.shape), fractions)
    totals = weights.sum(1, keepdims=True)
    weights /= np.where(totals > 0, totals, 1)  # a jet that is the only landmark gets 0
    distances = distances.astype(np.float64)
    return np.array([(weights * distances**n).sum(1) ** (1 / n) for n in orders])
