"""The types of the curves and histograms that a study's figures need in addition to its results."""

from typing import Literal, NamedTuple, NotRequired, TypedDict

from jetray.stats.results import OpenInterval, TaskResults, ValidationPoint

type Role = Literal["signal", "background"]


class RejectionCurve(TypedDict):
    """Background rejection against signal efficiency, without the points that are only bounds."""

    efficiency: list[float]
    rejection: list[float]
    interval: list[OpenInterval]


class LlrHistograms(TypedDict):
    """Jet counts in bins of the log-likelihood ratio."""

    edges: list[float]
    synthetic: dict[Role, list[int]]
    source: dict[Role, list[int]]


class ObservableHistogram(TypedDict):
    """Counts of jets, or of constituents, in bins of one observable."""

    edges: list[float]
    source: list[int]
    synthetic: list[int]


class EmdDistribution(TypedDict):
    """The EMDs of one set of jet pairs."""

    jets: int  # rows of the distance matrix
    mean: float
    edges: list[float]
    counts: list[int]  # pairs in each bin
    scales: list[float]  # the EMDs at which the correlation dimension is measured
    dimensions: list[float]
    errors: list[float]  # of `dimensions`, one standard deviation


class TrainingHistory(TypedDict):
    """The keys of a training stage's summary that its learning curve needs."""

    history: list[ValidationPoint]
    best: ValidationPoint  # the validation whose weights were saved


class SampleDescription(NamedTuple):
    """What is known about a task's test jets of one origin."""

    name: str  # of the source's sample
    algorithm: str | None  # a clustering algorithm of the read option `jets`
    radius: float | None
    pt_range: tuple[float, float]  # in GeV
    is_pt_binned: bool  # whether `pt_range` is of the sum of the binned constituents


class TaskPlotData(TypedDict):
    """One task's results and curves."""

    results: TaskResults
    curves: dict[str, RejectionCurve]  # by curve name, and "reweighted" for the optimum's tail
    llr: LlrHistograms
    tagger_curves: dict[str, RejectionCurve]  # by a tagger's `<name>` or `<name>.on_source`
    sample: NotRequired[SampleDescription]  # of the source jets; see `add_sample_descriptions`


class StudyPlotData(TypedDict):
    """The input of a study's figures."""

    tasks: dict[str, TaskPlotData]  # by signal class name
    shapes: dict[str, dict[str, ObservableHistogram]]  # by class name, then by observable
    emd: dict[str, dict[str, EmdDistribution]]  # by class name, then source, synthetic or between
    histories: list[TrainingHistory]  # in the order of `StudyResults["networks"]`
