"""Estimates of the time and storage that a study needs, before it runs."""

from collections.abc import Iterable, Mapping
from dataclasses import astuple, dataclass, replace
from functools import cache
from typing import NamedTuple

from jetray.config import StudyConfig
from jetray.density.config import PAIRWISE_TRANSFORMER
from jetray.density.model_config import ModelConfig
from jetray.jet_classes import SPLITS
from jetray.taggers.user_code import UserCode
from jetray.workflows.study.bin_edges import build_binning
from jetray.workflows.study.shards import get_split_sizes

DEFAULT_CONSTITUENT_COUNT = 45  # of a JetClass jet; assumed until the jets are tokenised
# A row is one constituent. Its time is a fixed overhead, plus its operations at a constant rate.
_CPU_ROW_SECONDS = 2.0e-6
_KERNEL_CPU_ROW_SECONDS = 3.0e-6  # of a density with the head `kernel`
_PAIRWISE_CPU_ROW_SECONDS = 4.0e-6  # the default tagger also works on every pair of constituents
_CPU_FLOPS = 5.5e10
_GPU_ROW_SECONDS = 5e-8
_GPU_FLOPS = 8e13
_MIN_GPU_STEP_SECONDS = 6.5e-3  # however small the batch
_TOKENISING_ROW_SECONDS = 4.5e-7  # including the search for duplicates
_SPEEDUP_EXPONENT = 0.75  # n cores or GPUs are n ** this times as fast as one
_STARTUP_SECONDS = 120  # of Ray and its training runs, and the steps that have no estimate
# Sizes in Parquet.
_CELL_BYTES = 2.2
_SCORE_BYTES = 7
_UNBINNED_CONSTITUENT_BYTES = 10


class _Slowdown(NamedTuple):
    """The time of a forward pass, relative to one in training."""

    cpu: float
    gpu: float


_TRAINING = _Slowdown(cpu=1, gpu=1)
_SCORING = _Slowdown(cpu=1, gpu=2)
_SAMPLING = _Slowdown(cpu=2, gpu=8)


