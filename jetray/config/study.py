"""The schema of a study's config. The default values are in presets/demo.yaml.

The loader checks each field's annotated constraints. A `__post_init__` checks the constraints
between fields. Its message starts with a field name, which the loader prefixes with the section.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, SkipValidation

from jetray.data.options import ReadOptions
from jetray.density.config import CAUSAL_TRANSFORMER, Head, TrainingConfig, TransformerConfig
from jetray.density.model_config import parse_architecture
from jetray.errors import JetrayError
from jetray.jet_classes import normalise_class_name

MAX_JETS = 10**9  # per class and split
MAX_CELLS = 2**21
ANALYTIC = "analytic"
BUILT_IN_TRUTHS = (ANALYTIC, "shower")

# These are not `type` statements, which would hide the underlying types from the text parser.
ClassName = Annotated[str, AfterValidator(normalise_class_name)]
Architecture = Annotated[str, AfterValidator(parse_architecture)]
JetCount = Annotated[int, Field(ge=2, le=MAX_JETS)]
EdgeCount = Annotated[int, Field(ge=2, le=1000)]
ProcessCount = Annotated[int, Field(ge=1, le=10**5)]
Efficiency = Annotated[float, Field(ge=0.001, le=0.999)]
WindowLimit = Annotated[float, Field(ge=0, le=10**9)]


@dataclass(frozen=True)
class DataConfig:
    """The source jets."""

    # Paths, globs or URLs; empty for the bundled sample. A sweep's trials share one tuple.
    files: SkipValidation[tuple[str, ...]]
    truth: str | None  # replaces `files` in a closure test: a built-in one, or a run directory
    not_weights: tuple[str, ...]  # columns that are named like event weights but are not
    background: ClassName  # the background class of every task
    signals: tuple[ClassName, ...]  # each defines one task
    # The maximum number of jets per class in each split; None for all.
    train_jets: JetCount | None
    val_jets: JetCount | None
    test_jets: JetCount | None

    def __post_init__(self) -> None:
        if not self.signals:
            raise JetrayError("signals must name at least one class")
        if duplicates := [name for name, count in Counter(self.classes).items() if count > 1]:
            raise JetrayError(
                f"signals and background must all differ, but two are '{duplicates[0]}'"
            )
        if self.truth and self.files:
            raise JetrayError("truth and data.files cannot both be set")
        if self.truth and None in (self.train_jets, self.val_jets, self.test_jets):
            raise JetrayError("truth needs numbers for data.train_jets, val_jets and test_jets")

    @property
    def classes(self) -> tuple[str, ...]:
        """The background class, then the signal classes."""
        return (self.background, *self.signals)

    @property
    def tasks(self) -> list[tuple[str, str]]:
        """The (signal, background) pair of each tagging task."""
        return [(signal, self.background) for signal in self.signals]


@dataclass(frozen=True)
class BinningConfig:
    """The grid of cells that turns constituents into tokens."""

    edges: Literal["published", "fitted"]  # the paper's edges, or fitted to the training jets
    # The number of bin edges on each axis.
    pt_edges: EdgeCount
    eta_edges: EdgeCount
    phi_edges: EdgeCount
    max_constituents: Annotated[int, Field(ge=1, le=1024)]  # longer jets keep their hardest

    def __post_init__(self) -> None:
        cell_count = (self.pt_edges + 1) * (self.eta_edges + 1) * (self.phi_edges + 1)
        if cell_count > MAX_CELLS:
            raise JetrayError(f"edges give {cell_count:,} cells, and the limit is {MAX_CELLS:,}")


@dataclass(frozen=True)
class DensityConfig:
    """The density models and their training."""

    mode: Literal["shared", "per_class"]  # one class-conditional network, or one per class
    head: Head  # how the next cell is predicted
    init_from: str | None  # a run directory whose density gives the initial weights
    network: TransformerConfig
    training: TrainingConfig


@dataclass(frozen=True)
class SyntheticConfig:
    """The number of jets to sample per class in each split."""

    train_jets: JetCount
    val_jets: JetCount
    test_jets: JetCount


@dataclass(frozen=True)
class ClassifierConfig:
    """The classifiers and their training."""

    mode: Literal["shared", "per_task"]  # one multiclass network, or a binary one per signal
    architecture: Architecture  # pairwise, transformer or package.module:ClassName
    network: TransformerConfig
    training: TrainingConfig


@dataclass(frozen=True)
class EmdConfig:
    """The EMD matrices that compare source and synthetic test jets."""

    jets: Annotated[int, Field(ge=2, le=5000)]  # per class, from each of the two samples


@dataclass(frozen=True)
class AnalysisConfig:
    """The conditions under which taggers are evaluated. Training uses all jets."""

    # Signal efficiencies, in addition to 50% and 30%.
    working_points: Annotated[tuple[Efficiency, ...], Field(max_length=20)]
    # Windows on the sum of the binned constituents, in GeV; None for no limit.
    min_pt: WindowLimit | None
    max_pt: WindowLimit | None
    min_mass: WindowLimit | None
    max_mass: WindowLimit | None

    def __post_init__(self) -> None:
        for name, (low, high) in self.windows.items():
            if high is not None and (low or 0) >= high:
                raise JetrayError(f"min_{name} must be below max_{name}")

    @property
    def windows(self) -> dict[str, tuple[float | None, float | None]]:
        """The (minimum, maximum) of each variable that has at least one limit."""
        windows = {"pt": (self.min_pt, self.max_pt), "mass": (self.min_mass, self.max_mass)}
        return {name: limits for name, limits in windows.items() if limits != (None, None)}


@dataclass(frozen=True)
class ControlsConfig:
    """The controls that test whether the limit is reliable."""

    # Jets per class for the null control, checkpoints, build-up and two-sample tests.
    jets: Annotated[int, Field(ge=2, le=100_000)]
    # The number of training steps at which the densities are evaluated.
    checkpoints: Annotated[int, Field(ge=2, le=32)]
    # Epochs of the classifiers on source jets; None for `classifier.training.epochs`.
    source_epochs: Annotated[int, Field(ge=1, le=10**5)] | None
    unbinned: bool  # whether to also train classifiers on unbinned source jets


@dataclass(frozen=True)
class ResourcesConfig:
    """The compute resources of a job. No field is part of a stage's key."""

    device: Literal["auto", "cpu", "gpu"]  # auto uses GPUs if torch can
    workers: ProcessCount | None  # Ray Train workers; None to derive from the cluster
    actors: ProcessCount | None  # sampling and scoring actors; None to derive from the cluster
    # Each actor may use a quarter of its GPU's memory.
    actors_per_gpu: Annotated[int, Field(ge=1, le=3)] = 1
    # The timeout for a suitable node to join, when the cluster has none.
    wait_minutes: Annotated[float, Field(ge=0, le=10**5)] = 60


@dataclass(frozen=True)
class StudyConfig:
    """All settings of a tagging-limit study."""

    seed: int  # determines initial weights, batch order and samples
    data: DataConfig
    read: ReadOptions
    binning: BinningConfig
    density: DensityConfig
    synthetic: SyntheticConfig
    classifier: ClassifierConfig
    emd: EmdConfig
    controls: ControlsConfig
    analysis: AnalysisConfig
    resources: ResourcesConfig

    def __post_init__(self) -> None:
        if self.controls.unbinned and self.data.truth:
            raise JetrayError("controls.unbinned needs data.files: data.truth gives binned jets")
        classifier = self.classifier
        is_binned = (
            classifier.architecture == CAUSAL_TRANSFORMER and not classifier.network.kinematics
        )
        if self.controls.unbinned and is_binned:
            raise JetrayError("controls.unbinned needs classifier.network.kinematics=true")
