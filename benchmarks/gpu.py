"""The presets' networks on a GPU: the complete training loop, and several processes on one GPU.

python -m benchmarks.gpu
"""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from multiprocessing import get_context
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmarks.networks import LengthMatchedDensity, load_top_jets, sample_batch, synchronise_gpu
from benchmarks.timing import measure_rates
from jetray.density.config import Head, TrainingConfig, TransformerConfig
from jetray.density.inference import scoring
from jetray.density.inference.sampling import sample_tokens
from jetray.density.nn.transformer import Density
from jetray.density.tokenizer import Tokens
from jetray.density.training.dataloader import Shard, ShardLoader
from jetray.density.training.trainer import Trainer
from jetray.ragged import Array
from jetray.workflows.study.shards import encode_shard
from tests.networks import PUBLISHED_TRANSFORMER, make_training_config


class Preset(NamedTuple):
    """The settings of a preset that determine its speed. Loading its file would need pydantic."""

    transformer: TransformerConfig
    head: Head
    training: TrainingConfig


class ActorResult(NamedTuple):
    throughputs: dict[str, dict[int, float]]  # jets/s, by task and by number of active processes
    peak_memory_bytes: int
    mean_constituents: float


PRESETS = {
    "paper": Preset(
        PUBLISHED_TRANSFORMER, "joint", make_training_config(batch_size=100, optimizer="adam")
    ),
    "full": Preset(
        replace(PUBLISHED_TRANSFORMER, layers=10, feedforward=512, kinematics=True),
        "factorised",
        make_training_config(batch_size=2048, optimizer="muon", reflections=True),
    ),
}
JETS_PER_SHARD = 64_000  # a study's largest shard
SHARD_LOAD_SECONDS = 0.25  # like a read from S3
MAX_PROCESS_COUNT = 3
TIMEOUT_SECONDS = 300


def main() -> None:
    tokens = load_top_jets()
    for preset_name in PRESETS:
        benchmark_training(preset_name, tokens, round_count=3)
        benchmark_concurrent_actors(preset_name, tokens)


def benchmark_training(preset_name: str, tokens: Tokens, round_count: int) -> None:
    """Time `Trainer.fit` with a preset's network, on shards that are slow to load."""
    preset = PRESETS[preset_name]
    batch_size = preset.training.batch_size
    step_count = 400 if batch_size < 500 else 64
    jets = sample_batch(tokens, JETS_PER_SHARD, np.random.default_rng(4))

    def load_shard() -> tuple[Tokens, Array]:
        time.sleep(SHARD_LOAD_SECONDS)
        return jets.tokens, jets.ids

    def run_steps(steps: Iterator[bool]) -> float:
        completed_count = len(list(islice(steps, step_count)))
        synchronise_gpu()
        return completed_count * batch_size

    functions = {}
    first_step_times = []
    for mode in ("plain", "compiled"):
        loader = ShardLoader([[Shard(JETS_PER_SHARD, load_shard) for _ in range(100)]])
        density = LengthMatchedDensity(tokens, preset.transformer, preset.head).cuda()
        trainer = Trainer(density, preset.training)
        trainer.use_compilation = mode == "compiled"
        steps = trainer.fit(loader, loader, seed=0)
        start_time = time.perf_counter()
        next(steps)
        synchronise_gpu()
        first_step_times.append(f"{mode} {time.perf_counter() - start_time:.1f} s")
        functions[mode] = partial(run_steps, steps)
    print_throughputs(f"{preset_name}: training", measure_rates(functions, round_count))
    print("  first step: " + ", ".join(first_step_times))


def benchmark_concurrent_actors(preset_name: str, tokens: Tokens) -> None:
    """Time one, two and three single-threaded processes that each run an actor's shard tasks."""
    preset = PRESETS[preset_name]
    density = LengthMatchedDensity(tokens, preset.transformer, preset.head)
    torch.cuda.empty_cache()
    context = get_context("spawn")
    barrier = context.Barrier(MAX_PROCESS_COUNT, timeout=TIMEOUT_SECONDS)
    queue = context.Queue()
    for rank in range(MAX_PROCESS_COUNT):
        context.Process(target=run_actor, args=(density, rank, barrier, queue), daemon=True).start()
    results: list[ActorResult] = [
        queue.get(timeout=TIMEOUT_SECONDS) for _ in range(MAX_PROCESS_COUNT)
    ]
    for task, process_counts in results[0].throughputs.items():
        totals = {
            f"{count} sharing": sum(result.throughputs[task][count] for result in results)
            for count in process_counts
        }
        print_throughputs(f"{preset_name}: {task}", totals)
    peak_gib = max(result.peak_memory_bytes for result in results) / 2**30
    mean_constituents = results[0].mean_constituents
    print(f"  each uses up to {peak_gib:.1f} GiB; jets have {mean_constituents:.1f} constituents")


def run_actor(density: Density, rank: int, barrier: Any, queue: Any) -> None:
    """Time each task with each number of active processes, and put an `ActorResult` on `queue`."""
    torch.set_num_threads(1)
    density.cuda()

    def sample_shard() -> Tokens:
        tokens, _ = sample_tokens(density, "top", JETS_PER_SHARD, rank)
        return tokens

    def score_shard(tokens: Tokens, store_tokens: bool = False) -> None:
        columns = {
            name: scoring.compute_log_probs(density, tokens, "top") for name in ("signal", "qcd")
        }
        jets = density.binning.decode(tokens)
        ids = np.arange(len(tokens))
        encode_shard(ids, tokens if store_tokens else None, **columns, pt=jets.pt, mass=jets.mass)

    sample = sample_shard()
    tasks = {
        "sampling": sample_shard,
        "synthetic shards": lambda: score_shard(sample_shard(), store_tokens=True),
        "scored shards": lambda: score_shard(sample),
    }
    score_shard(sample[:10_000])  # a warm-up
    throughputs: dict[str, dict[int, float]] = {task: {} for task in tasks}
    for task, run_task in tasks.items():
        for process_count in range(1, MAX_PROCESS_COUNT + 1):
            shard_count = 2 if rank < process_count else 0
            barrier.wait()
            start_time = time.perf_counter()
            for _ in range(shard_count):
                run_task()
            barrier.wait()  # until the slowest process has finished
            seconds = time.perf_counter() - start_time
            throughputs[task][process_count] = shard_count * JETS_PER_SHARD / seconds
    queue.put(ActorResult(throughputs, torch.cuda.max_memory_reserved(), sample.counts.mean()))


def print_throughputs(title: str, throughputs: dict[str, float]) -> None:
    summary = ", ".join(f"{name} {value:,.1f}" for name, value in throughputs.items())
    print(f"{title}, jets/s: {summary}")


if __name__ == "__main__":
    main()