@dataclass(frozen=True)
class Cost:
    flops: float = 0
    core_seconds: float = 0  # if everything runs on CPUs
    gpu_seconds: float = 0  # of the networks alone
    stored_bytes: float = 0

    def __add__(self, other: Cost) -> Cost:
        return Cost(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    def __mul__(self, factor: float) -> Cost:
        return Cost(*(factor * value for value in astuple(self)))


class SourceSize(NamedTuple):
    jet_counts: Mapping[str, Mapping[str, int]]  # by class name, then by split
    mean_constituent_count: float = DEFAULT_CONSTITUENT_COUNT


class Hardware(NamedTuple):
    """The processors that a study may use. With any GPU, all networks run on the GPUs."""

    cpu_count: int
    gpu_count: int = 0

    def __str__(self) -> str:
        count, unit = (self.gpu_count, "GPU") if self.gpu_count else (self.cpu_count, "CPU core")
        return f"1 {unit}" if count == 1 else f"{count:,} {unit}s"


def estimate_wall_seconds(step_costs: Iterable[Cost], hardware: Hardware) -> float:
    """Return the elapsed time of a job whose steps have these costs. Any GPU counts as an H100."""
    seconds: float = _STARTUP_SECONDS
    for cost in step_costs:
        if hardware.gpu_count and cost.gpu_seconds:
            seconds += cost.gpu_seconds / hardware.gpu_count**_SPEEDUP_EXPONENT
        else:
            seconds += cost.core_seconds / hardware.cpu_count**_SPEEDUP_EXPONENT
    return seconds


def format_duration(seconds: float) -> str:
    """Return `seconds` to the precision of an estimate.

    >>> format_duration(0.2), format_duration(5400), format_duration(9000)
    ('1 s', '90 min', '2.5 h')
    """
    for unit, unit_seconds, decimals in (("days", 86400, 1), ("h", 3600, 1), ("min", 60, 0)):
        count = seconds / unit_seconds
        if count >= 2:
            text = f"{count:,.{decimals if count < 10 else 0}f}"
            return f"{text.removesuffix('.0')} {unit}"
    return f"{max(1, seconds):.0f} s"


def count_training_flops(parameter_count: int, jet_count: float, constituent_count: float) -> float:
    """Return six operations for each parameter and row: the standard count, without attention."""
    return 6 * parameter_count * jet_count * (constituent_count + 1)


@cache
def count_parameters(model_config: ModelConfig, user_code: UserCode | None = None) -> int:
    import torch

    from jetray.taggers.factory import build_network
    from jetray.taggers.importing import import_module_class

    if user_code:  # its constructor may read values, which tensors on the meta device lack
        return build_network(model_config, 0, import_module_class(user_code)).count_parameters()
    with torch.device("meta"):  # allocates nothing
        return build_network(model_config).count_parameters()


class Workload:
    """The sizes of one study, and the cost of each operation that its steps consist of.

    Every jet count, except in `source_class_sizes`, is a sum over the classes.
    """

    def __init__(
        self, config: StudyConfig, source_size: SourceSize, user_code: UserCode | None = None
    ) -> None:
        self.config = config
        data = config.data
        self.class_count = len(data.classes)
        self._constituent_count = source_size.mean_constituent_count
        available_counts = source_size.jet_counts.values()
        self._available_jet_count = sum(n[split] for n in available_counts for split in SPLITS)
        limits = get_split_sizes(data)
        self.source_class_sizes = {
            split: [min(n[split], limits[split] or n[split]) for n in available_counts]
            for split in SPLITS
        }
        self.source_jet_counts = {split: sum(self.source_class_sizes[split]) for split in SPLITS}
        self.held_out_jet_count = self.source_jet_counts["val"] + self.source_jet_counts["test"]
        self.synthetic_jet_counts = {
            split: self.class_count * jet_count
            for split, jet_count in get_split_sizes(config.synthetic).items()
        }
        self.control_jet_count = self.class_count * config.controls.jets
        self.source_control_jet_count = min(self.control_jet_count, self.source_jet_counts["test"])

        binning = build_binning(config.binning)
        density, classifier = config.density, config.classifier
        self.is_density_shared = density.mode == "shared"
        classes = data.classes if self.is_density_shared else data.classes[:1]
        self._density = _NetworkCost(
            count_parameters(ModelConfig(classes, binning, density.network, density.head)),
            self._constituent_count,
            density.training.batch_size,
            _KERNEL_CPU_ROW_SECONDS if density.head == "kernel" else _CPU_ROW_SECONDS,
        )
        # A signal's jets are scored under two classes, and the background's under all.
        self._densities_per_jet = (3 * self.class_count - 2) / self.class_count

        if classifier.mode == "shared":
            classes = data.classes
            self._classifier_count = 1
            self._classifiers_per_jet = 1.0
        else:
            classes = data.classes[:2]
            self._classifier_count = self.class_count - 1
            self._classifiers_per_jet = 2 * (self.class_count - 1) / self.class_count
        is_pairwise = classifier.architecture == PAIRWISE_TRANSFORMER
        self._classifier = _NetworkCost(
            count_parameters(
                ModelConfig(
                    classes, binning, classifier.network, "classifier", classifier.architecture
                ),
                user_code,
            ),
            self._constituent_count,
            classifier.training.batch_size,
            _PAIRWISE_CPU_ROW_SECONDS if is_pairwise else _CPU_ROW_SECONDS,
        )

    def estimate_tokenising(self, is_unbinned: bool = False) -> Cost:
        row_count = self._available_jet_count * self._constituent_count
        cost = _estimate_shards(self._available_jet_count, self._constituent_count, score_count=0)
        cost += Cost(core_seconds=_TOKENISING_ROW_SECONDS * row_count)
        if is_unbinned:
            cost += Cost(stored_bytes=_UNBINNED_CONSTITUENT_BYTES * row_count)
        return cost

    def estimate_density_training(self, weight_file_count: int) -> Cost:
        epoch_count = self.config.density.training.epochs
        return self._density.estimate_training(
            self.source_jet_counts, epoch_count, weight_file_count
        )

    def estimate_classifier_training(
        self, jet_counts: Mapping[str, int], epoch_count: int | None = None
    ) -> Cost:
        epoch_count = epoch_count or self.config.classifier.training.epochs
        return self._classifier.estimate_training(
            jet_counts, self._classifiers_per_jet * epoch_count, self._classifier_count
        )

    def estimate_sampling(self, jet_count: float) -> Cost:
        """Return the cost of sampling jets, scoring them under the densities and storing both."""
        return (
            self._density.estimate_forward(jet_count, _SAMPLING)
            + self._density.estimate_forward(self._densities_per_jet * jet_count)
            + _estimate_shards(jet_count, self._constituent_count, self._densities_per_jet)
        )

    def estimate_density_scoring(self, jet_count: float, column_count: int = 1) -> Cost:
        forward_cost = self._density.estimate_forward(self._densities_per_jet * jet_count)
        return forward_cost + _estimate_shards(jet_count, 0, column_count * self._densities_per_jet)

    def estimate_classifier_scoring(self, jet_count: float) -> Cost:
        forward_cost = self._classifier.estimate_forward(self._classifiers_per_jet * jet_count)
        return forward_cost + _estimate_shards(jet_count, 0, self.class_count - 1)


@dataclass(frozen=True)
class _NetworkCost:
    parameter_count: int
    constituent_count: float
    batch_size: int
    cpu_row_seconds: float

    def estimate_forward(self, jet_count: float, slowdown: _Slowdown = _SCORING) -> Cost:
        row_count = jet_count * (self.constituent_count + 1)
        flops = count_training_flops(self.parameter_count, jet_count, self.constituent_count) / 3
        cpu_seconds = row_count * self.cpu_row_seconds + flops / _CPU_FLOPS
        gpu_seconds = row_count * _GPU_ROW_SECONDS + flops / _GPU_FLOPS
        return Cost(flops, slowdown.cpu * cpu_seconds, slowdown.gpu * gpu_seconds)

    def estimate_training(
        self, jet_counts: Mapping[str, int], epoch_count: float, weight_file_count: int
    ) -> Cost:
        # A training step costs three forward passes.
        steps_cost = self.estimate_forward(3 * epoch_count * jet_counts["train"], _TRAINING)
        launch_seconds = _MIN_GPU_STEP_SECONDS * epoch_count * jet_counts["train"] / self.batch_size
        steps_cost = replace(steps_cost, gpu_seconds=max(steps_cost.gpu_seconds, launch_seconds))
        validation_cost = self.estimate_forward(epoch_count * jet_counts["val"])
        storage_cost = Cost(stored_bytes=4 * self.parameter_count * weight_file_count)
        return steps_cost + validation_cost + storage_cost


def _estimate_shards(jet_count: float, constituent_count: float, score_count: float) -> Cost:
    """Return the storage of jets with their cells and scores, plus an id and kinematics."""
    jet_bytes = _CELL_BYTES * constituent_count + _SCORE_BYTES * (score_count + 2)
    return Cost(stored_bytes=jet_count * jet_bytes)
