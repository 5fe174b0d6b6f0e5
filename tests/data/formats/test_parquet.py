"""Parquet: nested records, nulls and two-dimensional entries."""

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from jetray.errors import JetrayError
from tests.data.containers import read_columns

NAN = float("nan")


def round_trip_columns(tmp_path, columns, names=None):
    pq.write_table(pa.table(columns), tmp_path / "input.parquet", row_group_size=2)
    return read_columns(tmp_path / "input.parquet", names)


def test_open_table_fills_nulls_at_every_level(tmp_path):
    particles = [{"p4": {"px": 1.0}, "ok": True}, None, {"p4": None}, {"p4": {"px": None}}]
    columns = {
        "event": [{"particles": particles}, None, {"particles": None}],
        "a.b": pa.array([[1, 2], [3, None], [5, 6]], pa.list_(pa.int32(), 2)),
        "a": [{"c": 1}, None, {"c": 3}],
        "tags": pa.array([[("x", 1)], [], None], pa.map_(pa.string(), pa.int8())),
    }
    expected = {
        "event.particles.p4.px": [[1, NAN, NAN, NAN], [], []],
        "event.particles.ok": [[1, NAN, NAN, NAN], [], []],
        "a.b": [[1, 2], [3, NAN], [5, 6]],
        "a.c": [1, NAN, 3],
        "tags.key": [["x"], [], []],
        "tags.value": [[1], [], []],
    }
    np.testing.assert_equal(round_trip_columns(tmp_path, columns), expected)
    for name, values in expected.items():
        np.testing.assert_equal(round_trip_columns(tmp_path, columns, [name]), {name: values})


@pytest.mark.parametrize("extensionarray", [False, True])
def test_open_table_reads_nested_awkward_records(tmp_path, extensionarray):
    px = ak.Array([[1.0, 2.0], [], [3.0]])
    records = ak.zip({"particles": ak.zip({"p4": ak.zip({"px": px, "py": -px})})}, depth_limit=1)
    ak.to_parquet(records, tmp_path / "input.parquet", extensionarray=extensionarray)
    actual = read_columns(tmp_path / "input.parquet", ["particles.p4.py"])
    assert actual == {"particles.p4.py": (-px).tolist()}


@pytest.mark.parametrize("size", [-1, 4])
def test_open_table_exposes_last_dimension(tmp_path, size):
    rows = [[[1, 2, 3, 4], [5, 6, 7, 8]], None, [[9, 10, 11, 12]]]
    columns = {"X": pa.array(rows, pa.list_(pa.list_(pa.float32(), size)))}
    assert round_trip_columns(tmp_path, columns, ["X/1"]) == {"X/1": [[2, 6], [], [10]]}


def test_open_table_exposes_channels(tmp_path):
    rows = [[[1, 2], [3, 4]], None, [[5], [6]]]
    assert round_trip_columns(tmp_path, {"X": rows}, ["X/1"]) == {"X/1": [[3, 4], [], [6]]}


def test_open_table_rejects_inner_lists_that_change_size(tmp_path):
    with pytest.raises(JetrayError, match="sizes 2 and 3"):
        round_trip_columns(tmp_path, {"X": [[[1, 2]]] * 300 + [[[1, 2, 3]]]}, ["X/1"])
