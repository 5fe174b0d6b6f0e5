"""The default tagger: a bidirectional transformer whose attention depends on pairs of particles.

The attribute names of submodules, parameters and buffers are the keys of `weights.safetensors`.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from jetray.density.config import TransformerConfig
from jetray.density.gpu import memory
from jetray.density.model_config import ModelConfig
from jetray.density.tokenizer import Tokens
from jetray.ragged import Array
from jetray.taggers.padded import PaddedClassifier, split_by_length
from jetray.taggers.pairwise_features import (
    JET_FEATURE_COUNT,
    PARTICLE_FEATURE_COUNT,
    PLAIN_JET_FEATURE_COUNT,
    PLAIN_PARTICLE_FEATURE_COUNT,
    Geometry,
    compute_features,
)

_GROOMER_COUNT = 4
_GROOMED_FEATURE_COUNT = 3 * _GROOMER_COUNT
_TYPICAL_CONSTITUENT_COUNT = 40
_PADDING_BIAS = -1e4  # unlike −inf, it keeps the attention of an empty jet finite
# The fixed cost of one more group of jets, in padded particles.
_CPU_GROUP_COST = 400
_GPU_GROUP_COST = 8000  # also bounds the padding, which the limits on rows do not count


class Standardiser(nn.Module):
    """Shifts and scales features by their statistics in the training jets, and clips outliers."""

    mean: Tensor
    scale: Tensor

    def __init__(self, feature_count: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(feature_count))
        self.register_buffer("scale", torch.ones(feature_count))

    def fit_statistics(self, rows: Tensor) -> None:
        """Set the statistics from (rows, features) values."""
        if len(rows):
            std, mean = torch.std_mean(rows[:, : len(self.mean)], dim=0, correction=0)
            self.mean.copy_(mean)
            self.scale.copy_(1 / std.clamp(min=1e-3))

    def forward(self, x: Tensor) -> Tensor:
        """Return the first features of `x`, standardised."""
        return ((x[..., : len(self.mean)] - self.mean) * self.scale).clamp_(-6, 6)


class PairwiseBlock(nn.Module):
    """A pre-norm transformer layer. Each head adds a · ln ΔR²ᵢⱼ + b · ln zⱼ to its scores.

    For massless particles, the Particle Transformer's pair features ln Δ and ln m² are linear in
    these two terms, up to a constant in each row of scores.
    """

    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(config.width)
        self.qkv = nn.Linear(config.width, 3 * config.width)
        self.output = nn.Linear(config.width, config.width)
        # At first, the heads range from local to global, and all prefer hard particles.
        self.distance_slopes = nn.Parameter(torch.linspace(-1.5, 0, config.heads))
        self.fraction_slopes = nn.Parameter(torch.full((config.heads,), 0.5))
        self.feedforward_norm = nn.LayerNorm(config.width)
        self.up = nn.Linear(config.width, config.feedforward)
        self.down = nn.Linear(config.feedforward, config.width)

    def forward(
        self,
        x: Tensor,  # (jets, length, width)
        log_distances: Tensor,  # (jets, 1, length, length)
        log_fractions: Tensor,  # (jets, 1, 1, length)
        padding_bias: Tensor,  # (jets, 1, 1, length)
    ) -> Tensor:
        head_count = len(self.distance_slopes)
        key_bias = padding_bias + self.fraction_slopes[:, None, None] * log_fractions
        bias = torch.addcmul(key_bias, self.distance_slopes[:, None, None], log_distances)
        qkv = self.qkv(self.attention_norm(x)).unflatten(2, (3, head_count, -1))
        q, k, v = qkv.permute(2, 0, 3, 1, 4).flatten(1, 2).unbind()  # (jets × heads, length, size)
        scores = torch.baddbmm(bias.flatten(0, 1), q, k.mT, alpha=q.shape[2] ** -0.5)
        values = (scores.softmax(2) @ v).unflatten(0, (-1, head_count))
        x = x + self.output(values.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.feedforward_norm(x))))


class PairwiseTransformer(PaddedClassifier):
    """A classifier in the style of the Particle Transformer (arXiv:2202.03772).

    In place of that network's MLP on every pair of particles, which takes most of its time, the
    attention biases are linear, and each particle starts with fixed sums over its pairs.
    """

    needs_calibration = True

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        transformer = config.transformer
        width = transformer.width
        particle_feature_count = PLAIN_PARTICLE_FEATURE_COUNT
        jet_feature_count = PLAIN_JET_FEATURE_COUNT
        if transformer.kinematics:
            particle_feature_count = PARTICLE_FEATURE_COUNT
            jet_feature_count = JET_FEATURE_COUNT
        self.particle_standardiser = Standardiser(particle_feature_count)
        self.jet_standardiser = Standardiser(jet_feature_count)
        self.particle_embedding = nn.Linear(particle_feature_count, width)
        self.jet_embedding = nn.Linear(jet_feature_count, width)
        # Because the network knows a jet's reflections, they assume no symmetry in the data.
        self.reflection_vectors = nn.Parameter(torch.zeros(2, width))
        self.blocks = nn.ModuleList(PairwiseBlock(transformer) for _ in range(transformer.layers))
        self.norm = nn.LayerNorm(width)
        self.groomers = nn.Linear(width, _GROOMER_COUNT)
        self.hidden = nn.Linear(2 * width + jet_feature_count + _GROOMED_FEATURE_COUNT, 2 * width)
        self.output = nn.Linear(2 * width, len(self.classes))

    @torch.no_grad()
    def calibrate_inputs(self, tokens: Tokens) -> None:
        particle_rows, jet_rows = [], []
        for particles in self.pack_batch(tokens, np.zeros(len(tokens))).groups:
            geometry = Geometry.from_particles(particles, self.binning)
            reflections = particles.new_zeros(len(particles), 2)
            particle_features, jet_features = compute_features(geometry, reflections)
            particle_rows.append(particle_features[geometry.mask > 0])
            jet_rows.append(jet_features[geometry.mask[:, 0] > 0])
        self.particle_standardiser.fit_statistics(torch.cat(particle_rows))
        self.jet_standardiser.fit_statistics(torch.cat(jet_rows))

    def classify_particles(self, particles: Tensor, reflections: Tensor) -> Tensor:
        device_type = particles.device.type
        with torch.autocast(device_type, enabled=False):  # masses need float32
            geometry = Geometry.from_particles(particles, self.binning)
            particle_features, jet_features = compute_features(geometry, reflections)
            jet_features = self.jet_standardiser(jet_features)
            jet_vectors = self.jet_embedding(jet_features) + reflections @ self.reflection_vectors
            x = self.particle_embedding(self.particle_standardiser(particle_features))
            x = x + jet_vectors[:, None]  # (jets, length, width)
        log_distances = geometry.squared_distances.log()[:, None]
        log_fractions = geometry.log_fractions[:, None, None]
        padding_bias = _PADDING_BIAS * (1 - geometry.mask[:, None, None])
        for block in self.blocks:
            x = block(x, log_distances, log_fractions, padding_bias)
        with torch.autocast(device_type, enabled=False):
            x = self.norm(x)
            weights = [geometry.mask / _TYPICAL_CONSTITUENT_COUNT, geometry.fractions]
            sums = (torch.stack(weights, dim=1) @ x).flatten(1)  # (jets, 2 × width)
            summary = torch.cat([sums, jet_features, self._groom_jets(x, geometry)], dim=1)
            return self.output(F.gelu(self.hidden(summary)))

    def _groom_jets(self, x: Tensor, geometry: Geometry) -> Tensor:
        """Return the pT and mass of the jet under learnt particle weights, as (jets, features)."""
        weights = torch.sigmoid(self.groomers(x) + 2) * geometry.fractions[..., None]
        eta, phi = geometry.eta, geometry.phi
        monomials = torch.stack([geometry.mask, eta, phi, eta.square() + phi.square()], dim=1)
        fractions, eta_sums, phi_sums, radius_sums = (monomials @ weights).unbind(1)
        squared_widths = fractions * radius_sums - eta_sums.square() - phi_sums.square()
        masses = geometry.scalar_pt * (squared_widths.clamp(min=0) + 1e-5).sqrt()
        # In units of a typical mass, which is a seventh of the training jets' mean pT sum.
        masses = masses / (self.jet_standardiser.mean[0].exp() / 7)
        return torch.cat([5 * (fractions - 0.8), 4 * masses.log(), 4 * (masses - 1)], dim=1)

    def split_into_groups(self, counts: Array) -> list[slice]:
        is_on_gpu = self.device.type == "cuda"
        return split_by_length(counts, _GPU_GROUP_COST if is_on_gpu else _CPU_GROUP_COST)

    def compute_max_training_rows(self) -> int:
        return memory.compute_max_training_rows(
            self.config.transformer,
            self.binning.max_constituents,
            self._count_pair_values(),
            self.count_parameters(),
            self.device,
        )

    def compute_max_scoring_rows(self) -> int:
        transformer = self.config.transformer
        return memory.compute_max_scoring_rows(transformer, self.device, self._count_pair_values())

    def _count_pair_values(self) -> int:
        """Return a bound on the temporary values of one particle's pairs."""
        return self.binning.max_constituents * (3 * self.config.transformer.heads + 6)
