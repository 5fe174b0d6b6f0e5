"""The types of a study's results.json. docs/results.md describes the same keys for users.

These are plain dicts at run time, so the order in which a function inserts keys is the stored
order. A record that was loaded from JSON has a `str` in place of each enum member: compare those
with `==`, not `is`.

Keys that start with `r50` or `r30` belong to the two default working points. Each additional
working point adds the same keys under its name, such as `r70` and `r70_interval`. Read them with
`get_value`, `get_interval` and `is_lower_bound`.
"""

from collections.abc import Mapping
from enum import StrEnum
from typing import Literal, NotRequired, TypedDict, cast

type Interval = list[float]  # [low, high]
type OpenInterval = list[float | None]  # [low, high], where None is an unknown end
type WorkingPoints = Mapping[str, float]  # signal efficiencies by name, such as {"r50": 0.5}
type WorkingPointValues = dict[str, float | bool | OpenInterval | None]  # by keys such as `r50`
type Origin = Literal["synthetic", "source"]
type SourceCurveName = Literal[
    "llr_on_source",
    "classifier_on_source",
    "synthetic_classifier_on_source",
    "unbinned_on_source",
    "mass_on_source",
]
type CurveName = Literal["optimum", "classifier", "truth"] | SourceCurveName
type MonitoredQuantity = Literal["val_loss", "optimum", "llr_on_source"]


class VerdictCode(StrEnum):
    """The conclusion about a task's optimum. docs/believing.md lists the rules."""

    CONSISTENT = "consistent"  # no check fails
    INCONCLUSIVE = "inconclusive"  # no check fails, but the test sample is too small
    INFLATED = "inflated"  # source jets do not confirm the optimum
    MISMODELLED = "mismodelled"  # a two-sample test distinguishes synthetic from source jets
    UNDERTRAINED = "undertrained"  # the densities miss information


class CheckCode(StrEnum):
    """A check of a task's optimum. The verdict tests them in this order."""

    OPTIMUM_BELOW_SOURCE = "optimum_below_source"
    NULL_CONTROL = "null_control"
    OPTIMUM_ABOVE_SOURCE = "optimum_above_source"
    LLR_BELOW_SOURCE = "llr_below_source"
    SLOPE_TOO_LOW = "slope_too_low"
    SLOPE_TOO_HIGH = "slope_too_high"
    REJECTION_ABOVE_SOURCE = "rejection_above_source"
    CONVERGENCE = "convergence"
    TWO_SAMPLE = "two_sample"
    TEST_SAMPLE_SIZE = "test_sample_size"
    REWEIGHTING = "reweighting"  # does not enter the verdict


class AucEstimate(TypedDict):
    """An AUC, or the difference of two."""

    auc: float
    auc_interval: Interval


class Rejections(TypedDict):
    """Background rejections, 1 / (background efficiency), at each working point."""

    r50: float  # at 50% signal efficiency
    r50_interval: OpenInterval
    r50_is_bound: bool  # whether `r50` is only a lower bound
    r30: float  # at 30% signal efficiency
    r30_interval: OpenInterval
    r30_is_bound: bool


class Curve(AucEstimate, Rejections):
    """The summary of one score's ROC curve."""

    signal_jets: int  # the size of the test sample
    background_jets: int


class ReweightingCheck(TypedDict):
    """The number of background jets above one cut, against the reweighted signal's prediction."""

    cut: float  # on the log-likelihood ratio (LLR)
    counted: int  # background jets above the cut
    expected: float  # the prediction
    expected_error: float  # its standard error
    p_value: float  # two-sided


class ReweightingFlags(TypedDict):
    """Whether each rejection comes from reweighting signal jets rather than from counting."""

    r50_is_reweighted: bool
    r30_is_reweighted: bool


class OptimumCurve(Curve, ReweightingFlags):
    """The curve of an LLR that is exact for the jets that it scores."""

    counted: Rejections  # from counting, even where reweighting applies
    reweighting_checks: list[ReweightingCheck]


class RejectionRatios(TypedDict, total=False):
    """One curve's rejections divided by another's."""

    r50_ratio: float | None  # None, or absent in a closure test, if either is only a bound
    r50_ratio_interval: OpenInterval
    r30_ratio: float | None
    r30_ratio_interval: OpenInterval


class Gap(AucEstimate, RejectionRatios):
    """The difference of two curves' AUCs, and the ratios of their rejections."""


class ClassifierGap(Gap):
    """The gap from the optimum to a score that estimates the LLR."""

    cross_entropy: float  # the score's loss minus the optimum's, in nats, for equal priors
    cross_entropy_interval: Interval


class SourceCurve(Curve):
    """A score's curve on source test jets."""

    to_limit: NotRequired[Gap]  # from the task's `limit` to this score, if the task has one


class Limit(Rejections):
    """The estimate of the optimum for the source's own binned jets.

    A value that the jets do not constrain is the measured lower bound. Its `_is_bound` is then
    true, and its interval has no upper end.
    """

    auc: float
    auc_interval: OpenInterval
    auc_is_bound: bool


