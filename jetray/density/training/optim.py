"""The optimisers and the learning rate schedule of a `TrainingConfig`."""

import math
from typing import Any

from torch.optim import Adam, AdamW, Optimizer

from jetray.density.config import TrainingConfig
from jetray.density.nn.network import Network
from jetray.density.training.muon import Muon


def build_optimizers(network: Network[Any], config: TrainingConfig) -> list[Optimizer]:
    """Return optimisers such that each trainable parameter of `network` belongs to exactly one."""
    parameters = [p for p in network.parameters() if p.requires_grad]
    if config.optimizer == "adam":  # as published: an L2 penalty on every parameter
        return [Adam(parameters, weight_decay=config.weight_decay, fused=True)]
    muon_matrices = network.get_hidden_matrices() if config.optimizer == "muon" else []
    muon_matrices = [matrix for matrix in muon_matrices if matrix.requires_grad]
    muon_ids = {id(matrix) for matrix in muon_matrices}
    adamw_parameters = [p for p in parameters if id(p) not in muon_ids]
    groups: list[dict[str, Any]] = [
        {
            "params": [p for p in adamw_parameters if p.ndim > 1],
            "weight_decay": config.weight_decay,
        },
        {"params": [p for p in adamw_parameters if p.ndim <= 1], "weight_decay": 0.0},
    ]
    optimizers: list[Optimizer] = [AdamW(groups, betas=(0.9, 0.98), fused=True)]
    if muon_matrices:
        optimizers.append(Muon(muon_matrices, config.weight_decay))
    return optimizers


def compute_learning_rate(config: TrainingConfig, completed_fraction: float) -> float:
    """Return the learning rate after `completed_fraction` of all training steps."""
    if completed_fraction < config.warmup:
        return config.learning_rate * completed_fraction / config.warmup
    decay_fraction = (completed_fraction - config.warmup) / (1 - config.warmup)
    if config.decay == "linear":
        factor = 1 - decay_fraction
    else:
        factor = (1 + math.cos(math.pi * decay_fraction)) / 2
    return config.final_learning_rate + (config.learning_rate - config.final_learning_rate) * factor
