"""Causal attention within each jet of a flat batch, with one kernel per device and mode."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from jetray.density.gpu.cuda import copy_to_device
from jetray.density.nn.layers import get_row_multiple
from jetray.ragged import Array, compute_offsets, concatenate_ranges

# (rows, heads, 3, head_size) queries, keys and values -> (rows, heads, head_size)
type Attention = Callable[[Tensor], Tensor]

# The quantiles of jet length at which groups end. They are denser in the tail of long jets.
_GROUP_QUANTILES = np.array([0.35, 0.65, 0.9, 1.0])


def build_causal_attention(
    lengths: Array, row_count: int, device: torch.device, use_bfloat16: bool
) -> Attention:
    """Return the attention for jets of `lengths` rows, followed by padding up to `row_count`."""
    lengths_with_padding = np.append(lengths, row_count - lengths.sum())
    if not torch.is_grad_enabled():
        return partial(_attend_by_length, lengths_with_padding)
    if use_bfloat16 and supports_flash(device):
        offsets = copy_to_device(compute_offsets(lengths_with_padding).astype(np.int32), device)
        # This bound also covers the padding, and seldom changes between batches.
        max_length = max(int(lengths.max()), get_row_multiple(device))
        return FlashAttention(offsets, max_length)
    return _GroupedAttention(lengths, row_count, device)


def supports_flash(device: torch.device) -> bool:
    """Return whether training in bfloat16 uses FlashAttention on `device`."""
    return device.type == "cuda"


def _attend_by_length(lengths: Array, qkv: Tensor) -> Tensor:
    """Attend without gradients. Each run of jets of equal length is one dense block."""
    run_starts = np.flatnonzero(np.diff(lengths, prepend=0))
    jet_counts = np.diff(run_starts, append=len(lengths))
    blocks = qkv.split((lengths[run_starts] * jet_counts).tolist())
    outputs = []
    for block, jet_count in zip(blocks, jet_counts, strict=True):
        jets = block.unflatten(0, (jet_count, -1))  # (jets, length, heads, 3, head_size)
        q, k, v = jets.permute(3, 0, 2, 1, 4)  # each (jets, heads, length, head_size)
        output = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        outputs.append(output.transpose(1, 2).flatten(0, 1))  # (jets × length, heads, head_size)
    return torch.cat(outputs)


@dataclass(frozen=True)
class FlashAttention:
    """Attention for bfloat16 training on a GPU. The kernel takes the flat batch directly."""

    offsets: Tensor  # (jets + 2,): the padding is one more sequence
    max_length: int  # an upper bound on the length of each sequence

    def __call__(self, qkv: Tensor) -> Tensor:
        from torch.nn.attention.varlen import varlen_attn  # slow to import

        head_size = qkv.shape[-1]
        if head_size % 8:  # the kernel needs a multiple of 8
            qkv = F.pad(qkv, (0, -head_size % 8))
        q, k, v = qkv.unbind(2)  # each (rows, heads, padded head_size)
        sequences = (self.offsets, self.offsets, self.max_length, self.max_length)
        output = varlen_attn(q, k, v, *sequences, scale=head_size**-0.5, window_size=(-1, 0))
        assert isinstance(output, Tensor)
        return output[..., :head_size]  # (rows, heads, head_size)


class _Group(NamedTuple):
    jet_count: int
    padded_length: int


class _GroupedAttention:
    """Attention for all other training: batched matrix products on a few padded groups of jets.

    The backward pass of torch's fused CPU kernel is several times slower in bfloat16.
    """

    def __init__(self, lengths: Array, row_count: int, device: torch.device) -> None:
        self.lengths = lengths
        self.row_count = row_count
        self.device = device
        group_ends = np.unique(np.ceil(_GROUP_QUANTILES * len(lengths)).astype(int))
        self.groups = [
            _Group(len(group_lengths), int(group_lengths.max()) // 4 * 4 + 4)
            for group_lengths in np.split(lengths, group_ends[:-1])
        ]
        self.indices: tuple[Tensor, Tensor] | None = None  # computed once, for all layers

    def _compute_indices(self, head_count: int) -> tuple[Tensor, Tensor]:
        """Return the (row, head) index of each padded slot, and the slot of each (row, head).

        Unused slots and padding rows map to each other, so neither propagates a gradient.
        """
        padded_lengths = np.concatenate(
            [np.full(group.jet_count, group.padded_length) for group in self.groups]
        )  # (jets,)
        slot_offsets = head_count * compute_offsets(padded_lengths)
        slot_count = slot_offsets[-1]
        jet_row_count = self.lengths.sum()
        first_head_slots = concatenate_ranges(slot_offsets[:-1], self.lengths)  # (jet rows,)
        head_strides = np.repeat(padded_lengths, self.lengths)  # (jet rows,)
        jet_slots = first_head_slots[:, None] + head_strides[:, None] * np.arange(head_count)
        slots = np.full((self.row_count, head_count), slot_count - 1)
        slots[:jet_row_count] = jet_slots
        sources = np.full(slot_count, slots.size - 1)
        sources[jet_slots.ravel()] = np.arange(jet_row_count * head_count)
        return copy_to_device(sources, self.device), copy_to_device(slots.ravel(), self.device)

    def __call__(self, qkv: Tensor) -> Tensor:
        row_count, head_count, _, head_size = qkv.shape
        if self.indices is None:
            self.indices = self._compute_indices(head_count)
        sources, slots = self.indices
        flat_qkv = qkv.view(-1, 3 * head_size)  # (rows × heads, 3 × head_size)
        padded_qkv = _Gather.apply(flat_qkv, sources, slots)  # (slots, 3 × head_size)
        block_sizes = [group.jet_count * head_count * group.padded_length for group in self.groups]
        outputs = []
        for block, group in zip(padded_qkv.split(block_sizes), self.groups, strict=True):
            block = block.view(-1, group.padded_length, 3, head_size)
            q, k, v = block.unbind(2)  # each (jets × heads, length, head_size)
            mask = _get_causal_mask(group.padded_length, q.dtype, q.device)  # (length, length)
            scores = torch.baddbmm(mask, q, k.mT, alpha=head_size**-0.5)
            outputs.append(torch.bmm(scores.softmax(-1), v).view(-1, head_size))
        output = _Gather.apply(torch.cat(outputs), slots, sources)  # (rows × heads, head_size)
        return output.view(row_count, head_count, head_size)


@cache
def _get_causal_mask(length: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.full((length, length), -torch.inf, dtype=dtype, device=device).triu(1)


class _Gather(torch.autograd.Function):
    """A gather of rows whose backward pass is also a gather, which is faster than a scatter."""

    @staticmethod
    def forward(context: Any, rows: Tensor, indices: Tensor, inverse_indices: Tensor) -> Tensor:
        context.inverse_indices = inverse_indices
        return rows.index_select(0, indices)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient.index_select(0, context.inverse_indices), None, None
