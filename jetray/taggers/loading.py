"""Loading a trained network from the files of its stage."""

from typing import Any

import safetensors.torch
import torch

from jetray.density.gpu.devices import get_default_device
from jetray.density.model_config import ModelConfig
from jetray.density.nn.network import Network
from jetray.storage.stage import Artifact, Stage
from jetray.taggers.factory import ArchitectureRequiredError, build_network
from jetray.taggers.user_code import import_architecture

__all__ = ["ArchitectureRequiredError", "load_network"]


def load_network(
    weights: Artifact,
    device: str | torch.device | None = None,
    architecture: type[torch.nn.Module] | str | None = None,
) -> Network[Any]:
    """Load a network from `weights`, which is a file of a finished training stage.

    Args:
        weights: The stage's weights file.
        device: The torch device. The default is the GPU if torch can use one, and else the CPU.
        architecture: For a user's module, its class or its `package.module:ClassName`.

    Raises:
        ArchitectureRequiredError: If the weights are of a user's module, and `architecture` is
            None. The stored name is never imported.
    """
    config = ModelConfig.from_json(Stage(weights.directory).summary["network"])
    if isinstance(architecture, str):
        architecture = import_architecture(architecture)
    network = build_network(config, module_class=architecture)
    network.load_state_dict(safetensors.torch.load(weights.read()))
    return network.to(device or get_default_device())
