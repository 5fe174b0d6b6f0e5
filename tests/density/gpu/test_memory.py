"""The batch sizes for each GPU, compared with the memory that torch allocates. No GPU is needed."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from jetray.density.config import TransformerConfig
from jetray.density.gpu import memory
from jetray.density.inference.continuous_batching import SlotSampler
from jetray.density.nn.batch import Batch
from jetray.density.tokenizer import Binning
from tests.networks import PUBLISHED_TRANSFORMER, make_network, make_random_batch

GPU = torch.device("cuda")
MAX_CONSTITUENTS = Binning().max_constituents
TRANSFORMERS = {
    "published": PUBLISHED_TRANSFORMER,
    "narrow": TransformerConfig(width=32, layers=2, heads=8, feedforward=512, kinematics=True),
}


@pytest.fixture(params=[15, 22, 79], ids=["T4", "A10G", "H100"])
def total_memory(request, monkeypatch):
    byte_count = request.param * 2**30
    monkeypatch.setattr(memory, "get_total_memory", lambda _: byte_count)
    return byte_count


def measure_saved_tensors(density, copy_count):
    """Return the row count, and the bytes that autograd saves, for `copy_count` times four jets."""
    jets = make_random_batch(4, 0, Binning())[np.arange(4).repeat(copy_count)]
    storages = {}

    def record_storage(tensor):
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor.detach()

    batch = Batch.from_tokens(jets.tokens, jets.labels, density.binning, density.device)
    with torch.autograd.graph.saved_tensors_hooks(record_storage, lambda tensor: tensor):
        density(batch)
    return len(batch.cells), sum(storage.nbytes() for storage in storages.values())


@cache
def measure_bytes_per_row(head, transformer):
    """Return a density, and the bytes that autograd saves for each additional row."""
    density = make_network(head, Binning(), transformer)
    row_count, byte_count = np.subtract(
        measure_saved_tensors(density, 2), measure_saved_tensors(density, 1)
    )
    return density, byte_count / row_count


@pytest.mark.parametrize("transformer", TRANSFORMERS.values(), ids=TRANSFORMERS)
def test_micro_batch_activations_use_under_half_of_gpu_memory(head, transformer, total_memory):
    density, bytes_per_row = measure_bytes_per_row(head, transformer)
    parameter_count = sum(parameter.numel() for parameter in density.parameters())
    row_count = memory.compute_max_training_rows(
        transformer, MAX_CONSTITUENTS, density.logits_per_row, parameter_count, GPU
    )
    assert total_memory / 5 < row_count * bytes_per_row < total_memory / 2


def test_kv_cache_uses_fifth_of_gpu_memory(total_memory):
    transformer = replace(PUBLISHED_TRANSFORMER, layers=10)
    density = make_network("factorised", Binning(), transformer, "meta")
    uniforms = torch.empty(64_000, MAX_CONSTITUENTS, 3, device="meta")
    slot_count = memory.compute_sampling_batch_size(transformer, MAX_CONSTITUENTS, GPU)
    sampler = SlotSampler(density, None, uniforms, slot_count)
    assert 0.19 * total_memory < sampler.cache.nbytes <= 0.2 * total_memory
