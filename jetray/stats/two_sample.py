"""Permutation tests of whether two samples of jets come from the same distribution.

Every p-value comes from permuting the labels of the pooled jets, so it is valid at any sample size
and with ties. Everything else that a test derives from the data (scales, slices and kernel
centres) depends on the pooled jets only, and not on their labels.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numba
import numpy as np
from scipy import special, stats
from scipy.spatial.distance import cdist, pdist

from jetray.ragged import Array

SLICE_COUNT = 32
KERNEL_CENTRE_COUNT = 100
_KERNEL_PENALTY = 1e-4  # per jet, on the squared norm in the kernel's Hilbert space
_NEWTON_STEP_COUNT = 3
_PERMUTATION_CHUNK_SIZE = 256


class TwoSampleResult(NamedTuple):
    effect: float  # the test statistic
    expected: float  # its mean if the samples come from the same distribution
    p_value: float

    @classmethod
    def from_effects(cls, effects: Array) -> Self:
        """Summarise the effect of the true labels, followed by those of the permuted labels."""
        is_as_large = effects >= effects[0] - 1e-6 * abs(effects[0])  # ties may round either way
        return cls(float(effects[0]), float(effects[1:].mean()), float(is_as_large.mean()))


class PermutationTest:
    """The true and the permuted labels of n + m pooled jets, whose first n are the first sample.

    >>> values = np.concatenate([np.arange(50), 25 + np.arange(50)])
    >>> test = PermutationTest(50, 50, permutation_count=999, seed=0)
    >>> result = test.run_kolmogorov_smirnov(values)
    >>> result.effect, result.p_value
    (0.5, 0.001)
    """

    def __init__(self, n: int, m: int, permutation_count: int, seed: int) -> None:
        self.n = n
        self.m = m
        self.generator = np.random.default_rng(seed)
        labels = np.tile(np.arange(n + m) < n, (1 + permutation_count, 1))
        self.generator.permuted(labels[1:], axis=1, out=labels[1:])
        self.is_first = np.ascontiguousarray(labels.T)  # (jets, 1 + permutations)

    def run_kolmogorov_smirnov(self, values: Array) -> TwoSampleResult:
        """Test the largest difference between the two cumulative distributions."""
        max_differences, _ = self._compare_distributions(values)
        return TwoSampleResult.from_effects(max_differences)

    def run_sliced_wasserstein(self, features: Array) -> TwoSampleResult:
        """Test the mean Wasserstein distance along random directions, in standard deviations."""
        directions = self.generator.normal(size=(SLICE_COUNT, features.shape[1]))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        projections = np.einsum("sf,jf->sj", directions, _standardise_features(features))
        distances = [areas for _, areas in map(self._compare_distributions, projections)]
        return TwoSampleResult.from_effects(np.mean(distances, axis=0))

    def run_rank_sum(self, scores: Array) -> TwoSampleResult:
        """Test the AUC of `scores`, which should be higher in the first sample."""
        ranks = stats.rankdata(scores)
        sums = self._map_permutations(lambda is_first: ranks @ is_first)
        return TwoSampleResult.from_effects((sums - self.n * (self.n + 1) / 2) / (self.n * self.m))

    def run_energy(self, distances: Array) -> TwoSampleResult:
        """Test 2 E d(x, y) − E d(x, x′) − E d(y, y′), from the pooled jets' distance matrix."""
        n, m = self.n, self.m
        row_sums = distances.sum(1)

        def compute_energy_distance(is_first: Array) -> Array:
            indicator = is_first.astype(distances.dtype)
            within_first = ((distances @ indicator) * indicator).sum(0)
            between = row_sums @ indicator - within_first
            within_second = row_sums.sum() - within_first - 2 * between
            return (
                2 * between / (n * m) - within_first / (n * (n - 1)) - within_second / (m * (m - 1))
            )

        return TwoSampleResult.from_effects(self._map_permutations(compute_energy_distance))

    def run_kernel_likelihood_ratio(self, features: Array) -> TwoSampleResult:
        """Run the NPLM test (arXiv:2511.09118): the first sample is data, the second reference.

        A sum of Gaussian kernels f is fitted to the log-ratio of the two densities, by logistic
        regression. The effect is the log-likelihood ratio per jet of the data, in nats:

            mean of f over the data − mean of (exp f − 1) over the reference
        """
        basis = _build_kernel_basis(_standardise_features(features), self.generator)
        jet_count = len(basis)
        prior = self.n / jet_count
        penalty = jet_count * _KERNEL_PENALTY
        # All permutations share the Hessian at f = 0, so a Newton step is two matrix products.
        hessian = prior * (1 - prior) * basis.T @ basis + penalty * np.eye(basis.shape[1])
        inverse_hessian = np.linalg.inv(hessian).astype(np.float32)
        basis = basis.astype(np.float32)
        prior_log_odds = float(special.logit(prior))

        def fit_log_ratio(is_first: Array) -> Array:
            weights = np.float32(0)
            f = np.zeros((1, 1), np.float32)
            for _ in range(_NEWTON_STEP_COUNT):
                residuals = is_first - 1 / (1 + np.exp(-prior_log_odds - f))
                weights = weights + inverse_hessian @ (basis.T @ residuals - penalty * weights)
                f = (basis @ weights).clip(-20, 20)
            return np.where(is_first, f / self.n, -np.expm1(f) / self.m).sum(0, dtype=float)

        return TwoSampleResult.from_effects(self._map_permutations(fit_log_ratio))

    def _compare_distributions(self, values: Array) -> tuple[Array, Array]:
        order = np.argsort(values)
        spacings = np.diff(values[order].astype(float))
        return _compute_cdf_distances(self.is_first, order, spacings, self.n, self.m)

    def _map_permutations(self, compute_effects: Callable[[Array], Array]) -> Array:
        """Apply `compute_effects` to chunks of the columns of `is_first`, and concatenate."""
        starts = range(0, self.is_first.shape[1], _PERMUTATION_CHUNK_SIZE)
        chunks = (self.is_first[:, start : start + _PERMUTATION_CHUNK_SIZE] for start in starts)
        return np.concatenate([compute_effects(chunk) for chunk in chunks])


