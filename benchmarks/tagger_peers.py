"""weaver's Particle Transformer and lgatr's slim network, as classifiers for jetray's trainer.

Both get the inputs of a user's module, without dropout and with no more padding than they need.

    pip install lgatr weaver-core
"""

import torch
from lgatr import LGATrSlim
from torch import Tensor
from weaver.nn.model.ParticleTransformer import ParticleTransformer

from jetray.density.model_config import ModelConfig
from jetray.ragged import Array
from jetray.taggers.features import FEATURE_COUNT, compute_module_inputs
from jetray.taggers.padded import PaddedClassifier, split_by_length

SCORING_ROW_COUNT = 4096
GROUP_COST = 400
MOMENTUM_UNIT = 20.0  # in GeV
# They reduce the Lorentz symmetry to the detector's: time, and the two beams, as (E, px, py, pz).
REFERENCE_VECTORS = torch.tensor([[1.0, 0, 0, 0], [1, 0, 0, 1], [1, 0, 0, -1]])


class _Peer(PaddedClassifier):
    def get_hidden_matrices(self) -> list[Tensor]:
        matrices = (parameter for parameter in self.parameters() if parameter.ndim == 2)
        return [matrix for matrix in matrices if min(matrix.shape) > FEATURE_COUNT + 1]

    def compute_max_scoring_rows(self) -> int:
        return SCORING_ROW_COUNT


class WeaverParT(_Peer):
    """ParT in its published proportions: the pair MLP has half the width."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        size = config.transformer
        block_options = {
            "ffn_ratio": size.feedforward // size.width,
            "dropout": 0,
            "attn_dropout": 0,
            "activation_dropout": 0,
        }
        self.module = ParticleTransformer(
            FEATURE_COUNT,
            len(config.classes),
            embed_dims=(size.width, size.feedforward, size.width),
            pair_embed_dims=(size.width // 2,) * 3,
            num_heads=size.heads,
            num_layers=size.layers,
            num_cls_layers=max(1, size.layers // 4),
            block_params=block_options,
            cls_block_params=block_options,
            trim=False,  # the batch is already as short as its longest jet
        )

    def classify_particles(self, particles: Tensor, reflections: Tensor) -> Tensor:
        return self.module(*compute_module_inputs(particles, reflections))


class SlimLGATr(_Peer):
    """L-GATr-slim with reference vectors as extra particles, and a mean over the particles."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        size = config.transformer
        self.module = LGATrSlim(
            num_blocks=size.layers,
            in_v_channels=1,
            out_v_channels=0,
            hidden_v_channels=size.width // 4,
            in_s_channels=FEATURE_COUNT + 1,
            out_s_channels=len(config.classes),
            hidden_s_channels=size.width,
            num_heads=size.heads,
            mlp_ratio=size.feedforward // size.width,
        )

    def split_into_groups(self, counts: Array) -> list[slice]:
        return split_by_length(counts, GROUP_COST)

    def classify_particles(self, particles: Tensor, reflections: Tensor) -> Tensor:
        features, p4, mask = (x.mT for x in compute_module_inputs(particles, reflections))
        references = REFERENCE_VECTORS.expand(len(p4), -1, -1)
        vectors = torch.cat([references, p4.roll(1, dims=2) / MOMENTUM_UNIT], dim=1)
        padding = (0, 0, len(REFERENCE_VECTORS), 0)
        scalars = torch.nn.functional.pad(torch.cat([features, mask], dim=2), padding)
        mask = torch.nn.functional.pad(mask, padding, value=1)  # (jets, 3 + length, 1)
        _, outputs = self.module(vectors[:, :, None], scalars, attn_mask=mask.mT[:, None] > 0)
        return (outputs * mask).sum(1) / mask.sum(1)
