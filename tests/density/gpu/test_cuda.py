"""Tests that need a GPU."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch

from jetray.density.gpu import memory
from jetray.density.inference import sampling, scoring
from jetray.density.inference.sampling import sample_tokens
from jetray.density.tokenizer import Binning
from jetray.density.training.trainer import Trainer
from tests.networks import (
    PUBLISHED_TRANSFORMER,
    list_sequences,
    make_network,
    make_random_batch,
    make_random_tokens,
    make_shard_loader,
    make_training_config,
)

LARGE_TRANSFORMER = replace(PUBLISHED_TRANSFORMER, layers=10, feedforward=512, kinematics=True)


@pytest.fixture(params=["triton", "plain"])
def sampler(request, monkeypatch):
    if request.param == "plain":
        monkeypatch.setattr(sampling, "has_triton", lambda _: False)


@pytest.fixture(params=[15, 22], ids=["T4", "A10G"])
def total_memory(request, gpu, monkeypatch):
    """The memory in bytes of a smaller GPU, which `get_total_memory` is patched to return."""
    byte_count = min(request.param * 2**30, memory.get_total_memory(gpu))
    monkeypatch.setattr(memory, "get_total_memory", lambda _: byte_count)
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    return byte_count


@pytest.mark.usefixtures("sampler")
def test_gpu_samples_match_cpu_samples(head, gpu, monkeypatch):
    monkeypatch.setattr(memory, "compute_sampling_batch_size", lambda *_: 64)
    cpu_density = make_network(head, device="cpu", noise=0.2)
    gpu_density = make_network(head, device=gpu, noise=0.2)
    expected, expected_log_probs = sample_tokens(cpu_density, "top", 2000, seed=0)
    actual, actual_log_probs = sample_tokens(gpu_density, "top", 2000, seed=0)
    pairs = zip(list_sequences(actual), list_sequences(expected), strict=True)
    is_equal = [actual_jet == expected_jet for actual_jet, expected_jet in pairs]
    assert np.mean(is_equal) > 0.995  # rounding may move a constituent into the next cell
    assert actual_log_probs[is_equal] == pytest.approx(expected_log_probs[is_equal], abs=1e-4)


@pytest.mark.usefixtures("sampler")
def test_sampling_and_scoring_are_bitwise_deterministic(head, gpu):
    def compute_column_bytes():
        density = make_network(head, Binning(), device=gpu, noise=0.3)
        classifier = make_network("classifier", Binning(), device=gpu, noise=0.3)
        tokens, log_probs = sample_tokens(density, "top", 3000, seed=0)
        columns = (
            tokens.cells,
            log_probs,
            scoring.compute_logits(classifier, tokens),
            scoring.compute_prefix_log_probs(density, tokens, "qcd", [1, 5, 128]),
            scoring.compute_log_probs(density, tokens, "qcd"),
        )
        return [column.tobytes() for column in columns]

    assert compute_column_bytes() == compute_column_bytes()


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_training_steps_do_not_synchronise_with_gpu(head, precision, gpu):
    config = make_training_config(batch_size=4, precision=precision)
    trainer = Trainer(make_network(head, device=gpu), config)
    steps = trainer.fit(make_shard_loader([[99], [99]]), make_shard_loader([[9], [9]]), seed=0)
    list(islice(steps, 2))  # graph capture does synchronise
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert list(islice(steps, 20)) == [False] * 20
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.usefixtures("sampler")
def test_sampling_and_scoring_use_under_third_of_gpu_memory(head, total_memory, gpu):
    density = make_network(head, Binning(), LARGE_TRANSFORMER, gpu)
    tokens = make_random_tokens(6000, binning=Binning())
    for _ in range(2):
        sample_tokens(density, "top", 2500, seed=0)
        scoring.compute_log_probs(density, tokens, "top")
    assert torch.cuda.max_memory_reserved() < 0.3 * total_memory


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_training_step_fits_oversized_batch_in_gpu_memory(head, precision, total_memory, gpu):
    network = make_network(head, Binning(), LARGE_TRANSFORMER, gpu)
    trainer = Trainer(network, make_training_config(precision=precision))
    for seed in range(2):
        assert trainer.step(make_random_batch(6000, seed, Binning()), learning_rate=1e-4).isfinite()
    assert torch.cuda.max_memory_reserved() < 0.8 * total_memory