class TaggerCurve(SourceCurve):
    """An external tagger's curve on the test jets of one origin."""

    gap: Gap  # to this tagger, from `optimum` or, on source jets, from `classifier_on_source`


class ExternalTaggerCurve(TypedDict, total=False):
    """A tagger that `jetray compare` or `compare_tagger` added.

    It has all the keys of a `TaggerCurve` if it scored the synthetic test jets, and `on_source` if
    it scored the source test jets.
    """

    auc: float
    auc_interval: Interval
    r50: float
    r50_interval: OpenInterval
    r50_is_bound: bool
    r30: float
    r30_interval: OpenInterval
    r30_is_bound: bool
    signal_jets: int
    background_jets: int
    gap: Gap
    on_source: TaggerCurve


# A tagger's name has no dot, so this suffix gives its curve on source jets a distinct name.
SOURCE_CURVE_SUFFIX = ".on_source"


class TaskCurves(TypedDict):
    """A task's curves. A study measures those on source jets, the unbinned one on request."""

    optimum: OptimumCurve  # the densities' LLR, on synthetic test jets
    classifier: Curve  # trained on synthetic jets, and measured on the same jets as `optimum`
    llr_on_source: NotRequired[SourceCurve]  # the densities' LLR, on source test jets
    classifier_on_source: NotRequired[SourceCurve]  # a classifier trained on source jets
    synthetic_classifier_on_source: NotRequired[SourceCurve]  # the one trained on synthetic jets
    unbinned_on_source: NotRequired[SourceCurve]  # a classifier trained on unbinned source jets
    mass_on_source: NotRequired[SourceCurve]  # a likelihood ratio in the jet mass alone
    gap: ClassifierGap  # from `optimum` to `classifier`


class Calibration(TypedDict):
    """A logistic fit of the class of source jets to their LLR."""

    slope: float | None  # 1 for a true LLR; None if the classes do not overlap
    slope_interval: OpenInterval


class SourceBound(TypedDict):
    """One-sided lower bounds on the optimum of the source's true distribution."""

    score: SourceCurveName  # the score with the highest AUC on validation jets
    auc: float
    r50: float
    r30: float
    auc_beyond_llr: float  # the AUC of `score` minus that of the LLR
    auc_beyond_llr_interval: Interval


class CheckpointMetrics(TypedDict):
    """A task's two densities at one checkpoint of their training."""

    epoch: float  # the mean over the two densities
    val_loss: float  # likewise, in nats per jet
    optimum: AucEstimate
    llr_on_source: AucEstimate


class TrainingConvergence(TypedDict):
    """The changes over the second half of the densities' training."""

    converged: bool  # whether `moving` is empty
    moving: list[MonitoredQuantity]  # the quantities that changed significantly
    val_loss_change: float  # relative
    optimum_change: float  # in AUC
    llr_on_source_change: float  # in AUC
    checkpoints: list[CheckpointMetrics]


class Divergences(TypedDict):
    """Divergences between the two classes in nats, estimated from the LLR."""

    divergence: float  # the mean of the two KL divergences
    divergence_interval: OpenInterval
    kl_signal: float  # KL(signal ‖ background)
    kl_background: float  # KL(background ‖ signal)
    jensen_shannon: float  # at most ln 2


class BuildUpCurve(TypedDict):
    """The performance of the LLR of each jet's leading constituents."""

    constituents: list[int]  # the number of leading constituents at each point
    divergence: list[float]
    auc: list[float]


class BuildUp(TypedDict):
    """How the divergence accumulates over a jet's constituents."""

    build_up: BuildUpCurve
    constituents_for_half: float | None  # the number that gives half of the full divergence


class SampleInformation(Divergences, BuildUp):
    """The divergences and their build-up on one sample."""


class TaskInformation(TypedDict):
    """The information that separates a task's classes."""

    synthetic: SampleInformation
    source: SampleInformation
    constituents_for_classifier: float | None  # the optimum needs these to match the classifier


class Closure(TypedDict):
    """A closure test's curves against the true LLR's."""

    optimum: Gap  # from `optimum` to `truth`
    classifier: Gap  # from `classifier` to `truth`
    loss_on_source: ClassifierGap  # from `truth` to `llr_on_source`, paired jet by jet
    limit: NotRequired[Gap]  # from `limit` to `truth`; absent from the results of jetray 0.1.0


class ClosureResults(TypedDict, total=False):
    """The keys that a task has only in a closure test."""

    truth: OptimumCurve  # the true LLR, on source test jets
    closure: Closure


class TaskEvaluation(TaskCurves, ClosureResults):
    """A task's results as the evaluation stage stores them."""

    calibration: Calibration
    source_bound: SourceBound
    convergence: TrainingConvergence
    information: TaskInformation
    binning_cost: NotRequired[AucEstimate]  # `unbinned_on_source` minus `classifier_on_source`


