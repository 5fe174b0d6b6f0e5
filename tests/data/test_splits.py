from dataclasses import replace

import numpy as np
import pytest

import jetray
from jetray.data.splits import assign_splits, plan_splits
from tests.sources import make_jet_table, write_table

ALL_SPLITS = ("train", "val", "test")


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            ["/train_100M/a.root", "/VAL_5M/b.root", "/test/c.root"],
            [("train",), ("val",), ("test",)],
        ),
        (
            ["/TTBar_099.root", "/TTBar_120.root", "/ttbar_100.root"],
            [("train",), ("val",), ("test",)],
        ),
        (["/TTBar_000.root", "/TTBar_100.root"], [("train", "val"), ("test",)]),
        (["/val_5M/TTBar_120.root", "/val_5M/TTBar_121.root"], [ALL_SPLITS, ALL_SPLITS]),
        (["/train/top/0.root", "/top_test.parquet"], [("train", "val"), ("test",)]),
        (["/mine.root"], [ALL_SPLITS]),
    ],
)
def test_plan_splits_infers_splits_from_paths(files, expected):
    assert plan_splits(files) == expected


def test_assign_splits_depends_only_on_content_or_event_number(tmp_path):
    jets = jetray.read(write_table(make_jet_table("top", 6000), tmp_path / "a.parquet"))
    split_indices = assign_splits(jets, ALL_SPLITS)
    order = np.random.default_rng(0).permutation(6000)
    assert np.bincount(split_indices) / 6000 == pytest.approx([0.8, 0.1, 0.1], abs=0.02)
    assert np.array_equal(assign_splits(jets[order], ALL_SPLITS), split_indices[order])

    by_event = assign_splits(replace(jets, columns={"event": np.arange(6000) // 2}), ALL_SPLITS)
    assert np.array_equal(by_event[::2], by_event[1::2])
    assert np.bincount(by_event) / 6000 == pytest.approx([0.8, 0.1, 0.1], abs=0.02)
