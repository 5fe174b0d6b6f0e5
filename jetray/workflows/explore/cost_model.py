"""The subsample sizes that fit in a budget of CPU time.

Costs are modelled from multiplicities, not timed, so that a result is the same on every machine.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jetray.geometry.analysis.representatives import MAX_JETS_PER_BIN
from jetray.geometry.analysis.tsne import count_tsne_neighbours
from jetray.geometry.solver.workspace import MAX_NODES
from jetray.ragged import Array

MAX_MAP_JETS = 10_000
MAX_REFERENCE_JETS = 5000
MAX_LANDMARKS = 1000
_MIN_SUBSAMPLE_JETS = 64
_MIN_BIN_JETS = 8

# The fraction of the budget for each subsample.
_MAP_FRACTION = 0.7
_REFERENCE_FRACTION = 0.18
_LANDMARK_FRACTION = 0.1
_BIN_FRACTION = 0.02


class SubsampleSizes(NamedTuple):
    """Jet counts. The landmarks are a subset of the reference, which is a subset of the map."""

    map: int
    reference: int
    landmarks: int
    bin: int  # the maximum for each histogram bin


def estimate_seconds_per_pair(multiplicities: Array) -> float:
    """Return the mean time of one EMD between such jets, as fitted on one core of an AMD EPYC."""
    quantiles = np.quantile(multiplicities, np.linspace(0.01, 0.99, 50))
    particle_pair_counts = np.outer(quantiles, quantiles)
    exceeds_kernel = 2 * np.sqrt(particle_pair_counts) > MAX_NODES
    microseconds = np.where(
        exceeds_kernel, 0.12 * particle_pair_counts, 1.5 + 0.0047 * particle_pair_counts**1.1
    )
    return float(microseconds.mean() * 1e-6)


def plan_subsample_sizes(
    core_seconds: float,
    multiplicities: Array,
    jet_count: int,
    bin_count: int,
    perplexity: float,
    requested_sizes: tuple[int | None, int | None, int | None],
) -> SubsampleSizes:
    """Return the sizes that one core can process in `core_seconds`.

    `requested_sizes` fixes those of the map, the reference and the landmarks that are not None.
    """
    pair_budget = core_seconds / estimate_seconds_per_pair(multiplicities)

    def find_max_size(limit: int, count_pairs: Callable[[int], float], fraction: float) -> int:
        sizes = (n for n in _list_round_numbers(limit) if count_pairs(n) <= fraction * pair_budget)
        return max([_MIN_SUBSAMPLE_JETS, *sizes])

    def count_search_pairs(n: int) -> float:
        """Estimate the worst-case number of EMDs that lower bounds do not prune from a search."""
        return n * min(n, 1.1 * math.sqrt(n * count_tsne_neighbours(n, perplexity)))

    map_size, reference_size, landmark_count = requested_sizes
    if not reference_size:
        reference_size = find_max_size(MAX_REFERENCE_JETS, lambda n: n * n / 2, _REFERENCE_FRACTION)
        reference_size = max(reference_size, landmark_count or 0)
    if not map_size:
        map_size = find_max_size(MAX_MAP_JETS, count_search_pairs, _MAP_FRACTION)
        map_size = max(map_size, reference_size)
    map_size = min(map_size, jet_count)
    reference_size = min(reference_size, map_size)

    # The distances from reference jets to the landmarks are in the reference matrix already.
    other_jet_count = jet_count - reference_size
    if not landmark_count and not other_jet_count:
        landmark_count = reference_size
    if not landmark_count:
        landmark_count = find_max_size(
            MAX_LANDMARKS, lambda n: n * other_jet_count, _LANDMARK_FRACTION
        )
    landmark_count = min(landmark_count, reference_size)

    bin_size = int(math.sqrt(2 * _BIN_FRACTION * pair_budget / bin_count))
    bin_size = max(_MIN_BIN_JETS, min(MAX_JETS_PER_BIN, bin_size))
    return SubsampleSizes(map_size, reference_size, landmark_count, bin_size)


def _list_round_numbers(limit: int) -> list[int]:
    """Return the integers with two significant digits, from 10 up to `limit`."""
    return [
        n
        for power in (1, 10, 100, 1000)
        for n in range(10 * power, 100 * power, power)
        if n <= limit
    ]
