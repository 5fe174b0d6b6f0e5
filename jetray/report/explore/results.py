"""The types of an exploration's results.json. Distances and scales are in GeV."""

from typing import NotRequired, TypedDict


class PileupSummary(TypedDict):
    """Whether pileup was removed, and the number of source files with each type of column."""

    removed: bool
    files: int
    supported_files: int  # with any of the following
    puppi_files: int
    vertex_files: int
    stored_puppi_files: int  # whose momenta already include the PUPPI weights


class ClassCounts(TypedDict):
    jets: int
    share: float  # the fraction of the total weight


class JetCounts(TypedDict):
    """`read` is the sum of `empty`, `emptied`, `weightless` and `counted`."""

    read: int
    empty: int  # without constituents in the source
    emptied: int  # without constituents after preprocessing
    weightless: int  # with constituents, and zero weight
    counted: int
    effective: float  # (Σw)² / Σw² of the counted jets
    weighted: bool  # whether the weights of the counted jets differ
    classes: dict[str, ClassCounts]  # by descending weight


class SpaceRecord(TypedDict):
    """The preprocessing and the metric: the fields of `JetSpace`."""

    are_events: bool
    centre: bool
    rotate: bool
    reflect: bool
    radius: float | None
    pt: float | None
    R: float
    beta: float
    measure: str


class SampleSizes(TypedDict):
    """The jet count of each subsample."""

    map: int
    reference: int
    landmarks: int
    bin: int  # the maximum for each histogram bin


class SampleResults(SampleSizes):
    landmark_error: float  # the RMS relative error of a reference jet's mean EMD


class JetRecord(TypedDict):
    id: int
    file: str
    entry: int
    label: str
    weight: float
    event: int | None


class MedoidRecord(JetRecord):
    share: float  # the fraction of the weight that is nearest to this medoid


class ScoredJetRecord(JetRecord):
    score: float


class HistogramBins(TypedDict):
    edges: list[float]
    counts: list[int]
    shares: list[float]  # fractions of the total weight, which includes jets outside the edges
    errors: list[float]  # of `shares`


class HistogramResults(HistogramBins):
    observable: str
    medoids: list[list[MedoidRecord]]  # for each bin, by descending `share`


class MedoidResults(TypedDict):
    cost: float  # the weighted mean EMD to the nearest medoid
    jets: list[MedoidRecord]


class ScoreDistribution(TypedDict):
    """The weighted distribution of the anomaly scores of one order."""

    order: float
    mean: float
    class_means: dict[str, float]
    edges: list[float]
    shares: list[float]  # the fraction of the total weight in each bin
    class_shares: dict[str, list[float]]  # only for the classes that figures colour


class AnomalyResults(ScoreDistribution):
    typical: list[ScoredJetRecord]  # by ascending score
    anomalous: list[ScoredJetRecord]  # by descending score


class DimensionCurve(TypedDict):
    """The correlation dimension as a function of the energy scale."""

    jets: int
    scales: list[float]
    dimensions: list[float]
    errors: list[float]


class DimensionCurves(TypedDict):
    all: DimensionCurve
    classes: dict[str, DimensionCurve]


type LeadingLogCurves = dict[str, list[float]]  # `scales`, `quark` and `gluon`, or empty


class DimensionResults(DimensionCurves):
    leading_log: LeadingLogCurves


class ResidualSummary(TypedDict):
    """The residual σ(logit) − σ(LLR) of one signal's classifier, over the jets on the map."""

    jets: int  # with both scores
    mean_absolute_departure: float | None


class TaggerComparison(TypedDict):
    run: str
    synthetic: bool  # whether the jets are the study's synthetic test jets
    background: str
    tasks: dict[str, ResidualSummary]  # by signal


class ExploreResults(TypedDict):
    """The content of results.json."""

    format_version: NotRequired[int]  # added by `encode_json`
    sources: list[str]
    notes: list[str]  # the readers' statistics
    pileup: PileupSummary
    jets: JetCounts
    space: SpaceRecord
    sample: SampleResults
    observables: dict[str, str]  # titles by name; the first is the histogram's
    histogram: HistogramResults
    medoids: MedoidResults
    anomaly: list[AnomalyResults]  # by ascending order
    dimension: DimensionResults
    study: TaggerComparison | None


def get_mean_emd_results(results: ExploreResults) -> AnomalyResults:
    """Return the anomaly results of order 1, which every exploration has."""
    return next(moment for moment in results["anomaly"] if moment["order"] == 1)
