"""The ROC curve of weighted jets. With equal weights, every result is that of `Roc`.

Each jet is an independent draw of a score and a weight, so the variance of a weighted mean m is
Σ w² (x − m)² / (Σ w)². That also holds with negative weights.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from jetray.errors import JetrayError
from jetray.ragged import Array, find_run_starts
from jetray.stats.estimates import CONFIDENCE, Estimate
from jetray.stats.results import Interval
from jetray.stats.roc import BaseRoc, Cut, PassingJets, compute_beta_quantile

_MIN_EFFECTIVE_JETS = 2  # of each class
_MIN_REFERENCE_JETS = 100  # whose weights show how large the weight of a passing jet can be
_MIN_RATE = 1e-300  # keeps a limit's logarithm finite


class _WeightSums(NamedTuple):
    total: float  # Σ w
    squares: float  # Σ w²


class WeightedSample:
    """The jets of one class, with cumulative sums of their weights in descending score.

    Attributes:
        weights: The weights in the order of the input, scaled to a mean of 1.
        effective_count: Kish's effective sample size, (Σ w)² / Σ w².
        sorted_scores: The scores in descending order.
        cumulative_weights: (jets + 1,) the summed weight of the first 0, 1, … sorted jets.
    """

    def __init__(self, scores: Array, weights: Array, class_name: str) -> None:
        weights = weights / abs(weights).max()  # so that no square overflows
        if not weights.sum() > 0:
            raise JetrayError(f"The weights of the {class_name} jets must have a positive sum.")
        self.weights = weights / weights.mean()
        order = scores.argsort()[::-1]
        self.sorted_scores = scores[order]
        self._search_keys = -self.sorted_scores
        sorted_weights = np.append(0, self.weights[order])
        self.cumulative_weights = sorted_weights.cumsum()
        self._cumulative_magnitudes = abs(sorted_weights).cumsum()
        self._cumulative_squares = np.square(sorted_weights).cumsum()
        self.effective_count = float(len(scores) ** 2 / self._cumulative_squares[-1])
        if self.effective_count < _MIN_EFFECTIVE_JETS:
            raise JetrayError(
                f"The weights of the {class_name} jets are equivalent to "
                f"{self.effective_count:.2g} unweighted jets, but a ROC curve needs two."
            )

    def find_ties(self, thresholds: Array) -> tuple[Array, Array]:
        """Return the start and stop indices of the `sorted_scores` that equal each threshold."""
        keys = self._search_keys
        return keys.searchsorted(-thresholds, "left"), keys.searchsorted(-thresholds, "right")

    def compute_fraction_above(self, thresholds: Array) -> Array:
        """Return the fraction of the weight above each threshold, with ties counted as half."""
        order = thresholds.argsort()[::-1]  # searching in order is faster
        starts, stops = self.find_ties(thresholds[order])
        fractions = np.empty(len(thresholds))
        fractions[order] = (self.cumulative_weights[starts] + self.cumulative_weights[stops]) / 2
        return fractions / self.cumulative_weights[-1]

    def split_at_cut(self, cut: Cut) -> tuple[_WeightSums, _WeightSums]:
        """Return the sums of the jets that pass `cut`, and of those that fail it."""
        start, stop = self.find_ties(cut.score)
        passing, failing = [], []
        for sums in (self.cumulative_weights, self._cumulative_squares):
            passing.append(float(sums[start] + cut.tie_fraction * (sums[stop] - sums[start])))
            failing.append(float(sums[-1]) - passing[-1])
        return _WeightSums(*passing), _WeightSums(*failing)

    def compute_typical_weight(self, min_score: Array) -> float:
        """Return Σ w² / Σ |w| of the jets from `min_score` up, or of more if those are few."""
        reference_index = min(_MIN_REFERENCE_JETS, len(self.weights)) - 1
        _, stop = self.find_ties(np.minimum(min_score, self.sorted_scores[reference_index]))
        return float(self._cumulative_squares[stop] / self._cumulative_magnitudes[stop])


class WeightedRoc(BaseRoc):
    """The ROC curve of jets with finite, non-zero weights. Each class's sum must be positive.

    With negative weights, the signal efficiency can reach a value at several cuts. The tightest of
    them is used.

    >>> scores, weights = np.array([0.0, 1.0, 2.0]), np.array([1.0, 1.0, 2.0])
    >>> WeightedRoc(scores, np.full(2, 1.5), weights, np.ones(2)).compute_auc().value
    0.5
    """

    def __init__(
        self, signal: Array, background: Array, signal_weights: Array, background_weights: Array
    ) -> None:
        super().__init__(signal, background)
        self._signal = WeightedSample(self.signal, signal_weights, "signal")
        self._background = WeightedSample(self.background, background_weights, "background")

    def compute_auc(self) -> Estimate:
        signal, background = self._correct_fractions
        auc = np.clip(np.average(signal, weights=self._signal.weights), 0, 1)
        return self._build_estimate(float(auc), signal, background)

    @cached_property
    def _correct_fractions(self) -> tuple[Array, Array]:
        """The weighted fraction of each signal and background jet's pairs that are in order."""
        signal = 1 - self._background.compute_fraction_above(self.signal)
        return signal, self._signal.compute_fraction_above(self.background)

    def compute_auc_interval(self, confidence: float = CONFIDENCE) -> Interval:
        signal, background = self._correct_fractions
        tail = (1 - confidence) / 2
        return [
            self._compute_auc_lower_limit(signal, background, tail),
            1 - self._compute_auc_lower_limit(1 - signal, 1 - background, tail),
        ]

    def _compute_auc_lower_limit(self, signal: Array, background: Array, tail: float) -> float:
        """Return the limit of `Roc`, with effective sample sizes.

        The extra misordered jet has the weight of one effective jet.
        """
        limits = []
        classes = (self._signal, signal), (self._background, background)
        for (sample, values), (other, other_values) in (classes, classes[::-1]):
            weights = np.append(sample.weights, len(values) / sample.effective_count)
            mean, variance = _compute_mean_and_variance(np.append(values, 0), weights)
            if mean <= 0:
                return 0.0
            _, other_variance = _compute_mean_and_variance(other_values, other.weights)
            variance *= (sample.effective_count + 1) / (sample.effective_count + 2)
            variance += other_variance * other.effective_count / (other.effective_count - 1)
            mean = min(mean, sample.effective_count / (sample.effective_count + 1))  # AUC ≤ 1
            limits.append(compute_beta_quantile(mean, variance, tail))
        return min(limits)

    def find_cut(self, efficiency: float) -> Cut:
        scores, passing_weights, max_passing_weights = self._signal_steps
        target = np.clip(efficiency, 0, 1) * passing_weights[-1]
        index = max(1, max_passing_weights.searchsorted(max(target, _MIN_RATE)))
        weight_above, weight_with_ties = passing_weights[index - 1 : index + 1]
        return Cut(scores[index - 1], (target - weight_above) / (weight_with_ties - weight_above))

    @cached_property
    def _signal_steps(self) -> tuple[Array, Array, Array]:
        """The distinct scores, the weight of the highest 0, 1, … and its running maximum."""
        scores = self._signal.sorted_scores
        starts = find_run_starts(scores)
        passing_weights = self._signal.cumulative_weights[np.append(starts, len(scores))]
        return scores[starts], passing_weights, np.maximum.accumulate(passing_weights)

    def _count_signal_jets(self, efficiency: float) -> float:
        if not 0 < efficiency < 1:
            return self._signal.effective_count
        sums = self._signal.split_at_cut(self.find_cut(efficiency))
        return max(1, _count_trials(*sums))

    def _count_passing_background(self, efficiency: float) -> PassingJets:
        cut = self.find_cut(efficiency)
        passing, _ = self._background.split_at_cut(cut)
        total = min(max(passing.total, 0), len(self.background))
        effective_count = total**2 / passing.squares if total else 0
        typical_weight = self._background.compute_typical_weight(cut.score)
        return PassingJets(total, effective_count, typical_weight)

    def _compute_max_rate(self, efficiency: float, confidence: float) -> float:
        cut = self.find_cut(efficiency)
        passing, failing = self._background.split_at_cut(cut)
        extra_weight = self._background.compute_typical_weight(cut.score)
        return _compute_weighted_rate_limit(passing, failing, extra_weight, confidence)

    def _compute_min_rate(self, efficiency: float, confidence: float) -> float:
        passing, failing = self._background.split_at_cut(self.find_cut(efficiency))
        extra_weight = self._background.compute_typical_weight(self._background.sorted_scores[-1])
        max_failing_rate = _compute_weighted_rate_limit(failing, passing, extra_weight, confidence)
        return max(1 - max_failing_rate, _MIN_RATE)

    def _build_estimate(self, value: float, signal: Array, background: Array) -> Estimate:
        signal_influence, background_influence = (
            sample.weights * (values - np.average(values, weights=sample.weights))
            for sample, values in ((self._signal, signal), (self._background, background))
        )
        return Estimate(value, signal_influence, background_influence)


