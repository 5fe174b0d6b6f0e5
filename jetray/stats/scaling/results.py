"""The types of a sweep's results.json, and of the measurements from which it is gathered.

The conventions are those of `jetray.stats.results`.
"""

from enum import StrEnum
from typing import Literal, NotRequired, TypedDict, final

from jetray.stats.results import (
    AucEstimate,
    Calibration,
    ClassifierGap,
    ClassTwoSampleTests,
    ClosureResults,
    Curve,
    ExternalTaggerCurve,
    Interval,
    Limit,
    OpenInterval,
    OptimumCurve,
    OptimumWithDivergences,
    SourceBound,
    SourceCurve,
    TaskInformation,
    TrainingConvergence,
    Verdict,
)

type PredictionName = Literal["larger_model", "more_data", "both"]
type SizeAxisName = Literal["parameters", "jets"]

ALL_CLASSES = "all"  # replaces a signal's name as the key of a loss that averages over all classes


class NetworkType(StrEnum):
    """The networks whose loss a sweep can measure."""

    DENSITY = "density"
    CLASSIFIER = "classifier"  # trained on synthetic jets
    SOURCE_CLASSIFIER = "source_classifier"  # trained on source jets


class TrialStatus(StrEnum):
    FINISHED = "finished"
    FAILED = "failed"


class ConvergenceCode(StrEnum):
    """Whether a task's optimum still changes with the densities' size and training data."""

    SETTLED = "settled"
    MOVING = "moving"
    UNKNOWN = "unknown"  # there are too few trials or test jets


class HoldoutSet(StrEnum):
    """The trials that a check excludes from the fit."""

    LARGEST_TRIAL = "largest trial"
    LARGEST_SIZE = "largest size"
    LARGEST_DATA_VOLUME = "largest data volume"


class NetworkLoss(TypedDict):
    """A loss on test jets, in nats per jet."""

    loss: float  # the mean over classes
    loss_interval: OpenInterval
    classes: NotRequired[dict[str, float]]  # densities only: the loss by class name
    floor: NotRequired[float]  # classifiers on synthetic jets only: the optimum's loss


class MeanLoss(NetworkLoss):
    """A loss with the terms that give its covariance with other losses on the same jets."""

    shares: list[float]  # the contribution of each block of jets to the loss's error


class MeasuredLoss(MeanLoss):
    """A loss as a trial's measurement stage stores it."""

    constituents: float  # the mean number per test jet


class TrialTask(ClosureResults, total=False):
    """The keys of `TaskResults` that a trial has measured."""

    optimum: OptimumWithDivergences | OptimumCurve
    classifier: Curve
    llr_on_source: SourceCurve
    classifier_on_source: SourceCurve
    synthetic_classifier_on_source: SourceCurve
    unbinned_on_source: SourceCurve
    mass_on_source: SourceCurve
    limit: Limit
    matched_classifier: Curve
    gap: ClassifierGap
    calibration: Calibration
    source_bound: SourceBound
    convergence: TrainingConvergence
    information: TaskInformation
    binning_cost: AucEstimate
    verdict: Verdict
    taggers: dict[str, ExternalTaggerCurve]


class TrialControls(TypedDict, total=False):
    """The keys of `Controls` that a trial has measured."""

    null: dict[str, OptimumWithDivergences]
    two_sample: dict[str, ClassTwoSampleTests]


class TrialMeasurements(TypedDict):
    """The merged outputs of a trial's finished measurement stages."""

    tasks: dict[str, TrialTask]  # by signal class name
    controls: TrialControls
    losses: dict[NetworkType, dict[str, MeasuredLoss]]  # then by signal name or `ALL_CLASSES`


class TrialNetworks(TypedDict):
    """A trial's networks of one type."""

    parameters: int  # of one network
    jets: int  # training jets per class
    flops: float  # the training compute of all these networks
    stages: list[str]  # the names of their training stages
    losses: dict[str, NetworkLoss]  # by signal name or `ALL_CLASSES`


