import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import uproot

from jetray.data.scores.read import read_scores
from jetray.errors import JetrayError

IDS, SCORES = [712345678901234, 712345678901235], [0.25, -1.5]
SOURCE_IDS = [2**63 - 2, 2**62 + 1]  # neither is a float64
CSV_TEXT = "jetray_id,score\n712345678901234,0.25\n712345678901235,-1.5\n"


def read_content(tmp_path, content):
    (tmp_path / "scores").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_scores(str(tmp_path / "scores"))


@pytest.mark.parametrize(
    "text",
    [
        CSV_TEXT,
        CSV_TEXT.rstrip(),
        CSV_TEXT.upper().replace("\n", "\r\n"),
        CSV_TEXT.replace("\n", "\r"),
        "\ufeff" + CSV_TEXT.replace(",", ";").replace(".", ","),
        CSV_TEXT.replace(",", "\t"),
        CSV_TEXT.replace(",", " , "),
        CSV_TEXT.replace(",", "    ").replace("\n", " \n "),
        CSV_TEXT.replace("\n", ",\n"),
        "Scores by jet id\n\n" + CSV_TEXT.replace("\n", "\n,\n\n"),
        "sep=;\n" + CSV_TEXT.replace(",", ";"),
        ',"Jet ID","Score"\n0,"712345678901234","0.25"\n1,712345678901235,-1.5\n',
        "\tid\tscore_Tbqq\n0\t712345678901234\t0.25\n1\t712345678901235\t-1.5\n",
        "# id score\n7.123456789012340000e+14 2.5e-01\n7.123456789012350000e+14 -1.5e+00\n",
    ],
)
def test_read_scores_accepts_text_dialects(tmp_path, text):
    table = read_content(tmp_path, text)
    assert table.ids.tolist() == IDS
    assert table.compute_task_scores("top", "qcd").tolist() == SCORES


def test_read_scores_accepts_parquet_npz_and_root(tmp_path):
    columns = {"ID": np.array(IDS), "top": np.array(SCORES, np.float32)}
    pq.write_table(pa.table(columns), tmp_path / "a")
    np.savez(tmp_path / "b.npz", **{name: x[:, None] for name, x in columns.items()})
    with uproot.recreate(tmp_path / "c") as file:
        file["Events"] = columns
    for name in ("a", "b.npz", "c"):
        table = read_scores(str(tmp_path / name))
        assert table.ids.tolist() == IDS
        assert table.compute_task_scores("top", "qcd").tolist() == SCORES
        assert table.compute_task_scores("w", "qcd") is None


@pytest.mark.parametrize("row_format", ["{},1", " {} , 1", '"{}","1"', "{}.0,1"])
def test_read_scores_keeps_all_digits_of_source_ids(tmp_path, row_format):
    text = "\n".join(["id,score", *map(row_format.format, SOURCE_IDS)])
    assert read_content(tmp_path, text).ids.tolist() == SOURCE_IDS


def test_read_scores_accepts_file_and_entry_in_every_format(tmp_path):
    names, entries = ["b/x.root", "a x.root", "b/x.root"], [5, 0, 7]
    columns = {"File": np.array(names), "entry": np.int32(entries), "score": np.arange(3.0)}
    table = pa.table(columns)
    pyarrow.csv.write_csv(table, tmp_path / "a")
    pq.write_table(table.set_column(0, "File", table["File"].dictionary_encode()), tmp_path / "b")
    np.savez(tmp_path / "c.npz", **columns | {"File": np.array(names, "S")})
    with uproot.recreate(tmp_path / "d") as file:
        file["Events"] = columns | {"File": ak.Array(names)}
    for name in ("a", "b", "c.npz", "d"):
        rows = read_scores(str(tmp_path / name)).ids
        assert [rows.file_names[index] for index in rows.name_indices] == names
        assert rows.entries.tolist() == entries


def test_task_scores_compare_signal_with_background_in_multiclass_file(tmp_path):
    header = "id,label_Tbqq,score_label_QCD,score_label_Tbqq,score_label_Wqq\n"
    probabilities = read_content(tmp_path, header + "1,1,0.01,0.09,0.9\n2,0,0.6,0.3,0.1\n")
    assert probabilities.compute_task_scores("top", "qcd") == pytest.approx(np.log([9, 0.5]))
    logits = read_content(tmp_path, header + "1,1,-2,1,5\n2,0,3,2,0\n")
    assert logits.compute_task_scores("top", "qcd").tolist() == [3, -1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header line"),
        (CSV_TEXT.partition("\n")[2], "no header line"),
        ("id,score\n", "no rows"),
        (CSV_TEXT.replace("0.25", "high"), "score should hold one number.*high"),
        (CSV_TEXT.replace("0.25", "0,25"), "Expected 2 columns, got 3"),
        (CSV_TEXT.replace("712345678901235", ""), "data row 2 is not a jet's id"),
        ("id,score,Score\n1,2,3\n", "two columns named score"),
        ("id,score,logit\n1,2,3\n", "could each be the score"),
        ("id,score\n7.12346E+18,1\n", "have lost digits"),
        ("file,score\na.root,1\n", "no header line"),
        ("file,entry,score\na.root,0,1\n,1,2\n", "file in data row 2 is empty"),
        ("file,entry,score\na.root,0,1\na.root,-1,2\n", "row 2 is not an entry's index"),
        ("file,entry,score\na.root,0.5,1\n", "row 1 is not an entry's index"),
        (CSV_TEXT.encode("utf-16"), "UTF-8"),
        (b"PAR1 and no more", "cannot be read"),
    ],
)
def test_read_scores_reports_cause_of_invalid_content(tmp_path, content, message):
    with pytest.raises(JetrayError, match=message):
        read_content(tmp_path, content).compute_task_scores("top", "qcd")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"id": np.array([{}]), "score": np.ones(1)}, "allow_pickle=False"),
        ({"id": np.float32(IDS), "score": SCORES}, "loses digits"),
        ({"id": np.float64(SOURCE_IDS), "score": SCORES}, "have lost digits"),
        ({"id": IDS, "score": np.ones((2, 2))}, r"the shape \(2, 2\)"),
        ({"arr_0": IDS, "arr_1": SCORES}, "no column jetray_id or id, only arr_0, arr_1"),
    ],
)
def test_read_scores_rejects_invalid_npz_arrays(tmp_path, arrays, message):
    np.savez(tmp_path / "scores.npz", **arrays)
    with pytest.raises(JetrayError, match=message):
        read_scores(str(tmp_path / "scores.npz"))
