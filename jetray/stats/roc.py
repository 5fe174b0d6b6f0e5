"""A score's ROC curve and its summaries, from counting jets."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from jetray.errors import JetrayError
from jetray.ragged import Array
from jetray.stats.estimates import CONFIDENCE, Estimate, compute_z_score
from jetray.stats.results import Interval, OpenInterval

MIN_PASSING_JETS = 5  # of the background; with fewer, a rejection is only a lower bound
MIN_SIGNAL_JETS = 5  # on each side of the cut; with fewer, a rejection is only a lower bound
# With fewer misclassified jets in a class, the sample does not show how large a jet's loss can be.
_MIN_ERROR_COUNT = 30
_RARE_LOSS = 3.0  # nats: half the loss of a jet that is misclassified at odds of e⁶ ≈ 400


@dataclass(frozen=True)
class Rejection:
    """1 / (background efficiency) at one signal efficiency."""

    value: float
    interval: OpenInterval
    log_estimate: Estimate | None  # of ln(value); None if the value is only a lower bound

    @property
    def is_bound(self) -> bool:
        return self.log_estimate is None


class Cut(NamedTuple):
    """The threshold that gives a signal efficiency."""

    score: Array
    tie_fraction: Array  # the fraction of the jets at exactly `score` that pass


class PassingJets(NamedTuple):
    """The background jets that pass a cut. Weights are in units of the mean weight."""

    total_weight: float
    effective_count: float  # of unweighted jets with the same relative error
    typical_weight: float  # of one such jet


class BaseRoc(ABC):
    """The rejections of a score that is higher for signal, however a subclass counts the jets."""

    def __init__(self, signal: Array, background: Array) -> None:
        if min(len(signal), len(background)) < 2:
            raise JetrayError("A ROC curve needs at least two jets of each class.")
        if not (np.isfinite(signal).all() and np.isfinite(background).all()):
            raise JetrayError("A score is NaN or infinite.")
        self.signal = signal.astype(float)
        self.background = background.astype(float)

    @abstractmethod
    def compute_auc(self) -> Estimate:
        """Return P(signal score > background score), with DeLong's variance."""

    @abstractmethod
    def compute_auc_interval(self, confidence: float = CONFIDENCE) -> Interval:
        """Return a central interval of the AUC within [0, 1]."""

    @abstractmethod
    def find_cut(self, efficiency: float) -> Cut:
        """Return the cut that the fraction `efficiency` of the signal passes."""

    @abstractmethod
    def _count_signal_jets(self, efficiency: float) -> float:
        """Return the number of trials whose binomial variance is that of `efficiency`."""

    @abstractmethod
    def _count_passing_background(self, efficiency: float) -> PassingJets:
        """Return the background jets that pass the cut at `efficiency`."""

    @abstractmethod
    def _compute_max_rate(self, efficiency: float, confidence: float) -> float:
        """Return the one-sided upper limit on the background efficiency of a fixed cut."""

    @abstractmethod
    def _compute_min_rate(self, efficiency: float, confidence: float) -> float:
        """Return the one-sided lower limit on the background efficiency of a fixed cut."""

    @abstractmethod
    def _build_estimate(self, value: float, signal: Array, background: Array) -> Estimate:
        """Return `value` with the influences that its jets would have at the mean weight."""

    def compute_rejection(self, efficiency: float, confidence: float = CONFIDENCE) -> Rejection:
        """Return the background rejection at a signal `efficiency`.

        The interval combines the exact binomial interval of the passing background jets with the
        uncertainty of the cut.
        """
        jet_count = len(self.background)
        passing = self._count_passing_background(efficiency)
        tight_efficiency, loose_efficiency = self._compute_efficiency_bracket(
            efficiency, confidence
        )
        # Beyond the extreme signal scores, the sample does not constrain the cut.
        if passing.effective_count < MIN_PASSING_JETS or not self.can_resolve_cut(efficiency):
            bound = 1.0
            if loose_efficiency <= 1:
                bound = 1 / self._compute_max_rate(loose_efficiency, max(CONFIDENCE, confidence))
            return Rejection(bound, [bound, None], None)
        passing_count = passing.total_weight
        tight_count: float = 0
        if tight_efficiency > 0:
            tight_count = self._count_passing_background(tight_efficiency).total_weight
        loose_count: float = jet_count
        if loose_efficiency <= 1:
            loose_count = self._count_passing_background(loose_efficiency).total_weight
        # With negative weights, a looser cut can pass a lower total.
        tight_count = min(max(tight_count, passing.typical_weight), passing_count)
        loose_count = max(loose_count, passing_count)

        rate = passing_count / jet_count
        quantile = (1 + confidence) / 2
        min_rate = self._compute_min_rate(efficiency, quantile)
        max_rate = self._compute_max_rate(efficiency, quantile)
        lower_error = math.hypot(math.log(max_rate / rate), math.log(loose_count / passing_count))
        upper_error = math.hypot(math.log(rate / min_rate), math.log(passing_count / tight_count))
        interval: OpenInterval = [
            max(1, math.exp(-lower_error) / rate),
            math.exp(upper_error) / rate,
        ]
        # The derivative of ln(rate) with respect to the signal efficiency.
        slope = math.log(loose_count / tight_count) / (loose_efficiency - tight_efficiency)
        log_estimate = self._build_estimate(
            -math.log(rate),
            slope * self.compute_acceptance(self.signal, efficiency),
            -self.compute_acceptance(self.background, efficiency) / rate,
        )
        return Rejection(1 / rate, interval, log_estimate)

    def can_resolve_cut(self, efficiency: float) -> bool:
        """Return whether `MIN_SIGNAL_JETS` signal jets lie on each side of the cut."""
        jet_count = self._count_signal_jets(efficiency)
        return min(efficiency, 1 - efficiency) * jet_count >= MIN_SIGNAL_JETS

    def compute_acceptance(self, scores: Array, efficiency: float) -> Array:
        """Return 1 for each score above the cut, 0 below it, and the tie fraction at the cut."""
        cut = self.find_cut(efficiency)
        return (scores > cut.score) + cut.tie_fraction * (scores == cut.score)

    def _compute_efficiency_bracket(
        self, efficiency: float, confidence: float
    ) -> tuple[float, float]:
        """Return two sample efficiencies whose cuts bracket the true cut at `efficiency`.

        The number of signal jets above the true cut is binomial. A result of 0 or less, or above
        1, means that no signal score bounds the cut on that side.
        """
        jet_count = self._count_signal_jets(efficiency)
        if self.can_resolve_cut(efficiency):
            deviation = math.sqrt(jet_count * efficiency * (1 - efficiency))
            shift = (compute_z_score(confidence) * deviation + 0.5) / jet_count
            return efficiency - shift, efficiency + shift
        from scipy.stats import binom  # slow to import

        tail = (1 - confidence) / 2
        low_rank, high_rank = binom.ppf([tail, 1 - tail], round(jet_count), efficiency)
        return low_rank / round(jet_count), (high_rank + 1) / round(jet_count)


