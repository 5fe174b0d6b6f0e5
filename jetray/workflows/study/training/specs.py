"""Which networks a study trains, and on which jets."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import NotRequired, TypedDict, cast

from jetray.config import StudyConfig
from jetray.density.config import TrainingConfig
from jetray.density.gpu.accelerated_paths import Fallbacks
from jetray.density.model_config import ModelConfig
from jetray.density.tokenizer import Binning
from jetray.jet_classes import get_base_class_name, get_half_class_names
from jetray.seeds import derive_seed
from jetray.stats.results import ValidationPoint
from jetray.storage.directory import Directory
from jetray.storage.stage import COMMITS_DIRECTORY, Artifact, Stage
from jetray.taggers.user_code import UserCode
from jetray.workflows.study.shards import (
    ShardSlice,
    SlicesByClass,
    count_jets,
    create_shard_loader,
    list_slice_artifacts,
    list_source_slices,
    load_binning,
    select_half,
)
from jetray.workflows.study.training.pretrained import find_initial_weights

VERSION = 1
STATUS_FILE = f"{COMMITS_DIRECTORY}/status.json"
ERROR_FILE = f"{COMMITS_DIRECTORY}/problem.json"  # a worker's error that a retry would repeat
_STATUS_READ_ATTEMPTS = 3


class TrainingStatus(TypedDict):
    """The content of `STATUS_FILE`. The summary of a finished stage also has these keys."""

    step: int
    history: list[ValidationPoint]
    fallbacks: NotRequired[Fallbacks]


@dataclass(frozen=True)
class TrainingSpec:
    """One network to train, and the stage for its weights."""

    stage: Stage
    role: str  # such as "density" or "source classifier"
    model_config: ModelConfig
    training_config: TrainingConfig
    seed: int
    train_slices: list[Sequence[ShardSlice]]  # for each class of the network
    val_slices: list[Sequence[ShardSlice]]
    snapshot_count: int  # of the weights, at evenly spaced steps
    user_code: UserCode | None = None  # of a user's architecture
    initial_weights: Artifact | None = None  # of a pretrained density

    @classmethod
    def from_jets(
        cls,
        run_directory: Directory,
        role: str,
        model_config: ModelConfig,
        training_config: TrainingConfig,
        study_seed: int,
        train_jets: SlicesByClass,
        val_jets: SlicesByClass,
        snapshot_count: int = 0,
        user_code: UserCode | None = None,
        initial_weights: Artifact | None = None,
    ) -> TrainingSpec:
        train_slices = [train_jets[name] for name in model_config.classes]
        val_slices = [val_jets[name] for name in model_config.classes]
        seed = derive_seed(study_seed, model_config.network_type, *model_config.classes)
        settings = {
            "network": model_config.to_json(),
            "training": asdict(training_config),
            "seed": seed,
            "jets": [list(map(count_jets, train_slices)), list(map(count_jets, val_slices))],
            "snapshots": snapshot_count,
        }
        if user_code:
            settings["code"] = user_code.digest
        if initial_weights:
            settings["initial_weights"] = initial_weights.digest
        inputs = list_slice_artifacts(*train_slices, *val_slices)
        stage = Stage.from_inputs(run_directory, role.replace(" ", "-"), VERSION, settings, inputs)
        return cls(
            stage,
            role,
            model_config,
            training_config,
            seed,
            train_slices,
            val_slices,
            snapshot_count,
            user_code,
            initial_weights,
        )

    @property
    def name(self) -> str:
        class_names = dict.fromkeys(map(get_base_class_name, self.model_config.classes))
        return f"{self.role} ({', '.join(class_names)})"

    @cached_property
    def step_count(self) -> int:
        loader = create_shard_loader(self.train_slices)
        return self.training_config.epochs * loader.count_steps(self.training_config.batch_size)

    @property
    def snapshot_steps(self) -> list[int]:
        return [
            math.ceil(self.step_count * (index + 1) / self.snapshot_count)
            for index in range(self.snapshot_count)
        ]

    def get_completed_fraction(self) -> float:
        return self.read_status()["step"] / self.step_count

    def read_status(self) -> TrainingStatus:
        # On S3 or NFS, a read fails if a worker replaces the file at the same time.
        for _ in range(_STATUS_READ_ATTEMPTS):
            try:
                return json.loads(self.stage.directory.read(STATUS_FILE))
            except FileNotFoundError:  # training has not started, or has finished
                break
            except OSError, ValueError:
                continue
        if self.stage.is_finished:
            return cast(TrainingStatus, self.stage.summary)
        return {"step": 0, "history": []}


type SpecsByClass = Mapping[str, TrainingSpec]  # classes that share a network have the same spec


def get_weights(specs: SpecsByClass, snapshot_index: int | None = None) -> dict[str, Artifact]:
    """Return the best weights of each finished network, or those of one of its snapshots."""
    weights = {}
    for class_name, spec in specs.items():
        if snapshot_index is None:
            artifacts = spec.stage.list_artifacts(kind=spec.role)
        else:
            artifacts = spec.stage.list_artifacts(step=spec.snapshot_steps[snapshot_index])
        weights[class_name] = artifacts[0]
    return weights


def build_density_specs(
    run_directory: Directory, config: StudyConfig, tokens_stage: Stage
) -> SpecsByClass:
    """Return the spec of each class's density."""
    train_jets = list_source_slices(config, tokens_stage, "train")
    val_jets = list_source_slices(config, tokens_stage, "val")
    binning = load_binning(tokens_stage)
    return _build_density_specs(
        run_directory, "density", config, binning, train_jets, val_jets, config.controls.checkpoints
    )


