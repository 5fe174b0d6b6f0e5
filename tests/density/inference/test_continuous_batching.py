"""The Triton sampler. Without a GPU, its steps run with attention in plain torch."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from jetray.density.gpu.cuda import has_triton
from jetray.density.inference import continuous_batching
from jetray.density.inference.continuous_batching import SlotSampler
from jetray.density.inference.sampling import sample_tokens
from jetray.density.inference.triton_attention import attend_in_slots
from tests.networks import SMALL_BINNING, list_sequences, make_network

HEAD_COUNTS_AND_SIZES = [(4, 64), (3, 12), (2, 1)]
MAX_CONSTITUENTS = SMALL_BINNING.max_constituents


def attend_slot_by_slot(cache, positions, qkv):
    """Return the reference result for `attend_in_slots`."""
    outputs = []
    for slot_cache, position, row in zip(cache, positions.tolist(), qkv, strict=True):
        slot_cache[:, position] = row[:, 1:]
        keys, values = slot_cache[:, : position + 1].unbind(2)
        outputs.append(F.scaled_dot_product_attention(row[:, :1], keys, values))
    return torch.stack(outputs)[:, :, 0]


@pytest.mark.parametrize("slot_count", [1, 7, 50])
@torch.no_grad()
def test_slot_sampler_matches_plain_sampler(head, slot_count, monkeypatch):
    monkeypatch.setattr(continuous_batching, "attend_in_slots", attend_slot_by_slot)
    density = make_network(head, noise=0.2)
    uniforms = torch.from_numpy(np.random.default_rng(5).random((30, MAX_CONSTITUENTS, 3)))
    sampler = SlotSampler(density, torch.tensor([1]), uniforms, slot_count)
    sampler.cache.fill_(torch.nan)
    while not sampler.is_finished():
        sampler.sample_next_cells()
    sampler.sample_next_cells()  # extra steps run between two polls of `is_finished`
    cells, log_probs = sampler.get_samples()
    actual = [tuple(row[row != SMALL_BINNING.cell_count].tolist()) for row in cells]
    expected, expected_log_probs = sample_tokens(density, "top", 30, seed=5)
    assert actual == list_sequences(expected)
    assert log_probs.numpy() == pytest.approx(expected_log_probs, abs=1e-4)
    assert expected.counts.min() < MAX_CONSTITUENTS
    if head == "joint":
        assert expected.counts.max() == MAX_CONSTITUENTS


@torch.no_grad()
def test_slot_sampler_step_updates_in_place_without_host_reads(head, monkeypatch):
    """A CUDA graph requires both. On the `meta` device, reading a tensor's values raises."""
    monkeypatch.setattr(continuous_batching, "attend_in_slots", lambda _, __, qkv: qkv[:, :, 0])
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # unsupported on meta
    uniforms = torch.empty(30, MAX_CONSTITUENTS, 3, dtype=torch.float64, device="meta")
    label = torch.tensor([1], device="meta")
    sampler = SlotSampler(make_network(head, device="meta"), label, uniforms, 7)
    original_attributes = dict(vars(sampler))
    sampler.sample_next_cells()
    assert all(getattr(sampler, name) is value for name, value in original_attributes.items())
    with pytest.raises(RuntimeError, match="meta"):
        sampler.is_finished()


def assert_kernel_matches_torch(device, head_count, head_size):
    torch.manual_seed(0)
    positions = torch.tensor([33, 0, 16, 1, 39, 15, 17, 32])
    qkv = torch.randn(8, head_count, 3, head_size)
    cache = 2 * torch.randn(8, head_count, 40, 2, head_size)
    cache.transpose(1, 2)[torch.arange(40) >= positions[:, None]] = torch.nan
    kernel_cache = cache.to(device, copy=True)
    actual = attend_in_slots(
        kernel_cache, positions.to(device, copy=True), qkv.to(device, copy=True)
    )
    expected = attend_slot_by_slot(cache, positions, qkv)
    torch.testing.assert_close(actual.cpu(), expected, atol=2e-5, rtol=0)
    torch.testing.assert_close(kernel_cache.cpu(), cache, atol=0, rtol=0, equal_nan=True)


@pytest.mark.parametrize(("head_count", "head_size"), HEAD_COUNTS_AND_SIZES)
def test_triton_kernel_matches_torch_attention(head_count, head_size, gpu):
    if not has_triton(gpu):
        pytest.skip("needs Triton")
    assert_kernel_matches_torch(gpu, head_count, head_size)


def check_kernel_on_cpu(_):
    for head_count, head_size in HEAD_COUNTS_AND_SIZES:
        assert_kernel_matches_torch("cpu", head_count, head_size)


def test_triton_kernel_matches_torch_attention_in_interpreter(monkeypatch):
    pytest.importorskip("triton", minversion="3.9")  # 3.6 cannot interpret loops with NumPy 2.5
    monkeypatch.setenv("TRITON_INTERPRET", "1")  # Triton reads it on import, so a new process runs
    torch.multiprocessing.spawn(check_kernel_on_cpu)