class Roc(BaseRoc):
    """The ROC curve of a score that is higher for signal. Tied jets pass a cut in proportion.

    `offset_variance` is the variance of a constant that is added to all scores. It affects only
    reweighted rejections.

    >>> Roc(signal=np.array([1.0, 3.0]), background=np.array([0.0, 2.0])).compute_auc().value
    0.75
    """

    def __init__(self, signal: Array, background: Array, offset_variance: float = 0) -> None:
        super().__init__(signal, background)
        self.offset_variance = offset_variance
        self._sorted_signal = np.sort(self.signal)
        self._sorted_background = np.sort(self.background)

    def compute_auc(self) -> Estimate:
        """Return P(signal score > background score), with DeLong's variance."""
        return self._auc

    @cached_property
    def _auc(self) -> Estimate:
        # Each jet's influence is the fraction of its pairs that are ordered correctly.
        signal = _compute_fraction_below(self._sorted_background, self.signal)
        background = 1 - _compute_fraction_below(self._sorted_signal, self.background)
        return Estimate(float(signal.mean()), signal, background, rare_influence=1, max_magnitude=1)

    def compute_auc_interval(self, confidence: float = CONFIDENCE) -> Interval:
        """Return a central interval within [0, 1], for any sample sizes and with ties.

        For a binary score whose AUC depends on one class, it is close to the Clopper–Pearson
        interval. For large samples it tends to DeLong's.
        """
        auc = self.compute_auc()
        tail = (1 - confidence) / 2
        return [
            _compute_auc_lower_limit(auc.signal, auc.background, tail),
            1 - _compute_auc_lower_limit(1 - auc.signal, 1 - auc.background, tail),
        ]

    def compute_cross_entropy(self) -> Estimate:
        """Return the loss in nats, for equal priors, with the score as a log-likelihood ratio."""
        signal = np.logaddexp(0, -self.signal) / 2
        background = np.logaddexp(0, self.background) / 2
        loss = float(signal.mean() + background.mean())
        error_count = min((self.signal < 0).sum(), (self.background > 0).sum())
        rare_loss = _RARE_LOSS if error_count < _MIN_ERROR_COUNT else 0
        return Estimate(loss, signal, background, rare_influence=rare_loss)

    def find_cut(self, efficiency: float) -> Cut:
        """Return the cut that the fraction `efficiency` of the signal jets passes."""
        jet_count = len(self._sorted_signal)
        passing_count = np.clip(efficiency, 0, 1) * jet_count
        rank = np.clip(np.ceil(passing_count).astype(int), 1, jet_count)
        score = self._sorted_signal[jet_count - rank]
        above_count, tied_count = _count_above_and_tied(self._sorted_signal, score)
        return Cut(score, (passing_count - above_count) / tied_count)

    def _count_signal_jets(self, efficiency: float) -> float:
        return len(self.signal)

    def _count_passing_background(self, efficiency: float) -> PassingJets:
        cut = self.find_cut(efficiency)
        above_count, tied_count = _count_above_and_tied(self._sorted_background, cut.score)
        passing_count = float(above_count + cut.tie_fraction * tied_count)
        return PassingJets(passing_count, passing_count, typical_weight=1)

    def _compute_max_rate(self, efficiency: float, confidence: float) -> float:
        passing_count = self._count_passing_background(efficiency).total_weight
        return _compute_rate_limit(passing_count, len(self.background), confidence)

    def _compute_min_rate(self, efficiency: float, confidence: float) -> float:
        jet_count = len(self.background)
        failing_count = jet_count - self._count_passing_background(efficiency).total_weight
        return 1 - _compute_rate_limit(failing_count, jet_count, confidence)

    def _build_estimate(self, value: float, signal: Array, background: Array) -> Estimate:
        return Estimate(value, signal, background)


