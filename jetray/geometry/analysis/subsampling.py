"""Weights of jets, and weighted subsampling."""

from typing import Any

import numpy as np

from jetray.errors import JetrayError
from jetray.geometry.inputs import convert_to_float_array
from jetray.jets import Jets
from jetray.ragged import Array
from jetray.seeds import hash_splitmix64

_MAX_UNSCALED_WEIGHT = 1e100  # a sum of larger ones could overflow


def resolve_weights(
    weights: Any, jet_count: int, name: str = "weights", source: Any = None
) -> Array:
    """Return (jet_count,) finite weights from the argument `name`.

    Args:
        weights: An array; `Jets`, for their column `weight`; False, for equal weights; or None, for
            the column `weight` of `source`. Without that column, the weights are equal.
        source: The events that the weights belong to.
    """
    if weights is None and isinstance(source, Jets):
        weights = source
    if isinstance(weights, Jets):
        if "weight" in weights.columns:
            weights = weights.columns["weight"]
            name = "The jets' column 'weight'"
        else:
            weights = np.ones(len(weights))
    if weights is None or weights is False:
        return np.ones(jet_count)
    values = convert_to_float_array(weights, name)
    if values.shape != (jet_count,) or not np.isfinite(values).all():
        raise JetrayError(f"{name} must be {jet_count} finite numbers, one for each jet.")
    return values


def resolve_other_weights(weights: Any, other_weights: Any, jet_count: int, source: Any) -> Array:
    """Return the weights of a second set, which `weights=False` also makes equal by default."""
    if other_weights is None and weights is False:
        other_weights = False
    return resolve_weights(other_weights, jet_count, "other_weights", source)


def normalise_weights(
    weights: Any, jet_count: int, name: str = "weights", source: Any = None
) -> Array:
    """Return the result of `resolve_weights`, normalised to sum to 1.

    A negative weight is an error: it could make a mean distance or a probability negative.
    """
    values = resolve_weights(weights, jet_count, name, source)
    advice = f"Select the jets of positive weight, or pass {name}=False for equal weights."
    if (values < 0).any():
        raise JetrayError(
            f"{name} cannot be negative, but jet {values.argmin()} has the weight "
            f"{values.min():g}. {advice}"
        )
    if jet_count and not values.any():
        raise JetrayError(f"{name} cannot be all zero. {advice}")
    max_weight = values.max(initial=0)
    if max_weight > _MAX_UNSCALED_WEIGHT:
        values = values / max_weight
    return values / (values.sum() or 1)


def hash_to_uniform(ids: Array, seed: int) -> Array:
    """Return a uniform number in (0, 1) for each id, which depends only on it and on `seed`."""
    bits = hash_splitmix64(hash_splitmix64(ids.astype(np.uint64)) + np.uint64(seed))
    return ((bits >> np.uint64(12)) + 0.5) / 2**52


class Subsample:
    """Priority sampling (Duffield, Lund and Thorup, J. ACM 54, 32), in one pass and fixed memory.

    Each item has the priority w / u, for a uniform u. The sample is the `size` items of highest
    priority, with the weights max(w, τ), where τ is the next priority. Sums over items, and over
    pairs of them, are then unbiased. A smaller sample is a prefix of a larger one. Items of weight
    0 are never sampled.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self._items = np.empty(0, int)
        self._weights = np.empty(0)
        self._priorities = np.empty(0)

    def __len__(self) -> int:
        return min(self.size, len(self._items))

    def add_items(self, items: Array, weights: Array, uniform: Array) -> None:
        """Add a chunk of `items`, with their `weights` and one `uniform` in (0, 1] for each."""
        priorities = weights / uniform
        is_candidate = priorities > self._get_threshold(self.size)
        priorities = np.append(self._priorities, priorities[is_candidate])
        order = np.argsort(-priorities, kind="stable")[: self.size + 1]
        self._items = np.append(self._items, items[is_candidate])[order]
        self._weights = np.append(self._weights, weights[is_candidate])[order]
        self._priorities = priorities[order]

    def select_first(self, count: int | None = None) -> tuple[Array, Array]:
        """Return a sample of up to `count` items, by default `size`, and their sample weights."""
        count = min(count or self.size, self.size)
        return self._items[:count], np.maximum(self._weights[:count], self._get_threshold(count))

    def _get_threshold(self, count: int) -> float:
        """Return τ for a sample of `count` items."""
        return float(self._priorities[count]) if count < len(self._priorities) else 0.0
