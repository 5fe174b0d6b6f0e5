"""The distributions whose optimum is known. The first class of each is its background."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Protocol

import safetensors.torch

from benchmarks.splits import read_splits, train_network
from jetray.config import load_study_config
from jetray.density import analytic, shower
from jetray.density.config import Head, TransformerConfig
from jetray.density.gpu.devices import get_default_device
from jetray.density.inference.sampling import sample_tokens
from jetray.density.inference.scoring import compute_log_probs
from jetray.density.model_config import ModelConfig
from jetray.density.nn.transformer import Density
from jetray.density.tokenizer import Binning, Tokens
from jetray.ragged import Array


class Process(Protocol):
    def sample_tokens(self, class_name: str, jet_count: int, seed: int) -> Tokens: ...

    def compute_log_probs(self, tokens: Tokens, class_name: str) -> Array: ...


class DensityProcess(NamedTuple):
    """A trained density, with the interface of the closed-form processes."""

    density: Density

    def sample_tokens(self, class_name: str, jet_count: int, seed: int) -> Tokens:
        tokens, _ = sample_tokens(self.density, class_name, jet_count, seed)
        return tokens

    def compute_log_probs(self, tokens: Tokens, class_name: str) -> Array:
        return compute_log_probs(self.density, tokens, class_name)


class Truth(NamedTuple):
    process: Process
    classes: tuple[str, ...]


class _FrozenDensity(NamedTuple):
    transformer: TransformerConfig
    head: Head
    learning_rate: float


# Neither is the network that a study trains: one has another head, and the other is larger.
_FROZEN_DENSITIES = {
    "small": _FrozenDensity(TransformerConfig(48, 2, 2, 96, kinematics=True), "factorised", 1e-2),
    "large": _FrozenDensity(TransformerConfig(96, 3, 3, 192, kinematics=True), "kernel", 7e-3),
}
_FROZEN_CLASSES = ("qcd", "top", "w", "hgg")
TRUTH_NAMES = ("analytic", *_FROZEN_DENSITIES, "shower")


def load_truth(name: str, data_directory: str, output_directory: Path) -> Truth:
    """Return a truth. A frozen density trains on `data_directory` once, and is then stored."""
    if name == "analytic":
        return Truth(analytic.AnalyticProcess(Binning()), tuple(analytic.CLASSES))
    if name == "shower":
        return Truth(shower.ShowerProcess(Binning()), tuple(shower.CLASSES))
    frozen = _FROZEN_DENSITIES[name]
    model_config = ModelConfig(_FROZEN_CLASSES, Binning(), frozen.transformer, frozen.head)
    weights_path = output_directory / f"{name}.safetensors"
    if not weights_path.exists():
        train, val, _ = read_splits(data_directory, _FROZEN_CLASSES)
        training_config = load_study_config("demo").density.training
        training_config = replace(training_config, learning_rate=frozen.learning_rate)
        network = train_network(model_config, training_config, train, val, seed=0)
        safetensors.torch.save_file(network.state_dict(), weights_path)
    density = Density(model_config)
    density.load_state_dict(safetensors.torch.load_file(weights_path))
    return Truth(DensityProcess(density.to(get_default_device())), _FROZEN_CLASSES)
