"""Factories of configs, small networks and random token sequences."""

from dataclasses import replace

import numpy as np
import torch

from jetray.density.config import TrainingConfig, TransformerConfig
from jetray.density.model_config import ModelConfig
from jetray.density.tokenizer import Axis, Binning, Tokens
from jetray.density.training.dataloader import LabelledBatch, Shard, ShardLoader
from jetray.ragged import compute_offsets
from jetray.taggers.factory import build_network

SMALL_BINNING = Binning(Axis(0, 6, 6), Axis(-0.8, 0.8, 4), Axis(-0.8, 0.8, 3), max_constituents=12)
SMALL_TRANSFORMER = TransformerConfig(width=16, layers=2, heads=2, feedforward=24, kinematics=True)
PUBLISHED_TRANSFORMER = TransformerConfig(
    width=256, layers=8, heads=4, feedforward=256, kinematics=False
)


def make_training_config(**overrides) -> TrainingConfig:
    """Return a config for one epoch of AdamW, with `overrides`. It is independent of presets."""
    config = TrainingConfig(
        epochs=1,
        batch_size=128,
        optimizer="adamw",
        learning_rate=1e-3,
        final_learning_rate=1e-6,
        decay="cosine",
        warmup=0.05,
        weight_decay=0.01,
        clip=1.0,
        reflections=False,
        precision="auto",
        validate_every=5000,
    )
    return replace(config, **overrides)


def make_network(
    head, binning=SMALL_BINNING, transformer=SMALL_TRANSFORMER, device="cpu", noise=0.0
):
    """Return a network of qcd and top. `noise` on its weights makes its output far from uniform.

    `head` is a density's head, "classifier" for the baseline, or "pairwise" for the default tagger.
    """
    head_and_architecture = ("classifier", "pairwise") if head == "pairwise" else (head,)
    config = ModelConfig(("qcd", "top"), binning, transformer, *head_and_architecture)
    network = build_network(config, seed=1)
    generator = torch.Generator().manual_seed(2)
    with torch.no_grad():
        for parameter in network.parameters():
            parameter += noise * torch.randn(parameter.shape, generator=generator)
    return network.to(device)


def make_tokens(sequences) -> Tokens:
    cells = np.array([cell for sequence in sequences for cell in sequence], np.int32)
    return Tokens(cells, compute_offsets(np.array([len(sequence) for sequence in sequences])))


def list_sequences(tokens):
    return [tuple(cells.tolist()) for cells in np.split(tokens.cells, tokens.offsets[1:-1])]


def make_random_tokens(jet_count, seed=0, binning=SMALL_BINNING, max_length=None) -> Tokens:
    """Return jets of 1 to `max_length` uniformly random cells, in decreasing order."""
    rng = np.random.default_rng(seed)
    counts = rng.integers(1, (max_length or binning.max_constituents) + 1, jet_count)
    return make_tokens([np.sort(rng.integers(binning.cell_count, size=n))[::-1] for n in counts])


def make_random_batch(jet_count, seed=0, binning=SMALL_BINNING) -> LabelledBatch:
    """Return random jets whose labels alternate between 0 and 1."""
    ids = np.arange(jet_count)
    return LabelledBatch(make_random_tokens(jet_count, seed, binning), ids % 2, ids)


def make_shard_loader(shard_sizes_by_class, seed=0, **options) -> ShardLoader:
    """Return a loader of random jets with consecutive ids. Only class 0 has jets longer than 4."""
    shards_by_class = []
    first_id = 0
    for label, shard_sizes in enumerate(shard_sizes_by_class):
        max_length = None if label == 0 else 4
        shards = []
        for jet_count in shard_sizes:
            tokens = make_random_tokens(jet_count, seed + first_id, max_length=max_length)
            content = tokens, first_id + np.arange(jet_count)
            shards.append(Shard(jet_count, lambda content=content: content))
            first_id += jet_count
        shards_by_class.append(shards)
    return ShardLoader(shards_by_class, **options)


def flatten_gradients(network):
    return torch.cat([parameter.grad.flatten() for parameter in network.parameters()])
