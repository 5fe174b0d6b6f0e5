"""Comparing ROC curves on one scale, so that one tolerance suits both easy and hard tasks.

A curve's separation is the distance between two unit Gaussians with the same performance:
d = √2 Φ⁻¹(AUC), or d = −Φ⁻¹(1 / rejection) plus a constant at a fixed signal efficiency.
"""

import math
from typing import NamedTuple, Self

from scipy.special import ndtr, ndtri

from jetray.stats.estimates import Z_SCORE
from jetray.stats.results import AucEstimate, Rejections, get_interval, get_value

SEPARATION_TOLERANCE = 0.1  # 0.016 in AUC at 0.85, and 0.002 at 0.99
MIN_SIGMAS = 2.5  # a significant difference also exceeds this many standard errors


class SeparationDifference(NamedTuple):
    """One curve's separation minus another's, with the standard error towards lower values."""

    value: float
    error: float

    @classmethod
    def from_aucs(cls, first: AucEstimate, second: AucEstimate) -> Self:
        first_value = compute_separation(first["auc"])
        second_value = compute_separation(second["auc"])
        first_low = compute_separation(first["auc_interval"][0])
        second_high = compute_separation(second["auc_interval"][1])
        return cls._from_limits(first_value, second_value, first_low, second_high)

    @classmethod
    def from_rejections(cls, first: Rejections, second: Rejections, point_name: str) -> Self:
        """Compare at one working point. The error is infinite if `second` has no upper limit."""
        first_low, _ = get_interval(first, point_name)
        _, second_high = get_interval(second, point_name)
        if not (first_low and second_high):
            return cls(0, math.inf)
        values = get_value(first, point_name), get_value(second, point_name)
        rejections = *values, first_low, second_high
        return cls._from_limits(*map(compute_rejection_separation, rejections))

    @classmethod
    def _from_limits(
        cls, first: float, second: float, first_low: float, second_high: float
    ) -> Self:
        return cls(first - second, math.hypot(first - first_low, second_high - second) / Z_SCORE)

    @property
    def is_significant(self) -> bool:
        """Whether the first curve exceeds the second by the tolerance and by its errors."""
        return self.value > max(SEPARATION_TOLERANCE, MIN_SIGMAS * self.error)


def compute_separation(auc: float) -> float:
    """Return the distance between two unit Gaussians that have this `auc`."""
    return math.sqrt(2) * float(ndtri(min(max(auc, 1e-9), 1 - 1e-9)))


def compute_rejection_separation(rejection: float) -> float:
    """Return the separation for a background `rejection`, up to its working point's constant."""
    return -float(ndtri(min(max(1 / rejection, 1e-300), 1 - 1e-9)))


def convert_to_auc(separation: float) -> float:
    """Return the AUC of two unit Gaussians at the distance `separation`."""
    return float(ndtr(separation / math.sqrt(2)))


def has_significant_difference(first: AucEstimate, second: AucEstimate) -> bool:
    """Return whether either AUC is significantly higher than the other."""
    return (
        SeparationDifference.from_aucs(first, second).is_significant
        or SeparationDifference.from_aucs(second, first).is_significant
    )
