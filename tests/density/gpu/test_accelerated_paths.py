"""Verification detects a fault in an accelerated path, and falls back to the plain path.

With a GPU the faults are injected into the real kernels, and without one into their fakes.
"""

import sys
import textwrap
from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch.nn.attention import varlen

from jetray.density.gpu import accelerated_paths, compilation
from jetray.density.gpu.accelerated_paths import (
    RESULT_PREFIX,
    AcceleratedPath,
    verify_paths,
)
from jetray.density.inference import continuous_batching, scoring
from jetray.density.inference.sampling import run_sampler, sample_tokens, verify_sampler
from jetray.density.model_config import ModelConfig
from jetray.density.training import cuda_graphs
from jetray.density.training.trainer import Trainer
from jetray.density.verification import comparisons, diagnosis
from tests.density.fake_gpu import simulate_gpu
from tests.networks import (
    SMALL_BINNING,
    SMALL_TRANSFORMER,
    make_network,
    make_shard_loader,
    make_training_config,
)

FLASH, GRAPHS, COMPILE, SAMPLER = AcceleratedPath
MODEL_CONFIG = ModelConfig(("qcd", "top"), SMALL_BINNING, SMALL_TRANSFORMER, "factorised")
KERNEL_ERROR = "RuntimeError: CUDA error"


@pytest.fixture(autouse=True)
def empty_verification_cache():
    accelerated_paths._verify_with_cache.cache_clear()
    yield
    accelerated_paths._verify_with_cache.cache_clear()


@pytest.fixture
def accelerator(device, monkeypatch):
    """A device that supports every path. Comparisons run in this process, which has the faults."""
    if device.type == "cpu":
        simulate_gpu(monkeypatch)
    monkeypatch.setattr(accelerated_paths, "_CHILD_COMMAND", ["false"])
    return device


def raise_kernel_error(*_, **__):
    raise RuntimeError("CUDA error: no kernel image")


def disable_causal_mask(attend, *args, **options):
    return attend(*args, **options | {"window_size": (-1, -1)})


def drop_query_gradient(attend, q, *args, **options):
    return attend(q.detach(), *args, **options)


def skip_later_replays(capture_graph, *args):
    graph, result = capture_graph(*args)
    pending_replays = [graph.replay]

    def replay_once():
        if pending_replays:
            pending_replays.pop()()

    return SimpleNamespace(replay=replay_once, pool=graph.pool), result


def keep_captured_lengths(capture_step, summed_loss, batch, inputs):
    """Make replays copy new jet lengths to a tensor that the graph does not read."""
    captured = capture_step(summed_loss, batch, inputs)
    captured.inputs[-1] = captured.inputs[-1].clone()
    return captured


def fail_on_large_batch(_, function):
    def call_or_raise(module, rows, *args, **options):
        if len(rows) > 4096:
            raise_kernel_error()
        return function(module, rows, *args, **options)

    return call_or_raise


def scale_compiled_output(_, function):
    return lambda *args, **options: 1.1 * function(*args, **options)


def return_nan(_, function):
    return lambda *args, **options: torch.nan * function(*args, **options)


def limit_cache_reads(attend, cache, positions, qkv):
    return attend(cache, positions.clamp(max=8), qkv)


def square_uniforms(sample, density, label, uniforms, **options):
    """Return jets with correct log-likelihoods, but from the wrong distribution."""
    return sample(density, label, uniforms**2, **options)


class Fault(NamedTuple):
    """A fault in `path`. Calls of `target` go to `wrapper(original function, *arguments)`."""

    path: AcceleratedPath
    target: tuple[object, str]
    wrapper: Callable
    expected_message: str


VARLEN_ATTN = (varlen, "varlen_attn")
CAPTURE_GRAPH = (cuda_graphs, "capture_graph")
CAPTURE_STEP = (cuda_graphs.SummedLoss, "_capture_step")
COMPILE_FUNCTION = (compilation, "compile_function")
ATTEND_IN_SLOTS = (continuous_batching, "attend_in_slots")
SAMPLE_IN_SLOTS = (continuous_batching, "sample_in_slots")
TRAINING_FAULTS = [
    Fault(FLASH, VARLEN_ATTN, raise_kernel_error, KERNEL_ERROR),
    Fault(FLASH, VARLEN_ATTN, disable_causal_mask, "differs"),
    Fault(FLASH, VARLEN_ATTN, drop_query_gradient, "its gradient of blocks"),
    Fault(GRAPHS, CAPTURE_GRAPH, raise_kernel_error, KERNEL_ERROR),
    Fault(GRAPHS, CAPTURE_GRAPH, skip_later_replays, "differs"),
    Fault(GRAPHS, CAPTURE_STEP, keep_captured_lengths, "differs"),
    Fault(COMPILE, COMPILE_FUNCTION, fail_on_large_batch, KERNEL_ERROR),
    Fault(COMPILE, COMPILE_FUNCTION, raise_kernel_error, KERNEL_ERROR),
    Fault(COMPILE, COMPILE_FUNCTION, scale_compiled_output, "differs"),
    Fault(COMPILE, COMPILE_FUNCTION, return_nan, "differs"),
]
SAMPLER_FAULTS = [
    Fault(SAMPLER, ATTEND_IN_SLOTS, raise_kernel_error, KERNEL_ERROR),
    Fault(SAMPLER, ATTEND_IN_SLOTS, limit_cache_reads, "differ from the scorer's"),
    Fault(SAMPLER, SAMPLE_IN_SLOTS, square_uniforms, "equal the plain sampler's"),
]


def format_fault_id(fault):
    return f"{fault.path}-{fault.wrapper.__name__}"


