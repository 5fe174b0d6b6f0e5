"""The causal transformer, and the density and the classifier that are built on it.

The attribute names of submodules and parameters are the keys of `weights.safetensors`.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import repeat

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from jetray.density.config import TransformerConfig
from jetray.density.gpu import memory
from jetray.density.gpu.compilation import maybe_compile
from jetray.density.model_config import ModelConfig
from jetray.density.nn.attention import Attention
from jetray.density.nn.batch import REFLECTION_COUNT, Batch
from jetray.density.nn.embedding import Embedding
from jetray.density.nn.heads import FactorisedHead, JointHead, KernelHead
from jetray.density.nn.layers import Linear
from jetray.density.nn.network import Network, seed_initialisation
from jetray.density.tokenizer import Tokens
from jetray.ragged import Array

_HEAD_TYPES: dict[str, type[FactorisedHead | JointHead]] = {
    "kernel": KernelHead,
    "factorised": FactorisedHead,
    "joint": JointHead,
}


class Block(nn.Module):
    """A pre-norm transformer layer."""

    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.head_count = config.heads
        self.attention_norm = nn.LayerNorm(config.width)
        self.qkv = Linear(config.width, 3 * config.width)
        self.mix = Linear(config.width, config.width)  # the attention's output projection
        self.feedforward_norm = nn.LayerNorm(config.width)
        self.up = Linear(config.width, config.feedforward)
        self.down = Linear(config.feedforward, config.width)

    def forward(self, x: Tensor, attention: Attention) -> Tensor:
        qkv = self._project_qkv(x)  # (rows, width) -> (rows, 3 × width)
        qkv = qkv.view(len(x), self.head_count, 3, -1)  # (rows, heads, 3, head_size)
        attention_output = attention(qkv).flatten(1)  # (rows, heads, head_size) -> (rows, width)
        return self._add_residual_branches(x, attention_output)

    @maybe_compile
    def _project_qkv(self, x: Tensor) -> Tensor:
        return self.qkv(self.attention_norm(x))

    @maybe_compile
    def _add_residual_branches(self, x: Tensor, attention_output: Tensor) -> Tensor:
        x = self.mix(attention_output, residual=x)
        hidden = self.up(self.feedforward_norm(x), gelu=True)  # (rows, feedforward)
        return self.down(hidden, residual=x)  # (rows, width)


class CausalTransformer(Network[Batch]):
    """The backbone. A subclass adds a head."""

    has_accelerated_paths = True
    embedding_scale = 1.0  # see `Embedding`

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        transformer = config.transformer
        self.embedding = Embedding(config.binning, transformer, self.embedding_scale)
        self.blocks = nn.ModuleList(Block(transformer) for _ in range(transformer.layers))
        self.norm = nn.LayerNorm(transformer.width)
        # One embedding per reflection, except the identity. Because the network knows a jet's
        # reflection id, training on reflected jets assumes no symmetry in the data.
        self.image_vectors = nn.Parameter(torch.zeros(REFLECTION_COUNT - 1, transformer.width))

    @property
    def logits_per_row(self) -> int:
        return 0

    def pack_batch(
        self,
        tokens: Tokens,
        labels: Array,
        use_bfloat16: bool = False,
        reflection_ids: Array | None = None,
    ) -> Batch:
        return Batch.from_tokens(
            tokens, labels, self.binning, self.device, use_bfloat16, reflection_ids
        )

    def compute_max_training_rows(self) -> int:
        return memory.compute_max_training_rows(
            self.config.transformer,
            self.binning.max_constituents,
            self.logits_per_row,
            self.count_parameters(),
            self.device,
        )

    def compute_max_scoring_rows(self) -> int:
        return memory.compute_max_scoring_rows(self.config.transformer, self.device)

    def embed_batch(self, batch: Batch) -> Tensor:
        """Return the (rows, width) input of the first block."""
        if batch.unbinned is None:
            coordinates = self.embedding.coordinates[batch.cells]  # (rows, 4)
            moments = self.embedding.moments[batch.cells]  # (rows, MOMENT_COUNT)
        else:
            coordinates, moments = self.embedding.compute_kinematics(batch.unbinned)
        reflection_ids = batch.broadcast_to_rows(batch.reflection_ids)  # (rows,)
        reflection_table = F.pad(self.image_vectors, (0, 0, 1, 0))  # zeros for the identity
        reflection_vectors = F.embedding(reflection_ids, reflection_table)  # (rows, width)
        moment_sums = batch.compute_cumulative_sums(moments)
        x = self.embedding(batch.cells, batch.positions, coordinates, moment_sums)  # (rows, width)
        return x + reflection_vectors

    def apply_blocks(self, x: Tensor, attentions: Iterable[Attention]) -> Tensor:
        """Return the (rows, width) final states. `attentions` has one item per block."""
        for block, attention in zip(self.blocks, attentions, strict=False):
            x = block(x, attention)
        return self.norm(x)


class Density(CausalTransformer):
    """p(jet | class) = ∏ p(next cell or stop | earlier cells, class). See arXiv:2303.07364."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        width = config.transformer.width
        self.head = _HEAD_TYPES[config.head](self.binning, width)
        # Random initial values would leave differences between classes that are not in the data.
        self.class_vectors = nn.Parameter(torch.zeros(len(self.classes), width))

    @property
    def logits_per_row(self) -> int:
        return self.head.logit_count + self.head.workspace_size

    def compute_max_scoring_rows(self) -> int:
        transformer = self.config.transformer
        return memory.compute_max_scoring_rows(transformer, self.device, self.head.workspace_size)

    def forward(self, batch: Batch) -> Tensor:
        return -self.compute_log_probs(batch)

    def compute_log_probs(self, batch: Batch) -> Tensor:
        """Return ln p(jet | label) as (jets,) float64."""
        return batch.sum_per_jet(self._compute_token_log_probs(batch))

    def compute_prefix_log_probs(self, batch: Batch, lengths: Sequence[int]) -> Tensor:
        """Return the marginal ln p of each jet's first `lengths` constituents, as (jets, lengths).

        A jet that is shorter than a length gets its complete ln p, including the stop token.
        """
        length_tensor = torch.tensor(lengths, device=self.device)
        is_in_prefix = batch.positions[:, None] < length_tensor  # (rows, lengths)
        token_log_probs = self._compute_token_log_probs(batch)[:, None]  # (rows, 1)
        return batch.sum_per_jet(torch.where(is_in_prefix, token_log_probs, 0))

    def sample_next_cells(
        self,
        label: Tensor,  # (1,)
        previous_cells: Tensor,  # (jets,)
        leading_cells: Tensor,  # (jets, up to `head.leading_count`)
        positions: Tensor,  # (jets,)
        moment_sums: Tensor,  # (jets, MOMENT_COUNT)
        attentions: Iterable[Attention],
        uniforms: Tensor,  # (jets, 3)
    ) -> tuple[Tensor, Tensor]:
        """Return each jet's next cell and its ln p. `attentions` read and update the KV caches."""
        coordinates = self.embedding.coordinates[previous_cells]  # (jets, 4)
        x = self.embedding(previous_cells, positions, coordinates, moment_sums)  # (jets, width)
        states = self.apply_blocks(self._add_class_vectors(x, label), attentions)
        return self.head.sample_cells(states, previous_cells, leading_cells, uniforms)

    def copy_weights(self, pretrained: "Density", class_names: Sequence[str]) -> None:
        """Take the weights of `pretrained`, in which this density's classes have `class_names`.

        Classes that it lacks all get the mean of its class vectors, so they start out identical.
        """
        state_dict = pretrained.state_dict()
        vectors = state_dict["class_vectors"]
        vectors_by_name = dict(zip(pretrained.classes, vectors, strict=True))
        class_vectors = [vectors_by_name.get(name, vectors.mean(0)) for name in class_names]
        self.load_state_dict(state_dict | {"class_vectors": torch.stack(class_vectors)})

    def count_loss_terms(self, jet_count: int, constituent_count: int) -> int:
        return jet_count + constituent_count  # each jet also has a stop token

    def _add_class_vectors(self, x: Tensor, labels: Tensor) -> Tensor:
        return x + F.embedding(labels, self.class_vectors)

    def _compute_token_log_probs(self, batch: Batch) -> Tensor:
        """Return the ln p of each row's target, as (rows,) float64."""
        x = self.embed_batch(batch)  # (rows, width)
        x = self._add_class_vectors(x, batch.broadcast_to_rows(batch.labels))
        states = self.apply_blocks(x, repeat(batch.attention))
        leading_cells = batch.gather_leading_cells(self.head.leading_count)
        log_probs = self.head(states, batch.cells, leading_cells, batch.targets)  # (rows,)
        # A jet with `max_constituents` constituents stops with probability 1.
        return log_probs.masked_fill(batch.positions == self.binning.max_constituents, 0).double()


