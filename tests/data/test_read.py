from dataclasses import fields
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot

import jetray
from jetray.data import reader
from jetray.data.formats import root_baskets
from jetray.data.keywords import ArrayKeywords, ReadKeywords
from jetray.data.options import ReadOptions
from jetray.data.schema import layouts
from tests.sources import make_jet_table, write_table

ROOT_FILES_DIRECTORY = Path(__file__).parents[3] / "shared/data"
needs_root_files = pytest.mark.skipif(
    not ROOT_FILES_DIRECTORY.exists(), reason="needs files written by ROOT"
)
MOMENTA = list(layouts.MOMENTA)
TABLE = make_jet_table("top", [3, 0, 130, 1, 7])


def flatten_columns(table, names=MOMENTA):
    return np.stack([ak.to_numpy(ak.flatten(table[name])) for name in names])


def transform_columns(table, names, transform):
    return ak.Array(
        {key: transform(table[key]) if key in names else table[key] for key in table.fields}
    )


@pytest.fixture(params=["root", "parquet"])
def path(request, tmp_path):
    return tmp_path / f"jets.{request.param}"


@pytest.mark.parametrize(
    "table",
    [
        TABLE,
        transform_columns(TABLE, MOMENTA, lambda x: x[:, ::-1]),
        transform_columns(
            TABLE, MOMENTA, lambda x: ak.fill_none(ak.pad_none(x, 140), np.float32(0))
        ),
        ak.Array({name.upper(): TABLE[name] for name in TABLE.fields}),
        ak.values_astype(TABLE, np.float64),
    ],
    ids=["clean", "unsorted", "zero-padded", "upper case", "doubles"],
)
def test_read_normalises_order_padding_case_and_dtype(path, table, monkeypatch):
    monkeypatch.setattr(reader, "JETS_PER_CHUNK", 2)
    jets = jetray.read(write_table(table, path))
    assert np.array_equal(jets.p4, flatten_columns(TABLE))
    assert jets.counts.tolist() == [3, 0, 130, 1, 7]
    assert jets.label.tolist() == ["top"] * 5
    assert np.diff(jets.id).tolist() == [1] * 4


@pytest.mark.parametrize("keywords", [ReadKeywords, ArrayKeywords])
def test_keyword_types_list_every_read_option(keywords):
    assert keywords.__optional_keys__ == {field.name for field in fields(ReadOptions)}


def test_read_accepts_rntuple(tmp_path):
    with uproot.recreate(tmp_path / "jets.root") as file:
        file.mkrntuple("tree", TABLE)
    assert np.array_equal(jetray.read(tmp_path / "jets.root").p4, flatten_columns(TABLE))


def test_read_finds_each_file_once_in_directories_globs_and_lists(tmp_path):
    top, qcd = (
        write_table(make_jet_table(c, 4), tmp_path / c / "a [1].root") for c in ("top", "qcd")
    )
    (tmp_path / "top/._a.root").write_text("a resource fork")
    (tmp_path / "notes.txt").write_text("not jets")
    for source in (tmp_path, f"{tmp_path}/*/*.root", f"{tmp_path}/*p", [qcd, top, tmp_path]):
        expected = ["top"] * 4 if str(source).endswith("*p") else ["qcd"] * 4 + ["top"] * 4
        assert jetray.read(source).label.tolist() == expected


def test_read_deduplicates_links_and_reports_broken_links(tmp_path):
    (tmp_path / "latest.root").symlink_to(write_table(TABLE, tmp_path / "jets.root"))
    (tmp_path / "again").symlink_to(tmp_path)
    assert len(jetray.read(tmp_path)) == len(TABLE)
    (tmp_path / "lost.root").symlink_to(tmp_path / "unmounted/jets.root")
    for source in (tmp_path, tmp_path / "*.root"):
        with pytest.raises(jetray.JetrayError, match=r"lost\.root is a broken symbolic link"):
            jetray.read(source)


def test_read_infers_label_from_file_name(tmp_path):
    for name in ("TTBar_001.root", "other.root"):
        write_table(TABLE[:1][[key for key in TABLE.fields if "label" not in key]], tmp_path / name)
    assert jetray.read(tmp_path).label.tolist() == ["top", ""]


