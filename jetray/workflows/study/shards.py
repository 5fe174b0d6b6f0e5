"""Shards: Parquet artifacts with the `id`, the `cells` and any scores of each jet."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from jetray.config import StudyConfig
from jetray.density.tokenizer import Binning, Tokens
from jetray.density.training.dataloader import Shard, ShardLoader
from jetray.ragged import Array
from jetray.seeds import derive_seed
from jetray.storage.stage import Artifact, Stage


def encode_shard(ids: Array, tokens: Tokens | None, **scores: Array) -> bytes:
    columns = {"id": ids, **scores}
    if tokens is not None:
        offsets = tokens.offsets.astype(np.int32)
        columns["cells"] = pa.ListArray.from_arrays(offsets, tokens.cells)
        if tokens.unbinned is not None:
            columns["unbinned"] = pa.ListArray.from_arrays(3 * offsets, tokens.unbinned.T.ravel())
    sink = pa.BufferOutputStream()
    pq.write_table(
        pa.table(columns),
        sink,
        use_dictionary=False,
        use_byte_stream_split=True,
        compression="zstd",
        write_statistics=False,
        write_batch_size=2**14,
    )
    return sink.getvalue().to_pybytes()


class RandomHalf(NamedTuple):
    seed: int
    half_index: int  # 0 or 1; the second half has the odd row


@dataclass(frozen=True)
class ShardSlice:
    """The first `row_count` jets of one shard, or a random half of those."""

    artifact: Artifact
    row_count: int
    half: RandomHalf | None = None

    @property
    def jet_count(self) -> int:
        return (self.row_count + self.half.half_index) // 2 if self.half else self.row_count

    def load(self) -> tuple[Tokens, Array]:
        """Return the jets and their ids."""
        table = self._read_table(["id", "cells", "unbinned"])
        unbinned = None
        if "unbinned" in table.column_names:
            unbinned = table["unbinned"].combine_chunks().flatten().to_numpy().reshape(-1, 3).T
        cells = table["cells"].combine_chunks()
        offsets = cells.offsets.to_numpy().astype(np.int64)
        return Tokens(cells.flatten().to_numpy(), offsets, unbinned), table["id"].to_numpy()

    def read_columns(self, *names: str) -> list[Array]:
        if not names:
            return []
        table = self._read_table(list(names))
        return [table[name].to_numpy() for name in names]

    def list_column_names(self) -> list[str]:
        return self._open_parquet().schema_arrow.names

    def _open_parquet(self) -> pq.ParquetFile:
        return pq.ParquetFile(pa.BufferReader(self.artifact.read()), pre_buffer=False)

    def _read_table(self, columns: list[str]) -> pa.Table:
        table = self._open_parquet().read(columns, use_threads=False).slice(0, self.row_count)
        if self.half is None:
            return table
        generator = np.random.default_rng(derive_seed(self.half.seed, self.artifact.digest))
        halves = np.split(generator.permutation(self.row_count), [self.row_count // 2])
        return table.take(np.sort(halves[self.half.half_index]))


type SlicesByClass = Mapping[str, Sequence[ShardSlice]]


class SplitSizes[Size](Protocol):
    """The config sections `data` and `synthetic`."""

    @property
    def train_jets(self) -> Size: ...

    @property
    def val_jets(self) -> Size: ...

    @property
    def test_jets(self) -> Size: ...


def get_split_sizes[Size](section: SplitSizes[Size]) -> dict[str, Size]:
    return {"train": section.train_jets, "val": section.val_jets, "test": section.test_jets}


def load_binning(tokens_stage: Stage) -> Binning:
    return Binning.from_json(tokens_stage.summary["binning"])


def list_shard_slices(
    stage: Stage, class_name: str, split: str, limit: int | None = None
) -> list[ShardSlice]:
    """Return one class's jets in one split. A smaller `limit` gives a subset of a larger one's."""
    artifacts = stage.list_artifacts(jet_class=class_name, split=split)
    shard_slices = [ShardSlice(artifact, artifact.metadata["jets"]) for artifact in artifacts]
    return shard_slices if limit is None else select_first_jets(shard_slices, limit)


def list_source_slices(config: StudyConfig, tokens_stage: Stage, split: str) -> SlicesByClass:
    """Return the source jets of one split, up to the limit in `config.data`."""
    limit = get_split_sizes(config.data)[split]
    return {
        name: list_shard_slices(tokens_stage, name, split, limit) for name in config.data.classes
    }


def select_first_jets(shard_slices: Sequence[ShardSlice], limit: int) -> list[ShardSlice]:
    selected_slices = []
    for shard_slice in shard_slices:
        if limit > 0:
            row_count = min(limit, shard_slice.row_count)
            selected_slices.append(ShardSlice(shard_slice.artifact, row_count))
        limit -= shard_slice.row_count
    return selected_slices


def select_half(shard_slices: Sequence[ShardSlice], seed: int, half_index: int) -> list[ShardSlice]:
    """Return one of two disjoint random halves, which together contain all the jets."""
    selected_slices = []
    preceding_count = 0
    for shard_slice in shard_slices:  # the halves alternate in getting a shard's odd jet
        half = RandomHalf(seed, (half_index + preceding_count) % 2)
        selected_slices.append(ShardSlice(shard_slice.artifact, shard_slice.row_count, half))
        preceding_count += shard_slice.row_count
    return selected_slices


def count_jets(shard_slices: Sequence[ShardSlice]) -> int:
    return sum(shard_slice.jet_count for shard_slice in shard_slices)


def list_slice_artifacts(*groups: Sequence[ShardSlice]) -> list[Artifact]:
    return [shard_slice.artifact for shard_slices in groups for shard_slice in shard_slices]


def create_shard_loader(slices_per_class: Sequence[Sequence[ShardSlice]]) -> ShardLoader:
    return ShardLoader(
        [
            [Shard(shard_slice.jet_count, shard_slice.load) for shard_slice in shard_slices]
            for shard_slices in slices_per_class
        ]
    )
