"""The speed of training, sampling and scoring with the published backbone, relative to GPT-2.

python -m benchmarks.density            one CPU core
python -m benchmarks.density --gpu
"""

import argparse
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.gpt2 import Gpt2Baseline
from benchmarks.networks import (
    LengthMatchedDensity,
    load_top_jets,
    make_long_jets,
    sample_batch,
    synchronise_gpu,
)
from benchmarks.table import print_note, print_rows
from benchmarks.timing import measure_rates, restart_on_one_core
from jetray.density.gpu.devices import has_bfloat16
from jetray.density.inference import scoring
from jetray.density.inference.sampling import sample_tokens
from jetray.density.model_config import ModelConfig
from jetray.density.nn.layers import apply_linear
from jetray.density.nn.transformer import Density, build_transformer
from jetray.density.tokenizer import Tokens
from jetray.density.training.dataloader import LabelledBatch
from jetray.density.training.trainer import Trainer
from tests.networks import PUBLISHED_TRANSFORMER, make_training_config

ROUND_COUNT = 2


class Comparison(NamedTuple):
    task: str
    baseline: str


class Networks(NamedTuple):
    factorised: Density
    joint: Density
    gpt2: Gpt2Baseline


Speedups = dict[Comparison, float]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="store_true")
    use_gpu = parser.parse_args().gpu
    if not use_gpu:
        restart_on_one_core()
    device = torch.device("cuda" if use_gpu else "cpu")
    top_jets = load_top_jets()
    # The two batch sizes give about the same number of constituents per batch.
    speedups = {
        "top jets": benchmark_dataset("top jets", top_jets, 100, device),
        "100 to 200 particles": benchmark_dataset(
            "100 to 200 particles", make_long_jets(top_jets), 32, device
        ),
    }
    for comparison in speedups["top jets"]:
        by_dataset = {name: values[comparison] for name, values in speedups.items()}
        print_rows(comparison.task, comparison.baseline, by_dataset)


def benchmark_dataset(name: str, tokens: Tokens, batch_size: int, device: torch.device) -> Speedups:
    print_note(f"{name}, with {tokens.counts.mean():.0f} constituents on average")
    factorised = LengthMatchedDensity(tokens, PUBLISHED_TRANSFORMER, "factorised").to(device)
    joint = LengthMatchedDensity(tokens, PUBLISHED_TRANSFORMER, "joint").to(device)
    gpt2 = Gpt2Baseline(PUBLISHED_TRANSFORMER, factorised.binning, device)
    networks = Networks(factorised, joint, gpt2)
    speedups = benchmark_sampling(networks, tokens, batch_size)
    speedups |= benchmark_scoring(factorised, tokens, batch_size)
    speedups |= benchmark_training(networks, tokens, batch_size, "float32")
    if has_bfloat16(device):
        speedups |= benchmark_training(networks, tokens, batch_size, "bfloat16")
    return speedups


def benchmark_training(
    networks: Networks, tokens: Tokens, batch_size: int, precision: str
) -> Speedups:
    rng = np.random.default_rng()
    device = networks.gpt2.device
    step_count = 30 if device.type == "cuda" else 1

    def run_steps(train_step: Callable[[LabelledBatch], object]) -> float:
        for _ in range(step_count):
            train_step(sample_batch(tokens, batch_size, rng))
        synchronise_gpu()
        return step_count * batch_size

    config = make_training_config(optimizer="adamw", precision=precision)
    binning = networks.factorised.binning
    classifier_config = ModelConfig(("top", "qcd"), binning, PUBLISHED_TRANSFORMER, "classifier")
    trainers = {
        "a density": Trainer(networks.factorised, config),
        "a density with Muon": Trainer(networks.factorised, replace(config, optimizer="muon")),
        "a density with the joint head": Trainer(networks.joint, config),
        "the classifier": Trainer(build_transformer(classifier_config).to(device), config),
    }
    steps = {name: partial(trainer.step, learning_rate=1e-4) for name, trainer in trainers.items()}
    use_bfloat16 = precision == "bfloat16"
    steps["GPT-2"] = partial(networks.gpt2.train_density, use_bfloat16=use_bfloat16)
    steps["GPT-2 as a classifier"] = partial(
        networks.gpt2.train_classifier, use_bfloat16=use_bfloat16
    )
    functions = {name: partial(run_steps, train_step) for name, train_step in steps.items()}
    throughputs = measure_throughputs(f"Training in {precision}", functions)
    speedups = {}
    for name in trainers:
        baseline = "GPT-2 as a classifier" if name == "the classifier" else "GPT-2"
        comparison = Comparison(f"Training {name}, {precision}", baseline)
        speedups[comparison] = throughputs[name] / throughputs[baseline]
    return speedups