def test_read_returns_same_ids_after_file_is_moved(path, tmp_path):
    ids = jetray.read(write_table(TABLE, path)).id
    assert np.array_equal(jetray.read(path.rename(tmp_path / "other")).id, ids)
    assert not set(jetray.read(write_table(TABLE[:4], path)).id) & set(ids)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (ak.without_field(TABLE, "part_pz"), "does not know its layout. It holds .*part_px"),
        (
            transform_columns(TABLE, ["part_py"], lambda x: x * [1, 1, 1, np.nan, 1]),
            "part_py is NaN .* entry 3",
        ),
        (
            transform_columns(TABLE, ["jet_eta"], lambda x: x * [1, 1, np.inf, 1, 1]),
            "jet_eta is NaN .* entry 2",
        ),
        (
            transform_columns(TABLE, MOMENTA[:2], lambda x: x * [1, 1, 1, 1, 0]),
            "zero pT in entry 4",
        ),
        (transform_columns(TABLE, ["label_QCD"], np.logical_not), "not exactly one label"),
        (transform_columns(TABLE, ["part_px"], ak.num), "part_px should hold a list"),
    ],
)
def test_read_reports_invalid_content(path, table, cause):
    with pytest.raises(jetray.JetrayError, match=f"{path}: .*{cause}"):
        jetray.read(write_table(table, path))


@pytest.mark.parametrize("fraction", [0.02, 0.5, 0.99])
def test_read_reports_truncated_file(path, fraction):
    content = write_table(make_jet_table("top", 500), path).read_bytes()
    path.write_bytes(content[: int(fraction * len(content))])
    with pytest.raises(jetray.JetrayError, match=f"{path}: .*truncated"):
        jetray.read(path)


@pytest.mark.parametrize(
    ("content", "cause"), [(b"", "empty"), (b"<html>404", "not ROOT, Parquet")]
)
def test_read_reports_unsupported_format(path, content, cause):
    path.write_bytes(content)
    with pytest.raises(jetray.JetrayError, match=f"{path}: it is {cause}"):
        jetray.read(path)


def test_read_reports_missing_file_and_ambiguous_tree(tmp_path):
    with pytest.raises(jetray.JetrayError, match=r"holds no ROOT, Parquet"):
        jetray.read(tmp_path)
    with pytest.raises(jetray.JetrayError, match="There is no file at"):
        jetray.read(tmp_path / "jets.root")
    with uproot.recreate(tmp_path / "jets.root") as file:
        file["first"], file["Second"] = {"x": np.zeros(2)}, TABLE
    with pytest.raises(jetray.JetrayError, match=r"several trees.*tree=NAME from: first, Second"):
        jetray.read(tmp_path)
    assert np.array_equal(jetray.read(tmp_path, tree="second").p4, flatten_columns(TABLE))


@pytest.mark.parametrize("header_bytes", [10, 0])
@pytest.mark.parametrize(("start", "stop", "step"), [(0, 9, 100), (0, 9, 2), (2, 8, 3), (4, 5, 1)])
def test_iterate_baskets_reads_lists_across_baskets(start, stop, step, header_bytes):
    lists = [
        (np.arange(n) + 10 * i).astype(">f4") for i, n in enumerate([2, 0, 5, 1, 1, 0, 0, 3, 4])
    ]

    class FakeBranch:
        interpretation = uproot.AsJagged(uproot.AsDtype(">f4"), header_bytes=header_bytes)
        entry_offsets = (0, 3, 4, 9)

        def basket_entry_start_stop(self, index):
            return self.entry_offsets[index : index + 2]

        def basket(self, index):
            basket_lists = lists[slice(*self.basket_entry_start_stop(index))]
            entries = [b"H" * header_bytes + x.tobytes() for x in basket_lists]
            self.data = np.frombuffer(b"".join(entries), np.uint8)
            # Without headers, the list lengths may be stored in another branch.
            ends = np.cumsum([0, *map(len, entries)], dtype=np.int32)
            self.byte_offsets = ends if header_bytes else None
            self.counts = np.array([*map(len, basket_lists)])
            return self

    chunks = list(root_baskets.iterate_baskets(FakeBranch(), start, stop, step))
    values, counts = (np.concatenate([chunk[i] for chunk in chunks]) for i in (0, 1))
    assert values.tolist() == np.concatenate(lists[start:stop]).tolist()
    assert counts.tolist() == list(map(len, lists[start:stop]))


@needs_root_files
def test_read_matches_uproot_on_file_written_by_root(monkeypatch):
    monkeypatch.setattr(reader, "JETS_PER_CHUNK", 333)
    path = ROOT_FILES_DIRECTORY / "jetclass_like/test_20M/TTBar_100.root"
    jets = jetray.read(path)
    with uproot.open(path) as file:
        table = file["tree"].arrays()
    assert np.array_equal(jets.p4, flatten_columns(table))
    assert np.array_equal(jets.jet_sdmass, table.jet_sdmass)
    assert jets.pt == pytest.approx(ak.to_numpy(table.jet_pt), rel=1e-3)
    angles = flatten_columns(table, ["part_deta", "part_dphi"])
    assert np.stack(jets.relative()[1:]) == pytest.approx(angles, abs=1e-5)
