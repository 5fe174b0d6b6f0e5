"""Diagnosis of a device: the accelerated paths that pass verification, and its throughput."""

import copy
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from jetray.density.config import TrainingConfig
from jetray.density.gpu.accelerated_paths import AcceleratedPath, Fallbacks
from jetray.density.gpu.cuda import has_triton
from jetray.density.inference import scoring
from jetray.density.inference.sampling import sample_tokens, verify_sampler
from jetray.density.model_config import ModelConfig
from jetray.density.nn.transformer import Density
from jetray.density.training.dataloader import LabelledBatch
from jetray.density.training.trainer import Trainer
from jetray.density.verification.comparisons import build_test_network

_TIMING_SECONDS = 1.0
_JET_COUNTS = {"cpu": 128, "cuda": 16_384}  # sampled and scored in one call


@dataclass(frozen=True)
class Diagnosis:
    """The result of `diagnose_device`."""

    device_description: str
    precision: str  # of training
    passed: list[str]  # the accelerated paths that agree with the plain paths
    fallbacks: Fallbacks
    jets_per_second: dict[str, float]  # of training, sampling and scoring
    mean_constituents: float  # per jet, in the timed jets


def diagnose_device(
    model_config: ModelConfig, training_config: TrainingConfig, device: torch.device
) -> Diagnosis:
    """Verify each accelerated path that `device` supports, and time an untrained density."""
    density = build_test_network(model_config).to(device)
    assert isinstance(density, Density)
    trainer = Trainer(copy.deepcopy(density), training_config)
    trainer.use_compilation = has_triton(device)
    passed_paths = trainer.select_paths(step_count=0)
    trainer.use_compilation = False  # compiling again in this process would dominate the run time
    fallbacks = trainer.fallbacks | verify_sampler(density)
    if has_triton(device) and AcceleratedPath.TRITON_SAMPLER not in fallbacks:
        passed_paths.append(AcceleratedPath.TRITON_SAMPLER)

    class_name = density.classes[0]
    jet_count = _JET_COUNTS[device.type]
    sample_jets = partial(sample_tokens, density, class_name, jet_count, seed=0)
    tokens, _ = sample_jets()
    score_jets = partial(scoring.compute_log_probs, density, tokens, class_name)
    indices = np.argsort(tokens.counts[: training_config.batch_size])
    batch = LabelledBatch(tokens[indices], np.zeros_like(indices), indices)
    train_step = partial(trainer.step, batch, learning_rate=0)
    jets_per_second = {
        "training": _measure_throughput(train_step, len(batch), device),
        "sampling": _measure_throughput(sample_jets, jet_count, device),
        "scoring": _measure_throughput(score_jets, jet_count, device),
    }
    return Diagnosis(
        device_description=_describe_device(device),
        precision=trainer.precision,
        passed=[path.value for path in passed_paths],
        fallbacks=fallbacks,
        jets_per_second=jets_per_second,
        mean_constituents=float(tokens.counts.mean()),
    )


def _measure_throughput(
    function: Callable[[], object], jets_per_call: int, device: torch.device
) -> float:
    """Return the jets per second of `function`. Its first call is a warm-up and is not timed."""
    synchronize = torch.get_device_module(device).synchronize
    function()
    synchronize()
    start_time = time.perf_counter()
    call_count = 0
    while time.perf_counter() - start_time < _TIMING_SECONDS:
        function()
        call_count += 1
    synchronize()
    return call_count * jets_per_call / (time.perf_counter() - start_time)


def _describe_device(device: torch.device) -> str:
    if device.type != "cuda":
        return f"CPU ({torch.backends.cpu.get_cpu_capability()}), one thread"
    gpu = torch.cuda.get_device_properties(device)
    return (
        f"{gpu.name}, {gpu.total_memory / 2**30:.0f} GiB, "
        f"compute capability {gpu.major}.{gpu.minor}, CUDA {torch.version.cuda}"
    )