def benchmark_sampling(networks: Networks, tokens: Tokens, batch_size: int) -> Speedups:
    rng = np.random.default_rng()
    use_gpu = networks.gpt2.device.type == "cuda"

    def sample_with_jetray(density: Density, batch_count: int) -> float:
        seed = int(rng.integers(2**31))
        sample, _ = sample_tokens(density, "top", batch_count * batch_size, seed)
        return len(sample)

    def sample_with_gpt2(batch_count: int) -> float:
        jet_count = batch_count * batch_size
        max_length = int(rng.choice(tokens.counts, jet_count).max())
        networks.gpt2.sample_jets(jet_count, max_length)
        synchronise_gpu()
        return jet_count

    tasks = {
        "Sampling": partial(sample_with_jetray, networks.factorised, 400 if use_gpu else 6),
        "Sampling with the joint head": partial(
            sample_with_jetray, networks.joint, 100 if use_gpu else 1
        ),
    }
    baseline = {"GPT-2": partial(sample_with_gpt2, 20 if use_gpu else 1)}
    throughputs = measure_throughputs("Sampling", tasks | baseline)
    return {Comparison(name, "GPT-2"): throughputs[name] / throughputs["GPT-2"] for name in tasks}


def benchmark_scoring(density: Density, tokens: Tokens, batch_size: int) -> Speedups:
    """Compare scoring with the time of its matrix products alone, at the device's peak speed."""
    use_gpu = density.device.type == "cuda"
    matrix_size = 8192 if use_gpu else 2048
    jet_count = batch_size * (2000 if use_gpu else 6)
    tokens = sample_batch(tokens, jet_count, np.random.default_rng()).tokens
    matrix = torch.randn(matrix_size, matrix_size, device=density.device)
    flops_per_jet = count_flops_per_jet(density, tokens)
    product_count = 5

    @torch.no_grad()
    def multiply_matrices() -> float:
        """Return the number of jets that need as many FLOPs as these products."""
        for _ in range(product_count):
            apply_linear(matrix, matrix, matrix[0])  # the kernel that the network uses
        synchronise_gpu()
        return product_count * 2 * matrix_size**3 / flops_per_jet

    functions = {
        "jetray": lambda: len(scoring.compute_log_probs(density, tokens, "top")),
        "limit": multiply_matrices,
    }
    throughputs = measure_throughputs("Scoring", functions)
    print_note(f"  The limit is {throughputs['limit'] * flops_per_jet / 1e9:,.0f} GFLOP/s")
    comparison = Comparison("Scoring", "Limit: its matrix products")
    return {comparison: throughputs["jetray"] / throughputs["limit"]}


def count_flops_per_jet(density: Density, tokens: Tokens) -> float:
    """Return the mean FLOPs of the linear layers, and of attention to earlier rows only."""
    config = density.config.transformer
    row_counts = tokens.counts + 1
    logit_count = sum(axis.bin_count for axis in density.binning.axes) + 1
    linear_layers = [module for module in density.modules() if isinstance(module, torch.nn.Linear)]
    weight_count = sum(layer.weight.numel() for layer in linear_layers) + logit_count * config.width
    attention_products = config.layers * 2 * config.width * row_counts * (row_counts + 1) / 2
    return 2 * float(np.mean(row_counts * weight_count + attention_products))


def measure_throughputs(
    title: str, functions: Mapping[str, Callable[[], float]]
) -> dict[str, float]:
    """Print and return the jets per second of each function, which returns its jet count."""
    throughputs = measure_rates(functions, ROUND_COUNT)
    summary = ", ".join(f"{name} {value:,.1f}" for name, value in throughputs.items())
    print_note(f"  {title}, jets/s: {summary}")
    return throughputs


if __name__ == "__main__":
    main()
