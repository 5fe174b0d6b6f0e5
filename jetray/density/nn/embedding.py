"""The embedding of cells as the transformer's input vectors."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from jetray.density.config import TransformerConfig
from jetray.density.gpu.compilation import maybe_compile
from jetray.density.nn.layers import EmbeddingTable, Linear
from jetray.density.tokenizer import Binning

MOMENT_COUNT = 8
_FEATURE_COUNT = 18


class Embedding(nn.Module):
    """The sum of three bin embeddings and, with `config.kinematics`, of kinematic features.

    The features describe a constituent and the jet up to that constituent. They are functions of
    the cells in the input, so a density that uses them remains exact. `embedding_scale` is the
    weight of the bin embeddings relative to the features, and has no effect without them.
    """

    coordinates: Tensor  # (cells + 1, 4)
    moments: Tensor  # (cells + 1, MOMENT_COUNT)

    def __init__(self, binning: Binning, config: TransformerConfig, embedding_scale: float) -> None:
        super().__init__()
        self.binning = binning
        self.embedding_scale = embedding_scale
        # The start token has a separate pT bin, one above the highest.
        bin_counts = [binning.log_pt.bin_count + 1, binning.deta.bin_count, binning.dphi.bin_count]
        self.tables = nn.ModuleList(
            EmbeddingTable(bin_count, config.width, smooth=config.kinematics, init_scale=0.3)
            for bin_count in bin_counts
        )
        self.features = Linear(_FEATURE_COUNT, config.width) if config.kinematics else None

        centres = binning.get_cell_centres(np.arange(binning.cell_count))
        pt, eta, phi = map(torch.from_numpy, centres)
        coordinates, moments = self.compute_kinematics(torch.stack([pt.log(), eta, phi]))
        # The extra row of zeros is for the start token.
        self.register_buffer("coordinates", F.pad(coordinates, (0, 0, 0, 1)), persistent=False)
        self.register_buffer("moments", F.pad(moments, (0, 0, 0, 1)), persistent=False)

    def compute_kinematics(self, constituents: Tensor) -> tuple[Tensor, Tensor]:
        """Return (n, 4) coordinates and (n, MOMENT_COUNT) moments of (3, n) ln pT, Δη and Δφ."""
        # Relative to the binning's upper edges, so that the features are of order one for any jets.
        log_pt = constituents[0] - self.binning.log_pt.high
        eta = constituents[1] / self.binning.deta.high
        phi = constituents[2] / self.binning.dphi.high
        pt = log_pt.exp()
        r = eta.hypot(phi)
        moments = [pt, pt * eta, pt * phi, pt * eta**2, pt * phi**2, pt * eta * phi, pt * r, pt**2]
        return torch.stack([log_pt, eta, phi, r], dim=1), torch.stack(moments, dim=1)

    @maybe_compile
    def forward(
        self, cells: Tensor, positions: Tensor, coordinates: Tensor, moment_sums: Tensor
    ) -> Tensor:
        """Embed (rows,) `cells`. `moment_sums` are summed over the jet, including each row."""
        bins = self.binning.split_cells(cells)
        x = sum(F.embedding(i, table()) for i, table in zip(bins, self.tables, strict=True))
        assert isinstance(x, Tensor)  # (rows, width)
        if self.features is None:
            return x.float()
        with torch.autocast(cells.device.type, enabled=False):  # the mass needs float32
            features = self._compute_features(coordinates, positions, moment_sums)
            return self.features(features, residual=self.embedding_scale * x.float())

    def _compute_features(
        self, coordinates: Tensor, positions: Tensor, moment_sums: Tensor
    ) -> Tensor:
        """Return (rows, _FEATURE_COUNT) features, which are zero for start tokens."""
        log_pt, eta, phi, r = coordinates.T  # each (rows,)
        jet_pt = moment_sums[:, 0] + 1e-4
        mean_eta, mean_phi, eta2, phi2, eta_phi, girth, pt2 = moment_sums[:, 1:].T / jet_pt
        # The jet's covariance about its centroid. At small angles, mass = pT × width.
        eta_variance = eta2 - mean_eta**2
        phi_variance = phi2 - mean_phi**2
        covariance = eta_phi - mean_eta * mean_phi
        width2 = eta_variance + phi_variance + 1e-4
        mass = jet_pt * width2.sqrt()
        planar_flow = 4 * (eta_variance * phi_variance - covariance**2).clamp(min=0) / width2**2
        centroid_distance2 = (eta - mean_eta) ** 2 + (phi - mean_phi) ** 2
        # Each feature is shifted and scaled to be of order one.
        constituent_features = [
            log_pt / 2 + 2,
            log_pt - jet_pt.log() + 3,
            3 * eta,
            3 * phi,
            3 * r,
            (r + 0.02).log() + 1.5,
            (centroid_distance2 + 1e-3).log() / 2 + 1.5,
        ]
        jet_features = [
            positions / 20 - 1.5,
            5 * jet_pt - 3,
            jet_pt.log(),
            15 * jet_pt * mean_eta,
            15 * jet_pt * mean_phi,
            10 * girth - 1.5,
            4 * (pt2 / jet_pt).sqrt() - 2,
            20 * mass - 2,
            (mass + 0.005).log() + 2.5,
            10 * width2.sqrt() - 2,
            3 * (planar_flow + 1e-4).sqrt() - 1,
        ]
        features = torch.stack(constituent_features + jet_features, dim=1)  # (rows, features)
        return features.float() * (positions > 0)[:, None]
