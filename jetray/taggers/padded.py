"""The base class of classifiers whose input is a zero-padded array of particles."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from jetray.density.gpu.cuda import copy_to_device
from jetray.density.nn.batch import reflect_tokens
from jetray.density.nn.network import Network
from jetray.density.tokenizer import Binning, Tokens
from jetray.ragged import Array


@dataclass(frozen=True)
class PaddedBatch:
    """Jets on a device, in consecutive groups that are each padded to their longest jet."""

    groups: list[Tensor]  # each (jets in the group, 3, length): see `pad_tokens`
    reflections: Tensor  # (jets, 2): 1 where training reflected a jet's Δφ, and its Δη; else 0
    labels: Tensor  # (jets,)


class PaddedClassifier(Network[PaddedBatch]):
    """A classifier of padded jets. A subclass implements `classify_particles`."""

    def classify_particles(self, particles: Tensor, reflections: Tensor) -> Tensor:
        """Return (jets, classes) logits. The arguments are as in `PaddedBatch`, for one group."""
        raise NotImplementedError

    def split_into_groups(self, counts: Array) -> list[slice]:
        """Return the groups of a batch, given its ascending constituent `counts`."""
        return [slice(None)]

    def forward(self, batch: PaddedBatch) -> Tensor:
        return F.cross_entropy(self.compute_logits(batch).float(), batch.labels, reduction="none")

    def compute_logits(self, batch: PaddedBatch) -> Tensor:
        reflections = batch.reflections.split([len(group) for group in batch.groups])
        return torch.cat(list(map(self.classify_particles, batch.groups, reflections)))

    def pack_batch(
        self,
        tokens: Tokens,
        labels: Array,
        use_bfloat16: bool = False,
        reflection_ids: Array | None = None,
    ) -> PaddedBatch:
        if reflection_ids is None:
            reflection_ids = np.zeros(len(tokens), np.int64)
        else:
            tokens = reflect_tokens(tokens, reflection_ids, self.binning)
        particles = pad_tokens(tokens, self.binning)
        groups = [
            np.ascontiguousarray(particles[group, :, : max(tokens.counts[group].max(), 1)])
            for group in self.split_into_groups(tokens.counts)
        ]
        reflections = np.stack([reflection_ids % 2, reflection_ids // 2], axis=1)
        device = self.device
        return PaddedBatch(
            groups=[copy_to_device(group, device) for group in groups],
            reflections=copy_to_device(reflections.astype(np.float32), device),
            labels=copy_to_device(labels.astype(np.int64), device),
        )


def pad_tokens(tokens: Tokens, binning: Binning) -> Array:
    """Return (jets, 3, longest jet) float32 pT in GeV, Δη and Δφ, with zeros as padding.

    Binned constituents have the coordinates of `Binning.decode_preserving_order`, from which the
    tokens can be recovered. The length is at least 1, also if all jets are empty.
    """
    if tokens.unbinned is None:
        pt, deta, dphi = binning.get_cell_centres(tokens.cells)
        pt = pt * binning.compute_order_factors(tokens)
    else:
        log_pt, deta, dphi = tokens.unbinned
        pt = np.exp(log_pt)
    mask = np.arange(tokens.counts.max(initial=1)) < tokens.counts[:, None]  # (jets, length)
    particles = np.zeros((3, *mask.shape), np.float32)
    particles[:, mask] = pt, deta, dphi
    return particles.swapaxes(0, 1)


def split_by_length(counts: Array, group_cost: int, start: int = 0) -> list[slice]:
    """Split ascending `counts` wherever that saves more than `group_cost` padded particles.

    The slices are shifted by `start`.
    """
    savings = np.arange(1, len(counts) + 1) * (counts[-1] - counts)
    size = int(savings.argmax()) + 1
    if savings[size - 1] <= group_cost:
        return [slice(start, start + len(counts))]
    return [
        *split_by_length(counts[:size], group_cost, start),
        *split_by_length(counts[size:], group_cost, start + size),
    ]
