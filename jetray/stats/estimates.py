"""Statistics of a signal and a background sample, with errors that can be paired."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

from jetray.ragged import Array
from jetray.stats.results import Interval, OpenInterval

CONFIDENCE = 0.95
MIN_JETS_FOR_MEAN = 20  # per sample; with fewer, the mean of an unbounded value has no interval
# The Poisson upper limit, 3.7, on the expected count of a type of jet that a sample lacks.
_UNOBSERVED_JET_COUNT = -math.log((1 - CONFIDENCE) / 2)
_SAME_INFLUENCE_TOLERANCE = 0.005  # admits a swap of near ties among 200 jets or more


def compute_z_score(confidence: float) -> float:
    """Return the half-width of a central normal interval, in standard deviations."""
    return float(ndtri((1 + confidence) / 2))


Z_SCORE = compute_z_score(CONFIDENCE)


@dataclass(frozen=True)
class Estimate:
    """A value, with each jet's first-order influence on it.

    Its error is the mean influence of the signal jets plus that of the background jets. Two
    estimates from the same jets therefore subtract jet by jet, and their common fluctuations
    cancel.
    """

    value: float
    signal: Array  # the influence of each signal jet
    background: Array  # the influence of each background jet
    other_variance: float = 0  # from sources other than these jets
    rare_influence: float = 0  # of a type of jet that is too rare to be in the sample
    max_magnitude: float = math.inf  # of the true value

    @property
    def error(self) -> float:
        """The standard error."""
        samples = self.signal, self.background
        sample_variance = sum(np.var(sample, ddof=1) / len(sample) for sample in samples)
        return math.sqrt(sample_variance + self.other_variance)

    @property
    def interval(self) -> Interval:
        """The central interval. For an unbounded mean, use `compute_mean_interval`."""
        samples = self.signal, self.background
        half_width = compute_half_width(samples, self.other_variance, self.rare_influence)
        return [
            max(self.value - half_width, -self.max_magnitude),
            min(self.value + half_width, self.max_magnitude),
        ]

    def __sub__(self, other: Estimate) -> Estimate:
        rare_influence = max(self.rare_influence, other.rare_influence)
        has_same_signal = _is_same_influence(self.signal, other.signal)
        if has_same_signal and _is_same_influence(self.background, other.background):
            rare_influence = 0
        return Estimate(
            self.value - other.value,
            self.signal - other.signal,
            self.background - other.background,
            self.other_variance + other.other_variance,
            rare_influence,
            max(self.max_magnitude, other.max_magnitude),
        )


def _is_same_influence(first: Array, second: Array) -> bool:
    """Return whether two arrays of influences agree on too many values for a coincidence."""
    if not np.allclose(first, second, rtol=0, atol=_SAME_INFLUENCE_TOLERANCE):
        return False
    return len(np.unique(np.floor(first / _SAME_INFLUENCE_TOLERANCE))) >= MIN_JETS_FOR_MEAN


def compute_half_width(
    samples: Sequence[Array], other_variance: float = 0, rare_influence: float = 0
) -> float:
    """Return the half-width of the interval of a sum of independent sample means.

    Each sample gives Student's half-width. A sample's variance misses the jets that are too rare
    to be in it, so the shift that such jets could cause is added in quadrature. Their influence is
    taken as the largest observed deviation, and as at least `rare_influence`.
    """
    squared_width = Z_SCORE**2 * other_variance
    rare_shift = 0.0
    for sample in samples:
        jet_count = len(sample)
        quantile = stdtrit(jet_count - 1, (1 + CONFIDENCE) / 2)
        squared_width += quantile**2 * np.var(sample, ddof=1) / jet_count
        influence = max(rare_influence, abs(sample - sample.mean()).max())
        rare_shift = max(rare_shift, _UNOBSERVED_JET_COUNT * influence / jet_count)
    return math.sqrt(squared_width + rare_shift**2)


def compute_mean_interval(
    value: float, samples: Sequence[Array], rare_influence: float = 0
) -> OpenInterval:
    """Return the interval of `value`, a sum of the means of unbounded `samples`.

    Both ends are None if a sample has fewer than `MIN_JETS_FOR_MEAN` jets.
    """
    if min(map(len, samples)) < MIN_JETS_FOR_MEAN:
        return [None, None]
    half_width = compute_half_width(samples, rare_influence=rare_influence)
    return [value - half_width, value + half_width]
