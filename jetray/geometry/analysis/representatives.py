"""A histogram of jets, with the medoids of each bin."""

from typing import Any, NamedTuple, Unpack

import numpy as np

from jetray.errors import JetrayError
from jetray.geometry.analysis.medoids import k_medoids
from jetray.geometry.analysis.reductions import validate_edges
from jetray.geometry.analysis.subsampling import Subsample, normalise_weights
from jetray.geometry.inputs import collect_events, convert_to_float_array
from jetray.geometry.options import DistanceOptions, MetricKeywords
from jetray.geometry.pairwise import EventPairs
from jetray.ragged import Array

MAX_JETS_PER_BIN = 300
_ROUND_WIDTHS = (1, 1.5, 2, 2.5, 3, 4, 5, 6, 8)  # times a power of ten


class Representatives(NamedTuple):
    edges: Array
    shares: Array  # (bins,): fractions of the total weight, which includes jets outside the edges
    errors: Array  # √Σw², in the same unit
    medoids: list[Array]  # each bin's jet indices, in decreasing order of the clusters' weights


def representative_jets(
    events: Any,
    values: Any,
    edges: Any,
    k: int = 4,
    weights: Any = None,
    most: int = MAX_JETS_PER_BIN,
    seed: int = 0,
    threads: int | None = None,
    *,
    centre: bool | None = None,
    **metric: Unpack[MetricKeywords],
) -> Representatives:
    """Return a weighted histogram and each bin's `k_medoids`, as for the mass in arXiv:1908.08542.

    Args:
        events, threads, centre: As in `emds`.
        values: The value to bin, for each jet.
        edges: At least two increasing bin edges.
        k: The number of medoids in each bin.
        weights: By default the column `weight` of `Jets`; False gives equal weights.
        most: The maximum number of jets to cluster in a bin. A larger bin is subsampled by weight.
        seed: The seed of the subsamples and of `k_medoids`.
        **metric: `R`, `beta`, `norm` and the other options of `emds`.

    Returns:
        The `edges`, and each bin's `shares` of the total weight, their `errors`, and its `medoids`
        as indices into `events`.

    Raises:
        JetrayError: If `values` does not have one entry for each jet, or an argument is invalid.

    Example:
        >>> jets = [[[1, y, 0]] for y in (0, 0.1, 0.2, 0.9)]
        >>> result = representative_jets(jets, [1, 1, 1, 3], [0, 2, 4], k=1)
        >>> result.shares.tolist(), [indices.tolist() for indices in result.medoids]
        ([0.75, 0.25], [[1], [3]])
    """
    options = DistanceOptions.from_options(threads, centre, **metric)
    events = collect_events(events)
    packed = options.load_events(events)
    values = convert_to_float_array(values, "values")
    if values.shape != (len(packed),) or not len(packed):
        raise JetrayError(f"values has the shape {values.shape}, for {len(packed):,} jets.")
    if most < 1:
        raise JetrayError(f"most must be at least 1, not {most!r}.")
    histogram = Histogram(validate_edges(edges), most)
    fractions = normalise_weights(weights, len(packed), source=events)
    uniform = 1 - np.random.default_rng(seed).random(len(packed))
    histogram.add_items(np.arange(len(packed)), values, fractions, uniform)
    medoids = []
    for sample in histogram.samples:
        indices, sample_weights = sample.select_first()
        if len(indices):
            pairs = EventPairs(packed[indices], verbose=options.verbose)
            matrix = pairs.compute_matrix(options.threads)
            indices = indices[k_medoids(matrix, k, sample_weights, seed).indices]
        medoids.append(indices)
    return Representatives(histogram.edges, histogram.fractions, histogram.errors, medoids)


class Histogram:
    """A weighted histogram that is filled in chunks, with a `Subsample` of each bin."""

    def __init__(self, edges: Array, sample_size: int) -> None:
        bin_count = len(edges) - 1
        self.edges = edges
        self.samples = [Subsample(sample_size) for _ in range(bin_count)]
        self.counts = np.zeros(bin_count, int)
        self._weight_sums = np.zeros(bin_count)
        self._squared_weight_sums = np.zeros(bin_count)
        self._total_weight = 0.0

    @property
    def fractions(self) -> Array:
        return self._weight_sums / self._total_weight

    @property
    def errors(self) -> Array:
        return np.sqrt(self._squared_weight_sums) / self._total_weight

    def add_items(self, items: Array, values: Array, weights: Array, uniform: Array) -> None:
        """Bin `items` by their `values`. The other arguments are those of a `Subsample`."""
        # As in NumPy, the last bin includes its upper edge.
        bin_indices = self.edges.searchsorted(values, "right") - 1 - (values == self.edges[-1])
        self._total_weight += weights.sum()
        for index, sample in enumerate(self.samples):
            is_in_bin = bin_indices == index
            bin_weights = weights[is_in_bin]
            sample.add_items(items[is_in_bin], bin_weights, uniform[is_in_bin])
            self.counts[index] += is_in_bin.sum()
            self._weight_sums[index] += bin_weights.sum()
            self._squared_weight_sums[index] += (bin_weights**2).sum()


def compute_bin_edges(
    values: Array, weights: Array, bin_count: int, low: float | None, high: float | None
) -> Array:
    """Return the edges of `bin_count` equal bins from `low` to `high`.

    A limit that is None is chosen to exclude at most 1% of the weight, with a round bin width.

    >>> compute_bin_edges(np.array([3.3, 48, 71.5]), np.ones(3), 4, None, None).tolist()
    [0.0, 20.0, 40.0, 60.0, 80.0]
    """
    if low is not None and high is not None:
        return np.linspace(low, high, bin_count + 1)
    is_finite = np.isfinite(values)
    values, weights = values[is_finite], weights[is_finite]
    quantiles = np.quantile(values, [0.01, 0.99], weights=weights, method="inverted_cdf")
    min_value = quantiles[0] if low is None else low
    max_value = quantiles[1] if high is None else high
    span = max_value - min_value if max_value > min_value else abs(max_value) or 1
    has_integer_values = (values % 1 == 0).all()
    magnitude = 10 ** (np.log10(span / bin_count) // 1)
    for width in np.outer(10.0 ** np.arange(4), _ROUND_WIDTHS).ravel() * magnitude:
        if high is not None:
            edges = high - width * np.arange(bin_count, -1, -1)
        else:
            # A single bin that starts at a multiple of its width may never cover the range.
            start = min_value // width * width if low is None and bin_count > 1 else min_value
            edges = start + width * np.arange(bin_count + 1)
        covers_range = edges[0] <= min_value and (max_value < edges[-1] or high is not None)
        if covers_range and not (has_integer_values and width % 1):
            break
    return edges
