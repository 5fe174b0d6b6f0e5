"""Fakes of the CUDA kernels and of graph capture, so that the accelerated paths run on a CPU."""

from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import torch
from torch.nn import functional as F
from torch.nn.attention import varlen

from jetray.density.gpu import compilation
from jetray.density.inference import continuous_batching, sampling
from jetray.density.nn import attention
from jetray.density.training import cuda_graphs, trainer


def attend_in_slots_with_torch(cache, positions, qkv):
    """Return the result of the Triton kernel `attend_in_slots`."""
    cache[torch.arange(len(cache)), :, positions] = qkv[:, :, 1:]
    is_filled = (torch.arange(cache.shape[2]) <= positions[:, None])[:, None, None]
    keys, values = cache.where(is_filled[..., None].transpose(2, 3), 0).unbind(3)
    return F.scaled_dot_product_attention(qkv[:, :, :1], keys, values, is_filled)[:, :, 0]


def attend_varlen_with_torch(q, k, v, offsets, *_, scale, window_size):
    """Return the result of FlashAttention's `varlen_attn`."""
    attend = partial(F.scaled_dot_product_attention, is_causal=window_size == (-1, 0), scale=scale)
    lengths = offsets.diff().tolist()
    queries, keys, values = (tensor.transpose(0, 1).split(lengths, 1) for tensor in (q, k, v))
    return torch.cat(list(map(attend, queries, keys, values)), 1).transpose(0, 1)


def capture_fake_graph(function, device, pool=None):
    """Return a fake CUDA graph, whose replay reruns `function` on the tensors of its capture.

    As in a real graph, a replay sees only in-place changes of the inputs, and overwrites `result`.
    """
    result = function()

    def replay_graph():
        new_result = function()
        if new_result is not None:
            result.copy_(new_result)

    return SimpleNamespace(replay=replay_graph, pool=lambda: None), result


def simulate_gpu(monkeypatch):
    """Patch jetray so that the CPU uses every accelerated path."""
    monkeypatch.setattr(attention, "supports_flash", lambda _: True)
    monkeypatch.setattr(varlen, "varlen_attn", attend_varlen_with_torch)
    monkeypatch.setattr(continuous_batching, "attend_in_slots", attend_in_slots_with_torch)
    monkeypatch.setattr(compilation, "compile_function", lambda function: function)
    monkeypatch.setattr(torch.cuda, "device", lambda _: nullcontext())
    monkeypatch.setattr(trainer, "has_bfloat16", lambda _: True)
    for module in (cuda_graphs, continuous_batching):
        monkeypatch.setattr(module, "capture_graph", capture_fake_graph)
    for module in (sampling, trainer):
        monkeypatch.setattr(module, "has_triton", lambda _: True)
