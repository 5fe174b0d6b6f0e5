"""`jetray.compute_roc`: the study's ROC statistics for any scores."""

from dataclasses import dataclass, field
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from jetray.errors import JetrayError
from jetray.ragged import Array, find_run_starts
from jetray.stats.estimates import CONFIDENCE
from jetray.stats.plot_data import RejectionCurve
from jetray.stats.results import Interval, OpenInterval
from jetray.stats.roc import BaseRoc, Roc
from jetray.stats.tagging import compute_rejection_curve
from jetray.stats.weighted_roc import WeightedRoc

_MAX_LISTED_LABELS = 5


@dataclass(frozen=True)
class WorkingPoint:
    """The background rejection at one signal efficiency.

    Attributes:
        efficiency: The signal efficiency.
        rejection: 1 / (background efficiency), or a lower bound on it if `is_bound`.
        interval: Its confidence interval. The upper end is None if `is_bound`.
        is_bound: Whether too few jets pass or fail the cut to measure the rejection.
        threshold: The score of the cut. Jets with exactly this score pass in proportion.
    """

    efficiency: float
    rejection: float
    interval: OpenInterval
    is_bound: bool
    threshold: float


@dataclass(frozen=True, eq=False)
class RocResult:
    """The result of `compute_roc`.

    Attributes:
        auc: P(signal score > background score), with ties counted as half.
        auc_interval: Its confidence interval.
        confidence: The confidence level of all intervals.
        signal_jets: The number of signal jets with a non-zero weight.
        background_jets: The number of such background jets.
        thresholds: Infinity, and then the distinct scores in descending order.
        signal_efficiency: The fraction of the signal with at least each of `thresholds`.
        background_efficiency: That fraction of the background.
    """

    auc: float
    auc_interval: Interval
    confidence: float
    signal_jets: int
    background_jets: int
    thresholds: Array = field(repr=False)
    signal_efficiency: Array = field(repr=False)
    background_efficiency: Array = field(repr=False)
    _roc: BaseRoc = field(repr=False)

    def compute_rejection(self, efficiency: float) -> WorkingPoint:
        """Return the background rejection at a signal efficiency.

        Args:
            efficiency: The signal efficiency, between 0 and 1. A study's R50 is at 0.5.

        Returns:
            The rejection, with an interval that includes the uncertainty of the cut.

        Raises:
            JetrayError: If `efficiency` is not between 0 and 1.

        Example:
            >>> roc = compute_roc(np.arange(400), np.arange(400) % 2)
            >>> roc.compute_rejection(0.5).rejection
            2.0202020202020203
        """
        _require_fraction("efficiency", efficiency)
        efficiency = float(efficiency)
        rejection = self._roc.compute_rejection(efficiency, self.confidence)
        threshold = float(self._roc.find_cut(efficiency).score)
        return WorkingPoint(
            efficiency, rejection.value, rejection.interval, rejection.is_bound, threshold
        )

    def compute_rejection_curve(self) -> RejectionCurve:
        """Return the curve and the band that a study's ROC figure shows.

        Returns:
            The lists `efficiency`, `rejection` and `interval`, for signal efficiencies from 0.04
            to 0.99. Efficiencies at which the rejection is only a bound are omitted.

        Example:
            >>> roc = compute_roc(np.arange(400), np.arange(400) % 2)
            >>> roc.compute_rejection_curve()["efficiency"][:3]
            [0.04, 0.06, 0.08]
        """
        return compute_rejection_curve(
            lambda efficiency: self._roc.compute_rejection(efficiency, self.confidence)
        )


