"""The scaling law L(N, D) = L∞ + A / N^α + B / D^β, with intervals from its profile likelihood.

The points have two errors. That of their common test jets is known and strongly correlated. An
independent scatter is fitted, and includes both the noise between seeds and the law's misfit.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, special

from jetray.ragged import Array
from jetray.stats.estimates import CONFIDENCE

# The search range. An exponent whose interval includes 0 or `MAX_EXPONENT` is unconstrained.
MIN_EXPONENT = -1.0
MAX_EXPONENT = 4.0
_COARSE_GRID_SIZE = 11  # points per axis
_FINE_GRID_SIZE = 41
_REFINEMENT_COUNT = 4


class FitValue(NamedTuple):
    """A best-fit value and the ends of its interval."""

    value: float
    low: float
    high: float


class _LinearFit(NamedTuple):
    """Least-squares fits of the linear coefficients, one for each pair of exponents."""

    coefficients: Array  # (fits, terms)
    residuals: Array  # (fits, points), whitened
    pseudo_inverse: Array  # (fits, terms, points), of the whitened design matrix


class ScalingLaw:
    """A fit to `losses` at (points, 2) values of N and D, given their test jets' `covariance`.

    An axis with two values contributes only an offset, and an axis with one value is omitted.

    >>> n, d = np.meshgrid([1e4, 1e5, 1e6], [1e3, 1e4, 1e5])
    >>> losses = 2 + 30 / n**0.5 + 4 / d**0.25
    >>> law = ScalingLaw(np.c_[n.ravel(), d.ravel()], losses.ravel(), 1e-12 * np.eye(9))
    >>> [round(law.get_exponent(axis).value, 3) for axis in (0, 1)]
    [0.5, 0.25]
    >>> round(law.predict_loss(np.full(2, np.inf)).value, 3)
    2.0
    """

    def __init__(self, sizes: Array, losses: Array, covariance: Array) -> None:
        self.max_sizes = sizes.max(0)
        self.level_counts = count_levels(sizes)
        self.degrees_of_freedom = count_degrees_of_freedom(sizes)
        self._log_sizes = np.log(sizes / self.max_sizes)
        self._losses = losses
        self._eigenvalues, self._eigenvectors = linalg.eigh(covariance)
        self.scatter = self._fit_scatter()
        self._best_exponents, min_chi2 = self._minimise_chi2(self.scatter)
        # Student's t, because the scatter is itself estimated from few points.
        quantile = special.stdtrit(self.degrees_of_freedom, (1 + CONFIDENCE) / 2)
        self._max_chi2 = min_chi2 + quantile**2
        self._confidence_region = self._find_confidence_region()

    def get_exponent(self, axis: int) -> FitValue:
        """Return α for `axis` 0, and β for `axis` 1."""
        values = self._confidence_region[:, axis]
        return FitValue(float(self._best_exponents[axis]), float(values.min()), float(values.max()))

    def is_constrained(self, axis: int) -> bool:
        """Return whether the loss decreases along `axis`, with an exponent that is bounded."""
        exponent = self.get_exponent(axis)
        is_bounded = exponent.low > 0 and exponent.high < MAX_EXPONENT
        has_exponent = self.level_counts[axis] > 2
        return has_exponent and is_bounded and self.compute_reducible_loss(axis).low > 0

    def compute_reducible_loss(self, axis: int) -> FitValue:
        """Return A / N^α at the largest N for `axis` 0, and B / D^β at the largest D for 1."""
        at_largest = np.zeros((1, 2))
        at_infinity = np.where(np.arange(2) == axis, np.inf, 0)[None]

        def compute_weights(exponents: Array) -> Array:
            design_at_largest = self._build_design(exponents, at_largest)
            return design_at_largest - self._build_design(exponents, at_infinity)

        return self._compute_profile_interval(compute_weights)

    def predict_loss(self, size: Array, variance: float = 0) -> FitValue:
        """Return the loss at `size`, (N, D). The interval includes a measurement's `variance`."""
        log_size = np.log(size / self.max_sizes)[None]
        return self._compute_profile_interval(
            lambda exponents: self._build_design(exponents, log_size), variance
        )

    def compute_best_fit(self, sizes: Array) -> Array:
        """Return the best fit's losses at (points, 2) `sizes`."""
        exponents = self._best_exponents[None]
        design = self._build_design(exponents, np.log(sizes / self.max_sizes))
        coefficients = self._fit_coefficients(exponents, self.scatter).coefficients
        return (design @ coefficients[..., None]).ravel()

    def _build_design(self, exponents: Array, log_sizes: Array) -> Array:
        """Return the (fits, points, terms) design matrices for (fits, 2) `exponents`.

        The terms have the form (x^−α − 1) / α, which stays linearly independent of the constant
        term as α crosses zero.
        """
        powers = np.where(exponents == 0, 1e-12, exponents)[:, None]
        with np.errstate(over="ignore"):
            terms = np.expm1(-powers * log_sizes) / powers
        varying_terms = [terms[..., axis] for axis in range(2) if self.level_counts[axis] > 1]
        return np.stack([np.ones(terms.shape[:2]), *varying_terms], -1)

    def _fit_coefficients(self, exponents: Array, scatter: float) -> _LinearFit:
        whitening = (self._eigenvectors / np.sqrt(self._eigenvalues.clip(0) + scatter**2)).T
        design = whitening @ self._build_design(exponents, self._log_sizes)
        losses = whitening @ self._losses
        pseudo_inverse = np.linalg.pinv(design)
        coefficients = pseudo_inverse @ losses
        residuals = losses - (design @ coefficients[..., None])[..., 0]
        return _LinearFit(coefficients, residuals, pseudo_inverse)

    def _compute_chi2(self, exponents: Array, scatter: float) -> Array:
        return (self._fit_coefficients(exponents, scatter).residuals ** 2).sum(1)

    def _build_exponent_grid(self, low: Array, high: Array, grid_size: int) -> Array:
        """Return (fits, 2) exponents. That of an axis with under three values is fixed at 0.5."""
        values = [
            np.linspace(low[axis], high[axis], grid_size) if self.level_counts[axis] > 2 else [0.5]
            for axis in range(2)
        ]
        return np.stack(np.meshgrid(*values), -1).reshape(-1, 2)

    def _minimise_chi2(self, scatter: float) -> tuple[Array, float]:
        """Return the best pair of exponents and its χ²."""
        low, high = np.full(2, MIN_EXPONENT), np.full(2, MAX_EXPONENT)
        grid = self._build_exponent_grid(low, high, _COARSE_GRID_SIZE)
        start = grid[self._compute_chi2(grid, scatter).argmin()]
        solution = optimize.least_squares(
            lambda exponents: self._fit_coefficients(exponents[None], scatter).residuals[0],
            start,
            bounds=(MIN_EXPONENT, MAX_EXPONENT),
            gtol=1e-12,
        )
        return np.where(np.greater(self.level_counts, 2), solution.x, start), 2 * solution.cost

    def _fit_scatter(self) -> float:
        """Return the scatter at which χ² equals its degrees of freedom (Paule and Mandel)."""
        max_scatter = 2 * float(np.linalg.norm(self._losses - self._losses.mean())) + 1e-6
        min_scatter = 1e-7 * max_scatter

        def compute_excess_chi2(log_scatter: float) -> float:
            _, chi2 = self._minimise_chi2(np.exp(log_scatter))
            return chi2 - self.degrees_of_freedom

        log_min, log_max = np.log([min_scatter, max_scatter])
        if compute_excess_chi2(log_min) <= 0:
            return min_scatter
        return float(np.exp(optimize.brentq(compute_excess_chi2, log_min, log_max, xtol=0.01)))

    def _find_confidence_region(self) -> Array:
        """Return (fits, 2) exponents that fill the confidence region, with the best fit first.

        Each refinement shrinks the grid to the region that the previous one found.
        """
        low, high = np.full(2, MIN_EXPONENT), np.full(2, MAX_EXPONENT)
        for _ in range(_REFINEMENT_COUNT):
            grid = self._build_exponent_grid(low, high, _FINE_GRID_SIZE)
            is_inside = self._compute_chi2(grid, self.scatter) <= self._max_chi2
            region = np.vstack([self._best_exponents, grid[is_inside]])
            margin = 2 * ((high - low) / (_FINE_GRID_SIZE - 1))
            low = np.clip(region.min(0) - margin, MIN_EXPONENT, MAX_EXPONENT)
            high = np.clip(region.max(0) + margin, MIN_EXPONENT, MAX_EXPONENT)
        return region

    def _compute_profile_interval(
        self, compute_weights: Callable[[Array], Array], variance: float = 0
    ) -> FitValue:
        """Return a weighted sum of the coefficients, and its extremes in the confidence region.

        `compute_weights` maps (fits, 2) exponents to (fits, 1, terms) weights.
        """
        fit = self._fit_coefficients(self._confidence_region, self.scatter)
        remaining_chi2 = (self._max_chi2 - (fit.residuals**2).sum(1)).clip(0)
        weights = compute_weights(self._confidence_region)[:, 0]
        values = (weights * fit.coefficients).sum(1)
        fit_variances = ((weights[:, None] @ fit.pseudo_inverse) ** 2).sum((1, 2))
        half_widths = np.sqrt(remaining_chi2 * (fit_variances + variance))
        low = (values - half_widths).min()
        high = (values + half_widths).max()
        return FitValue(float(values[0]), float(low), float(high))


def count_levels(sizes: Array) -> list[int]:
    """Return the number of distinct values along each axis of (points, 2) `sizes`."""
    return [len(set(column)) for column in sizes.T]


def count_degrees_of_freedom(sizes: Array) -> int:
    """Return the number of points minus the number of parameters that they can identify."""
    parameter_count = 1 + sum(min(2, level_count - 1) for level_count in count_levels(sizes))
    return len(sizes) - parameter_count