def compute_beta_quantile(mean: float, variance: float, probability: float) -> float:
    """Return a quantile of the beta distribution with a `mean` in (0, 1) and a `variance`."""
    concentration = max(mean * (1 - mean) / variance - 1, 1)
    return float(special.betaincinv(mean * concentration, (1 - mean) * concentration, probability))


def _compute_auc_lower_limit(signal: Array, background: Array, tail: float) -> float:
    """Return the AUC's lower limit, from each jet's fraction of correctly ordered pairs.

    One class gets an extra jet that is misordered in every pair, since a small sample may lack
    such jets. The limit is the `tail` quantile of the beta distribution with the mean and variance
    of the Bayesian bootstrap of that sample. The class that gives the lower limit is used.
    """
    limits = []
    for sample, other in ((signal, background), (background, signal)):
        extended = np.append(sample, 0)
        mean = extended.mean()
        if mean <= 0:
            return 0.0
        variance = extended.var() / (len(extended) + 1) + other.var() / (len(other) - 1)
        limits.append(compute_beta_quantile(mean, variance, tail))
    return min(limits)


def _count_above_and_tied(sorted_scores: Array, thresholds: Array) -> tuple[Array, Array]:
    """Return how many of `sorted_scores` exceed each threshold, and how many equal it."""
    tie_starts = sorted_scores.searchsorted(thresholds, "left")
    tie_stops = sorted_scores.searchsorted(thresholds, "right")
    return len(sorted_scores) - tie_stops, tie_stops - tie_starts


def _compute_fraction_below(sorted_scores: Array, thresholds: Array) -> Array:
    """Return the fraction of `sorted_scores` below each threshold, with ties counted as half."""
    order = thresholds.argsort()  # searching in order keeps the memory accesses in the CPU cache
    above_counts, tied_counts = _count_above_and_tied(sorted_scores, thresholds[order])
    fractions = np.empty(len(thresholds))
    fractions[order] = 1 - (above_counts + tied_counts / 2) / len(sorted_scores)
    return fractions


def _compute_rate_limit(passing_count: float, jet_count: int, confidence: float) -> float:
    """Return the one-sided Clopper–Pearson upper limit on `passing_count / jet_count`."""
    if passing_count >= jet_count:
        return 1
    return float(special.betaincinv(passing_count + 1, jet_count - passing_count, confidence))
