import io

import numpy as np
import pandas as pd
import pytest

from jetray.report.study.curve_table import encode_curve_files
from tests.report.study.gaussian_study import (
    SEPARATIONS,
    TAGGER_SEPARATIONS,
    build_study,
    sample_roc,
)

JET_COUNT = 1000


@pytest.fixture(scope="module")
def table():
    files = encode_curve_files(*build_study(JET_COUNT))
    return pd.read_parquet(io.BytesIO(files["curves.parquet"]))


def test_curve_table_has_one_row_for_each_curve_and_efficiency(table):
    assert not table.duplicated(["task", "origin", "curve", "efficiency"]).any()
    assert table.groupby("origin").curve.agg(set).to_dict() == {
        "source": {
            *("limit", "truth", "llr_on_source", "classifier_on_source", "mass_on_source"),
            *("taggers.ParT", "taggers.limit"),
        },
        "synthetic": {"optimum", "reweighted", "classifier", "matched_classifier", "taggers.ParT"},
    }


def test_curve_table_has_points_of_limit(table):
    rows = table[table.curve == "limit"].iloc[:, 3:].to_numpy(float)
    expected = [[0.125, 1500, 1500, np.nan, 1], [0.3, 560, 300, 1100, 0], [0.5, 120, 80, 190, 0]]
    np.testing.assert_array_equal(rows, expected)


@pytest.mark.parametrize(
    ("origin", "curve", "separation"),
    [
        ("synthetic", "optimum", SEPARATIONS["optimum"]),
        ("source", "mass_on_source", SEPARATIONS["mass_on_source"]),
        ("source", "taggers.ParT", TAGGER_SEPARATIONS["ParT.on_source"]),
    ],
)
def test_curve_table_matches_counted_jets(table, origin, curve, separation):
    roc = sample_roc(separation, JET_COUNT)
    rows = table[(table.origin == origin) & (table.curve == curve)]
    assert {0.125, 0.3, 0.5} < set(rows.efficiency)
    for row in rows.itertuples():
        cut = np.sort(roc.signal)[-round(row.efficiency * JET_COUNT)]
        passing_count = (roc.background >= cut).sum()
        assert row.is_bound == (passing_count < 5)
        if not row.is_bound:
            assert row.rejection == pytest.approx(JET_COUNT / passing_count)
            assert row.rejection_low <= row.rejection <= row.rejection_high