def _compute_mean_and_variance(values: Array, weights: Array) -> tuple[float, float]:
    """Return the weighted mean of `values`, and the variance of that mean."""
    mean = np.average(values, weights=weights)
    return float(mean), float(np.square(weights * (values - mean)).sum() / weights.sum() ** 2)


def _count_trials(passing: _WeightSums, failing: _WeightSums) -> float:
    """Return the size of the binomial sample with the same passing fraction and variance."""
    squared_error = passing.squares * failing.total**2 + failing.squares * passing.total**2
    return passing.total * failing.total * (passing.total + failing.total) ** 2 / squared_error


def _compute_weighted_rate_limit(
    passing: _WeightSums, failing: _WeightSums, extra_weight: float, confidence: float
) -> float:
    """Return the one-sided upper limit on the passing fraction of the weight.

    Clopper and Pearson's limit is a quantile of the beta distribution for a sample with one more
    passing jet. Here that jet has `extra_weight`, and the sample has its effective size.
    """
    if failing.total <= 0 or failing.squares <= 0:
        return 1
    passing = _WeightSums(max(passing.total, 0) + extra_weight, passing.squares + extra_weight**2)
    rate = passing.total / (passing.total + failing.total)
    trial_count = _count_trials(passing, failing)
    return compute_beta_quantile(rate, rate * (1 - rate) / (trial_count + 1), confidence)