class TrialResults(TypedDict):
    """One trial of a sweep."""

    id: str
    name: str
    grids: list[str]  # the names of the grids that contain the trial, smallest grid first
    status: TrialStatus
    problem: str | None  # the error message of a failed trial
    settings: dict[str, object]  # the seed, the density mode and each swept key
    background: str  # the class name
    networks: dict[NetworkType, TrialNetworks]
    tasks: dict[str, TrialTask]  # by signal class name
    controls: TrialControls


@final
class SupportedClaim(TypedDict):
    """A quantity that the fit constrains."""

    value: float
    interval: Interval


@final
class WithheldClaim(TypedDict):
    """A quantity that the fit does not constrain."""

    reason: str


@final
class Amplitude(TypedDict):
    """The coefficient A or B of the scaling law."""

    value: float
    at_largest: SupportedClaim  # A / N^α at the largest N, or B / D^β at the largest D


type Claim = SupportedClaim | WithheldClaim


class HoldoutCheck(TypedDict):
    """The largest trial's loss, against the prediction of a fit that excludes it."""

    left_out: HoldoutSet
    measured: float
    predicted: SupportedClaim
    passed: bool  # whether the predicted interval contains `measured`


class ScalingFit(TypedDict):
    """A fit of L(N, D) = L∞ + A / N^α + B / D^β, for N parameters and D training jets per class."""

    points: int  # the number of losses
    scatter: float | None  # their independent error about the law; None if there is no fit
    checks: list[HoldoutCheck]
    alpha: Claim
    A: Amplitude | WithheldClaim
    beta: Claim
    B: Amplitude | WithheldClaim
    predictions: dict[PredictionName, Claim]  # the loss at 10 times the largest N, D or both
    asymptote: Claim  # L∞


class SeriesFit(ScalingFit):
    """The fit to one series of trials."""

    floor: float | None  # the optimum's loss, if it is known
    fitted: list[float] | None  # the law at each trial; None if neither exponent is constrained


class ScalingStep(TypedDict):
    """The step from a smaller trial to the largest one, along one axis."""

    factor: float  # the ratio of their parameters, or of their training jets
    auc_change: float  # of the optimum


class OptimumConvergence(TypedDict):
    """Whether a task's optimum has converged in the densities' size and training data."""

    code: ConvergenceCode
    sentence: str  # the reason, with its numbers
    steps: dict[SizeAxisName, ScalingStep]  # only the axes that have a smaller trial


class Series(TypedDict):
    """Trials whose losses follow one scaling law."""

    name: str
    network: NetworkType
    trials: list[str]  # ids
    fits: dict[str, SeriesFit]  # by signal name or `ALL_CLASSES`
    limits: dict[str, OptimumConvergence]  # by signal name; empty except for densities


class LimitExtrapolation(TypedDict):
    """A task's limit estimate at infinite training data."""

    auc: Claim
    lower_bound: float  # the largest `source_bound` in AUC among the series' trials
    jets: list[int]  # the numbers of training jets per class that the fit uses


class LimitSeries(TypedDict):
    """Trials that estimate the same limits, with other network sizes, training jets or seeds."""

    name: str
    trials: list[str]  # ids
    extrapolations: dict[str, LimitExtrapolation]  # by signal name


class OtherAxis(TypedDict):
    """An axis of a grid that sets neither a network's size nor its training data."""

    keys: list[str]  # the config keys that it sets
    points: list[str]  # the label of each point
    lines: dict[str, list[str]]  # the trial ids along it, by the labels of the remaining axes


class SweepResults(TypedDict):
    """A sweep's results.json."""

    format_version: NotRequired[int]  # added when the file is written
    name: str
    confidence: float  # the level of all intervals
    trials: list[TrialResults]
    series: list[Series]
    limit_series: NotRequired[list[LimitSeries]]  # absent from the results of jetray 0.1.0
    other_axes: list[OtherAxis]
    findings: NotRequired[list[str]]  # sentences, added before the report is rendered
