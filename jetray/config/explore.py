"""The schema and loader of `jetray explore`. The defaults are in presets/explore/default.yaml."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Literal

from pydantic import Field

from jetray.config.loader import (
    Loader,
    describe_config,
    list_preset_paths,
    resolve_path,
    resolve_sources,
)
from jetray.config.schema import Schema
from jetray.config.study import ProcessCount
from jetray.config.values import error_context
from jetray.data.options import ReadOptions
from jetray.errors import JetrayError

EXPLORE_PRESETS = list_preset_paths("explore", ["default", "cms", "cms_tracks"])

Positive = Annotated[float, Field(ge=1e-6, le=10**6)]
HistogramLimit = Annotated[float, Field(ge=-1e30, le=1e30)]
MomentOrder = Annotated[float, Field(ge=0.1, le=16)]


@dataclass(frozen=True)
class SourcesConfig:
    """The input jets."""

    files: tuple[str, ...]  # paths, or one finished study; empty for the bundled sample
    run: str | None  # a finished study, whose networks score the jets on the map


@dataclass(frozen=True)
class PreprocessingConfig:
    """The transformations that are applied to each jet before any EMD."""

    # None enables a transformation for jets and disables it for whole events.
    centre: bool | None
    rotate: bool | None
    reflect: bool | None
    radius: Positive | None  # constituents beyond this distance from the axis are dropped
    rescale: bool  # whether to scale every jet to the same summed pT
    pt: Positive | None  # the target of `rescale` in GeV; None for the mean

    def __post_init__(self) -> None:
        if self.pt and not self.rescale:
            raise JetrayError("pt is the target of rescaling, so it needs prepare.rescale=true")


@dataclass(frozen=True)
class MetricConfig:
    """The parameters of the EMD."""

    r: Positive | None  # the radius parameter R; None for the jet radius
    beta: Annotated[float, Field(ge=0.1, le=10)]  # the exponent of the ground distance
    measure: Literal["euclidean", "spherical"]  # in the (y, φ) plane, or on the sphere


@dataclass(frozen=True)
class SubsampleConfig:
    """The sizes of three nested subsamples. A size of None is derived from `core_minutes`."""

    core_minutes: Annotated[float, Field(ge=0.001, le=10**6)]  # the CPU budget for EMDs
    map_jets: Annotated[int, Field(ge=2, le=100_000)] | None  # shown on the map
    reference_jets: Annotated[int, Field(ge=2, le=20_000)] | None  # with all pairwise EMDs
    landmarks: Annotated[int, Field(ge=2, le=20_000)] | None  # a subset of the reference jets

    def __post_init__(self) -> None:
        names = ("landmarks", "reference_jets", "map_jets")
        explicit_names = [name for name in names if getattr(self, name)]
        for subset, superset in pairwise(explicit_names):
            if getattr(self, subset) > getattr(self, superset):
                raise JetrayError(f"{subset} cannot be more than sample.{superset}, its superset")


@dataclass(frozen=True)
class HistogramConfig:
    """The histogram that shows the medoids of each bin."""

    observable: str | None  # an observable or a column; None for mass, or thrust for events
    bins: Annotated[int, Field(ge=1, le=24)]  # the number of bins
    # The histogram's range; None to derive a limit from the data.
    low: HistogramLimit | None
    high: HistogramLimit | None
    medoids: Annotated[int, Field(ge=1, le=8)]  # per bin

    def __post_init__(self) -> None:
        if self.low is not None and self.high is not None and self.low >= self.high:
            raise JetrayError("low must be below histogram.high")


@dataclass(frozen=True)
class MapConfig:
    """The t-SNE map."""

    medoids: Annotated[int, Field(ge=1, le=100)] | None  # None to derive from the number of jets
    perplexity: Annotated[float, Field(ge=1, le=200)]  # of t-SNE
    colours: tuple[str, ...]  # observables or columns to colour by; empty for a standard set


@dataclass(frozen=True)
class AnomalyConfig:
    """The anomaly scores, which are moments of a jet's EMDs to other jets."""

    orders: Annotated[tuple[MomentOrder, ...], Field(max_length=5)]  # in addition to 1

    @property
    def moments(self) -> list[float]:
        """The sorted distinct orders, including 1."""
        return sorted({1.0, *self.orders})


@dataclass(frozen=True)
class ExploreResourcesConfig:
    """The compute resources of an exploration."""

    actors: ProcessCount | None  # None for one per CPU


@dataclass(frozen=True)
class ExploreConfig:
    """All settings of `jetray explore`."""

    seed: int  # determines the subsamples and the map
    data: SourcesConfig
    read: ReadOptions
    prepare: PreprocessingConfig
    emd: MetricConfig
    sample: SubsampleConfig
    histogram: HistogramConfig
    map: MapConfig
    anomaly: AnomalyConfig
    resources: ExploreResourcesConfig

    def __post_init__(self) -> None:
        prepare = self.prepare
        has_planar_step = prepare.centre or prepare.rotate or prepare.reflect or prepare.radius
        if self.emd.measure == "spherical" and has_planar_step:
            raise JetrayError(
                "prepare.centre, rotate, reflect and radius apply in the (y, φ) plane, "
                "so they cannot be used with emd.measure=spherical"
            )


EXPLORE_SCHEMA = Schema(ExploreConfig)
EXPLORE_LOADER = Loader(EXPLORE_SCHEMA, EXPLORE_PRESETS, "histogram.observable=tau21")


def load_explore_config(
    config: str = "default",
    overrides: Sequence[str] = (),
    files: Sequence[str] = (),
    default_files: Sequence[str] = (),
    run: str | None = None,
) -> ExploreConfig:
    """Return the validated config of an exploration, with absolute paths.

    `run` replaces `data.run`. The other arguments are those of `load_study_config`.

    >>> load_explore_config("cms", ["histogram.bins=6"]).read.min_pt
    399.0
    """
    settings = EXPLORE_LOADER.read_config(config) | EXPLORE_LOADER.read_overrides(overrides)
    paths = EXPLORE_SCHEMA.validate_values(settings, ["data.files", "data.run"])
    run = run or paths["data.run"]
    with error_context(describe_config(config, overrides)):
        paths["data.files"] = resolve_sources(files or paths["data.files"] or default_files)
        paths["data.run"] = resolve_path(run) if run else None
        return EXPLORE_SCHEMA.validate_config(settings | paths)
