"""Delimited text: headers, comments, quoting and malformed rows."""

import csv
import io
import random

import pytest

from jetray.errors import JetrayError
from tests.data.containers import mutate_bytes, read_columns

TABLE_COUNT = 40
MUTATION_COUNT = 200


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr("jetray.data.formats.csv._MAX_BLOCK_CHARACTERS", 40)
    return tmp_path / "input.csv"


def format_table(column_name, cells, separator=","):
    rows = [[column_name, "pt", "eta", "phi"], *([cell, "1.5", "2", "3"] for cell in cells)]
    return "".join(separator.join(row) + "\n" for row in rows)


@pytest.mark.parametrize("separator", ",\t ")
@pytest.mark.parametrize(
    ("column_name", "cells", "expected"),
    [
        ("label", ["#1", "qcd", "#1"], ["#1", "qcd", "#1"]),
        ("label", ["#1"] * 120 + ["qcd"], ["#1"] * 120 + ["qcd"]),
        ("label", ["#tau", "qcd"], ["#tau", "qcd"]),
        ("event", ["#1", "#2"], ["#1", "#2"]),
        ("label", ["#top", "qcd", "# top", "top"], ["qcd", "top"]),
        ("label", ["0", "# 1", "1"], [0, 1]),
        ("event", ["#1", "2", "# 3", "4"], [2, 4]),
    ],
)
def test_open_table_distinguishes_rows_from_comments(path, separator, column_name, cells, expected):
    text = format_table(column_name, cells, separator)
    path.write_text(f"# seed 1 2 3\n#{text}# a, b, c, d\n#events 100\n  # end\n")
    assert read_columns(path)[column_name] == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (format_table("label", ["0", "#1"]), "either a comment or a row"),
        (format_table("event", ["e1", "#e2"]), "either a comment or a row"),
        (format_table("label", ["qcd", "#1"]) + "#1,1.5\n", "Expected 4 columns, got 2"),
        ('pt,eta,phi,label\n1,2,3,a\n1,2,3,"a\n1,2,3,b\n', "quote before 'a' is not closed"),
        (format_table("label", "a" * 101) + "9" * 2**21, "line of over"),
        (format_table("label", ["qcd", "Total"]), "holds totals"),
        ("9" * 10**5 + "x,1,2\n", "header line"),
    ],
    ids=range(7),
)
def test_open_table_rejects_ambiguous_text(path, text, cause):
    path.write_text(text)
    with pytest.raises(JetrayError, match=rf"input\.csv: .*{cause}"):
        read_columns(path)


@pytest.mark.parametrize("prefix", ["", "#", "# ", "\ufeff"])
def test_open_table_keeps_rows_below_repeated_header(path, prefix):
    path.write_text(format_table("event", "12") + prefix + format_table("event", "34"))
    assert read_columns(path)["event"] == [1, 2, 3, 4]


def test_open_table_prefers_header_to_comment_of_same_width(path):
    path.write_text("event pt eta phi\n# units are all GeV\n1 1.5 2 3\n")
    assert list(read_columns(path)) == ["event", "pt", "eta", "phi"]


def test_open_table_reads_what_csv_module_writes(path):
    rng = random.Random(0)
    labels = ["qcd", "#1", "top jet", 'a "b"', "a,b", "a;b|c|d", "τ", "two\nlines"]
    for _ in range(TABLE_COUNT):
        rows = [
            [rng.choice(labels), rng.randrange(10**12), rng.gauss() * 1e-7, rng.gauss()]
            for _ in range(rng.randrange(12))
        ]
        rows.insert(0, ["qcd", 1, 2.5, 3.5])
        with path.open("w", newline="") as file:
            writer = csv.writer(
                file,
                delimiter=rng.choice(",;\t|"),
                quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
                lineterminator=rng.choice(["\n", "\r\n"]),
            )
            writer.writerows([["label", "event", "pt", "phi"], *rows])
        actual = [list(row) for row in zip(*read_columns(path).values(), strict=True)]
        assert actual == rows


def parse_cell(cell):
    try:
        return float(cell)
    except ValueError:
        return cell


def test_open_table_agrees_with_csv_module_on_mutated_rows(path):
    rng = random.Random(0)
    error_count = 0
    header = b"event,pt,eta,label\n"
    rows = "".join(
        f"{i},{rng.random():.3f},{rng.gauss():.2e},qcd\n" for i in range(10, 18)
    ).encode()
    for _ in range(MUTATION_COUNT):
        content = header + b"9,1.5,2.5,top\n" + mutate_bytes(rows, rng, b'05-.e ,;"\n\r\0\xff')
        path.write_bytes(content)
        try:
            columns = read_columns(path)
        except JetrayError:
            error_count += 1
            continue
        text = io.StringIO(content.decode(errors="backslashreplace"), newline=None)
        _, *expected = (row for row in csv.reader(text) if "".join(row).strip(' ;"'))
        actual = list(zip(*columns.values(), strict=True))
        assert len(actual) == len(expected), content
        for actual_row, expected_row in zip(actual, expected, strict=True):
            for cell, expected_cell in zip(actual_row, expected_row, strict=True):
                expected_value = parse_cell(expected_cell.strip() or "nan")
                assert str(parse_cell(str(cell) or "nan")) == str(expected_value), content
    assert 0 < error_count < MUTATION_COUNT