class Classifier(CausalTransformer):
    """The baseline tagger. Its input is the same ordered sequences that the densities score."""

    embedding_scale = 0.05  # with one label per jet, larger bin embeddings memorise the jets

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        width = config.transformer.width
        self.hidden = Linear(2 * width, 2 * width)
        self.output = Linear(2 * width, len(self.classes))

    def forward(self, batch: Batch) -> Tensor:
        return F.cross_entropy(self.compute_logits(batch), batch.labels, reduction="none")

    def compute_logits(self, batch: Batch) -> Tensor:
        """Return the (jets, classes) logits."""
        x = self.embed_batch(batch)  # (rows, width)
        states = self.apply_blocks(x, repeat(batch.attention)).float()
        # The last row attends to the entire jet, and a log-likelihood ratio is a sum over all rows.
        scale = 3 * math.sqrt(self.binning.max_constituents)
        summed_states = batch.sum_per_jet(states) / scale  # (jets, width)
        pooled = torch.cat([states[batch.last_rows], summed_states], dim=1)  # (jets, 2 × width)
        with torch.autocast(self.device.type, enabled=False):
            return self.output(self.hidden(pooled, gelu=True))  # (jets, classes)


def build_transformer(config: ModelConfig, seed: int = 0) -> CausalTransformer:
    """Return a density or a baseline classifier, initialised from `seed`."""
    network_type = Density if config.network_type == "density" else Classifier
    with seed_initialisation(seed):
        return network_type(config)
