"""The jets and networks that the density benchmarks have in common."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch
from torch import Tensor

import jetray
from jetray.data.formats import compact
from jetray.density.config import Head, TransformerConfig
from jetray.density.model_config import ModelConfig
from jetray.density.nn.attention import Attention
from jetray.density.nn.transformer import Density
from jetray.density.tokenizer import Binning, Tokens
from jetray.density.training.dataloader import LabelledBatch
from jetray.jets import Jets
from jetray.ragged import compute_offsets, sort_rows

# `jetray.BUNDLED_SAMPLE` imports the readers' libraries, which a bare GPU machine does not have.
SAMPLE_DIRECTORY = Path(jetray.__file__).parent / "data" / "sample"


class LengthMatchedDensity(Density):
    """An untrained density whose samples have the length distribution of `reference`.

    The lengths determine the cost of sampling. Each step runs the complete sampler, and then
    overrides whether the jet stops.
    """

    stop_probs: Tensor  # by position, conditional on the jet reaching that position

    def __init__(self, reference: Tokens, transformer: TransformerConfig, head: Head) -> None:
        max_constituents = max(Binning().max_constituents, int(reference.counts.max()))
        binning = Binning(max_constituents=max_constituents)
        super().__init__(ModelConfig(("top",), binning, transformer, head))
        stop_counts = np.bincount(reference.counts, minlength=max_constituents + 1)
        survivor_counts = stop_counts[::-1].cumsum()[::-1]
        self.register_buffer("stop_probs", torch.from_numpy(stop_counts / survivor_counts.clip(1)))

    def sample_next_cells(
        self,
        label: Tensor,
        previous_cells: Tensor,
        leading_cells: Tensor,
        positions: Tensor,
        moment_sums: Tensor,
        attentions: Iterable[Attention],
        uniforms: Tensor,
    ) -> tuple[Tensor, Tensor]:
        cells, log_probs = super().sample_next_cells(
            label, previous_cells, leading_cells, positions, moment_sums, attentions, uniforms
        )
        stop_token = self.binning.cell_count
        should_stop = uniforms[:, 2] < self.stop_probs[positions]
        return (cells % stop_token).masked_fill(should_stop, stop_token), log_probs


def load_top_jets() -> Tokens:
    """Return the top jets of the bundled sample, without importing the readers."""
    table = pq.read_table(sorted(SAMPLE_DIRECTORY.glob("*/TTBar_*")))
    columns = [table[name].combine_chunks() for name in compact.QUANTISATION_STEPS]
    counts = columns[0].value_lengths().to_numpy()
    axis = np.zeros((2, len(table)))
    values = [column.flatten().to_numpy() for column in columns]
    p4 = compact.decode_four_vectors(values, counts, axis)
    return Binning().encode(Jets(p4, compute_offsets(counts), axis))


def make_long_jets(tokens: Tokens) -> Tokens:
    """Regroup the constituents of `tokens` into jets of 100 to 200, as at particle level."""
    counts = np.random.default_rng().integers(100, 201, len(tokens.cells) // 200)
    cells = tokens.cells[: counts.sum()]
    offsets = compute_offsets(counts)
    return Tokens(sort_rows(cells, cells.astype(float), offsets), offsets)


def sample_batch(tokens: Tokens, jet_count: int, rng: np.random.Generator) -> LabelledBatch:
    """Return a random batch, sorted by length like those of `ShardLoader`."""
    indices = rng.integers(len(tokens), size=jet_count)
    indices = indices[np.argsort(tokens.counts[indices])]
    return LabelledBatch(tokens[indices], np.zeros(jet_count, np.int64), indices)


def synchronise_gpu() -> None:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
