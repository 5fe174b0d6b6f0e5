"""Which columns of a score file are used, and how two of them are combined."""

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from scipy.special import log_softmax, softmax

from jetray.data.scores.read import read_scores
from jetray.errors import JetrayError

ROW_COUNT = 200
LOGITS = np.random.default_rng(0).normal(0, 2, (3, ROW_COUNT))  # top, qcd, w
PROBABILITIES = softmax(LOGITS, axis=0)
LOG_RATIO = LOGITS[0] - LOGITS[1]
IS_TOP = np.arange(ROW_COUNT) % 2 == 0


@pytest.fixture(params=[pq.write_table, pyarrow.csv.write_csv], ids=["parquet", "csv"])
def read_columns(request, tmp_path):
    def round_trip_columns(**columns):
        request.param(pa.table({"id": 10**14 + np.arange(ROW_COUNT), **columns}), tmp_path / "file")
        return read_scores(str(tmp_path / "file"))

    return round_trip_columns


def make_class_columns(values, prefix="score_"):
    return {prefix + name: row for name, row in zip(("top", "qcd", "w"), values, strict=False)}


def replace_rows(values, replacement, row_count=1):
    values = values.copy()
    values[0, :row_count] = replacement
    return values


@pytest.mark.parametrize(
    "truth",
    [IS_TOP, 1 * IS_TOP, 2.0 * IS_TOP - 1, 0.05 + 0.9 * IS_TOP, np.where(IS_TOP, "Yes", "No")],
)
def test_task_scores_never_use_truth_column(read_columns, truth):
    for name in ("score", "score_top"):
        table = read_columns(top=truth, qcd=truth[::-1], pred=1 * IS_TOP, **{name: LOG_RATIO})
        assert table.compute_task_scores("top", "qcd") == pytest.approx(LOG_RATIO)
    assert read_columns(top=truth).compute_task_scores("top", "qcd") is None


def test_task_scores_fall_back_to_decision_column(read_columns):
    table = read_columns(top=1 * IS_TOP, pred=1 * (LOG_RATIO > 0))
    assert table.compute_task_scores("top", "qcd").tolist() == (LOG_RATIO > 0).tolist()


@pytest.mark.parametrize(
    "columns",
    [
        make_class_columns(PROBABILITIES),
        make_class_columns(PROBABILITIES, ""),
        make_class_columns(100 * PROBABILITIES),
        make_class_columns(100 * PROBABILITIES[:2], "prob_"),
        make_class_columns([[f"{100 * p:.12f} %" for p in row] for row in PROBABILITIES[:2]]),
        make_class_columns(log_softmax(LOGITS, axis=0)),
        make_class_columns(log_softmax(LOGITS, axis=0), "log_prob_"),
        make_class_columns(LOGITS),
        make_class_columns(LOGITS + 50, "logit_"),
    ],
)
def test_task_scores_equal_log_ratio_on_every_scale(read_columns, columns):
    actual = read_columns(**columns).compute_task_scores("top", "qcd")
    assert actual == pytest.approx(LOG_RATIO, abs=1e-6)


def test_task_scores_subtract_declared_logits_in_unit_interval(read_columns):
    table = read_columns(**make_class_columns(PROBABILITIES, "logit_"))
    expected = PROBABILITIES[0] - PROBABILITIES[1]
    assert table.compute_task_scores("top", "qcd") == pytest.approx(expected)


@pytest.mark.parametrize(
    "values",
    [
        replace_rows(PROBABILITIES, 1.0000001),
        replace_rows(PROBABILITIES, -1e-8),
        replace_rows(100 * PROBABILITIES, 100.00001),
        replace_rows(log_softmax(LOGITS, axis=0), 1e-7),
        replace_rows(log_softmax(LOGITS, axis=0), -np.inf),
    ],
)
def test_task_scores_tolerate_rounding_in_one_row(read_columns, values):
    actual = read_columns(**make_class_columns(values)).compute_task_scores("top", "qcd")
    assert actual[1:] == pytest.approx(LOG_RATIO[1:])
    assert not np.isnan(actual[0])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (make_class_columns(replace_rows(PROBABILITIES, 7)), "ambiguous"),
        (make_class_columns(replace_rows(PROBABILITIES, -1)), "ambiguous"),
        (make_class_columns(replace_rows(PROBABILITIES, -999, 150)), "ambiguous"),
        (make_class_columns(replace_rows(100 * PROBABILITIES[:2], -1)), "ambiguous"),
        (
            make_class_columns(replace_rows(100 * PROBABILITIES, -1)),
            "row 1 is -1, not a probability",
        ),
        (make_class_columns(LOGITS + 50), "ambiguous"),
        (make_class_columns([PROBABILITIES[0], LOGITS[1]]), "ambiguous"),
        (make_class_columns(LOGITS, "prob_"), "not a probability"),
        ({"prob_top": PROBABILITIES[0], "logit_qcd": LOGITS[1]}, "the other a logarithm"),
    ],
)
def test_task_scores_reject_ambiguous_or_invalid_scale(read_columns, columns, message):
    with pytest.raises(JetrayError, match=message):
        read_columns(**columns).compute_task_scores("top", "qcd")


@pytest.mark.parametrize("other_value", [-999, 2])
def test_task_scores_ignore_truth_column_with_third_value(read_columns, other_value):
    truth = np.where(np.arange(ROW_COUNT) % 7 == 0, other_value, IS_TOP)
    actual = read_columns(top=truth, score=LOG_RATIO).compute_task_scores("top", "qcd")
    assert actual == pytest.approx(LOG_RATIO)


def test_task_scores_reject_logit_with_undeclared_probability(read_columns):
    table = read_columns(logit_top=LOGITS[0], score_qcd=PROBABILITIES[1])
    with pytest.raises(JetrayError, match="one is a probability and the other a logarithm"):
        table.compute_task_scores("top", "qcd")


def test_task_scores_reject_ambiguous_w_column_for_w_task(read_columns):
    table = read_columns(score=LOG_RATIO, w=PROBABILITIES[2])
    assert table.compute_task_scores("top", "qcd") == pytest.approx(LOG_RATIO)
    with pytest.raises(JetrayError, match="could be the score for W jets or a weight"):
        table.compute_task_scores("w", "qcd")


@pytest.mark.parametrize("name", ["w", "W", "score_w", "w_score"])
def test_task_scores_treat_w_column_as_class(read_columns, name):
    actual = read_columns(**{name: LOG_RATIO}).compute_task_scores("w", "qcd")
    assert actual == pytest.approx(LOG_RATIO)


@pytest.mark.parametrize("name", ["weight", "genWeight", "weight_nominal", "evt_wt", "xsec"])
def test_list_weight_columns_excludes_scores(read_columns, name):
    table = read_columns(score=LOG_RATIO, weighted_score=LOG_RATIO, **{name: PROBABILITIES[0]})
    assert table.list_weight_columns() == [name.lower()]
    assert table.list_weight_columns(score_column=name) == []
