"""The Parquet tables of an exploration: one of all jets, and one of the jets on the map."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from jetray.jets import Jets
from jetray.ragged import Array
from jetray.storage.directory import Directory
from jetray.workflows.explore.anomaly import AnomalyScores, ScoredShard
from jetray.workflows.explore.event_numbers import get_event_numbers
from jetray.workflows.explore.shards import Shard

JET_TABLE_FILE = "jets.parquet"
MAP_TABLE_FILE = "map.parquet"


def write_jet_table(output_directory: Directory, scores: AnomalyScores, observable: str) -> None:
    """Write one row for each jet, in source order. A jet without particles has null values."""
    has_event_numbers = _has_event_numbers(scores.shards)
    tables = (
        _build_shard_table(scored_shard, observable, scores.orders, has_event_numbers)
        for scored_shard in scores
    )
    first_table = next(tables)
    with (
        output_directory.open_writer(JET_TABLE_FILE) as file,
        pq.ParquetWriter(file, first_table.schema) as writer,
    ):
        writer.write_table(first_table)
        for table in tables:
            writer.write_table(table)


def encode_map_table(
    map_jets: Jets, map_columns: Mapping[str, Array], shards: Sequence[Shard]
) -> bytes:
    """Return a Parquet file with the identifiers, weights and `map_columns` of `map_jets`."""
    columns = {name: map_jets.columns[name].tolist() for name in ("id", "file", "entry")}
    if _has_event_numbers(shards):
        columns["event"] = pa.array(get_event_numbers(map_jets), pa.int64())
    for name in ("label", "weight", "stands_for"):
        columns[name] = map_jets.columns[name].tolist()
    for name, values in map_columns.items():
        columns.setdefault(name, values)  # a float64 colour must not replace `id` or `event`
    buffer = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), buffer)
    return buffer.getvalue().to_pybytes()


def _has_event_numbers(shards: Sequence[Shard]) -> bool:
    return any(shard.metadata["has_event_numbers"] for shard in shards)


def _build_shard_table(
    scored_shard: ScoredShard, observable: str, orders: Sequence[float], has_event_numbers: bool
) -> pa.Table:
    shard, jet_columns, scores = scored_shard
    columns = {
        "id": jet_columns["id"].astype(np.int64),
        "file": pa.repeat(shard.source, shard.jet_count),
        "entry": jet_columns["entry"].astype(np.int64),
    }
    if "event" in jet_columns:
        columns["event"] = pa.array(jet_columns["event"]).cast(pa.int64())
    elif has_event_numbers:
        columns["event"] = pa.nulls(shard.jet_count, pa.int64())
    columns["label"] = pa.array(jet_columns["label"].tolist(), pa.string())
    columns["weight"] = jet_columns["weight"]

    nullable_columns = {observable: jet_columns["value"]}
    for order, values in zip(orders, scores, strict=True):
        nullable_columns[f"anomaly_{order:g}"] = values
    for name, values in nullable_columns.items():
        columns.setdefault(name, pa.array(values, mask=~jet_columns["usable"]))
    return pa.table(columns)
