"""The default tagger beside weaver's ParT and lgatr's slim network, on one core.

    jetray simulate --jets 30000 --format compact --out data/sim
    python -m benchmarks.taggers accuracy --data data/sim [--seconds 200]
    python -m benchmarks.taggers speed

All networks train in jetray's loop, with the default optimiser, on the same tokens.
"""

import argparse
import itertools
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from benchmarks.networks import sample_batch
from benchmarks.splits import build_shard_loader, read_split, read_splits
from benchmarks.table import HEADER, print_note, print_rows
from benchmarks.tagger_peers import SlimLGATr, WeaverParT
from benchmarks.timing import measure_speedup, restart_on_one_core
from benchmarks.trees import compute_task_aucs
from jetray.config import load_study_config
from jetray.data.files import BUNDLED_SAMPLE
from jetray.density.config import TransformerConfig
from jetray.density.inference.scoring import compute_logits
from jetray.density.model_config import ModelConfig
from jetray.density.nn.network import seed_initialisation
from jetray.density.nn.transformer import Classifier
from jetray.density.tokenizer import Binning, Tokens
from jetray.density.training.dataloader import LabelledBatch, ShardLoader
from jetray.density.training.optim import compute_learning_rate
from jetray.density.training.trainer import Trainer
from jetray.taggers.pairwise import PairwiseTransformer

STUDY = load_study_config("demo")
CLASSES = STUDY.data.classes
TRAINING = replace(STUDY.classifier.training, precision="float32")
PEER_TRAINING = replace(TRAINING, weight_decay=0.1)  # they take too few steps to overfit
DEFAULT_SIZE = STUDY.classifier.network
TINY_SIZE = TransformerConfig(width=16, layers=2, heads=2, feedforward=32, kinematics=True)
SMALL_SIZE = TransformerConfig(width=32, layers=3, heads=4, feedforward=64, kinematics=True)
PUBLISHED_SIZE = TransformerConfig(width=128, layers=8, heads=8, feedforward=512, kinematics=True)
# In minutes of CPU time, larger peers take too few steps.
CONTENDERS = {
    "jetray": (PairwiseTransformer, DEFAULT_SIZE),
    "ParT, width 16": (WeaverParT, TINY_SIZE),
    "ParT, width 32": (WeaverParT, SMALL_SIZE),
    "L-GATr-slim, width 16": (SlimLGATr, TINY_SIZE),
    "L-GATr-slim, width 32": (SlimLGATr, SMALL_SIZE),
    "Baseline transformer": (Classifier, DEFAULT_SIZE),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["accuracy", "speed"])
    parser.add_argument("--data", default=BUNDLED_SAMPLE, help="a directory in JetClass's layout")
    parser.add_argument("--seconds", type=float, default=200, help="CPU time for each network")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    restart_on_one_core()
    torch.set_flush_denormal(True)
    if options.measure == "accuracy":
        compare_accuracy(options.data, options.seconds, options.seed)
    else:
        compare_speed(options.data)


def build_trainer(network_type: type, size: TransformerConfig, seed: int = 0) -> Trainer:
    with seed_initialisation(seed):
        network = network_type(ModelConfig(CLASSES, Binning(), size, "classifier"))
    return Trainer(network, TRAINING if network_type is PairwiseTransformer else PEER_TRAINING)


def compare_accuracy(directory: str, seconds: float, seed: int) -> None:
    """Print each network's AUCs, and jetray's lead with its paired standard error."""
    train, _, test = read_splits(directory, CLASSES)
    loader = build_shard_loader(*train.values())
    print(f"| Network | Parameters | Epochs | {' | '.join(CLASSES[1:])} |")
    print("|---" * (2 + len(CLASSES)) + "|")
    jetray_aucs = None
    for name, (network_type, size) in CONTENDERS.items():
        trainer = build_trainer(network_type, size, seed)
        epoch_count = train_for_seconds(trainer, loader, seconds, seed)
        aucs = compute_task_aucs([compute_logits(trainer.network, jets) for jets in test.values()])
        cells = [f"{auc.value:.4f}" for auc in aucs]
        if jetray_aucs is None:
            jetray_aucs = aucs
        else:
            leads = (ours - theirs for ours, theirs in zip(jetray_aucs, aucs, strict=True))
            cells = [
                f"{cell} ({lead.value:+.4f} ± {lead.error:.4f})"
                for cell, lead in zip(cells, leads, strict=True)
            ]
        sizes = f"{trainer.network.count_parameters():,} | {epoch_count:.1f}"
        print(f"| {name} | {sizes} | {' | '.join(cells)} |", flush=True)


def train_for_seconds(trainer: Trainer, loader: ShardLoader, seconds: float, seed: int) -> float:
    """Train with a schedule in CPU time, so that each one is complete. Return the epochs."""
    start_time = time.process_time()
    trainer.calibrate_network(loader, seed)
    jet_count = 0
    for batch in iterate_epochs(loader, seed):
        completed_fraction = (time.process_time() - start_time) / seconds
        if completed_fraction >= 1:
            break
        trainer.step(batch, compute_learning_rate(TRAINING, completed_fraction))
        jet_count += len(batch)
    return jet_count / loader.jet_count


def iterate_epochs(loader: ShardLoader, seed: int) -> Iterator[LabelledBatch]:
    for epoch in itertools.count():
        for batch in loader.iterate_batches(TRAINING.batch_size, 1000 * seed + epoch):
            yield replace(batch, ids=batch.ids + epoch)  # an id selects the jet's reflection


def compare_speed(directory: str) -> None:
    """Print the ratio of training speeds. jetray gets layers until it has ParT's parameters."""
    tokens = Tokens.concatenate(list(read_split(directory, "test_20M", CLASSES).values()))
    ratios = {}
    for size in (SMALL_SIZE, PUBLISHED_SIZE):
        peer = build_trainer(WeaverParT, size)
        parameter_count = peer.network.count_parameters()
        trainers = (
            build_trainer(PairwiseTransformer, replace(size, layers=layer_count))
            for layer_count in itertools.count(1)
        )
        trainer = next(t for t in trainers if t.network.count_parameters() >= parameter_count)
        print_note(f"ParT: {parameter_count:,}, jetray: {trainer.network.count_parameters():,}")
        steps = (partial(run_step, t, tokens, np.random.default_rng(0)) for t in (trainer, peer))
        ratios[f"{parameter_count:,} parameters"] = measure_speedup(*steps)
    print(HEADER)
    print_rows("Training the default tagger", "weaver's ParT", ratios)


def run_step(trainer: Trainer, tokens: Tokens, rng: np.random.Generator) -> None:
    trainer.step(sample_batch(tokens, TRAINING.batch_size, rng), TRAINING.learning_rate)


if __name__ == "__main__":
    main()
