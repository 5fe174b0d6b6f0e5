"""A classifier's networks on padded tokens, for the second part of the graph."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from jetray.density.nn.batch import Batch
from jetray.density.nn.network import Network
from jetray.taggers.onnx.tokenizer import PaddedTokens
from jetray.taggers.padded import PaddedClassifier


class TensorClassifier(nn.Module):
    """Computes the result of `Classifier.predict_logits` from the fields of `PaddedTokens`.

    Args:
        networks: One network for all classes, or one for each signal.
        is_unbinned: Whether the networks take the coordinates before binning.
    """

    def __init__(self, networks: Sequence[Network[Any]], is_unbinned: bool) -> None:
        super().__init__()
        self.networks: Any = nn.ModuleList(networks)
        self.binning = networks[0].binning
        self.is_padded = isinstance(networks[0], PaddedClassifier)
        self.is_unbinned = is_unbinned
        # torch's strict tracer would record NumPy's operations, which the exporter cannot convert.
        self.bin_centres = [torch.from_numpy(axis.centres) for axis in self.binning.axes]

    def forward(self, cells: Tensor, coordinates: Tensor, counts: Tensor) -> Tensor:
        tokens = PaddedTokens(cells, coordinates, counts)
        if self.is_padded:
            particles = self._build_particles(tokens)
            reflections = particles.new_zeros(cells.shape[0], 2)
            outputs = [
                network.classify_particles(particles, reflections) for network in self.networks
            ]
        else:
            batch = self._build_batch(tokens)
            outputs = [network.compute_logits(batch) for network in self.networks]
        signal_logits = torch.cat([logits[:, 1:] - logits[:, :1] for logits in outputs], dim=1)
        return torch.where(counts > 0, F.pad(signal_logits.float(), (1, 0)), torch.nan)

    def _build_particles(self, tokens: PaddedTokens) -> Tensor:
        """Return the result of `pad_tokens`."""
        mask = torch.arange(tokens.cells.shape[1]) < tokens.counts  # (jets, length)
        if self.is_unbinned:
            log_pt, deta, dphi = tokens.coordinates.float().unbind(1)
        else:
            log_pt_axis = self.binning.log_pt
            bins = self.binning.split_cells(tokens.cells)
            log_pt, deta, dphi = (
                centres[indices] for centres, indices in zip(self.bin_centres, bins, strict=True)
            )
            # As in `Binning.compute_order_factors`, a pT bin's constituents are spaced across it.
            pt_bins = bins[0]
            all_bins = torch.arange(log_pt_axis.bin_count)
            is_in_bin = (pt_bins[..., None] == all_bins) & mask[..., None]
            running_counts = is_in_bin.int().cumsum(1, dtype=torch.int32)  # (jets, length, bins)
            ranks = running_counts.gather(2, pt_bins[..., None]).squeeze(2).double()
            group_sizes = running_counts[:, -1].gather(1, pt_bins).double()
            log_pt = log_pt + log_pt_axis.step * (0.5 - ranks / (group_sizes + 1))
        particles = torch.stack([log_pt.exp(), deta, dphi], dim=1).float()
        return torch.where(mask[:, None], particles, 0)

    def _build_batch(self, tokens: PaddedTokens) -> Batch:
        """Return the baseline transformer's input, with the same number of rows for every jet."""
        cells = F.pad(tokens.cells, (1, 0), value=self.binning.cell_count)  # the start token
        jet_count, length = cells.shape
        positions = torch.arange(length).expand(jet_count, length)
        jet_indices = torch.arange(jet_count)[:, None]
        coordinates = F.pad(tokens.coordinates.float().double(), (1, 0)).transpose(0, 1).flatten(1)

        def attend(qkv: Tensor) -> Tensor:
            q, k, v = qkv.unflatten(0, (jet_count, length)).permute(3, 0, 2, 1, 4).unbind(0)
            output = F.scaled_dot_product_attention(q, k, v, is_causal=True)
            return output.transpose(1, 2).flatten(0, 1)

        zeros = torch.zeros(jet_count, dtype=torch.int64)
        return Batch(
            cells=cells.flatten(),
            positions=positions.flatten(),
            jet_indices=torch.where(positions <= tokens.counts, jet_indices, jet_count).flatten(),
            last_rows=(jet_indices * length + tokens.counts).flatten(),
            labels=zeros,
            reflection_ids=zeros,
            attention=attend,
            unbinned=coordinates if self.is_unbinned else None,
        )
