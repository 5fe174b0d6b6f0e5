"""Containers, directories, partitions and URLs as sources of jets."""

import gzip

import awkward as ak
import numpy as np
import pytest
import uproot
from typer.testing import CliRunner

import jetray
from jetray.cli import app
from jetray.data.files import find_files
from jetray.workflows.study.sources import scan_sources
from tests.data import format_writers
from tests.data.format_writers import (
    LABELS,
    P4,
    WEIGHTS,
    P,
    assert_matches_reference,
    make_particle_frame,
    pad_columns,
)
from tests.data.named_columns import RECORDS
from tests.server import serve_files


@pytest.fixture
def path(tmp_path):
    return tmp_path / "jets.dat"


@pytest.mark.parametrize("file_format", ["parquet", "rntuple"])
def test_read_accepts_lists_of_records(path, file_format):
    table = ak.Array({"trk": RECORDS, "mass": WEIGHTS, "label": LABELS, "weight": WEIGHTS})
    if file_format == "parquet":
        ak.to_parquet(table, path)
    else:
        with uproot.recreate(path) as file:
            file.mkrntuple("jets", table)
    assert_matches_reference(jetray.read(path, pt="trk.pt"))


def test_read_distinguishes_jet_lists_from_particle_lists(path):
    table = {f"part_{name}": RECORDS[name] for name in RECORDS.fields}
    table |= {f"jet_{name}": RECORDS[name][:, :2] for name in RECORDS.fields}
    ak.to_parquet(ak.Array(table | dict.fromkeys(("pt", "eta", "phi"), WEIGHTS)), path)
    assert jetray.read(path).p4 == pytest.approx(P4)
    ak.to_parquet(ak.Array({name: ak.unflatten(x, [2, 3]) for name, x in table.items()}), path)
    with pytest.raises(jetray.JetrayError, match="part_pt holds lists of lists"):
        jetray.read(path)


@pytest.mark.filterwarnings("ignore:serializing objects with pickle")
def test_read_accepts_pandas_hdf5_labels_unless_pickled(tmp_path):
    path = tmp_path / "top.h5"
    for table in (make_particle_frame(), make_particle_frame().astype({"label": "category"})):
        table.set_index("event").to_hdf(path, key="df", mode="w", format="table")
        assert_matches_reference(jetray.read(path, event="index"))
    make_particle_frame().astype({"label": object}).to_hdf(path, key="df", mode="w")
    with pytest.raises(jetray.JetrayError, match="label is pickled"):
        jetray.read(path)


def test_read_uses_labels_and_mask_of_padded_arrays(tmp_path):
    arrays = {
        name: pad_columns(getattr(P, name), fill=7)[..., 0] for name in ("pt", "eta", "phi", "mass")
    }
    arrays |= {"mask": pad_columns(P.pt > 0)[..., 0], "weights": WEIGHTS[:, None]}
    for labels in (np.eye(3)[[2, 0, 0, 1, 2]], [[2], [0], [0], [1], [2]]):
        np.savez(tmp_path / "top.npz", **arrays, labels=labels)
        jets = jetray.read(tmp_path)
        assert jets.p4 == pytest.approx(P4)
        assert (jets.label.tolist(), jets.weight.tolist()) == (list("20012"), WEIGHTS.tolist())


def test_read_labels_files_by_class(tmp_path):
    make_particle_frame().assign(pt=P.pt + 1).to_csv(tmp_path / "a.csv")
    make_particle_frame().to_csv(tmp_path / "b.csv")
    for source in (
        {"TTBar": tmp_path / "a.csv", "W+": [f"{tmp_path}/b*"]},
        [f"top={tmp_path}/a.csv", f"W+={tmp_path}/b.csv"],
    ):
        jets = jetray.read(source)
        assert jets.label.tolist() == ["top"] * 5 + ["W+"] * 5
    with pytest.raises(jetray.JetrayError, match=r"a\.csv is given for two classes"):
        jetray.read({"x": tmp_path, "y": tmp_path / "a.csv"})


def test_read_skips_scores_and_outputs_in_directory(tmp_path):
    make_particle_frame().to_parquet(tmp_path / "jets.parquet")
    (tmp_path / "scores.csv").write_text("id,score\n")
    (tmp_path / "map").mkdir()
    (tmp_path / "likelihoods").mkdir()
    for name in ("map/explore.json", "map/jets.parquet", "export.json", "likelihoods/top.npz"):
        (tmp_path / name).write_text("{}")
    assert_matches_reference(jetray.read(tmp_path))


def test_read_takes_labels_from_partitions(tmp_path):
    make_particle_frame().to_parquet(tmp_path, partition_cols=["label"])
    jets = jetray.read(tmp_path)
    assert_matches_reference(jets[jets.event.argsort()])


def test_read_opens_urls_through_fsspec(tmp_path):
    format_writers.write_mod(tmp_path / "a.h5")
    format_writers.write_nano_aod(tmp_path / "b.root")
    make_particle_frame().to_parquet(tmp_path / "c.parquet")
    csv_text = make_particle_frame().to_csv(index=False)
    (tmp_path / "d.csv.gz").write_bytes(gzip.compress(csv_text.encode()))
    files = {f"/{path.name}": path.read_bytes() for path in tmp_path.iterdir()}
    with serve_files(files) as server:
        for name in files:
            jets = jetray.read(f"{server.url}{name}?download=1", jets="whole")
            assert jets.p4 == pytest.approx(P4)
            assert jets.id.tolist() == jetray.read(f"{tmp_path}{name}", jets="whole").id.tolist()
        with pytest.raises(jetray.JetrayError, match=f"no file at {server.url}/e.root"):
            jetray.read(f"{server.url}/e.root")
        server.files["/large.root"] = files["/b.root"] + bytes(2**23)
        server.answers_ranges = False
        with pytest.raises(jetray.JetrayError, match=r"large.root: .*download"):
            jetray.read(f"{server.url}/large.root")
    with pytest.raises(jetray.JetrayError, match="Cannot open nosuch://"):
        jetray.read("nosuch://host/a.root")


def test_read_reports_unused_weights(tmp_path, caplog):
    make_particle_frame().to_csv(tmp_path / "a.csv")
    make_particle_frame().rename(columns={"weight": "xsec_weight"}).to_csv(tmp_path / "b.csv")
    with pytest.raises(jetray.JetrayError, match="Some of these files have weights"):
        jetray.read(tmp_path)
    assert "Jets whose xsec_weight is not used" in caplog.text
    with pytest.raises(jetray.JetrayError, match=r"'xsec_weight' runs from 0.25 to 3"):
        scan_sources(find_files(tmp_path / "b.csv"), ["top"])


def test_inspect_shows_format_counts_classes_and_ranges(path):
    format_writers.write_mod(path)
    result = CliRunner().invoke(app, ["inspect", str(path), "--read", "min_quality=1"])
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    expected_counts = {
        "Jets read: 5.",
        "Jets left out by min_quality: 1.",
        "Classes: quark 2, gluon 2",
    }
    assert lines[0] == "Format: MOD (HDF5), 1 file"
    assert expected_counts < set(lines)
    assert {"particles in each 1 3.75 7", "weight 0.5 1.625 3"} < set(lines)
