"""Jets from a directory in JetClass's layout, and training on them without Ray."""

from pathlib import Path
from typing import Any

import numpy as np

import jetray
from jetray.density.config import TrainingConfig
from jetray.density.gpu.devices import get_default_device
from jetray.density.model_config import ModelConfig
from jetray.density.nn.network import Network
from jetray.density.tokenizer import Binning, Tokens
from jetray.density.training.dataloader import Shard, ShardLoader
from jetray.density.training.trainer import Trainer
from jetray.taggers.factory import build_network

TokensByClass = dict[str, Tokens]


def read_splits(
    directory: str, class_names: tuple[str, ...]
) -> tuple[TokensByClass, TokensByClass, TokensByClass]:
    """Return the training, validation and test tokens.

    Without validation files, every tenth training jet is used for validation.
    """
    train = read_split(directory, "train_100M", class_names)
    test = read_split(directory, "test_20M", class_names)
    if Path(directory, "val_5M").exists():
        return train, read_split(directory, "val_5M", class_names), test
    validation = {name: tokens[::10] for name, tokens in train.items()}
    train = {name: tokens[np.arange(len(tokens)) % 10 > 0] for name, tokens in train.items()}
    return train, validation, test


def read_split(directory: str, split: str, class_names: tuple[str, ...]) -> TokensByClass:
    jets = jetray.read(f"{directory}/{split}")
    return {name: Binning().encode(jets[jets.label == name]) for name in class_names}


def train_network(
    model_config: ModelConfig,
    training_config: TrainingConfig,
    train: TokensByClass,
    val: TokensByClass,
    seed: int,
) -> Network[Any]:
    """Return a network that is trained on the classes of `model_config`."""
    network = build_network(model_config, seed).to(get_default_device())
    train_loader, val_loader = (
        build_shard_loader(*(jets[name] for name in model_config.classes)) for jets in (train, val)
    )
    for _ in Trainer(network, training_config).fit(train_loader, val_loader, seed):
        pass
    return network


def build_shard_loader(*class_tokens: Tokens) -> ShardLoader:
    return ShardLoader([[build_shard(tokens)] for tokens in class_tokens])


def build_shard(tokens: Tokens) -> Shard:
    return Shard(len(tokens), lambda: (tokens, np.arange(len(tokens))))