def inject_fault(monkeypatch, fault):
    original = getattr(*fault.target)

    def call_wrapper(*args, **options):
        return fault.wrapper(original, *args, **options)

    monkeypatch.setattr(*fault.target, call_wrapper)


def run_training(device, precision):
    config = make_training_config(batch_size=16, precision=precision)
    trainer = Trainer(make_network("factorised", device=device), config)
    trainer.use_compilation = precision == "auto"
    list(trainer.fit(make_shard_loader([[20], [20]]), make_shard_loader([[9], [9]]), seed=0))
    return trainer


@pytest.mark.parametrize("head", ["kernel", "joint", "classifier"])
def test_compare_paths_accepts_correct_paths(accelerator, head):
    paths = [FLASH, GRAPHS, COMPILE] if head == "classifier" else list(AcceleratedPath)
    config = ModelConfig(("qcd", "top"), SMALL_BINNING, SMALL_TRANSFORMER, head)
    errors = comparisons.compare_paths(config, str(accelerator), [], paths)
    assert list(errors) == [None] * len(paths)


@pytest.mark.parametrize("fault", TRAINING_FAULTS, ids=format_fault_id)
def test_trainer_disables_faulty_path(accelerator, monkeypatch, fault):
    # Real compilation takes a minute.
    monkeypatch.setattr(compilation, "compile_function", lambda function: function)
    inject_fault(monkeypatch, fault)
    trainer = run_training(accelerator, "auto")
    plain_trainer = run_training(accelerator, "float32")
    assert trainer.progress.best == pytest.approx(plain_trainer.progress.best, rel=2e-3)
    assert trainer.precision == ("float32" if fault.path is FLASH else "bfloat16")
    assert bool(trainer.summed_loss.graphs) == (fault.path is COMPILE)
    assert trainer.use_compilation == (fault.path is GRAPHS)
    assert trainer.fallbacks.keys() == {fault.path}
    assert fault.expected_message in trainer.fallbacks[fault.path]


@pytest.mark.parametrize("fault", SAMPLER_FAULTS, ids=format_fault_id)
def test_sample_tokens_falls_back_from_faulty_sampler(accelerator, monkeypatch, fault):
    inject_fault(monkeypatch, fault)
    density = make_network("factorised", device=accelerator, noise=0.3)
    actual, log_probs = sample_tokens(density, "top", 50, seed=0)
    expected, _ = run_sampler(density, "top", 50, seed=0, batch_size=50, use_triton=False)
    assert np.array_equal(actual.cells, expected.cells)
    assert log_probs == pytest.approx(scoring.compute_log_probs(density, actual, "top"), abs=1e-4)
    fallbacks = verify_sampler(density)
    assert fallbacks.keys() == {SAMPLER}
    assert fault.expected_message in fallbacks[SAMPLER]


@pytest.mark.parametrize(
    ("statement", "expected_message"),
    [("os.kill(os.getpid(), 9)", "exited with status -9"), ("time.sleep(600)", "did not finish")],
)
def test_verify_paths_fails_only_path_that_crashes_or_hangs(
    statement, expected_message, monkeypatch
):
    program = f"""
        import json, os, sys, time
        print('A warning from a library {RESULT_PREFIX}"cuda"', flush=True)
        request = json.loads(sys.argv[1])
        for path in request["paths"]:
            if path == "{GRAPHS}":
                {statement}
            assert path == "{FLASH}" or request["passed_paths"] == ["{FLASH}"]
            print("{RESULT_PREFIX}null", flush=True)
    """
    command = [sys.executable, "-I", "-S", "-c", textwrap.dedent(program)]
    monkeypatch.setattr(accelerated_paths, "_CHILD_COMMAND", command)
    monkeypatch.setattr(accelerated_paths, "TIMEOUT_SECONDS", 15)
    fallbacks = verify_paths(MODEL_CONFIG, "cuda", [FLASH, GRAPHS, COMPILE])
    assert fallbacks.keys() == {GRAPHS}
    assert expected_message in fallbacks[GRAPHS]


def test_verify_paths_does_not_retry_in_parent_after_startup_timeout(monkeypatch):
    monkeypatch.setattr(accelerated_paths, "_CHILD_COMMAND", ["sh", "-c", "exec sleep 60"])
    monkeypatch.setattr(accelerated_paths, "TIMEOUT_SECONDS", 0.1)
    assert verify_paths(MODEL_CONFIG, "cpu", [FLASH]) == {FLASH: "it did not finish in 0.1 s"}


def test_verify_paths_receives_each_result_from_child_process(device, monkeypatch):
    """A CPU passes in bfloat16 with grouped attention, and cannot run the Triton sampler."""
    monkeypatch.setattr(comparisons, "compare_paths", lambda *_: pytest.fail("ran in the parent"))
    fallbacks = verify_paths(MODEL_CONFIG, device, [FLASH, SAMPLER])
    assert list(fallbacks) == ([SAMPLER] if device.type == "cpu" else [])


def test_diagnose_device_separates_passed_and_failed_paths(accelerator, monkeypatch):
    monkeypatch.setattr(compilation, "compile_function", raise_kernel_error)
    monkeypatch.setattr(diagnosis, "has_triton", lambda _: True)
    monkeypatch.setattr(diagnosis, "_TIMING_SECONDS", 0.01)
    actual = diagnosis.diagnose_device(MODEL_CONFIG, make_training_config(), accelerator)
    assert actual.passed == [FLASH, GRAPHS, SAMPLER]
    assert actual.fallbacks.keys() == {COMPILE}
    assert min(actual.jets_per_second.values()) > 0