def run_classifier_test(
    first: Array, second: Array, permutation_count: int, seed: int
) -> TwoSampleResult:
    """Train boosted trees on half of each sample, and test their AUC on the other half."""
    from sklearn.ensemble import HistGradientBoostingClassifier  # slow to import

    generator = np.random.default_rng(seed)
    first_train, first_test = np.array_split(generator.permutation(first), 2)
    second_train, second_test = np.array_split(generator.permutation(second), 2)
    leaf_count = int(np.clip(len(first_train) // 200, 3, 31))  # a small sample needs small trees
    trees = HistGradientBoostingClassifier(
        max_iter=50, max_leaf_nodes=leaf_count, max_bins=63, early_stopping=False, random_state=0
    )
    labels = np.repeat([1, 0], [len(first_train), len(second_train)])
    trees.fit(np.concatenate([first_train, second_train]), labels)
    scores = trees.decision_function(np.concatenate([first_test, second_test]))
    test = PermutationTest(len(first_test), len(second_test), permutation_count, seed + 1)
    return test.run_rank_sum(scores)


def _standardise_features(features: Array) -> Array:
    deviations = features.std(0)
    return (features - features.mean(0)) / np.where(deviations > 0, deviations, 1)


def _build_kernel_basis(points: Array, generator: np.random.Generator) -> Array:
    """Return Nyström features. As in NPLM, the width is the 90% quantile of pairwise distances."""
    centres = generator.permutation(points)[:KERNEL_CENTRE_COUNT]
    width = np.quantile(pdist(centres), 0.9) or 1

    def evaluate_kernel(rows: Array) -> Array:
        return np.exp(-cdist(rows, centres, "sqeuclidean") / (2 * width**2))

    eigenvalues, eigenvectors = np.linalg.eigh(evaluate_kernel(centres))
    mask = eigenvalues > 1e-7 * eigenvalues[-1]
    return evaluate_kernel(points) @ (eigenvectors[:, mask] / np.sqrt(eigenvalues[mask]))


@numba.njit(cache=True, nogil=True)
def _compute_cdf_distances(
    is_first: Array, order: Array, spacings: Array, n: int, m: int
) -> tuple[Array, Array]:
    """Return, for each column of labels, the largest difference and the area between the CDFs.

    `order` sorts the pooled values, and `spacings` has the differences of the sorted values.
    """
    column_count = is_first.shape[1]
    differences = np.zeros(column_count)  # between the two CDFs, times n m
    max_differences = np.zeros(column_count)
    areas = np.zeros(column_count)
    for rank, spacing in enumerate(spacings):
        labels = is_first[order[rank]]
        tie_mask = 1.0 if spacing > 0 else 0.0  # the CDFs are compared after the last tied value
        for j in range(column_count):
            differences[j] += labels[j] * float(n + m) - n
            max_differences[j] = max(max_differences[j], tie_mask * abs(differences[j]))
            areas[j] += spacing * abs(differences[j])
    return max_differences / (n * m), areas / (n * m)
