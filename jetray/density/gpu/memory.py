"""Batch sizes that fit a device's memory.

On a GPU they depend on the total memory, never on the free memory: the batch size determines how
sums are rounded, and a recomputed shard must have the same bytes. Sampling and scoring use about
a quarter of the total memory, so that three processes can run on one GPU.
"""

import sys

import torch

from jetray.density.config import TransformerConfig

_FLOAT_BYTES = 4


def get_total_memory(device: torch.device) -> int:
    """Return the GPU's memory in bytes, rounded to GiB: drivers reserve different amounts."""
    return round(torch.cuda.get_device_properties(device).total_memory / 2**30) * 2**30


def compute_max_logit_count(device: torch.device) -> int:
    """Return the number of logits that the joint head may compute in one chunk.

    Sampling needs 24 bytes per logit. On a CPU, a chunk should fit in the cache.
    """
    if device.type == "cuda":
        return min(get_total_memory(device) // 512, 2**27)
    return 2**23 - 2**10


def compute_sampling_batch_size(
    config: TransformerConfig, max_constituents: int, device: torch.device
) -> int:
    """Return the number of jets to sample concurrently, which the KV cache limits."""
    cache_bytes_per_jet = 2 * _FLOAT_BYTES * config.layers * config.width * max_constituents
    if device.type == "cuda":
        return max(1, min(get_total_memory(device) // 5 // cache_bytes_per_jet, 2**13))
    return max(1, min(2**30 // cache_bytes_per_jet, 2**11))


def compute_max_scoring_rows(
    config: TransformerConfig, device: torch.device, extra_value_count: int = 0
) -> int:
    """Return the number of rows per scoring batch, with `extra_value_count` more values in each.

    On a CPU, the activations should fit in the cache. A GPU needs many rows to be saturated.
    """
    width = max(config.width, 128)
    if device.type == "cuda":
        row_bytes = _compute_layer_bytes(config) + _FLOAT_BYTES * extra_value_count
        return min(get_total_memory(device) // 6 // row_bytes, 2**26 // width)
    return 2**19 // width


def compute_max_training_rows(
    config: TransformerConfig,
    max_constituents: int,
    extra_value_count: int,
    parameter_count: int,
    device: torch.device,
) -> int:
    """Return the number of rows per micro-batch, which is unlimited on a CPU.

    Their float32 activations fill half of the GPU memory that the parameters do not use.
    `extra_value_count` is the number of a row's values outside the layers, such as its logits.
    """
    if device.type != "cuda":
        return sys.maxsize
    attention_bytes = _FLOAT_BYTES * config.heads * max_constituents
    layer_bytes = _compute_layer_bytes(config) + attention_bytes
    # The embedding, the head and the temporary gradients count as two more layers.
    bytes_per_row = (config.layers + 2) * layer_bytes + _FLOAT_BYTES * extra_value_count
    # A parameter also has a gradient, two moments, an all-reduce buffer and a bfloat16 copy.
    parameter_bytes = 6 * _FLOAT_BYTES * parameter_count
    return max(1, (get_total_memory(device) - parameter_bytes) // 2 // bytes_per_row)


def _compute_layer_bytes(config: TransformerConfig) -> int:
    """Return the size of the activations of one row in one layer."""
    return _FLOAT_BYTES * (10 * config.width + 2 * config.feedforward)
