"""The shards of an exploration's jets: their encoding, their metadata, and access by row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypedDict, cast

import numpy as np

from jetray.jets import Jets
from jetray.ragged import Array
from jetray.storage.arrays import load_arrays, pack_arrays
from jetray.storage.stage import Artifact, Stage
from jetray.workflows.explore.event_numbers import EVENT_TEXT_COLUMN, format_event_numbers

_COLUMN_PREFIX = "column:"


class ShardSums(TypedDict):
    """Sums over those jets of a shard that have constituents."""

    filled: float  # their number
    events: float  # their number if they are whole events, else 0
    reach: float  # their number times their estimated radius
    weight: float
    pt: float  # weighted, of each jet's scalar sum
    energy: float  # weighted


class ShardMetadata(ShardSums):
    """The metadata of a shard's artifact."""

    source: str
    jets: int
    weighted: bool  # whether the source has a weight column
    has_event_numbers: bool


@dataclass(frozen=True)
class Shard:
    """Consecutive jets of one source. A jet's row is its index among the jets of all shards."""

    artifact: Artifact
    first_row: int

    @property
    def metadata(self) -> ShardMetadata:
        return cast(ShardMetadata, self.artifact.metadata)

    @property
    def jet_count(self) -> int:
        return self.metadata["jets"]

    @property
    def source(self) -> str:
        return self.metadata["source"]

    @property
    def name(self) -> str:
        return f"{self.first_row:012d}"

    @property
    def rows(self) -> Array:
        return self.first_row + np.arange(self.jet_count)

    def find_indices(self, sorted_rows: Array) -> Array:
        """Return the indices within this shard of those `sorted_rows` that it contains."""
        start, stop = sorted_rows.searchsorted([self.first_row, self.first_row + self.jet_count])
        return sorted_rows[start:stop] - self.first_row


def list_shards(ingest_stage: Stage) -> list[Shard]:
    shards = []
    first_row = 0
    for artifact in ingest_stage.list_artifacts(kind="jets"):
        shards.append(Shard(artifact, first_row))
        first_row += artifact.metadata["jets"]
    return shards


def encode_jets(jets: Jets) -> bytes:
    """Return `jets` as an npz file for `load_jets`."""
    columns = {_COLUMN_PREFIX + name: column for name, column in jets.columns.items()}
    ordered = np.array(jets.ordered)
    return pack_arrays(p4=jets.p4, offsets=jets.offsets, axis=jets.axis, ordered=ordered, **columns)


def load_jets(artifact: Artifact) -> Jets:
    arrays = load_arrays(artifact)
    columns = {
        name.removeprefix(_COLUMN_PREFIX): array
        for name, array in arrays.items()
        if name.startswith(_COLUMN_PREFIX)
    }
    return Jets(arrays["p4"], arrays["offsets"], arrays["axis"], columns, bool(arrays["ordered"]))


def add_columns(jets: Jets, **columns: Array) -> Jets:
    """Return a shallow copy of `jets` with these columns added or replaced."""
    return replace(jets, columns={**jets.columns, **columns})


def gather_jets(shards: Sequence[Shard], row_groups: Sequence[Array]) -> list[Jets]:
    """Return the jets of each group of rows, reading each shard at most once.

    They have the additional columns `EVENT_TEXT_COLUMN`, `row` and `file`.
    """
    unique_rows = np.unique(np.concatenate(row_groups))
    chunks = []
    for shard in shards:
        indices = shard.find_indices(unique_rows)
        if not len(indices):
            continue
        jets = load_jets(shard.artifact)[indices]
        jets = replace(jets, p4=jets.p4.copy())  # a view would keep the entire shard in memory
        columns = {
            EVENT_TEXT_COLUMN: format_event_numbers(jets),
            "row": shard.rows[indices],
            "file": np.full(len(indices), shard.source),
        }
        chunks.append(add_columns(jets, **columns))
    unique_jets = Jets.concatenate(chunks)
    return [unique_jets[unique_rows.searchsorted(rows)] for rows in row_groups]


def gather_values(rows: Array, shards: Sequence[Shard], stage: Stage, name: str) -> Array:
    """Return `rows` of the array `name`, along its last axis. `stage` has one for each shard."""
    unique_rows = np.unique(rows)
    chunks = []
    for shard, artifact in zip(shards, stage.list_artifacts(), strict=True):
        indices = shard.find_indices(unique_rows)
        if len(indices):
            chunks.append(load_arrays(artifact)[name][..., indices])
    return np.concatenate(chunks, axis=-1)[..., unique_rows.searchsorted(rows)]