class FailedCheck(TypedDict):
    """One check that failed for a task or, for two-sample tests, for one of its classes."""

    code: CheckCode
    jet_class: str  # the task's signal, or the class whose two-sample tests reject
    evidence: str  # the measured values
    sentence: str  # the finding, with `evidence`
    remedy: str  # what to change
    invalidates_optimum: bool  # whether the optimum must not be quoted


class Verdict(TypedDict):
    """Whether a task's optimum is credible. Separations are defined in `stats.separation`."""

    code: VerdictCode
    sentence: str  # the reason, with its numbers
    beyond_source: float  # the optimum's separation minus the best one on source jets
    from_noise: float  # the separation that the null controls attribute to the densities' errors
    tests_rejected: int  # two-sample tests, after correction
    failed_checks: NotRequired[list[FailedCheck]]  # absent from the results of jetray 0.1.0


class TaskResults(TaskEvaluation):
    """All results of one signal class against the background."""

    # These two are absent from the results of jetray 0.1.0.
    limit: NotRequired[Limit]
    matched_classifier: NotRequired[Curve]  # like `classifier_on_source`, on synthetic jets
    verdict: Verdict
    taggers: dict[str, ExternalTaggerCurve]  # by name


class OptimumWithDivergences(OptimumCurve, Divergences):
    """An exact LLR's curve and divergences."""


class TwoSampleTest(TypedDict):
    """One permutation test of synthetic against source jets."""

    effect: float  # the test statistic
    expected: float  # its mean under the null hypothesis
    p_value: float
    corrected_p_value: NotRequired[float]  # by Holm's method; always present in results.json


class ClassTwoSampleTests(TypedDict):
    """The two-sample tests of one class."""

    source_jets: int  # the sample sizes
    synthetic_jets: int
    tests: dict[str, TwoSampleTest]  # by name; empty if there are too few jets


class Controls(TypedDict):
    """The controls, by class name."""

    null: dict[str, OptimumWithDivergences]  # one random half of the class against the other
    two_sample: dict[str, ClassTwoSampleTests]


class Entropy(TypedDict):
    """The mean of −ln p under a class's density, in nats."""

    per_jet: float
    per_jet_interval: OpenInterval
    per_constituent: float


class ClassCounts(TypedDict):
    """The source's jets of one class. A closure test has only the sizes of the splits."""

    train: int  # before any `data.*_jets` limit
    val: int
    test: int
    cut: NotRequired[int]  # jets truncated at `binning.max_constituents`
    empty: NotRequired[int]  # jets without constituents
    duplicates: NotRequired[int]  # jets removed as duplicates; absent if they were not checked
    constituents: NotRequired[int]
    beyond_pt_edges: NotRequired[int]  # constituents in an open pT bin
    beyond_angle_edges: NotRequired[int]  # constituents in an open angular bin


class MeanEmds(TypedDict):
    """The mean EMDs of one class."""

    jets: int  # in each of the two samples
    mean_source: float  # between two source jets
    mean_synthetic: float  # between two synthetic jets
    mean_between: float  # between a source jet and a synthetic jet


class ValidationPoint(TypedDict):
    """One validation during training."""

    step: int
    epoch: float
    train_loss: float  # the mean since the previous validation
    val_loss: float


class NetworkSummary(TypedDict):
    """One trained network."""

    kind: str  # its role, such as "density"
    classes: list[str]
    parameters: int
    jets: int  # training jets of all its classes
    workers: int
    precision: str
    best: ValidationPoint  # the validation whose weights were saved


class AnalysisSettings(TypedDict):
    """The working points, and the kinematic cuts in GeV, where None is no cut."""

    working_points: dict[str, float]
    min_pt: float | None
    max_pt: float | None
    min_mass: float | None
    max_mass: float | None


class StudyResults(TypedDict):
    """A study's results.json."""

    format_version: NotRequired[int]  # added when the file is written
    background: str  # the class name
    confidence: float  # the level of all intervals
    analysis: AnalysisSettings
    tasks: dict[str, TaskResults]  # by signal class name
    controls: Controls
    entropy: dict[str, dict[Origin, Entropy]]  # by class name; a cross-entropy on source jets
    data: dict[str, ClassCounts]  # by class name
    emd: dict[str, MeanEmds]  # by class name
    networks: list[NetworkSummary]


def get_value(record: Mapping[str, object], key: str) -> float:
    """Return the number under a `key` that is only known at run time, such as `r70`."""
    return cast(float, record[key])


def get_interval(record: Mapping[str, object], key: str) -> OpenInterval:
    """Return the interval of the number under `key`. Both ends are None if it has none."""
    return cast(OpenInterval, record.get(f"{key}_interval", [None, None]))


def is_lower_bound(curve: Rejections, point_name: str) -> bool:
    """Return whether the rejection at the working point `point_name` is only a lower bound."""
    return bool(curve.get(f"{point_name}_is_bound"))