def compute_roc(
    scores: ArrayLike,
    labels: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    confidence: float = CONFIDENCE,
) -> RocResult:
    """Compute a tagger's ROC curve, AUC and rejections, with the intervals that a study reports.

    Args:
        scores: One finite number for each jet. Higher must mean more signal-like.
        labels: True or 1 for signal, and False, 0 or −1 for background.
        weights: One weight for each jet. Only ratios within a class matter. Negative weights, as
            from NLO generators, subtract, so the curve need not be monotonic. The intervals use
            the variance Σ w² (x − mean)² / (Σ w)² of a weighted mean of independent jets.
        confidence: The confidence level of the intervals.

    Returns:
        The curve and the AUC, and methods that give rejections.

    Raises:
        JetrayError: If the arrays differ in length, or have a NaN or an infinity; if `labels` are
            not binary; if a class has fewer than two jets, or effective jets; or if its weights do
            not have a positive sum.

    Example:
        >>> roc = compute_roc([0.1, 0.4, 0.35, 0.8], [0, 0, 1, 1])
        >>> roc.auc, roc.signal_efficiency.tolist()
        (0.75, [0.0, 0.5, 0.5, 1.0, 1.0])

    References:
        DeLong, DeLong and Clarke-Pearson, Biometrics 44 (1988) 837, for the AUC's variance.
    """
    _require_fraction("confidence", confidence)
    scores = _convert_to_vector("scores", scores)
    is_signal = _decode_labels(_convert_to_vector("labels", labels, len(scores)))
    if weights is None:
        weights = np.ones(len(scores))
    else:
        weights = _convert_to_vector("weights", weights, len(scores))
        has_weight = weights != 0
        scores, is_signal, weights = scores[has_weight], is_signal[has_weight], weights[has_weight]
    roc = _create_roc(scores, is_signal, weights)

    order = scores.argsort()[::-1]
    starts = find_run_starts(scores[order])
    signal_efficiency, background_efficiency = (
        _compute_efficiencies(np.where(is_member, weights, 0)[order], starts)
        for is_member in (is_signal, ~is_signal)
    )
    return RocResult(
        auc=roc.compute_auc().value,
        auc_interval=roc.compute_auc_interval(confidence),
        confidence=confidence,
        signal_jets=len(roc.signal),
        background_jets=len(roc.background),
        thresholds=np.append(np.inf, scores[order[starts]]),
        signal_efficiency=signal_efficiency,
        background_efficiency=background_efficiency,
        _roc=roc,
    )


def _create_roc(scores: Array, is_signal: Array, weights: Array) -> BaseRoc:
    signal, background = scores[is_signal], scores[~is_signal]
    if min(len(signal), len(background)) < 2:
        raise JetrayError(
            f"There are {len(signal):,} signal and {len(background):,} background jets with a "
            "non-zero weight, but a ROC curve needs at least two of each."
        )
    class_weights = weights[is_signal], weights[~is_signal]
    if all(0 < values.min() == values.max() for values in class_weights):
        return Roc(signal, background)
    return WeightedRoc(signal, background, *class_weights)


def _compute_efficiencies(sorted_weights: Array, tie_starts: Array) -> Array:
    """Return 0, and the cumulative fraction of `sorted_weights` after each run of tied scores."""
    scaled_weights = sorted_weights / abs(sorted_weights).max()  # so that no sum overflows
    sums = np.append(0, np.add.reduceat(scaled_weights, tie_starts).cumsum())
    return sums / sums[-1]


def _require_fraction(name: str, value: object) -> None:
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise JetrayError(f"{name} must be a number between 0 and 1, exclusive, not {value!r}.")


def _convert_to_vector(name: str, values: ArrayLike, length: int | None = None) -> Array:
    """Return the argument `name` as finite (jets,) float64. A (jets, 1) array is accepted too."""
    try:
        array = np.asanyarray(values)
        if array.dtype == object:
            array = np.array(array.tolist())
    except (ValueError, TypeError, RuntimeError) as error:  # the last from a tensor with gradients
        raise JetrayError(f"{name} is not an array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        hint = ' Compare them with the signal\'s name, as in jets.label == "top".'
        raise JetrayError(
            f"{name} must be numbers, not {array.dtype}.{hint if name == 'labels' else ''}"
        )
    if array.ndim == 0 or array.shape[1:] not in ((), (1,)):
        raise JetrayError(f"{name} must have one value for each jet, not the shape {array.shape}.")
    if length is not None and len(array) != length:
        raise JetrayError(f"There are {length:,} scores, but {len(array):,} {name}.")
    vector = np.asarray(np.ma.filled(array.astype(np.float64), np.nan)).reshape(-1)
    invalid_indices = np.flatnonzero(~np.isfinite(vector))
    if len(invalid_indices):
        raise JetrayError(
            f"{len(invalid_indices):,} of the {name} are NaN, infinite or masked. The first has "
            f"the index {invalid_indices[0]}."
        )
    return vector


def _decode_labels(labels: Array) -> Array:
    """Return whether each jet is signal."""
    distinct_labels = np.unique(labels).tolist()
    if not (set(distinct_labels) <= {0, 1} or set(distinct_labels) <= {-1, 1}):
        examples = ", ".join(f"{label:g}" for label in distinct_labels[:_MAX_LISTED_LABELS])
        raise JetrayError(
            f"labels must be 1 for signal and 0 for background, but their values include "
            f"{examples}. The arguments are scores, labels and weights, in that order."
        )
    return labels == 1