def build_null_specs(
    run_directory: Directory, config: StudyConfig, tokens_stage: Stage
) -> SpecsByClass:
    """Return the densities of the null control, which treats each half of a class as a class."""

    def split_into_halves(split: str) -> SlicesByClass:
        return {
            half_name: select_half(shard_slices, config.seed, half_index)
            for class_name, shard_slices in list_source_slices(config, tokens_stage, split).items()
            for half_index, half_name in enumerate(get_half_class_names(class_name))
        }

    train_jets, val_jets = split_into_halves("train"), split_into_halves("val")
    binning = load_binning(tokens_stage)
    return _build_density_specs(
        run_directory, "null control", config, binning, train_jets, val_jets
    )


def _build_density_specs(
    run_directory: Directory,
    role: str,
    config: StudyConfig,
    binning: Binning,
    train_jets: SlicesByClass,
    val_jets: SlicesByClass,
    snapshot_count: int = 0,
) -> SpecsByClass:
    density = config.density
    class_groups = [tuple(train_jets)]
    if density.mode != "shared":
        class_groups = [(class_name,) for class_name in train_jets]
    specs: dict[str, TrainingSpec] = {}
    for classes in class_groups:
        model_config = ModelConfig(classes, binning, density.network, density.head)
        spec = TrainingSpec.from_jets(
            run_directory,
            role,
            model_config,
            density.training,
            config.seed,
            train_jets,
            val_jets,
            snapshot_count,
            initial_weights=find_initial_weights(run_directory, config, classes),
        )
        specs |= dict.fromkeys(classes, spec)
    return specs


def build_classifier_specs(
    run_directory: Directory,
    role: str,
    config: StudyConfig,
    binning: Binning,
    train_jets: SlicesByClass,
    val_jets: SlicesByClass,
    user_code: UserCode | None = None,
    epoch_count: int | None = None,
) -> SpecsByClass:
    """Return the spec of each signal's classifier. `epoch_count` overrides the config's."""
    classifier = config.classifier
    training_config = replace(classifier.training, epochs=epoch_count or classifier.training.epochs)
    signal_groups = [config.data.signals]
    if classifier.mode != "shared":
        signal_groups = [(signal,) for signal in config.data.signals]
    specs: dict[str, TrainingSpec] = {}
    for signals in signal_groups:
        classes = config.data.background, *signals
        model_config = ModelConfig(
            classes, binning, classifier.network, "classifier", classifier.architecture
        )
        spec = TrainingSpec.from_jets(
            run_directory,
            role,
            model_config,
            training_config,
            config.seed,
            train_jets,
            val_jets,
            user_code=user_code,
        )
        specs |= dict.fromkeys(signals, spec)
    return specs
